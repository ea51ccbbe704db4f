"""When a card may be called free, and when not."""

import pytest

from support import GIB, MIB, cluster, dra
from support.cli import collect, rows, run
from support.cluster import DONE, RUNNING, gpu_node, gpu_pod, offering, plain_pod, save
from support.kubelet import holding
from support.node import codes, gpu, holders, tenants
from support.nvml import uuid

PLAIN = offering("n1", {"nvidia.com/gpu": 2})


def test_an_idle_cluster_reads_zero(node):
    for description in (PLAIN, gpu_node(uuid(0), uuid(1), devmem=40960), cluster.node()):
        snapshot = node.snapshot(description, plain_pod("web", {"cpu": "1"}))
        assert [(d.tenants, d.memory_allocated_bytes) for d in snapshot.devices] == [(0, 0)] * 2
        assert codes(snapshot) == []


@pytest.mark.parametrize(
    "resource", ["acme.example/slice", "tencent.com/vcuda-core", "a.io/gpumem"]
)
def test_an_unknown_schedulers_pod_leaves_no_card_free(node, resource):
    snapshot = node.snapshot(offering("n1", {resource: 32}), plain_pod("a", {resource: "2"}))
    assert tenants(snapshot) == [None, None]
    assert all(resource in device.doubt for device in snapshot.devices)
    assert any(resource in problem.message for problem in snapshot.problems)


@pytest.mark.parametrize("resource", ["rdma/hca", "hugepages-1Gi", "acme.example/licence"])
@pytest.mark.parametrize("allocator", [PLAIN, gpu_node(uuid(0), uuid(1), devmem=40960)])
def test_another_resource_casts_no_doubt_on_a_known_allocators_cards(node, allocator, resource):
    snapshot = node.snapshot(allocator, plain_pod("a", {resource: "1"}))
    assert (tenants(snapshot), codes(snapshot)) == ([0, 0], [])


def test_the_doubt_falls_on_the_card_that_no_known_allocator_offers(node):
    node.kubelet.offers = {"nvidia.com/gpu": [uuid(0)]}
    node.kubelet.pods = [holding("a", "slot-7", resource="acme.example/slice")]
    assert tenants(node.snapshot()) == [0, None]


def test_a_pod_that_waits_or_has_ended_casts_no_doubt(node):
    asks = {"acme.example/slice": "1"}
    pods = plain_pod("ended", asks, phase="Succeeded"), plain_pod("a", asks, on="", phase="Pending")
    assert tenants(node.snapshot(cluster.node(), *pods)) == [0, 0]


def test_an_unknown_resource_is_a_holding_if_its_id_is_a_cards(node):
    node.kubelet.pods = [holding("a", uuid(1), resource="acme.example/thing")]
    snapshot = node.snapshot(cluster.node(), plain_pod("a", {"acme.example/thing": "1"}))
    assert (holders(snapshot), tenants(snapshot)) == ([("a/main", 1, 40)], [0, 1])


def test_a_bad_amount_makes_the_holders_of_the_named_card_unknown(node):
    description = gpu_node(uuid(0), uuid(1), devmem=40960)
    snapshot = node.snapshot(description, gpu_pod("a", uuid(1), "lots"))
    assert tenants(snapshot) == [0, None]
    assert "team/a" in snapshot.devices[1].doubt


def test_a_card_that_only_a_finished_init_container_asked_for_is_not_free(node):
    init = [cluster.container("fetch", cluster.GPU)]
    states = {"fetch": DONE, "main": RUNNING}
    pod = cluster.pod("a", {}, [cluster.container()], init=init, states=states)
    node.kubelet.pods = [holding("a"), holding("b", uuid(1))]
    assert tenants(node.snapshot(PLAIN, pod, plain_pod("b"))) == [None, 1]


def test_each_container_holds_only_the_request_of_a_claim_that_it_names(node):
    both = [{"driver_name": dra.DRIVER, "device_name": f"gpu-{n}"} for n in (0, 1)]
    listed = [holding("p", container=name, claimed=both)["containers"][1] for name in "ab"]
    node.kubelet.pods = [holding("p") | {"containers": listed}]
    offers = (dra.offer(f"gpu-{n}", "40Gi", uuid=uuid(n)) for n in (0, 1))
    claim = dra.claim("c", "n1", first="gpu-0", second="gpu-1")
    pod = dra.claiming("p", "c", a="first", b="second")
    snapshot = node.snapshot(cluster.node(), dra.resource_slice("n1", *offers), claim, pod)
    assert (holders(snapshot), tenants(snapshot)) == ([("p/a", 0, 40), ("p/b", 1, 40)], [1, 1])
    assert holders(node.snapshot()) == [("p", 0, 40), ("p", 1, 40)], "the kubelet knows the pod"


def test_while_a_scheduler_is_down_only_a_wholly_held_card_has_totals(node):
    node.kubelet.pods = [holding("a", uuid(0))]
    snapshot = node.snapshot({"kind": "Secret"})
    assert tenants(snapshot) == [1, None]
    assert "kubernetes" in snapshot.devices[1].doubt


def hami_node(slots=20, **annotations):
    item = offering("n1", {"nvidia.com/gpu": slots})
    register = cluster.register(uuid(0), uuid(1), devmem=40960)
    item["metadata"]["annotations"] = {cluster.GPU_REGISTER: register} | annotations
    return item


def free(tmp_path, *objects, flags=()):
    found = rows("allocations", "-f", save(tmp_path, *objects), *flags)
    return {row["resource"].partition("/")[2]: row["free"] for row in found if row["node"]}


@pytest.mark.parametrize(
    ("item", "open_cards", "note"),
    [
        (hami_node(**{"hami.io/device-cordon": uuid(0)}), 1, "cordoned"),
        (hami_node(**{"hami.io/device-cordon": f" {uuid(1)}, {uuid(0)} ,"}), 0, "cordoned"),
        (hami_node(slots=0), 0, "without its device plugin"),
    ],
)
def test_nothing_is_free_on_a_card_that_cannot_be_had(tmp_path, item, open_cards, note):
    objects = item, gpu_pod("a", uuid(0), 1024, 10)
    expected = {"gpu": 10, "gpumem": 40 * GIB, "gpucores": 100}
    assert free(tmp_path, *objects) == {key: size * open_cards for key, size in expected.items()}
    assert note in run("allocations", "-f", save(tmp_path, *objects)).stdout
    series = collect("--node-name=n1", "--source=kubernetes", "-f", save(tmp_path, *objects))
    assert len(series.find("device_memory_allocatable_bytes")) == open_cards
    assert note in series.labels("device_closed_info", device_uuid=uuid(0))["closed"]
    assert series.value("device_memory_allocated_bytes", device_uuid=uuid(0)) == 1024 * MIB


def test_hamis_memory_factor_multiplies_a_request_and_not_the_record(tmp_path):
    asks = {"nvidia.com/gpu": "1", "nvidia.com/gpumem": "6"}
    objects = hami_node(), gpu_pod("a", uuid(0), 2048), plain_pod("b", asks, on="", phase="Pending")
    flags = "-f", save(tmp_path, *objects), "--kubernetes.hami-memory-factor=1024"
    found = {r["node"]: r["requested"] for r in rows("allocations", *flags, "-r", "gpumem")}
    assert found == {"n1": 2 * GIB, None: 6 * GIB}


def test_a_tainted_dra_device_is_closed(node):
    tainted = dra.offer("gpu-0", "40Gi", uuid=uuid(0))
    tainted["taints"] = [{"key": "a.io/repair", "effect": "NoSchedule"}]
    offers = dra.resource_slice("n1", tainted, dra.offer("gpu-1", "40Gi", uuid=uuid(1)))
    devices = node.snapshot(cluster.node(), offers).devices
    assert [(d.closed, d.memory_allocatable_bytes) for d in devices] == [
        ("tainted a.io/repair", None),
        (None, 40 * GIB),
    ]


def test_a_made_up_ascend_name_is_the_chip_that_is_read(node):
    node.cards = [gpu(0, id="chip", vendor="ascend", aliases=("ascend-0",), gib=21)]
    register = {
        "hami.io/node-register-Ascend310P": cluster.register("n1-Ascend310P-0", devmem=21504)
    }
    (device,) = node.snapshot(cluster.node("n1", register)).devices
    assert (device.id, device.memory_allocatable_bytes, device.tenants) == ("chip", 21 * GIB, 0)
