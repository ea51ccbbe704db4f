"""Blame follows the driver call that has the fault, under the real `gpucollect serve`."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.lively import FIRST_PAUSE, FOR_EVER, HUNG_CALL, PROBATION, SOURCES_SHARE, LivelyNode
from support.nvml import uuid
from support.programs import eventually

POWER, PCIE, INIT = "nvmlDeviceGetPowerUsage", "nvmlDeviceGetPcieThroughput", "nvmlInitWithFlags"
OFF = "it crashed or hung the driver's library, so it is off until gpucollect restarts"


def restarts(series):
    return series.value("source_restarts_total")


def is_up(series, number):
    return series.value("device_up", device_uuid=uuid(number))


def lost(node, series, number):
    """The names of the series that the card lacks, or has with another value."""
    now = series.stable(device_uuid=uuid(number)).items()
    return {key[0].removeprefix("gpucollect_") for key, _ in node.well[number].items() - now}


def test_an_optional_reading_that_crashes_is_off_and_its_card_goes_on(driver, serve):
    node = LivelyNode(driver, serve)
    node.inject({f"crash.1.{PCIE}": 1, "crash.2.nvmlDeviceGetFanSpeed": 1})
    node.scrape_until(lambda series: restarts(series) == 2, but=(1, 2))
    for _ in range(5):
        series = node.scrape(but=(1, 2))
        assert lost(node, series, 1) == {"nvidia_pcie_bytes_per_second"}
        assert lost(node, series, 2) == {"nvidia_fan_speed_ratio"}
    assert (restarts(series), len(node.server.workers())) == (2, 1)
    assert node.server.log.count(f"{uuid(1)}: cannot read PCIe traffic: {OFF}") == 1


@pytest.mark.parametrize(
    "fault",
    [{"crash.nvmlEventSetWait_v2": 1}, {"delay.nvmlEventSetWait_v2": FOR_EVER}],
    ids=["crashes", "hangs"],
)
def test_a_wait_for_xids_that_fails_costs_only_the_xids(driver, serve, timers, fault):
    timers({HUNG_CALL: 1 if FOR_EVER in fault.values() else 60})
    node = LivelyNode(driver, serve)
    assert not node.scrape().find("nvidia_xid_unwatched")
    node.inject(fault)
    series = node.scrape_until(lambda _: f"cannot read XID events: {OFF}" in node.server.log)
    later = node.scrape_until(lambda series: len(series.find("nvidia_xid_unwatched")) == 4)
    assert restarts(later) == restarts(series)


def test_nobody_is_blamed_for_one_death_from_outside(driver, serve):
    node = LivelyNode(driver, serve)
    reads = driver.calls(POWER, 1)
    node.inject({f"delay.1.{POWER}": FOR_EVER})
    with ThreadPoolExecutor() as pool:
        scrape = pool.submit(node.scrape)
        eventually(lambda: driver.calls(POWER, 1) > reads)
        (worker,) = node.server.workers()
        os.kill(worker, signal.SIGSTOP)  # So that it is still in the call when it dies.
        node.inject({})
        os.kill(worker, signal.SIGKILL)
        assert restarts(scrape.result()) == 1
    node.scrape()
    assert len(node.server.workers()) == 1
    assert "cannot read" not in node.server.log


@pytest.mark.parametrize("fault", ["crash.1.*", f"exit.1.{POWER}"])
def test_a_suspect_is_tried_apart_and_returns_once_it_has_worked(driver, serve, timers, fault):
    timers({FIRST_PAUSE: 0.1, PROBATION: 0.5})
    node = LivelyNode(driver, serve)
    node.inject({fault: 1})
    assert not is_up(node.scrape(but=[1]), 1)
    attached = driver.calls("nvmlDeviceGetUUID", 0)
    # A silent exit counts the second time. So does a crash that an optional reading meets first.
    assert attached in ((2, 3) if fault == "crash.1.*" else (3,))
    starts = driver.calls(INIT)
    node.scrape_until(lambda _: driver.calls(INIT) >= starts + 2, but=[1])

    node.inject({})
    node.scrape_until(lambda series: node.is_whole(series, 1), but=[1])
    node.scrape_until(lambda _: len(node.server.workers()) == 1)
    node.scrape()
    assert driver.calls("nvmlDeviceGetUUID", 0) == attached


def test_a_suspect_whose_driver_is_slow_to_start_does_not_blank_the_others(driver, serve, timers):
    timers({FIRST_PAUSE: 0.1, SOURCES_SHARE: 0.3})
    node = LivelyNode(driver, serve, timeout=6)
    node.inject({"crash.1.*": 1})
    node.server.scrape_until(lambda s: restarts(s) >= 2 and node.is_whole(s, 3))
    node.server.scrape_until(lambda s: all(node.is_whole(s, number) for number in (0, 2, 3)))
    starts = driver.calls(INIT)
    node.inject({"crash.1.*": 1, f"delay.{INIT}": FOR_EVER})
    node.scrape_until(lambda _: driver.calls(INIT) > starts, but=[1])
    assert not is_up(node.scrape(but=[1]), 1)


def test_a_card_that_gives_error_999_for_good_costs_the_others_nothing(driver, serve, timers):
    timers({FIRST_PAUSE: 0.1})
    node = LivelyNode(driver, serve)
    node.inject({"error.1.*": 999})
    series = node.scrape_until(lambda _: driver.calls(INIT) >= 4, but=[1])
    assert (is_up(series, 1), restarts(series)) == (0, 0)
    assert driver.calls("nvmlDeviceGetUUID", 0) == 1
    node.inject({})
    node.scrape_until(lambda series: node.is_whole(series, 1), but=[1])
    node.scrape_until(lambda _: len(node.server.workers()) == 1)


def test_an_optional_reading_that_hangs_is_off_and_the_others_keep_their_worker(
    driver, serve, timers
):
    timers({HUNG_CALL: 2, SOURCES_SHARE: 0.3})
    node = LivelyNode(driver, serve, timeout=6)
    node.inject({f"delay.1.{PCIE}": FOR_EVER})
    node.scrape_until(lambda series: not is_up(series, 1), but=[1])
    only_that = {"nvidia_pcie_bytes_per_second"}
    series = node.scrape_until(lambda series: lost(node, series, 1) == only_that, but=[1])
    assert (restarts(series), driver.calls("nvmlDeviceGetUUID", 0)) == (0, 1)


def test_a_reading_that_crashes_on_every_card_needs_no_worker_for_each(driver, serve):
    node = LivelyNode(driver, serve)
    node.inject({"crash.nvmlDeviceGetFanSpeed": 1})
    series = node.scrape(but=range(4))
    assert [lost(node, series, n) for n in range(4)] == [{"nvidia_fan_speed_ratio"}] * 4
    assert len(node.server.workers()) == 1


def test_the_count_of_restarts_never_falls(
    driver, serve, timers, monkeypatch, nvml_library, tmp_path
):
    """The library goes away for a while, as in an upgrade, so that the source is inactive."""
    timers({"gpucollect._runtime.runner._RECHECK_INACTIVE_SECONDS": 0})
    link = tmp_path / "lib"
    link.symlink_to(nvml_library)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(link))
    server = serve("--source=nvidia", "--timeout=60")
    server.scrape()
    link.unlink()
    os.kill(*server.workers(), signal.SIGKILL)
    eventually(lambda: server.snapshot().sources[0].state != "up")
    link.symlink_to(nvml_library)
    assert restarts(server.scrape_until(lambda series: series.find("device_power_watts"))) == 1
