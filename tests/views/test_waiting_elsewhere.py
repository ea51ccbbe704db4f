"""What is free, and where a pod fits, under KAI, Volcano, gpushare and DRA."""

import json

import pytest

from support import GIB
from support.cli import rows, run
from support.cluster import GPU, GPU_KEY, container, gpu_node, gpu_pod, offering, pod, save
from support.dra import VERSION, claim, claiming, offer, resource_slice
from support.nvml import uuid

CARD, MEMORY, SHARE = "nvidia.com/gpu", "nvidia.com/gpumem", "aliyun.com/gpu-mem"
UNSURE = "no node that is known to have room"
SIZES = {"n1": 15, "n2": 11178}
FITS = "n1, by what was weighed"


def asking(name, limits=None, annotations=None, *, labels=None, **spec):
    """The pod `w` waits, and every other runs on n1."""
    where = {"on": "", "phase": "Pending"} if name == "w" else {}
    item = pod(name, annotations or {}, [container(limits=limits or {})], **where)
    item["metadata"]["labels"] = labels or {}
    item["spec"] |= spec
    return item


@pytest.fixture
def fits_on(tmp_path):
    def verdict(*objects):
        text = run("explain", "team/w", "-f", save(tmp_path, *objects)).stdout
        return next(line[15:] for line in text.splitlines() if line.startswith("  fits on"))

    return verdict


@pytest.fixture
def free(tmp_path):
    def free_and_largest(resource, *objects):
        found = rows("allocations", "-g", "node", "-f", save(tmp_path, *objects))
        (row,) = (one for one in found if (one["resource"], one["node"]) == (resource, "n1"))
        return row["free"], row["largest_free"]

    return free_and_largest


def fraction(name, part, group=None, **notes):
    labels = {"runai-gpu-group": group} if group else {}
    notes |= {"gpu-fraction": str(part)}
    return asking(name, None, notes, labels=labels, schedulerName="kai-scheduler")


@pytest.mark.parametrize(
    ("parts", "expected", "wanted", "verdict"),
    [
        ([(0.25, "x"), (0.25, "y")], (1.5, 0.75), 1, "no node"),
        ([(0.6, "x"), (0.6, "y")], (0.8, 0.4), 0.7, "no node"),
        ([(0.6, "x"), (0.6, "y")], (0.8, 0.4), 0.4, FITS),
        ([(0.5, "x")] * 4, (1, 1), 1, FITS),
        ([(0.5, None)], (1.5, None), 1, UNSURE),
    ],
)
def test_each_group_of_fractions_takes_a_card(free, fits_on, parts, expected, wanted, verdict):
    held = (fraction(f"p{number}", *part) for number, part in enumerate(parts))
    objects = offering("n1", {CARD: 2}), *held, fraction("w", wanted)
    assert (free(CARD, *objects), fits_on(*objects)) == (expected, verdict)


@pytest.mark.parametrize(("cards", "verdict"), [(1, UNSURE), (2, FITS)])
def test_fractions_of_two_cards_need_two(fits_on, cards, verdict):
    wanted = fraction("w", 0.4, **{"gpu-fraction-num-devices": "2"})
    assert fits_on(offering("n1", {CARD: cards}), wanted) == verdict


def test_a_fraction_under_another_scheduler_changes_nothing(free):
    held = asking("a", {CARD: 1}, {"gpu-fraction": "0.5"})
    assert free(CARD, offering("n1", {CARD: 2}), held) == (1, 1)


@pytest.mark.parametrize(
    ("held", "wanted", "verdict"), [(60, 40, FITS), (60, 50, "no node"), (100, 0, "no node")]
)
def test_volcano_has_a_hundred_cores_on_each_card(fits_on, held, wanted, verdict):
    def limits(cores):
        return {
            f"volcano.sh/vgpu-{k}": v for k, v in (("number", 1), ("memory", 9), ("cores", cores))
        }

    node = offering("n1", {"volcano.sh/vgpu-number": 10})
    register = f"{uuid(0)},10,40960,NVIDIA-A100,true,hami-core:"
    node["metadata"]["annotations"] = {"volcano.sh/node-vgpu-register": register}
    holder = asking("a", limits(held), {"volcano.sh/vgpu-ids-new": f"{uuid(0)},NVIDIA,9,{held}:"})
    assert fits_on(node, holder, asking("w", limits(wanted))) == verdict


@pytest.mark.parametrize(("each", "unit"), [(140, GIB), (11178, GIB >> 10)])
def test_gpushares_unit_follows_from_the_size_of_one_card(tmp_path, each, unit):
    node = offering("n1", {SHARE: 8 * each, "aliyun.com/gpu-count": 8})
    found = rows("allocations", "-g", "node", "-f", save(tmp_path, node, asking("w", {SHARE: 100})))
    figures = {(row["allocatable"], row["requested"]) for row in found}
    assert figures == {(8 * each * unit, 0), (None, 100 * unit)}


def test_gpushares_nodes_may_differ_in_their_unit(tmp_path):
    nodes = (offering(n, {SHARE: size, "aliyun.com/gpu-count": 1}) for n, size in SIZES.items())
    pods = asking("a", {SHARE: 14}), asking("w", {SHARE: 8000})
    found = rows("allocations", "-g", "node", "-f", save(tmp_path, *nodes, *pods))
    assert [row["requested"] for row in found] == [14 * GIB, 0, 8000 << 20]


@pytest.mark.parametrize("is_gone", [False, True])
def test_gpushares_unit_outlasts_the_nodes_cards(tmp_path, is_gone):
    own, other = (offering(n, {SHARE: 11178, "aliyun.com/gpu-count": 1}) for n in ("n1", "n2"))
    own["status"]["allocatable"] = {SHARE: "0", "aliyun.com/gpu-count": "1"}
    objects = save(tmp_path, *([] if is_gone else [own]), other, asking("a", {SHARE: 512}))
    found = rows("allocations", "-g", "node", "-f", objects)
    assert {row["node"]: row["requested"] for row in found} == {"n1": 512 << 20, "n2": 0}


def test_the_nodes_own_count_binds_before_the_register(free, fits_on):
    node = offering("n1", {CARD: 1})
    node["metadata"] = gpu_node("GPU-a", "GPU-b")["metadata"]
    objects = node, gpu_pod("a", "GPU-a", 1024), asking("w", {CARD: 1, MEMORY: 1024})
    assert (free(CARD, *objects), fits_on(*objects)) == ((0, 0), "no node")


def test_nothing_is_called_free_beside_a_record_that_is_short_or_stale(free):
    short = asking("a", GPU | {CARD: 2}, {GPU_KEY: "GPU-a,NVIDIA,1024,0:;"})
    for holder in short, gpu_pod("a", "GPU-withdrawn", 1024):
        assert free(MEMORY, gpu_node("GPU-a", "GPU-b"), holder) == (None, None)
    claimed = claim("c", "n1", r="gpu-1"), claiming("a", "c")
    assert free("gpu.nvidia.com", resource_slice("n1", offer("gpu-0")), *claimed) == (None, None)


def wants(name="c", **request):
    request = {"deviceClassName": "gpu.nvidia.com"} | request
    exact = request if "firstAvailable" in request else {"exactly": request}
    item = {
        "apiVersion": VERSION,
        "kind": "ResourceClaim",
        "spec": {"devices": {"requests": [exact]}},
    }
    return item | {"metadata": {"name": name, "namespace": "team"}}


def with_claims(name, *claims):
    return asking(name, resourceClaims=[{"name": one, "resourceClaimName": one} for one in claims])


WAITS = with_claims("w", "c")
EITHER = [{"deviceClassName": "gpu.nvidia.com", "count": count} for count in (2, 1)]
TWO_SIZES = {"memory": {"value": "80Gi"}, "cores": {"value": "100"}}
BY_CLASS = "deviceclass.resource.kubernetes.io/gpu.nvidia.com"


@pytest.mark.parametrize(
    ("objects", "verdict"),
    [
        ([WAITS, wants()], FITS),
        ([WAITS, wants(count=2)], "no node"),
        ([WAITS, WAITS | {"metadata": {"name": "a", "namespace": "team"}}, wants()], FITS),
        ([with_claims("w", "c", "d"), wants(), wants("d", deviceClassName="dranet")], FITS),
        ([WAITS, wants(capacity={"requests": {"memory": "4Gi"}})], FITS),
        ([WAITS, wants(capacity={"requests": {"memory": "400Gi"}})], "no node"),
        ([WAITS, wants(deviceClassName="h100")], "unknown: no node lists h100, but a DRA class"),
        ([asking("w", {CARD: 1})], "unknown: no node lists nvidia.com/gpu"),
        ([asking("w", {BY_CLASS: 1})], "unknown: what DRA gives it"),
        ([WAITS, wants(firstAvailable=EITHER)], "unknown: what it needs is not known"),
        ([WAITS], "unknown: a claim of its is not known"),
        (
            [WAITS, claim("c", "n1", r="gpu-0")],
            "unknown: its claim c has devices, and ties it to n1",
        ),
    ],
)
def test_a_waiting_claim_is_weighed_or_said_to_be_unknown(fits_on, objects, verdict):
    shareable = offer("gpu-0") | {"allowMultipleAllocations": True}
    found = fits_on(offering("n1", {}), resource_slice("n1", shareable), *objects)
    assert found.startswith(verdict) if "unknown" in verdict else found == verdict


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({}, FITS),
        (
            {"allowMultipleAllocations": True, "capacity": TWO_SIZES},
            "unknown: what it needs is not known",
        ),
    ],
)
def test_a_size_filters_whole_devices_and_is_not_all_of_a_share(fits_on, changes, verdict):
    objects = offering("n1", {}), resource_slice("n1", offer("gpu-0") | changes)
    assert fits_on(*objects, WAITS, wants(capacity={"requests": {"memory": "4Gi"}})) == verdict


def test_an_unknown_claim_or_a_sidecar_does_not_hide_a_certain_no(fits_on):
    wanting = asking("w", {CARD: 1}, resourceClaims=WAITS["spec"]["resourceClaims"])
    wanting["spec"]["containers"].append(container("side", {"cpu": 1}))
    held = fraction("a", 0.25, "x"), fraction("b", 0.25, "y")
    assert fits_on(offering("n1", {CARD: 2}), *held, wanting) == "no node"


@pytest.mark.parametrize(("operator", "verdict"), [("Gt", FITS), ("Lt", "no node")])
def test_a_toleration_can_compare_numbers(fits_on, operator, verdict):
    node = offering(
        "n1", {CARD: 1}, taints=[{"key": "sla", "value": "950", "effect": "NoSchedule"}]
    )
    tolerations = [{"key": "sla", "operator": operator, "value": "900"}]
    assert fits_on(node, asking("w", {CARD: 1}, tolerations=tolerations)) == verdict


def test_a_name_that_two_waiting_pods_have_needs_its_namespace(tmp_path):
    other = asking("w", {CARD: 1}) | {"metadata": {"name": "w", "namespace": "lab"}}
    objects = save(tmp_path, asking("w", {CARD: 1}), other)
    assert "give one as team/w" in run("explain", "w", "-f", objects, status=2).stderr


@pytest.mark.parametrize(("pages", "expected"), [(1, None), (2, 1)])
def test_one_page_of_a_list_is_not_the_list(tmp_path, pages, expected):
    first = {"kind": "PodList", "metadata": {"continue": "x"}, "items": [asking("a", {CARD: 1})]}
    documents = [offering("n1", {CARD: 2}), first, {"kind": "PodList", "items": []}][: 1 + pages]
    (tmp_path / "pages").write_text("\n".join(map(json.dumps, documents)))
    (row,) = rows("allocations", "-g", "node", "-f", tmp_path / "pages")
    assert row["free"] == expected


def test_memory_that_is_held_as_a_percentage_is_not_free_in_bytes(free):
    names = (f"koordinator.sh/gpu{end}" for end in (".shared", "-memory-ratio", "-memory"))
    count, percent, size = names
    objects = (
        offering("n1", {count: 100, percent: 100, size: "40Gi"}),
        asking("a", {count: 1, percent: 50}),
    )
    assert [free(name, *objects)[0] for name in (count, percent, size)] == [99, 50, None]
