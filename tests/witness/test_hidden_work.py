"""Work that a tenant's own figure does not show, through the real NVIDIA plugin."""

import pytest

from gpucollect import Allocation, Device, Process, Reading, Tenant, build_snapshot
from support import GIB, MIB
from support.cli import collect
from support.cluster import gpu_node, gpu_pod, save
from support.hami_core import process, write_cache
from support.nvml import card, uuid
from support.procfs import ON_HOST, in_pod

GPU = uuid(0)
WHOLE = [gpu_pod("a", GPU, 81920)]
SHARED = [gpu_pod("a", GPU, 20480), gpu_pod("b", GPU, 20480)]
CLIENTS = f"10:{2 * GIB} 11:{4 * GIB}"


def memory(gib):
    return f"{80 * GIB} 0 {gib * GIB}"


@pytest.fixture
def use(driver, procfs, tmp_path):
    """Each pod's GiB and utilization."""
    for pid in 10, 11:
        procfs.add(pid, in_pod("a"))
    procfs.add(12, ON_HOST, name="nvidia-cuda-mps")

    def of_pods(pods, *scenario, more=()):
        driver.set(*scenario)
        flags = "--path.procfs", procfs.root, "-f", save(tmp_path, gpu_node(GPU), *pods)
        series = collect("--node-name=n1", "--source=nvidia", "--timeout=60", *flags, *more)
        figures = {pod: series.use(pod)[:2] for pod in "ab"[: len(pods)]}
        return {pod: (size and size / GIB, load) for pod, (size, load) in figures.items()}

    return of_pods


@pytest.mark.parametrize(
    ("lists", "gib"),
    [
        ({"compute": f"{CLIENTS} 12:{30 * MIB}", "mps": CLIENTS}, 6),
        ({"compute": f"{CLIENTS} 12:{30 * MIB}"}, 6),
        ({"compute": f"12:{6 * GIB}"}, None),
    ],
)
def test_an_mps_servers_work_is_not_taken_from_the_holder(use, lists, gib):
    busy = card(0, utilization=90, memory=memory(6), samples="12:90:0", **lists)
    assert use(WHOLE, busy) == {"a": (gib, None)}


@pytest.mark.parametrize(
    ("engines", "load"), [({"encoder": 12}, None), ({"decoder": 60}, None), ({}, 0)]
)
def test_a_transcoder_is_not_idle_but_its_empty_neighbour_is(use, engines, load):
    engines = {"encoder": 0, "decoder": 0} | engines
    quiet = card(0, utilization=0, memory=memory(6), compute=CLIENTS, **engines)
    assert use(SHARED, quiet) == {"a": (6, load), "b": (0, 0)}
    assert use(WHOLE, quiet) == {"a": (6, load)}


@pytest.mark.parametrize(("encoder", "load"), [(60, None), (0, 0)])
def test_a_cluster_exporter_calls_nobody_idle_whom_the_agent_would_not(
    driver, procfs, tmp_path, serve, encoder, load
):
    procfs.add(10, in_pod("a"))
    driver.set(card(0, utilization=0, memory=memory(2), compute=f"10:{2 * GIB}", encoder=encoder))
    objects = "-f", save(tmp_path, gpu_node(GPU), *WHOLE)
    own = "--node-name=n1", "--source=nvidia", "--timeout=60", "--path.procfs", procfs.root
    series = collect("--cluster", "--exporter", serve(*own, *objects).url, *objects)
    assert series.use("a")[:2] == (2 * GIB, load)


@pytest.mark.parametrize(("gib", "load"), [(20, None), (0.1, 0)])
def test_light_work_outside_a_job_may_be_its_own_if_it_takes_much_memory(gib, load):
    job, size = Tenant(hpc_job="7"), int(gib * GIB)
    outside = Process(pid=5, cgroup="/docker", memory_bytes=size, utilization_ratio=0.1)
    device = Device(
        id=GPU,
        vendor="nvidia",
        memory_used_bytes=size,
        utilization_ratio=0.1,
        processes=(outside,),
        processes_complete=True,
    )
    held = Allocation(device_id=GPU, tenant=job, exclusive=True)
    snapshot = build_snapshot([Reading(devices=(device,), allocations=(held,))], node="n")
    assert [row.utilization_ratio for row in snapshot.usage] == [load]


def test_an_empty_list_needs_one_of_the_cards_figures_to_confirm_it(use):
    unknown = {"error.nvmlDeviceGetUtilizationRates": 999}
    assert use(WHOLE, card(0, memory=memory(20)), unknown) == {"a": (20, None)}
    assert use(WHOLE, card(0, memory=memory(0)), unknown) == {"a": (0, 0)}
    assert use(WHOLE, card(0, utilization=95, memory=None)) == {"a": (None, 0.95)}


@pytest.mark.parametrize(
    ("of_card", "cached", "load"), [(0, 45, None), (None, 0, None), (50, 45, 0.45)]
)
def test_hami_cores_figure_does_not_stand_against_the_cards(use, tmp_path, of_card, cached, load):
    write_cache(tmp_path / "cache", "a", [(GPU, 20 * GIB, 0)], [process(GIB, percent=cached)])
    hidden = (
        card(0, utilization=of_card, memory=memory(1)),
        {"error.nvmlDeviceGetComputeRunningProcesses_v3": 4},
    )
    more = "--source=hami-core", f"--hami-core.path={tmp_path}/cache"
    assert use(SHARED, *hidden, more=more)["a"] == (1, load)


@pytest.mark.parametrize(("error", "is_served"), [(0, True), (3, False), (4, False)])
def test_no_xid_is_said_only_of_a_card_that_is_watched(driver, error, is_served):
    driver.set(card(0), {"error.nvmlDeviceRegisterEvents": error} if error else {})
    series = collect("--source=nvidia", "--timeout=60", "--schema=dcgm")
    assert any(one.name == "DCGM_FI_DEV_XID_ERRORS" for one in series.samples) == is_served
