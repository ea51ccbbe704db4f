"""HAMi's pod and node annotations, in every layout."""

import json
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpucollect._model.quantity import parse_quantity
from support import MIB
from support.cli import embedded
from support.cluster import (
    DONE,
    GPU,
    GPU_KEY,
    GPU_REGISTER,
    RUNNING,
    WAITING,
    container,
    gpu_node,
    gpu_pod,
    node,
    npu_node,
    npu_pod,
    pod,
    register,
    save,
)
from support.npu import vdie

X, Y = "GPU-x,NVIDIA,1000,30:", "GPU-y,NVIDIA,2000,0:"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")

    def snapshot(*objects):
        with embedded(kubernetes={"files": [save(folder, *objects)]}) as collector:
            return collector.snapshot()

    return snapshot


def owners(snapshot):
    return {(a.tenant.container, a.device_id) for a in snapshot.allocations}


@pytest.mark.parametrize(
    "value",
    [f"{X};;,,0,0:;", f";{X};;", f"{X};", f";;{X};;", X[:-1], f" {X[:-1]},extra:junk:;\n"],
    ids=["2.4", "2.7", "2.10", "2.9", "unterminated", "extra fields"],
)
def test_the_slot_goes_to_the_container_that_asked(read, value):
    containers = [container("a", {"nvidia.com/gpu": "0"}), container("b", GPU), container("c")]
    snapshot = read(pod("p", {GPU_KEY: value}, containers, init=[container("i")]))
    assert owners(snapshot) == {("b", "GPU-x")}
    assert (snapshot.allocations[0].memory_bytes, snapshot.allocations[0].compute_ratio) == (
        1000 * MIB,
        0.3,
    )


@given(st.lists(st.booleans(), min_size=1, max_size=5), st.integers(0, 2), st.integers(0, 2))
def test_any_pod_is_matched_in_any_layout(read, asks, inits, layout):
    containers = [container(f"c{n}", GPU if ask else None) for n, ask in enumerate(asks)]
    slots = [f"GPU-{n},NVIDIA,1,0:" if ask else "" for n, ask in enumerate(asks)]
    slots = (slots, [""] * inits + slots, [slot for slot in slots if slot])[layout]
    value = "".join(f"{slot};" for slot in slots)
    init = [container(f"i{n}") for n in range(inits)]
    snapshot = read(pod("p", {GPU_KEY: value}, containers, init=init))
    assert owners(snapshot) == {(f"c{n}", f"GPU-{n}") for n, ask in enumerate(asks) if ask}


@pytest.mark.parametrize(
    ("value", "limits", "owner"),
    [
        (f";;{X};", {"example.com/gpu": "1"}, "b"),
        (f";{X};", {"example.com/gpu": "1"}, "b"),
        (f"{X};", {"example.com/gpu": "1", "nvidia.com/gpumem": "1k"}, "b"),
        (f"{X};", {"example.com/gpu": "1"}, ""),
        (f"{X};,,0,0:;", {"example.com/gpu": "1"}, ""),
    ],
)
def test_with_a_renamed_resource_the_card_is_charged_even_if_unnamed(read, value, limits, owner):
    containers = [container("a"), container("b", limits)]
    snapshot = read(pod("p", {GPU_KEY: value}, containers, init=[container("i")]))
    assert owners(snapshot) == {(owner, "GPU-x")}
    assert snapshot.devices[0].memory_allocated_bytes == 1000 * MIB


def test_an_init_container_that_asked_had_no_slot_before_2_9(read):
    holder = pod("p", {GPU_KEY: f"{X};"}, [container("app", GPU)], init=[container("i", GPU)])
    assert owners(read(holder)) == {("app", "GPU-x")}


@pytest.mark.parametrize(
    ("policy", "states", "mib", "running"),
    [
        ("", {"i": RUNNING, "app": WAITING}, 3000, {"i": True, "app": False}),
        ("", {"i": {"terminated": {"exitCode": 1}}, "app": WAITING}, 3000, {"i": 0, "app": 0}),
        ("", {"i": DONE, "app": RUNNING}, 1000, {"app": True}),
        ("", {}, 1000, {"app": True}),
        ("Always", {"i": RUNNING, "app": RUNNING}, 4000, {"i": True, "app": True}),
    ],
    ids=["initializing", "init failed", "init done", "no statuses", "sidecar"],
)
def test_init_containers_and_sidecars(read, policy, states, mib, running):
    init = [container("i", GPU, restartPolicy=policy)]
    annotations = {GPU_KEY: f"GPU-x,NVIDIA,3000,0:;{X};"}
    snapshot = read(pod("p", annotations, [container("app", GPU)], init=init, states=states))
    assert snapshot.devices[0].memory_allocated_bytes == mib * MIB
    assert {a.tenant.container: a.running for a in snapshot.allocations} == running


def test_mig_instances_are_charged_to_their_card(read):
    value = "GPU-1[0-1],NVIDIA,10,0:GPU-1[0-2],NVIDIA,10,0:;"
    devices = read(gpu_node("GPU-1", "GPU-10"), pod("p", {GPU_KEY: value}, [container()])).devices
    assert [(d.memory_allocated_bytes, d.tenants, d.shares) for d in devices] == [
        (20 * MIB, 1, 2),
        (0, 0, 0),
    ]


@pytest.mark.parametrize(
    "value",
    ["GPU-x,NVIDIA,1", "GPU-x,NVIDIA,4Gi,0:", "GPU-x,NVIDIA,-1,0:", "x,y,2147483648,0", "junk"],
)
def test_one_bad_annotation_costs_that_pod_only(read, value):
    bad = pod("bad", {GPU_KEY: f"{Y};{value}" if "," in value else value}, [container(limits=GPU)])
    snapshot = read(gpu_node("GPU-x", "GPU-y", "GPU-z"), gpu_pod("good", "GPU-x", 5), bad)
    assert [held.memory_bytes for held in snapshot.allocations if held.device_id] == [5 * MIB]
    # It casts doubt on the cards that it names, and on all if one of its names is no card's.
    expected = [None, None, 0 if value.startswith("GPU-x") else None]
    assert [device.memory_allocated_bytes for device in snapshot.devices] == expected
    (source,) = snapshot.sources
    assert (source.up, source.unreadable_allocations) == (True, 1)
    assert source.warnings[0].startswith(f"pod team/bad is left out: {GPU_KEY}")


def test_annotations_copied_from_a_pod_on_another_node_are_not_believed(read):
    copy = gpu_pod("copy", "GPU-far", 5, on="n2")
    copy["spec"]["nodeName"] = "n1"
    snapshot = read(node(), copy)
    assert (snapshot.devices, snapshot.sources[0].unreadable_allocations) == ((), 1)


@pytest.mark.parametrize("resource", ["nvidia.com/gpu", "nvidia.com/mig-1g.10gb", "huawei.com/npu"])
def test_a_pod_that_hami_did_not_schedule_is_counted_as_unreadable(read, resource):
    snapshot = read(node(), pod("plain", {}, [container(limits={resource: 1})]))
    assert [(a.device_id, a.tenant.pod) for a in snapshot.allocations] == [(None, "plain")]


@pytest.mark.parametrize(
    ("key", "entry", "vendor", "mib", "compute"),
    [
        ("4pd.io/vgpu-ids-new", "a,NVIDIA,100,50", "nvidia", 100, 0.5),
        ("hami.io/ascend-devices-allocated", "a,Ascend,100,0", "ascend", 100, None),
        ("hami.io/Ascend910B4-1-devices-allocated", "a,NVIDIA,100,30", "ascend", 100, 0.3),
        ("hami.io/cambricon-mlu-devices-allocated", "a,MLU,100,25", "cambricon", 100, 0.25),
        ("hami.io/dcu-devices-allocated", "a,DCU,100,25", "hygon", 100, 0.25),
        ("hami.io/metax-sgpu-devices-allocated", "a,Metax-SGPU,100,25", "metax", 100, 0.25),
        ("hami.io/metax-gpu-devices-allocated", "a,Metax-GPU,65536,100", "metax", 65536, 1),
        ("hami.io/BI-V150-devices-allocated", "a,BI-V150,100,25", "iluvatar", 100, 0.25),
        ("hami.io/mthreads-vgpu-devices-allocated", "a,Mthreads,100,4", "mthreads", 100, 0.25),
        ("hami.io/enflame-vgpu-devices-allocated", "n-enflame-drs-0,E,6,50", "enflame", 6, 0.5),
        ("hami.io/enflame-vgpu-devices-allocated", "n-enflame-0,E,50,0", "enflame", None, None),
        ("hami.io/enflame-gcu-devices-allocated", "a,GCU,100,100", "enflame", None, 1),
        ("hami.io/kunlun-allocated", "a,kunlun,98304,100", "kunlun", 98304, 1),
        ("hami.io/xpu-devices-allocated", "a,XPU,24576,25", "kunlun", 24576, 0.25),
        ("hami.io/amd-devices-allocated", "amd-0,MI300X,100,76", "amd", 100, 0.25),
        ("hami.io/aws-neuron-devices-allocated", "a,AWSNeuron,0,3", "aws", None, None),
        ("hami.io/Biren-devices-allocated", "a,Biren,0,0", "biren", None, None),
        ("hami.io/Future-devices-allocated", "a,Future,100,7", "future", 100, None),
    ],
)
def test_each_vendors_units(read, key, entry, vendor, mib, compute):
    amd = node(annotations={"hami.io/node-amd-register": register("amd-0", devmem=9, devcore=304)})
    (held,) = read(amd, pod("p", {key: f"{entry}:;"}, [container()])).allocations
    assert (held.vendor, held.memory_bytes, held.compute_ratio) == (
        vendor,
        mib and mib * MIB,
        compute,
    )


def test_the_work_queue_twin_is_ignored(read):
    queued = pod("p", {"hami.io/vgpu-devices-to-allocate": f"{X};"}, [container()])
    assert read(queued).allocations == ()


@pytest.mark.parametrize(
    ("runtime", "mib", "registered", "compute", "whole"),
    [
        ({"temp": "vir05_1c_16g"}, 16384, True, 0.25, False),
        ({"temp": "vir05_1c_16g"}, 16384, False, None, False),
        ({"temp": 5}, 16384, True, None, False),
        ({}, 65536, True, 1, True),
        ({}, 65536, False, 1, True),
    ],
)
def test_an_ascend_templates_compute_is_its_ai_cores(
    read, runtime, mib, registered, compute, whole
):
    holder = npu_pod("p", 0, mib, word="MyChip")
    runtime = json.dumps([{"UUID": vdie(0), **runtime}])
    holder["metadata"]["annotations"]["huawei.com/MyChip"] = runtime
    (held,) = read(npu_node(0, word="MyChip") if registered else node(), holder).allocations
    assert (held.vendor, held.compute_ratio, held.exclusive) == ("ascend", compute, whole)


METAX = '[{"uuid":"a","model":"C500","totalVRam":100,"totalCompute":100,"healthy":true}]'
DRS = '{"devices":[{"index":"2","capacity":6}],"profiles":{"1g.6gb":"0","6g.40gb":"2"}}'


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("4pd.io/node-nvidia-register", "a,10,100,NVIDIA-A10,true:", ("nvidia", None, 100, True)),
        ("4pd.io/node-nvidia-register", "a,10,100,100,A10,false:", ("nvidia", None, 100, False)),
        (GPU_REGISTER, "a,10,100,100,NVIDIA A10,0,true:", ("nvidia", None, 100, True)),
        (GPU_REGISTER, "a,10,100,100,A10,0,true,3", ("nvidia", 3, 100, True)),
        (GPU_REGISTER, "a,10,100,100,A10,0,true,3,mig:", ("nvidia", 3, 100, True)),
        (GPU_REGISTER, ' [{"id":"a","devmem":100,"numa":null}]', ("nvidia", 0, 100, False)),
        ("hami.io/node-register-Ascend910B4-1", register("a", devmem=7), ("ascend", None, 7, True)),
        ("hami.io/node-register-xpu", register("a", devmem=7), ("kunlun", 0, 7, True)),
        ("hami.io/node-dcu-register", "a,4,100,100,Z100,0,true:", ("hygon", None, 100, True)),
        ("hami.io/node-MR-V50-register", "a,4,100,100,V50,0,true:", ("iluvatar", None, 100, True)),
        ("hami.io/node-va-register", register("a", devmem=0), ("vastai", 0, None, True)),
        ("metax-tech.com/node-gpu-devices", METAX, ("metax", None, 100, True)),
        ("enflame.com/gcu-drs-capacity", DRS, ("enflame", 2, 40960, True)),
    ],
)
def test_each_register_layout(read, key, value, expected):
    others = {"hami.io/node-handshake": "Deleted_2020.01.01", "hami.io/node-nvidia-score": "[]"}
    (device,) = read(node(annotations={key: value} | others)).devices
    mib = device.memory_allocatable_bytes and device.memory_allocatable_bytes // MIB
    assert (device.vendor, device.index, mib, device.healthy) == expected
    assert (device.memory_allocated_bytes, device.tenants, device.memory_total_bytes) == (
        0,
        0,
        None,
    )


def test_the_newer_register_wins_over_one_left_from_an_upgrade(read):
    old = {"4pd.io/node-nvidia-register": "gone,10,100,A10,true:"}
    both = node(annotations={GPU_REGISTER: register("here", devmem=1)} | old)
    assert [device.id for device in read(both).devices] == ["here"]


@pytest.mark.parametrize(
    ("value", "kept"),
    [("a,1,1,T4,true:b,1:", ["a"]), ('[{"id":"a"},{"id":7},3]', ["a"]), ('[{"id":"a"', [])],
)
def test_a_bad_register_entry_costs_only_itself(read, value, kept):
    snapshot = read(node(annotations={GPU_REGISTER: value}))
    assert [device.id for device in snapshot.devices] == kept
    assert snapshot.sources[0].warnings[0].startswith(f"node n1: {GPU_REGISTER}")


def test_cards_derived_from_capacity(read):
    capacity = {
        "cambricon.com/mlu.smlu.vcore": "200",
        "cambricon.com/mlu.smlu.vmemory": "1k",
        "mthreads.com/sgpu-core": "16",
        "mthreads.com/sgpu-memory": "96",
        "enflame.com/gcu": "1",
        "nvidia.com/gpu": "20",
    }
    assert {d.id: d.memory_allocatable_bytes for d in read(node(capacity=capacity)).devices} == {
        "n1-cambricon-mlu-0": 128_000 * MIB,
        "n1-cambricon-mlu-1": 128_000 * MIB,
        "n1-mthreads-0": 49152 * MIB,
        "n1-GCU-0": None,
    }


@pytest.mark.parametrize(
    ("text", "number"),
    [
        *{"4k": 4000, "1E": 10**18, "1E3": 1000, "12e6": 12_000_000, "1.5Gi": 3 << 29}.items(),
        *{"500m": Fraction(1, 2), ".5": Fraction(1, 2), "5.": 5, "+1": 1, "01": 1, 7: 7}.items(),
    ],
)
def test_quantities(text, number):
    assert parse_quantity(text) == number


@pytest.mark.parametrize("text", ["1K", "1ki", "1GB", "1 Gi", "1e", "1e3Ki", "", "1e99999999"])
def test_what_is_no_quantity(text):
    with pytest.raises(ValueError, match="not a Kubernetes quantity"):
        parse_quantity(text)
