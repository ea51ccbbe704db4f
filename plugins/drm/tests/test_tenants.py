"""Who uses what: fdinfo, KFD's files, and the cases in which nobody may be called idle."""

import os
import random
import stat

import pytest

from gpucollect import Context, testing
from gpucollect_drm import AMDGPU, INTEL_GPU, Settings
from support import GIB
from support.sysfs import amdgpu, fdinfo, i915, write, xe

AMD, INTEL = "/dev/dri/renderD128", "/dev/dri/renderD129"
CARD = "0000:03:00.0"


def share_intel(host, *pods, driver="xe"):
    host.sysfs.intel(driver=driver)
    host.node.offer(f"gpu.intel.com/{driver}", *(f"card1-{slot}" for slot in range(4)))
    for slot, pod in enumerate(pods):
        host.node.pod(pod, {f"gpu.intel.com/{driver}": [f"card1-{slot}"]})


def share_amd(host, *pods, **files):
    folder = host.sysfs.amd(**files)
    host.node.offer("amd.com/gpu", *(f"{CARD}-slice-{slot}" for slot in range(4)))
    for slot, pod in enumerate(pods):
        host.node.pod(pod, {"amd.com/gpu": [f"{CARD}-slice-{slot}"]})
    return folder


def test_xe_counts_cycles_over_its_engines(host):
    share_intel(host, "a", "b", "idle")
    host.node.process(41, pod="a", files={INTEL: xe(1, 512, 1000, rcs=700)})
    host.node.process(42, pod="b", files={INTEL: xe(2, 2048, 1000, ccs=900)})
    assert host.use() == {"a": (512, None), "b": (2048, None), "idle": (0, 0)}

    host.node.process(41, pod="a", files={INTEL: xe(1, 512, 3000, rcs=1300, ccs=800)})
    host.node.process(42, pod="b", files={INTEL: xe(2, 2048, 3000, ccs=4900)})
    series = testing.render(host.snapshot())
    assert series.value("gpucollect_container_utilization_ratio", pod="a") == 0.3
    assert series.value("gpucollect_container_utilization_ratio", pod="b") == 0.5
    assert series.value("gpucollect_container_compute_allocated_ratio", pod="b") == 0.25
    assert series.value("gpucollect_device_utilization_ratio") == 0.6
    assert series.value("gpucollect_intel_engine_utilization_ratio", engine="rcs") == 0.3


def test_i915_counts_time_and_a_client_counts_once(host):
    share_intel(host, "a", driver="i915")
    for seconds in (100, 108):
        text = i915(7, 300, video=seconds)
        host.node.process(41, pod="a", files={INTEL: text, "/dev/dri/card1": text})
        host.node.process(42, pod="a", files={INTEL: text})
        use = host.use()
    assert use == {"a": (300, 0.4)}


def test_a_counter_that_steps_back_is_not_counted_twice(host):
    share_intel(host, "a", driver="i915")
    loads = []
    for seconds in (50, 55, 52, 57):
        host.node.process(41, pod="a", files={INTEL: i915(7, 300, render=seconds)})
        loads.append(host.use()["a"][1])
    assert loads == [None, 0.5, 0, 0.2]


def test_clients_come_and_go_without_a_spike(host):
    share_intel(host, "a", "b", driver="i915")
    host.node.process(41, pod="a", files={INTEL: i915(1, 64, render=900)})
    host.snapshot()
    host.node.process(41, pod="a", files={INTEL: i915(2, 64, render=3)})
    assert host.use() == {"a": (64, 0.3), "b": (0, 0)}
    host.node.process(42, pod="b", files={INTEL: i915(3, 64, render=500)})
    snapshot = host.snapshot()
    assert [row.utilization_ratio for row in snapshot.usage] == [0, None]
    assert snapshot.devices[0].utilization_ratio is None


def test_a_new_client_of_xe_borrows_its_neighbours_clock(host):
    share_intel(host, "a", "b")
    host.node.process(41, pod="a", files={INTEL: xe(1, 64, 10**9)})
    host.snapshot()
    host.node.process(41, pod="a", files={INTEL: xe(1, 64, 10**9 + 1000)})
    host.node.process(42, pod="b", files={INTEL: xe(2, 64, 10**9 + 1000, rcs=250)})
    assert host.use() == {"a": (64, 0), "b": (64, 0.25)}


def test_any_history_of_clients_gives_each_its_own_work(host):
    chance, pods = random.Random(22), ["a", "b", "c"]
    share_intel(host, *pods, driver="i915")
    clients, ids = {}, iter(range(999))
    host.snapshot()
    for _ in range(15):
        work = {pod: chance.choice([0, 1, 2.5, 3]) for pod in pods}
        for pid, pod in enumerate(pods, 41):
            name, seconds = (
                clients.get(pod) if pod in clients and chance.random() < 0.7 else (next(ids), 0)
            )
            clients[pod] = name, seconds + work[pod]
            host.node.process(pid, pod=pod, files={INTEL: i915(name, 8, render=clients[pod][1])})
        snapshot = host.snapshot()
        found = {row.tenant.pod: row.utilization_ratio for row in snapshot.usage}
        assert found == pytest.approx({pod: seconds / 10 for pod, seconds in work.items()})
        assert snapshot.devices[0].utilization_ratio == pytest.approx(sum(work.values()) / 10)


@pytest.mark.parametrize(
    ("text", "mib"),
    [
        ("", None),
        (fdinfo("xe", 1, "0000:4d:00.0", {"resident-vram0": 1 << 30}), 1024),
        (xe(1, 5, 9).replace("5 MiB", "5 PiB").replace("rcs:\t0", "rcs:\tx"), None),
        (xe(1, 5, 9).replace("capacity-ccs:\t4", "capacity-ccs:\t0"), 5),
    ],
    ids=["no fdinfo", "no times", "garbled", "no capacity"],
)
def test_what_a_kernel_does_not_say_is_unknown(host, text, mib):
    share_intel(host, "a")
    host.node.process(41, pod="a", files={INTEL: text})
    host.snapshot()
    assert host.use() == {"a": (mib, None)}
    assert host.snapshot().devices[0].utilization_ratio is None


def test_damaged_fdinfo_never_costs_the_card(host):
    chance = random.Random(22)
    share_intel(host, "a")
    for step in range(40):
        text = list(chance.choice([xe(1, 64, 1000 * step, rcs=step), i915(1, 64, render=step)]))
        for _ in range(3):
            text[chance.randrange(len(text))] = chance.choice(["", "-", ":", "\n", "\0", "²", "0"])
        host.node.process(41, pod="a", files={INTEL: "".join(text)})
        assert [card.up for card in host.snapshot().devices] == [True]


def test_an_integrated_gpus_memory_is_the_systems(host):
    no_sensors = dict.fromkeys(("hwmon/hwmon2/name", "hwmon/hwmon2/energy1_input"))
    host.sysfs.intel(1, "0000:00:02.0", "i915", **no_sensors)
    host.node.process(41, job="7", files={INTEL: i915(1, 0, "0000:00:02.0")})
    (row,) = host.snapshot(integrated=True).usage
    assert (row.tenant.hpc_job, row.memory_bytes) == ("7", 8 << 20)


def test_a_file_counts_for_the_card_that_it_really_is(host):
    """`docker run --device /dev/dri/renderD130:/dev/dri/renderD129` gives it another name."""
    host.sysfs.intel(1)
    host.sysfs.intel(2, "0000:9a:00.0")
    host.node.process(41, job="7", files={INTEL: xe(1, 64, 9, "0000:9a:00.0")})
    assert [row.device_id for row in host.snapshot().usage] == ["0000:9a:00.0"]


def test_a_renamed_file_does_not_wake_its_card(host, monkeypatch):
    host.sysfs.intel(1)
    host.sysfs.intel(2, "0000:9a:00.0", **{"power/runtime_status": "suspended"})
    host.node.process(41, job="7", files={INTEL: xe(1, 64, 9, "0000:9a:00.0")})
    real, device = os.stat, {"st_rdev": os.makedev(226, 130)}
    node = os.stat_result((stat.S_IFCHR, *[0] * 9), device)
    monkeypatch.setattr(
        os, "stat", lambda name, **more: node if name == "3" else real(name, **more)
    )
    (row,) = host.snapshot().usage
    assert (row.device_id, row.memory_bytes) == ("0000:9a:00.0", None)


def test_rocm_on_a_shared_card_has_its_memory_and_is_never_idle(host):
    share_amd(host, "a", "b", "render", "empty", gpu_busy_percent=0)
    host.sysfs.rocm(41, {1000: 8 * GIB})
    host.sysfs.rocm(42, {1000: 0}, queues=[1000])
    host.node.process(41, pod="a", files={"/dev/kfd": "", AMD: amdgpu(1, 8192)})
    host.node.process(40, pod="a", files={"/dev/kfd": "", AMD: amdgpu(1, 8192)})
    host.node.process(42, pod="b", files={"/dev/kfd": "", AMD: amdgpu(2, 0.5)})
    host.node.process(43, pod="render", files={AMD: amdgpu(3, 100)})
    host.snapshot()
    host.node.process(43, pod="render", files={AMD: amdgpu(3, 100, gfx=2, dec=1)})
    assert host.use() == {
        "a": (8192, None),
        "b": (0.5, None),
        "render": (100, 0.2),
        "empty": (0, 0),
    }


def test_rocm_on_a_whole_card_gets_the_cards_load_and_is_not_on_its_neighbour(host):
    host.sysfs.amd(0)
    host.sysfs.amd(1, gpu_busy_percent=0, mem_info_vram_used=0)
    host.node.pod("a", {"amd.com/gpu": [CARD]})
    host.sysfs.rocm(41, {1000: 19 * GIB, 2000: 0})
    files = {AMD: amdgpu(1, 2), "/dev/dri/renderD136": amdgpu(2, 0.01, "0000:04:00.0")}
    host.node.process(41, pod="a", files={"/dev/kfd": "", **files})
    (row,) = host.snapshot().usage
    assert (row.device_id, row.memory_bytes, row.memory_method) == (CARD, 19 * GIB, "measured")
    assert (row.utilization_ratio, row.utilization_method) == (0.8, "exclusive")


@pytest.mark.parametrize("hidden", ["topology/nodes/1/properties", "proc/41/vram_1000"])
def test_rocm_is_not_idle_where_kfd_cannot_be_read(host, hidden):
    share_amd(host, "a", "b", gpu_busy_percent=0)
    host.sysfs.rocm(41, {1000: 8 * GIB})
    host.node.process(41, pod="a", files={"/dev/kfd": "", AMD: amdgpu(1, 0.01)})
    host.node.process(42, pod="b", files={AMD: amdgpu(2, 64)})
    file = host.sysfs.root / "class/kfd/kfd" / hidden
    file.unlink()
    file.mkdir()
    host.snapshot()
    assert host.use() == {"a": (None, None), "b": (64, 0)}
    codes = [problem.code for problem in host.snapshot().problems]
    assert ("kfd-hidden" in codes) == hidden.startswith("topology")


def deny(procfs):
    """As root nothing is refused, so the folder is made unreadable in another way."""
    (procfs / "2/fd").rmdir()
    (procfs / "2/fd").touch()


def hide(procfs):
    (procfs / "2").rename(procfs / "hidden")
    write(procfs, {"self/mounts": "proc /proc proc rw,relatime,hidepid=invisible 0 0"})


@pytest.mark.parametrize("spoil", [deny, hide])
def test_nobody_is_idle_while_some_processes_cannot_be_searched(host, spoil):
    share_intel(host, "a", "unseen")
    spoil(host.node.procfs)
    for ticks in (1000, 2000):
        host.node.process(41, pod="a", files={INTEL: xe(1, 64, ticks, rcs=ticks // 2)})
        snapshot = host.snapshot()
    assert [row.utilization_ratio for row in snapshot.usage] == [0.5, None]
    assert snapshot.devices[0].utilization_ratio is None
    assert "CAP_SYS_PTRACE" in next(
        p.fix for p in snapshot.problems if p.code == "processes-hidden"
    )


def test_a_search_that_runs_out_of_time_says_so(host):
    host.sysfs.intel()
    context = Context(procfs=str(host.node.procfs))
    source = INTEL_GPU.open(Settings(sysfs_path=host.sysfs.root, collector=context))
    assert [problem.fix for problem in source.read(0).problems] == ["raise --timeout"]
    source.close()


def test_without_the_hosts_pids_only_a_whole_amd_card_has_figures(host, tmp_path):
    host.sysfs.amd()
    host.sysfs.intel()
    host.sysfs.rocm(41, {1000: 8 * GIB})
    node = testing.Node(tmp_path / "inside", host_pids=False)
    node.offer("gpu.intel.com/xe", "card1-0")
    node.pod("a", {"amd.com/gpu": [CARD]})
    node.pod("b", {"gpu.intel.com/xe": ["card1-0"]})
    given = {name: {"sysfs_path": host.sysfs.root} for name in ("amdgpu", "intel-gpu")}
    with node.collector(AMDGPU, INTEL_GPU, settings=given) as collector:
        collector.snapshot()
        snapshot = collector.snapshot()
    assert [(r.memory_bytes, r.utilization_ratio) for r in snapshot.usage] == [
        (20 * GIB, 0.8),
        (None, None),
    ]
    assert snapshot.devices[1].utilization_ratio is None


@pytest.mark.parametrize(("node", "text"), [(AMD, amdgpu(7, 1500)), (INTEL, i915(7, 1500))])
def test_a_desktops_file_is_not_billed_to_those_who_keep_a_copy(host, node, text):
    host.sysfs.amd()
    host.sysfs.intel(driver="i915")
    for pid, name in (1, "systemd"), (800, "systemd-logind"), (2400, "gnome-shell"):
        host.node.process(pid, files={node: text})
        write(host.node.procfs / str(pid), {"comm": name})
    assert [one.pid for card in host.snapshot().devices for one in card.processes] == [2400]


def test_an_apu_counts_the_system_memory_that_it_takes(host):
    sizes = {"vram_total": 1, "vram_used": 1, "gtt_total": 110, "gtt_used": 25}
    files = {f"mem_info_{name}": size * GIB for name, size in sizes.items()}
    host.sysfs.amd(**files, **{"hwmon/hwmon4/in1_label": "vddnb"})
    lines = {"memory-vram": "5 MiB", "memory-gtt": "24576 MiB"}
    host.node.process(41, files={AMD: fdinfo("amdgpu", 5, CARD, lines)})
    (card,) = host.snapshot(integrated=True).devices
    assert (card.memory_total_bytes, card.memory_used_bytes) == (111 * GIB, 26 * GIB)
    assert card.processes[0].memory_bytes == 24581 << 20


def test_a_zero_from_kfd_does_not_hide_the_memory_in_fdinfo(host):
    share_amd(host, "a")
    host.sysfs.rocm(41, {1000: 0}, [1000])
    host.node.process(41, pod="a", files={AMD: amdgpu(5, 19000), "/dev/kfd": ""})
    assert host.use()["a"][0] == 19000


@pytest.mark.parametrize(("functions", "load"), [(0, 0), (2, None)])
def test_an_intel_card_that_serves_guests_is_not_called_idle(host, functions, load):
    host.sysfs.intel(sriov_numvfs=functions)
    host.snapshot()
    assert host.snapshot().devices[0].utilization_ratio == load


def test_a_sensor_at_zero_gives_way_to_the_next(host):
    edge = {"hwmon/hwmon4/temp1_input": 45000, "hwmon/hwmon4/temp1_label": "edge"}
    host.sysfs.amd(**edge, **{"hwmon/hwmon4/temp2_input": 0})
    assert host.snapshot().devices[0].temperature_celsius == 45
