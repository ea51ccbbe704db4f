"""A driver or plugin that hangs, crashes or exits, under the real `gpucollect serve`."""

import os
import signal

import pytest

from gpucollect._model.records import Reading
from gpucollect._runtime.worker import keeper, supervisor
from gpucollect._runtime.worker.wire import Answer, Start
from support.cli import collect, run
from support.lively import FIRST_PAUSE, FOR_EVER, HUNG_CALL
from support.npu import chip
from support.nvml import card, uuid
from support.programs import eventually, has_ended

CARDS = (card(0), card(1), card(2))
ALL_UP = {uuid(n): 1 for n in range(3)}
PLUGIN = """
import os, pathlib, sys, threading, time, gpucollect as g
MODE = pathlib.Path(os.environ["MODE_FILE"])

def act():
    print("noise")
    os.system("echo noise")
    while (mode := MODE.read_text()) == "blocks":
        time.sleep(0.05)
    if mode == "raises":
        raise KeyError("x")
    if mode == "exits":
        os._exit(3)

class Acme:
    def read(self, timeout):
        if MODE.read_text() == "lingers":
            threading.Thread(target=time.sleep, args=(60,), daemon=False).start()
        act()
        return g.Reading(devices=[g.Device(id="a", vendor="acme", utilization_ratio=55)])
    def close(self): ...

@g.hookimpl
def gpucollect_sources():
    return [g.SourceSpec(name="acme", open=lambda _: Acme(), isolate=ISOLATE)]
"""


def up(series):
    return series.by("device_uuid", "device_up", vendor="nvidia")


@pytest.fixture
def exporter(driver, serve, npu):
    npu.page = chip(0)
    driver.set(*CARDS)
    flags = ("--source=nvidia", "--source=ascend", "--ascend.url", npu.url, "--timeout=3")
    return lambda *more: serve("--node-name=n1", *flags, *more)


def test_a_card_that_crashes_the_library_is_set_aside_and_xids_survive(driver, exporter, timers):
    timers({FIRST_PAUSE: 4})
    events = {"xids": "1:79"}
    server = exporter("--timeout=60")
    server.scrape_until(lambda series: up(series) == ALL_UP)
    driver.set(*CARDS, events)
    server.scrape_until(lambda series: series.find("nvidia_xid_errors_total"))

    # The delays keep every card in flight at the crash.
    slow = {f"delay.{n}.nvmlDeviceGetUtilizationRates": ms for n, ms in enumerate((1000, 50, 150))}
    driver.set(*CARDS, slow, {"crash.1.nvmlDeviceGetPowerUsage": 1})
    series = server.scrape_until(lambda series: up(series) == ALL_UP | {uuid(1): 0})
    assert series.value("source_restarts_total") in (1, 2, 3)
    assert series.value("nvidia_xid_errors_total", device_uuid=uuid(1)) == 1
    assert series.value("source_up", source="ascend") == 1
    driver.set(*CARDS, {"crash.1.nvmlDeviceGetPowerUsage": 1})
    for _ in range(5):
        assert server.scrape().value("device_power_watts", device_uuid=uuid(2)) == 312.5
    assert server.log.count("Segmentation fault), and was replaced") == 1
    server.scrape_until(lambda _: len(server.workers()) == 1)

    driver.set(*CARDS)
    server.scrape_until(lambda series: up(series) == ALL_UP)


def test_a_reload_under_a_stuck_call_gets_a_new_worker_that_keeps_the_xids(driver, exporter):
    server, stuck = exporter(), {"delay.1.nvmlDeviceGetPowerUsage": FOR_EVER}
    server.scrape_until(lambda series: up(series) == ALL_UP)
    driver.set(*CARDS, stuck, {"xids": "0:79"})
    server.scrape_until(lambda s: s.find("nvidia_xid_errors_total") and not up(s)[uuid(1)])
    driver.set(*CARDS, stuck, {"generation": 2, "error.nvmlInitWithFlags": 9})
    server.scrape_until(lambda series: series.value("source_restarts_total") == 1)
    series = server.scrape_until(lambda _: "did not start" in server.snapshot().sources[1].error)
    assert series.value("nvidia_xid_errors_total") == 1
    driver.set(*CARDS, stuck, {"generation": 2})
    server.scrape_until(lambda series: up(series) == ALL_UP | {uuid(1): 0})


def test_collect_gets_the_neighbours_of_a_card_that_crashes(driver):
    driver.set(*CARDS, {"crash.0.*": 1})
    assert up(collect("--source=nvidia", "--timeout=30")) == {
        "unidentified-0": 0,
        uuid(1): 1,
        uuid(2): 1,
    }


def test_a_crash_at_every_start_is_tried_ever_more_rarely(driver, exporter):
    driver.set(*CARDS, {"crash.nvmlInitWithFlags": 1})
    server = exporter()
    for _ in range(40):
        assert server.scrape().by("source", "source_up") == {"nvidia": 0, "ascend": 1}
    server.scrape_until(lambda _: driver.calls("nvmlInitWithFlags") >= 2)
    assert driver.calls("nvmlInitWithFlags") <= 11
    assert server.log.count("source nvidia is down") == 1
    driver.set(*CARDS)
    server.scrape_until(lambda series: up(series) == ALL_UP)


def test_an_init_that_never_returns_is_given_up_on(driver, exporter, timers):
    timers({"gpucollect._runtime.worker.keeper._PATIENCE_SECONDS": 2})
    driver.set(*CARDS, {"delay.nvmlInitWithFlags": FOR_EVER})
    server = exporter()
    assert server.scrape().by("source", "source_up") == {"nvidia": 0, "ascend": 1}
    (first,) = eventually(lambda: server.workers() or None)
    os.kill(first, signal.SIGSTOP)  # So that it stays hung when the driver is mended.
    driver.set(*CARDS)
    server.scrape_until(lambda series: up(series) == ALL_UP)
    assert has_ended(first)
    assert server.log.count("source nvidia is down") == 1
    assert server.get("/-/ready") == "ready\n"


def test_a_hang_that_holds_up_every_card_gets_a_new_worker_that_leaves_the_first_alone(
    driver, exporter, timers
):
    """So it looks when a call hangs with the library's own lock in its hands."""
    timers({HUNG_CALL: 1})
    server = exporter()
    server.scrape_until(lambda series: up(series) == ALL_UP)
    driver.set(*CARDS, {"delay.nvmlDeviceGetPowerUsage": FOR_EVER})
    server.scrape_until(lambda series: series.value("source_restarts_total") == 1)
    driver.set(*CARDS, {"delay.0.nvmlDeviceGetPowerUsage": FOR_EVER})
    server.scrape_until(lambda series: up(series) == ALL_UP | {uuid(0): 0})
    assert "only now and then" in server.snapshot().devices[1].error


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 0), (signal.SIGKILL, -9)])
def test_no_worker_outlives_the_exporter_even_with_a_call_stuck(driver, exporter, number, status):
    driver.set(*CARDS, {"delay.nvmlDeviceGetCount_v2": FOR_EVER})
    server = exporter()
    eventually(lambda: driver.calls("nvmlDeviceGetCount_v2") or None)
    (worker,) = server.workers()
    server.process.send_signal(number)
    assert server.process.wait(30) == status
    eventually(lambda: has_ended(worker), seconds=10)


def test_workers_that_cannot_be_killed_do_not_pile_up(monkeypatch):
    """Only a broken driver makes such a process, so this one is played."""
    started = []

    class Stuck:
        is_alive, is_inherited, answers = True, False, False

        def __init__(self, start, on_note):
            started.append(self)

        def marks(self):
            return []

        def ask(self, request, give_up_at):
            if not self.answers:
                raise TimeoutError
            return Answer(Reading())

        def stop(self, gently):
            return ""

    monkeypatch.setattr(keeper, "WorkerProcess", Stuck)
    source = supervisor.Supervisor(Start("s", b"", {}))
    assert all("cannot be killed" in source.read(30).reading.error for _ in range(5))
    assert len(started) == 2
    started[0].is_alive, Stuck.answers = False, True
    assert source.read(30).reading.error is None


@pytest.fixture
def plugin(install, tmp_path, monkeypatch):
    mode = tmp_path / "mode"
    monkeypatch.setenv("MODE_FILE", str(mode))

    def set_mode(text):
        mode.with_suffix(".new").write_text(text)
        mode.with_suffix(".new").replace(mode)

    def add(isolate):
        install("acme", PLUGIN.replace("ISOLATE", str(isolate)))
        set_mode("works")
        return set_mode

    return add


@pytest.mark.parametrize(
    ("mode", "isolate"),
    [("blocks", False), ("blocks", True), ("raises", False), ("raises", True), ("exits", True)],
)
def test_a_plugins_fault_costs_only_its_series_and_ends_by_itself(plugin, serve, mode, isolate):
    set_mode = plugin(isolate)
    server = serve("--demo", "--source=acme", "--timeout=2")
    server.scrape_until(lambda series: series.value("source_up", source="acme"))
    set_mode(mode)
    for _ in range(3):
        assert server.scrape().by("source", "source_up") == {"acme": 0, "demo": 1}
    assert (
        server.log.count("source acme is down") <= 2
    )  # The other: a slow start on a busy machine.
    set_mode("works")
    server.scrape_until(lambda series: series.value("source_up", source="acme"))


@pytest.mark.parametrize("isolate", [True, False])
def test_a_plugins_printing_is_no_result_and_its_values_are_checked(plugin, isolate):
    plugin(isolate)
    result = run("collect", "--source=acme", "--node-name=n", "--timeout=30")
    assert ("noise" in result.stdout, "noise" in result.stderr) == (False, True)
    assert 'gpucollect_source_rejected_values{node="n",source="acme"} 1.0' in result.stdout


def test_a_thread_that_a_plugin_leaves_does_not_hold_up_the_exit(plugin, serve):
    plugin(False)("lingers")
    server = serve("--source=acme")
    server.scrape()
    assert server.stop() == 0


def test_an_estimate_that_blocks_costs_only_its_figures(install, serve):
    install(
        "slow",
        """
import time, gpucollect as g
from gpucollect.testing import allocation, device, fixed_source
@g.hookimpl
def gpucollect_sources():
    held = allocation("p", memory_bytes=2**30)
    return [fixed_source(device(), held, name="slow", estimate=lambda *_: time.sleep(3600))]
""",
    )
    server = serve("--source=slow")
    for _ in range(3):
        assert server.scrape().use("p") == (None, None, "unknown", "unknown")
    assert server.log.count("its estimate failed: it has not returned") == 1
