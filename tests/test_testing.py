"""The test kit: every check can fail, and every built-in source passes."""

import itertools
import subprocess
import sys
import threading
import time
from contextlib import nullcontext

import pytest
from msgspec.structs import replace

import gpucollect
import gpucollect.kubernetes
import gpucollect_ascend
import gpucollect_demo
from gpucollect import Metric, Partition, Process, Reading, Sample, SourceSpec, testing
from gpucollect._testing import conformance
from gpucollect.testing import allocation, check_source, device, fixed_source, render, usage
from support import GIB, nvml
from support.cluster import gpu_node, gpu_pod, save
from support.npu import chip
from support.sources import Scripted, spec

GOOD = Reading(devices=(device(),))
LOAD = Metric(name="gpucollect_fixed_load_ratio", help="Load.")
ERRORS = Metric(name="gpucollect_fixed_errors_total", help="Errors.", type="counter")
HALF = Partition(id="p", compute_ratio=0.5, memory_total_bytes=8 * GIB)


def cut_up(*processes, **fields):
    return device(partitions=[HALF, replace(HALF, id="q", **fields)], processes=processes)


def test_a_sound_source_passes_and_is_closed():
    source = Scripted(GOOD)
    check_source(spec(source))
    assert source.closes == 4  # Twice for each of two openings.


@pytest.mark.parametrize(
    ("records", "advice"),
    [
        ([device(utilization_ratio=55)], "utilization_ratio is 55.*percentage.*divide by 100"),
        ([device(partitions=[Partition(id="p", utilization_ratio=2)])], "Partition 'p'.*percent"),
        ([device(processes=[Process(pid=7, utilization_ratio=30)])], "Process 7.*percent"),
        ([allocation("a", compute_ratio=30)], "compute_ratio is 30.*percent"),
        ([device(samples=[Sample(name=LOAD.name, value=40)])], "load_ratio is 40.*percent"),
        ([device(memory_total_bytes=81920, memory_used_bytes=0)], "total_bytes is 81920.*MiB"),
        ([device(memory_total_bytes=64 << 20, memory_used_bytes=0)], "KiB"),
        ([device(memory_used_bytes=4096)], "used_bytes is 4096.*MiB"),
        ([allocation("a", memory_bytes=65536)], "Allocation.*MiB"),
        ([usage("a", memory_bytes=3000)], "Usage.*MiB"),
        ([device(power_watts=183500)], "milliwatts"),
        ([device(temperature_celsius=61500)], "millidegrees"),
        ([device(memory_used_bytes=17 * GIB)], "more memory than it has"),
        ([cut_up(memory_total_bytes=8 << 40)], "'q' has 8 TiB, on a card of 16 GiB"),
        ([cut_up(memory_total_bytes=16 * GIB)], "24 GiB together, on a card of 16 GiB"),
        ([cut_up(memory_total_bytes=None, memory_used_bytes=17 * GIB)], "'q' has 17 GiB"),
        ([cut_up(compute_ratio=1)], "150% of its compute"),
        ([cut_up(Process(pid=7, memory_bytes=6082000 << 20))], "7 has 5.8 TiB, on a card"),
        ([cut_up(Process(pid=7, partition="p", memory_bytes=9 * GIB))], "in a partition of 8 GiB"),
        ([cut_up(Process(pid=7, partition="p", utilization_ratio=0.9))], "multiply a fraction"),
        ([cut_up(Process(pid=7, partition="r"))], "partition 'r', but the card has 'p', 'q'"),
        ([cut_up(Process(pid=7), Process(pid=7))], "7 is listed twice"),
        ([device(), usage("a", partition="p")], "Usage of default/a/main.*the card has none"),
        ([device(), usage("a", memory_bytes=17 * GIB)], "has 17 GiB, on a card"),
        ([cut_up(), allocation("a", partition="p", compute_ratio=1)], "in a partition of 0.5"),
        ([device(), allocation("a", memory_bytes=4 << 40)], "Allocation.*4 TiB"),
        ([device(samples=[Sample(name=ERRORS.name, value=-1)])], "is -1, but a counter"),
        ([device(samples=[Sample(name=ERRORS.name, value=2**64 - 1)])], "mark for no reading"),
        ([device(samples=[Sample(name=LOAD.name, value=-1)])], "mark for no reading"),
        ([device(), device()], "'card-0' is reported twice.*duplicate"),
        ([device(samples=[Sample(name="gpucollect_fixed_x", value=1)])], "not declared; add"),
        ([device(), allocation("a", "0")], "names none of its devices"),
        ([gpucollect.Usage(device_id="a", tenant=gpucollect.Tenant())], "empty Tenant"),
        ([device(up=False, error="lost")], "every device is down"),
        ([device(error="lost")], "up=False"),
        ([Reading()], "empty"),
        ([Reading(error="no driver")], "down: no driver"),
    ],
)
def test_a_wrong_reading_fails_with_advice(records, advice):
    with pytest.raises(AssertionError, match=advice):
        check_source(fixed_source(*records, metrics=[LOAD, ERRORS]))


def test_small_but_true_figures_pass():
    idle = device(memory_used_bytes=458752, utilization_ratio=1, power_watts=700)
    assert check_source(fixed_source(idle, device("b", memory_used_bytes=0))) is None


def test_figures_that_just_fit_pass():
    thirds = [Partition(id=name, compute_ratio=0.334, memory_total_bytes=5 * GIB) for name in "abc"]
    card = device(partitions=thirds, processes=[Process(pid=7, partition=p) for p in "ab"])
    oversold = device("b", memory_allocatable_bytes=32 * GIB)
    assert (
        check_source(fixed_source(card, oversold, allocation("a", "b", memory_bytes=30 * GIB)))
        is None
    )


@pytest.mark.parametrize(("counts", "falls"), [([5, 4], True), ([5, 6], False)])
def test_a_counter_may_fall_only_at_a_restart(counts, falls):
    def opened(settings):
        values = itertools.chain(counts, itertools.repeat(counts[-1]))
        return Scripted(lambda: Reading(devices=(device(energy_joules=next(values)),)))

    with pytest.raises(AssertionError, match="energy_joules fell") if falls else nullcontext():
        check_source(SourceSpec(name="a", open=opened))


def test_ids_must_be_the_same_in_each_read_and_after_a_restart():
    numbers = itertools.count()

    def fresh():
        return Reading(devices=(device(f"card-{next(numbers)}"),))

    with pytest.raises(AssertionError, match=r"unstable.*between two reads"):
        check_source(spec(fresh))
    with pytest.raises(AssertionError, match=r"unstable.*after a restart"):
        check_source(SourceSpec(name="a", open=lambda _: Scripted(fresh())))


def test_an_ignored_deadline_fails_and_one_met_by_raising_passes():
    class Slow(Scripted):
        def read(self, timeout):
            if timeout < 1 and self.answer == "raise":
                raise TimeoutError
            time.sleep(0.45 if timeout < 1 else 0)
            return GOOD

    check_source(spec(Slow("raise")))
    with pytest.raises(AssertionError, match=r"timeout=0\.1\) took.*deadline"):
        check_source(spec(Slow("sleep")))


def test_a_read_that_hangs_fails_the_check_and_not_the_test_run(monkeypatch):
    monkeypatch.setattr(conformance, "_PATIENCE_SECONDS", 0.5)
    release = threading.Event()
    source = Scripted(release.wait)
    with pytest.raises(AssertionError, match=r"read\(\) has not returned.*deadline"):
        check_source(spec(source))
    assert source.closes == 0, "a source never gets two calls at once"
    release.set()


class ClosesOnce(Scripted):
    def close(self):
        del self.closes


class NoClose(Scripted):
    close = None


def unavailable(settings):
    raise gpucollect.Unavailable("no card")


def greedy(card, holders):
    return [usage(holder.tenant.pod, memory_bytes=card.memory_used_bytes) for holder in holders]


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        (spec(ClosesOnce(GOOD)), r"second close\(\) raised.*repeatable"),
        (spec(NoClose(GOOD)), "no close"),
        (spec([device()]), "must return a Reading, not list"),
        (spec(lambda: 1 / 0), r"read\(\) raised: ZeroDivisionError"),
        (spec(GOOD, vendor="other"), "has vendor 'test', not 'other'"),
        (spec(GOOD, estimate=greedy), "hands out more memory_bytes"),
        (
            spec(GOOD, estimate=lambda _, held: [] * sum(h.memory_bytes for h in held)),
            "can be None",
        ),
        (spec(GOOD, metrics=[LOAD]), "must start with 'gpucollect_acme_'"),
        (SourceSpec(name="a", open=unavailable), "inactive.*stand-in"),
        (gpucollect_demo, "expected a SourceSpec, got module"),
    ],
)
def test_a_breach_of_the_contract_fails_with_advice(source, advice):
    with pytest.raises(AssertionError, match=advice):
        check_source(source)


def test_the_demo_ascend_and_kubernetes_sources_conform(npu, tmp_path):
    npu.page = chip(0) + chip(1)
    files = [save(tmp_path, gpu_node("GPU-a"), gpu_pod("p", "GPU-a", 4096, 30))]
    check_source(gpucollect_demo.SOURCE, {"enabled": True})
    check_source(gpucollect_ascend.SOURCE, gpucollect_ascend.Settings(url=npu.url))
    check_source(gpucollect.kubernetes.SOURCE, {"files": files}, node="n1")
    assert len(npu.requests) >= 5


def test_the_nvidia_source_conforms_even_with_assertions_off(driver):
    program = "from gpucollect import testing; import gpucollect_nvidia as n\n"
    command = [sys.executable, "-O", "-c", program + "testing.check_source(n.SOURCE)"]
    driver.set(nvml.card(0, compute=f"41:{GIB}"), nvml.card(1))
    assert subprocess.run(command).returncode == 0
    driver.set(nvml.card(0), nvml.card(1, uuid=nvml.uuid(0)))
    assert "reported twice" in subprocess.run(command, capture_output=True, text=True).stderr


def test_builders_and_queries():
    holder = allocation("ml/train", memory_bytes=16 * GIB)
    series = render(fixed_source(device(), device("card-1"), holder))
    assert series.value("gpucollect_container_memory_used_bytes", pod="train") == 4 * GIB
    assert series.labels("gpucollect_container_info", partition="")["namespace"] == "ml"
    assert series.find("gpucollect_container_info", pod="other") == []
    with pytest.raises(AssertionError, match=r"2 series of .*\n.*card-0.*\n.*card-1"):
        series.value("gpucollect_device_up")
    with pytest.raises(AssertionError, match="did you mean 'gpucollect_device_up'"):
        series.value("gpucollect_device_upp")
    with pytest.raises(AssertionError, match=r"value is unknown\n.*impossible utilization"):
        render(fixed_source(device(utilization_ratio=55))).value(
            "gpucollect_device_utilization_ratio"
        )
    with pytest.raises(AssertionError, match="appears 2 times"):
        testing.Series('a{b=""} 1\na 2\n')


def test_a_snapshot_renders_as_its_source_does():
    snapshot = gpucollect.build_snapshot([GOOD], node="n1")
    assert render(snapshot).value("gpucollect_device_utilization_ratio", node="n1") == 0.5


def test_the_stand_in_node_names_containers_jobs_and_the_host(tmp_path):
    processes = [Process(pid=pid, memory_bytes=(pid - 10) * GIB) for pid in (11, 12, 13, 14)]
    card = device(memory_used_bytes=10 * GIB, processes=processes)
    node = testing.Node(tmp_path)
    node.pod("ml/train/worker", {"acme.example/gpu": ["card-0::0"]})
    node.pod("ml/train/sidecar")
    node.process(11, pod="ml/train/worker")
    node.process(12, pod="ml/train/sidecar")
    node.process(13, job="812")
    node.process(14)
    series = node.render(fixed_source(card, host_pids=True, resources=["acme.example/gpu"]))
    used = series.find("gpucollect_container_memory_used_bytes")
    names = [one.labels.get("container") or one.labels["hpc_job"] for one in used]
    assert dict(zip(names, (one.value / GIB for one in used), strict=True)) == {
        "worker": 1,
        "sidecar": 2,
        "812": 3,
    }
    assert series.value("gpucollect_device_memory_unattributed_bytes") == 4 * GIB
    assert series.value("gpucollect_device_tenants") == 1


def test_the_stand_in_node_reads_a_plugins_vendor_and_follows_changes(tmp_path):
    memory = gpucollect.Resource("acme.example/mem", "bytes", scale=GIB, per_device=True)
    vendor = gpucollect.Vendor(
        name="test",
        resources=[gpucollect.Resource("acme.example/gpu"), memory],
        id_patterns=[r"(?P<device>card-\d)(?P<share>/\d)"],
        annotations=["acme.example/got"],
    )
    node = testing.Node(tmp_path)
    with node.collector(fixed_source(device(), device("card-1"), vendors=[vendor])) as collector:
        assert collector.snapshot().allocations == ()
        notes = {"acme.example/got": "card-1/0"}
        node.pod(
            "a", {"acme.example/gpu": ["card-0/0"]}, limits={memory.name: 3}, annotations=notes
        )
        (held,) = collector.snapshot().allocations
    assert (held.tenant.pod, held.device_id, held.memory_bytes) == ("a", "card-1", 3 * GIB)


def test_the_stand_in_node_names_a_mistake(tmp_path):
    node = testing.Node(tmp_path)
    with pytest.raises(TypeError, match="a list of IDs"):
        node.pod("a", {"acme.example/gpu": "SN-1"})
    with pytest.raises(ValueError, match="default/a/main is not running"):
        node.process(7, pod="a")
