"""When a tenant may be called idle, who is billed, and the checks on each card."""

import pytest

from support import GIB, MIB, cluster
from support.cli import collect, run
from support.cluster import gpu_node, gpu_pod, plain_pod, save
from support.kubelet import holding
from support.node import codes, gpu, holders, use
from support.nvml import card, uuid
from support.procfs import ON_HOST, in_pod

GPU = uuid(0)
HAMI = gpu_node(GPU, devmem=40960)
A, B = gpu_pod("a", GPU, 16384), gpu_pod("b", GPU, 16384)


@pytest.fixture(autouse=True)
def _processes(procfs):
    for pid, cgroup in ((10, in_pod("a")), (11, in_pod("a")), (20, in_pod("b")), (30, ON_HOST)):
        procfs.add(pid, cgroup)


@pytest.mark.parametrize("mib", [81920, 20480])
@pytest.mark.parametrize("code", [0, 6, 3, 999])
def test_the_only_user_of_a_busy_card_gets_its_load_without_samples(
    driver, procfs, tmp_path, mib, code
):
    busy = card(0, utilization=95, compute=f"10:{20 * GIB}")
    driver.set(busy, {"error.nvmlDeviceGetProcessUtilization": code})
    objects = save(tmp_path, gpu_node(GPU), gpu_pod("a", GPU, mib))
    series = collect(
        "--node-name=n1", "--source=nvidia", "--path.procfs", procfs.root, "-f", objects
    )
    assert series.use("a") == (20 * GIB, 0.95, "measured", "exclusive")


@pytest.mark.parametrize(
    ("busy", "processes", "expected"),
    [
        (0, [(10, 4, 0), (20, 2, 0)], {"a": (4, 0), "b": (2, 0)}),
        (0.02, [(10, 4, 0), (20, 2, 0)], {"a": (4, 0), "b": (2, 0)}),
        (0.9, [(10, 4, 0), (20, 2, 0)], {"a": (4, None), "b": (2, None)}),
        (0.9, [(10, 4, 0.85), (20, 2, 0)], {"a": (4, 0.85), "b": (2, 0)}),
        (0.9, [(10, 4, 0.3), (20, 2, 0)], {"a": (4, 0.3), "b": (2, None)}),
        (0.9, [(10, 4, 0.3), (11, 1, 0), (20, 2, 0.1)], {"a": (5, None), "b": (2, 0.1)}),
        (0.9, [(10, 4, 0), (11, 1, 0)], {"a": (5, 0.9), "b": (0, 0)}),
        (0.9, [(10, 4, 0), (30, 2, 0)], {"a": (4, None), "b": (0, 0)}),
        (0.9, [(10, 4, 0), (30, 2, 0.9)], {"a": (4, 0), "b": (0, 0)}),
        (0.9, [], {"a": (0, None), "b": (0, None)}),
    ],
)
def test_a_zero_stands_only_if_the_cards_load_is_explained(node, busy, processes, expected):
    node.cards = [gpu(0, *processes, busy=busy)]
    assert use(node.snapshot(HAMI, A, B)) == expected


def test_load_and_memory_that_no_process_explains_may_be_any_holders(node):
    node.cards = [gpu(0, (10, 4, 0), busy=0.9, memory_used_bytes=12 * GIB)]
    snapshot = node.snapshot(HAMI, A, B)
    assert [row.utilization_ratio for row in snapshot.usage] == [None, None]
    assert codes(snapshot) == ["unexplained-load"]


@pytest.mark.parametrize("own", [[], [(10, 2, 0)]])
def test_a_dead_processs_memory_is_nobodys(node, own):
    node.cards = [gpu(0, (99, 10, 0), *own)]
    node.kubelet.pods = [holding("a", GPU)]
    snapshot = node.snapshot(plain_pod("a"))
    assert use(snapshot) == {"a": (2 * len(own), 0)}
    assert snapshot.devices[0].memory_unattributed_bytes == 10 * GIB
    (problem,) = snapshot.problems
    assert (problem.code, "pid 99" in problem.message) == ("leaked-memory", True)


def test_a_whole_cards_holder_is_not_billed_for_the_hosts_process(node):
    node.cards = [gpu(0, (10, 4, None), (30, 2, None), busy=0.9)]
    assert use(node.snapshot(HAMI, gpu_pod("a", GPU, 40960))) == {"a": (4, None)}


def volcano(registered, held):
    register = {"volcano.sh/node-vgpu-register": f"{GPU},10,{registered},NVIDIA-X,true,hami-core:"}
    asks = [cluster.container(limits={"volcano.sh/vgpu-number": "1"})]
    granted = {"volcano.sh/vgpu-ids-new": f"{GPU},NVIDIA,{held},0:"}
    return cluster.node("n1", register), cluster.pod("a", granted, asks)


@pytest.mark.parametrize("factor", [2, 10, 1024])
def test_a_scheduler_that_counts_in_another_unit_names_the_flag(node, factor):
    node.cards, objects = [gpu(0, (10, 7, 0))], volcano(40960 // factor, 10240 // factor)
    snapshot = node.snapshot(*objects)
    assert holders(snapshot) == [("a/main", 0, None)]
    (problem,) = snapshot.problems
    assert "--kubernetes.volcano-memory-factor" in problem.message
    assert f"{factor} times" in problem.fix
    snapshot = node.snapshot(*objects, volcano_memory_factor=factor)
    assert (holders(snapshot), codes(snapshot)) == ([("a/main", 0, 10)], [])


@pytest.mark.parametrize(
    ("processes", "busy", "objects", "expected"),
    [
        ([(10, 16, 0.5)], 0.5, [HAMI, A], []),
        ([(10, 16, 0.5)], 0.5, [gpu_node(GPU, devmem=81920), A], []),
        ([], 0, [gpu_node(GPU, devmem=40), A], ["registered-size"]),
        ([(10, 18, 0.5)], 0.5, [HAMI, A], ["use-over-allocation"]),
        ([(20, 1, 0)], 0, [HAMI, A, plain_pod("b", {})], ["use-without-allocation"]),
        ([], 0, [HAMI, A, B, gpu_pod("c", GPU, 16384)], ["over-allocated"]),
        ([(10, 1, 0.9)], 0.1, [HAMI, A], ["tenants-over-card"]),
    ],
)
def test_each_check_is_a_problem_with_a_fix(node, processes, busy, objects, expected):
    node.cards = [gpu(0, *processes, busy=busy)]
    problems = node.snapshot(*objects).problems
    assert [(p.code, p.subject, bool(p.fix)) for p in problems] == [
        (c, GPU, True) for c in expected
    ]


def test_a_failed_check_has_a_series_and_is_explained_for_the_card_and_its_tenant(
    driver, procfs, tmp_path
):
    driver.set(card(0, utilization=0, compute=f"10:{20 * GIB}"), card(1, utilization=0))
    objects = gpu_node(GPU, uuid(1)), gpu_pod("a", GPU, 2 * GIB // MIB)
    flags = "--node-name=n1", "--source=nvidia", "--path.procfs", procfs.root
    flags += "-f", save(tmp_path, *objects)
    assert collect(*flags).by("check", "device_failed_checks", device_uuid=GPU) == {
        "use-over-allocation": 1
    }
    for subject in ((), ("team/a",), ("0",)):
        assert "more memory than it holds" in run("explain", *subject, *flags).stdout
    assert "No problem was found" in run("explain", "1", *flags).stdout
