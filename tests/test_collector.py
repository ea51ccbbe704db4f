"""One deadline, each source up or down by itself, and nothing left behind."""

import math
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace
from typing import Literal

import pytest
from msgspec import Struct
from prometheus_client import CollectorRegistry

from gpucollect import Collector, PrometheusCollector, Reading, SourceSpec, Unavailable
from gpucollect._runtime import known_devices, runner
from support.cli import render
from support.programs import eventually
from support.sources import Scripted, card, snapshot_of, spec

GOOD = Reading(devices=(card(),))


def states(snapshot):
    return {source.name: source.state for source in snapshot.sources}


def fail(error):
    def raise_it(*arguments):
        raise error

    return raise_it


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (fail(RuntimeError("no\nbus \x1b[2J")), "no bus \\x1b[2J"),
        (fail(KeyError("x")), "KeyError: 'x' (test_collector.py:"),
        (fail(SystemExit(3)), "SystemExit: 3"),
        (lambda: Reading(devices=card()), "none of its devices is a valid Device"),
        (lambda: Reading(error=OSError("gone")), "gone"),
        (lambda: [card()], "read() must return a Reading, not list"),
    ],
)
def test_a_failing_source_costs_only_itself(answer, cause):
    snapshot = snapshot_of(spec(answer, "bad"), spec(GOOD))
    assert states(snapshot) == {"bad": "down", "acme": "up"}
    assert snapshot.sources[0].error.startswith(cause)
    assert len(snapshot.devices) == 1


def test_an_unavailable_source_has_no_series_and_is_asked_again_rarely(monkeypatch):
    answers = iter([fail(Unavailable("no card")), lambda: Scripted(GOOD)])
    with Collector([SourceSpec(name="a", open=lambda _: next(answers)())], node="n1") as collector:
        assert not render(collector).find("source_up")
        assert states(collector.snapshot()) == {"a": "inactive"}
        monkeypatch.setattr(runner, "_RECHECK_INACTIVE_SECONDS", 0)
        assert render(collector).value("source_up", source="a") == 1


def test_sources_run_at_the_same_time():
    meeting = threading.Barrier(3)

    def meet():
        meeting.wait(20)
        return Reading()

    assert set(states(snapshot_of(*(spec(meet, name) for name in "abc"))).values()) == {"up"}


def test_a_stuck_source_gets_no_second_call_and_its_late_answer_is_served():
    gate = threading.Semaphore(0)
    stuck = Scripted(lambda: gate.acquire(timeout=60) and Reading(devices=(card(id="late"),)))
    with Collector([spec(stuck, "stuck"), spec(GOOD)], node="n1", timeout=0.5) as collector:
        for _ in range(3):
            eventually(lambda: states(collector.snapshot()) == {"stuck": "down", "acme": "up"})
        assert stuck.reads == 1
        time.sleep(1)  # Its next call gets twice as long, which leaves room for a busy machine.
        gate.release()
        eventually(lambda: "late" in [device.id for device in collector.snapshot().devices])
        assert stuck.reads == 2
        eventually(lambda: states(collector.snapshot())["stuck"] == "down", seconds=30)
    assert stuck.closes == 0, "it must not be closed under a running call"
    gate.release()
    eventually(lambda: stuck.closes == 1)


def test_a_late_answer_expires(monkeypatch):
    monkeypatch.setattr(runner, "_LATE_RESULT_SECONDS", 0)
    gate = threading.Semaphore(0)
    stuck = Scripted(lambda: gate.acquire(timeout=60) and GOOD)
    with Collector([spec(stuck)], node="n1", timeout=0.2) as collector:
        collector.snapshot()
        gate.release()
        while stuck.reads < 2:
            assert states(collector.snapshot()) == {"acme": "down"}
        gate.release()


def test_a_failure_is_logged_once_and_its_devices_show_as_down(caplog):
    caplog.set_level("INFO")
    source = Scripted(GOOD)
    with Collector([spec(source)], node="n1") as collector:
        collector.snapshot()
        source.answer = fail(OSError("bus error"))
        for _ in range(3):
            (device,) = collector.snapshot().devices
            assert (device.id, device.up, device.memory_used_bytes) == ("c0", False, None)
        source.answer = Reading()
        assert collector.snapshot().devices == ()
    assert caplog.messages == ["source acme is down: bus error", "source acme is up again"]


def test_a_vendors_card_that_vanishes_is_down_for_a_while(monkeypatch, caplog):
    caplog.set_level("INFO")
    both = Reading(devices=(card(id="a", index=0), card(id="b", index=1)))
    source = Scripted(both)
    with Collector([spec(source, vendor="acme")], node="n1") as collector:

        def up(reading):
            source.answer = reading
            return {device.id: device.up for device in collector.snapshot().devices}

        assert up(both) == {"a": True, "b": True}
        assert up(Reading(devices=both.devices[:1])) == {"a": True, "b": False}
        assert up(both) == {"a": True, "b": True}
        assert caplog.messages[1:] == ["device b is up again"]
        assert up(Reading(devices=(card(id="new", index=1),))) == {"a": False, "new": True}
        monkeypatch.setattr(known_devices, "time", SimpleNamespace(monotonic=lambda: math.inf))
        assert up(source.answer) == {"new": True}


def test_running_out_of_threads_costs_one_cycle(monkeypatch):
    with Collector([spec(GOOD)], node="n1") as collector:
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", fail(RuntimeError("can't start new thread")))
            assert states(collector.snapshot()) == {"acme": "down"}
        assert states(collector.snapshot()) == {"acme": "up"}


def test_callers_that_arrive_during_a_collection_share_it():
    def once_all_have_asked():
        eventually(lambda: all(map(waits_in_snapshot, callers)) and len(callers) == 8)
        return GOOD

    def waits_in_snapshot(ident):
        return sys._current_frames()[ident].f_code.co_name in ("snapshot", "wait")

    def ask(_):
        callers.append(threading.get_ident())
        return collector.snapshot()

    callers, source = [], Scripted(once_all_have_asked)
    with (
        Collector([spec(source)], node="n1", timeout=60) as collector,
        ThreadPoolExecutor(8) as pool,
    ):
        snapshots = list(pool.map(ask, range(8)))
    assert (source.reads, len(set(map(id, snapshots)))) == (1, 1)


@pytest.mark.parametrize(("cache_seconds", "reads"), [(0, 3), (3600, 1)])
def test_a_snapshot_is_reused_for_cache_seconds(cache_seconds, reads):
    source = Scripted(GOOD)
    with Collector([spec(source)], node="n1", cache_seconds=cache_seconds) as collector:
        for _ in range(3):
            collector.snapshot()
    assert source.reads == reads


def test_closing_is_final_repeatable_and_leaves_no_thread():
    source = Scripted(GOOD)
    with Collector([spec(source, "tidy")], node="n1") as collector:
        collector.snapshot()
    collector.close()
    assert source.closes == 1
    assert "gpucollect-tidy" not in [thread.name for thread in threading.enumerate()]
    with pytest.raises(RuntimeError, match="closed"):
        collector.snapshot()


def test_a_failure_to_open_is_tried_again():
    answers = iter([fail(OSError("not yet")), lambda: Scripted(GOOD)])
    with Collector([SourceSpec(name="a", open=lambda _: next(answers)())], node="n1") as collector:
        assert [states(collector.snapshot())["a"] for _ in range(2)] == ["down", "up"]


class Options(Struct):
    port: int
    every: timedelta = timedelta(seconds=1)
    node_name: str | None = None
    folder: Path = Path("/sys")
    mode: Literal["fast", "full"] = "fast"


def opened_with(settings):
    received = []
    source = SourceSpec(
        name="a", settings=Options, open=lambda given: received.append(given) or Scripted(GOOD)
    )
    with Collector([source], node="n1", settings=settings) as collector:
        return collector.snapshot().sources[0], received


@pytest.mark.parametrize(
    "given",
    [
        {"port": "80", "every": "1m30s"},
        {"port": 80, "every": 90},
        Options(port=80, every=timedelta(seconds=90)),
    ],
)
def test_settings_arrive_typed_and_with_the_node_name(given):
    assert opened_with({"a": given})[1] == [Options(80, timedelta(seconds=90), "n1")]


def test_a_path_setting():
    assert opened_with({"a": {"port": 1, "folder": "/host/sys"}})[1][0].folder == Path("/host/sys")


def test_a_source_without_its_required_setting_is_inactive():
    status, received = opened_with({})
    assert (status.state, status.error, received) == ("inactive", "needs --a.port", [])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"a": {"prot": 80}}, "unknown a setting 'prot'; did you mean 'port'"),
        ({"a": {"port": "eighty"}}, "a.port: Expected `int`"),
        ({"a": {"port": 80, "every": "soon"}}, "a.every: 'soon' is not a duration"),
        ({"a": {"port": 80, "mode": "slow"}}, "a.mode: 'slow' is not fast or full"),
        ({"a": {"every": 5}}, "a needs --a.port"),
        ({"a": 80}, "must be a table"),
        ({"b": {}}, "unknown source 'b'"),
    ],
)
def test_a_mistake_in_the_settings_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        opened_with(settings)


def test_a_registry_checks_names_without_reading_a_device():
    source, registry = Scripted(GOOD), CollectorRegistry(auto_describe=True)
    with Collector([spec(source)], node="n1") as collector:
        registry.register(PrometheusCollector(collector))
        with pytest.raises(ValueError, match="gpucollect_device_up"):
            registry.register(PrometheusCollector(collector))
        assert source.reads == 0
        labels = {"node": "n1", "vendor": "acme", "device_uuid": "c0"}
        assert registry.get_sample_value("gpucollect_device_memory_used_bytes", labels) == 600
    assert list(registry.collect()) == [], "a closed collector must not break the host's scrape"
