"""DRA claims and slices, from files and from a real API server."""

import json

import pytest

from gpucollect.kubernetes import parse_hami
from support import GIB, cluster
from support.cli import collect, embedded
from support.dra import DRIVER, claim, claiming, offer, resource_slice
from support.kubelet import holding
from support.nvml import card, mig_uuid, uuid
from support.programs import eventually
from support.web import WebServer


def summary(allocations):
    return {(a.tenant.pod, a.tenant.container): a.alias or a.device_id for a in allocations}


def objects_of(node):
    cards = [offer(f"gpu-{n}", type="gpu", uuid=uuid(n)) for n in (0, 1)]
    instance = offer(
        "gpu-2-mig-1g10gb-19-0", "10Gi", type="mig", uuid=mig_uuid(0), parentUUID=uuid(2)
    )
    return [
        cluster.node(node),
        resource_slice(node, offer("gpu-0", type="gpu", uuid=uuid(9))),
        resource_slice(node, *cards, instance, generation=2),
        claim(f"{node}-pair", node, first="gpu-0", second="gpu-1"),
        claim(f"{node}-made-x7", node, gpu="gpu-2-mig-1g10gb-19-0"),
        claiming(f"{node}-two", f"{node}-pair", node, a="first", b="second"),
        claiming(f"{node}-mig", f"{node}-made-x7", node, template=True),
    ]


def expected(node):
    return {
        (f"{node}-two", "a"): uuid(0),
        (f"{node}-two", "b"): uuid(1),
        (f"{node}-mig", "main"): mig_uuid(0),
    }


def test_from_a_file_and_as_v1beta1_nests_it(tmp_path):
    objects = objects_of("n1")
    devices = objects[2]["spec"]["devices"]
    devices[0] = {"name": "gpu-0", "basic": {"attributes": devices[0]["attributes"]}}
    with embedded(kubernetes={"files": [cluster.save(tmp_path, *objects)]}) as collector:
        snapshot = collector.snapshot()
    assert summary(snapshot.allocations) == expected("n1")
    assert [(a.exclusive, a.memory_bytes) for a in snapshot.allocations][1:] == [
        (True, 80 * GIB),
        (False, 10 * GIB),
    ]


@pytest.mark.parametrize(
    ("extra", "held"),
    [
        ({"adminAccess": True}, []),
        ({"driver": "compute-domain.nvidia.com"}, []),
        ({"shareID": "s", "consumedCapacity": {"memory": "8Gi"}}, [(uuid(0), False, 8 * GIB)]),
        ({"device": "gpu-7-mig-unlisted"}, [(None, False, None)]),
    ],
)
def test_results_that_are_not_a_whole_card(extra, held):
    offers = resource_slice("n1", offer("gpu-0", type="gpu", uuid=uuid(0)))
    reading = parse_hami([offers, claim("c", "n1", extra=extra, gpu="gpu-0"), claiming("p", "c")])
    assert [(a.device_id, a.exclusive, a.memory_bytes) for a in reading.allocations] == held


def test_a_class_that_stands_in_for_a_resource_counts_once():
    pod = cluster.plain_pod("p")
    mapping = {"containerName": "main", "resourceName": "nvidia.com/gpu", "requestName": "r0"}
    pod["status"]["extendedResourceClaimStatus"] = {
        "resourceClaimName": "c",
        "requestMappings": [mapping],
    }
    offers = resource_slice("n1", offer("gpu-0", type="gpu", uuid=uuid(0)))
    reading = parse_hami([offers, claim("c", "n1", r0="gpu-0"), pod])
    assert summary(reading.allocations) == {("p", "main"): uuid(0)}


def test_on_a_real_api_server_as_pods_come_and_go(apiserver, tmp_path):
    admin = apiserver.kubeconfig(tmp_path, {"token": apiserver.tokens["admin"]})
    node, *objects, last = objects_of("dra")
    apiserver.create(node, *objects)
    with embedded("dra", kubernetes={"kubeconfig": admin}) as collector:

        def placed():
            return [held for held in collector.snapshot().allocations if held.device_id]

        assert len(placed()) == 2
        apiserver.create(last)
        eventually(lambda: summary(placed()) == expected("dra"))
        apiserver.delete(objects[-1])
        eventually(lambda: len(placed()) == 1)


def test_a_card_in_a_slice_is_on_offer_before_anybody_claims_it(
    apiserver, kubelet, driver, tmp_path
):
    """The device plugin has card 0, DRA has card 1, and nobody has card 2."""
    driver.set(*(card(n) for n in range(3)))
    kubelet.offers = {"nvidia.com/gpu": [uuid(0)]}
    offered = resource_slice("mixed", offer("gpu-1", type="gpu", uuid=uuid(1)))
    apiserver.create(cluster.node("mixed"), offered)
    admin = apiserver.kubeconfig(tmp_path, {"token": apiserver.tokens["admin"]})
    flags = ("--source=nvidia", "--kubeconfig", admin, "--kubelet.socket", kubelet.socket)
    series = collect("--node-name=mixed", *flags, "--source=kubernetes", "--source=kubelet")
    assert series.by("device_uuid", "device_closed_info") == {uuid(2): 1}


@pytest.mark.parametrize("status", [403, 404])
def test_slices_that_are_refused_are_not_asked_for_again(tmp_path, status):
    def answer(request):
        if "resourceslices" in request.path:
            return request.reply(status, "{}")
        items = [cluster.node("n1")] if "/nodes" in request.path else []
        listing = json.dumps({"metadata": {}, "items": items})
        return request.reply(200, "" if "watch=1" in request.path else listing)

    def count(word):
        return sum(word in request.path for request in server.requests)

    with (
        WebServer(answer) as server,
        embedded(kubernetes={"kubeconfig": kubeconfig_of(server, tmp_path)}) as collector,
    ):
        assert collector.snapshot().sources[0].warnings == ()
        # The node's watch is made anew with the same back-off, so it serves as a clock.
        before = count("/nodes")
        eventually(lambda: count("/nodes") > before)
        asked = count("resourceslices")
        eventually(lambda: collector.snapshot() and count("/nodes") > before + 2)
        assert count("resourceslices") == asked > 0


def kubeconfig_of(server, folder):
    context = {"name": "c", "context": {"cluster": "c"}}
    clusters = [{"name": "c", "cluster": {"server": server.url}}]
    config = {"current-context": "c", "contexts": [context], "clusters": clusters}
    (folder / "kubeconfig").write_text(json.dumps(config))
    return folder / "kubeconfig"


def test_rights_to_dra_are_needed_only_once_a_pod_has_a_claim(apiserver, tmp_path):
    apiserver.create(cluster.node("no-rights"))
    with embedded(
        "no-rights", kubernetes={"kubeconfig": apiserver.kubeconfig(tmp_path)}
    ) as collector:
        assert collector.snapshot().sources[0].warnings == ()
        apiserver.create(claiming("wants-dra", "c", "no-rights"))

        def refused():
            (status,) = collector.snapshot().sources
            return status if "cannot list resourceclaims" in str(status.warnings) else None

        status = eventually(refused)
    assert (status.state, status.unreadable_allocations) == ("up", 1)


def test_an_older_api_version_is_found_and_only_the_pods_namespace_is_listed(tmp_path):
    objects = objects_of("n1")

    def answer(request):
        path, _, query = request.path.partition("?")
        kind = path.rpartition("/")[2].removesuffix("s")
        if "resource.k8s.io" in path and "v1beta1" not in path:
            return request.reply(404, "{}")
        items = [item for item in objects if item["kind"].lower() == kind]
        return request.reply(
            200, "" if "watch=1" in query else json.dumps({"metadata": {}, "items": items})
        )

    with WebServer(answer) as server:
        config = kubeconfig_of(server, tmp_path)
        with embedded(kubernetes={"kubeconfig": config}) as collector:
            assert summary(collector.snapshot().allocations) == expected("n1")
    assert all("/namespaces/team/" in r.path for r in server.requests if "claims" in r.path)


def test_with_the_kubelet_admin_access_holds_nothing_and_a_plugins_card_is_kept(
    kubelet, driver, tmp_path
):
    driver.set(card(0, minor=0), card(1, minor=1))
    claimed = [{"driver_name": DRIVER, "pool_name": "n1", "device_name": "gpu-0"}]
    kubelet.pods = [holding("both", uuid(1), claimed=claimed), holding("admin", claimed=claimed)]
    both = claiming("both", "own")
    both["spec"]["containers"][0]["resources"]["limits"] = cluster.GPU
    files = cluster.save(
        tmp_path,
        resource_slice("n1", offer("gpu-0", type="gpu", uuid=uuid(0))),
        claim("own", "n1", gpu="gpu-0"),
        claim("look", "n1", extra={"adminAccess": True}, gpu="gpu-0"),
        both,
        claiming("admin", "look"),
    )
    flags = ("--node-name=n1", "--source=nvidia", "-f", files)
    assert collect(*flags).value("source_unreadable_allocations") == 1
    series = collect(*flags, "--kubelet.socket", kubelet.socket)
    assert series.by("device_uuid", "container_memory_allocated_bytes") == {
        uuid(0): 80 * GIB,
        uuid(1): 80 * GIB,
    }
