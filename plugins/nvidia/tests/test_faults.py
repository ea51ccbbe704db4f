"""Each card is up or down by itself, and the source recovers with no restart."""

import pytest

from support.cli import collect, collect_json
from support.lively import SOURCES_SHARE
from support.nvml import card, uuid

NVIDIA = ("--source", "nvidia", "--node-name", "n1")
CARDS = (card(0), card(1), card(2))
ALL_UP = {uuid(0): 1, uuid(1): 1, uuid(2): 1}
READINGS = {
    "memory_used_bytes": "nvmlDeviceGetMemoryInfo_v2",
    "utilization_ratio": "nvmlDeviceGetUtilizationRates",
    "temperature_celsius": "nvmlDeviceGetTemperatureV",
    "power_watts": "nvmlDeviceGetPowerUsage",
}


def up(series):
    return series.by("device_uuid", "device_up")


@pytest.mark.parametrize("code", [15, 16, 8, 11])
def test_a_lost_card_keeps_its_name_and_costs_only_itself(driver, serve, code):
    driver.set(*CARDS)
    exporter = serve(*NVIDIA)
    before = exporter.scrape()

    driver.set(*CARDS, {"error.1.*": code})
    exporter.scrape()
    during = exporter.scrape()
    assert up(during) == ALL_UP | {uuid(1): 0}
    assert during.value("device_healthy", device_uuid=uuid(1)) == 0
    assert not during.find("device_memory_used_bytes", device_uuid=uuid(1))
    assert during.stable(device_uuid=uuid(2)) == before.stable(device_uuid=uuid(2))
    assert during.value("source_up") == 1
    assert exporter.log.count(f"device {uuid(1)} cannot be read") == 1

    driver.set(*CARDS)
    assert exporter.scrape().stable() == before.stable()


def test_a_card_lost_from_the_start_still_shows(driver):
    driver.set(*CARDS, {"error.1.*": 15})
    assert up(collect(*NVIDIA)) == {uuid(0): 1, "unidentified-1": 0, uuid(2): 1}


def test_a_card_that_this_container_may_not_open_is_left_out(driver):
    driver.set(*CARDS, {"error.1.*": 4})
    snapshot = collect_json(*NVIDIA)
    assert [device["id"] for device in snapshot["devices"]] == [uuid(0), uuid(2)]
    assert "card 1 is left out" in snapshot["sources"][0]["warnings"][0]


def test_a_process_that_may_open_no_card_is_down(driver):
    driver.set(card(0), {"error.0.*": 17})
    assert collect(*NVIDIA).value("source_up") == 0


def test_a_card_that_forbids_everything_is_down_but_not_one_that_forbids_memory(driver, serve):
    driver.set(*CARDS)
    exporter = serve(*NVIDIA)
    exporter.scrape()
    driver.set(*CARDS, {"error.1.*": 17, "error.2.nvmlDeviceGetMemoryInfo_v2": 4})
    for _ in range(2):
        assert up(exporter.scrape()) == ALL_UP | {uuid(1): 0}


@pytest.mark.parametrize("failing", [["*"], list(READINGS.values())])
def test_a_card_that_gives_nothing_restarts_nvml_ever_more_rarely(driver, serve, failing):
    driver.set(*CARDS)
    exporter = serve(*NVIDIA)
    exporter.scrape()
    driver.set(*CARDS, {f"error.1.{call}": 999 for call in failing})
    for _ in range(30):
        assert up(exporter.scrape()) == ALL_UP | {uuid(1): 0}
    assert 2 <= driver.calls("nvmlInitWithFlags") <= 10


@pytest.mark.parametrize(
    "failing",
    [["utilization_ratio"], ["memory_used_bytes"], ["utilization_ratio", "memory_used_bytes"]],
)
def test_a_reading_that_always_fails_leaves_the_card_up_and_nvml_alone(driver, serve, failing):
    driver.set(card(0), {f"error.{READINGS[name]}": 999 for name in failing})
    exporter = serve(*NVIDIA)
    for series in [exporter.scrape() for _ in range(5)]:
        assert (series.value("device_up"), series.value("device_healthy")) == (1, 1)
        assert {name for name in READINGS if not series.find(f"device_{name}")} == set(failing)
    assert driver.calls("nvmlInitWithFlags") == 1
    assert [p.code for p in exporter.snapshot().problems].count("unread-figure") == len(failing)
    for name in failing:
        assert exporter.log.count(f"cannot read {name.partition('_')[0]}: ") == 1


def test_pcie_traffic_that_always_fails_is_named(driver, serve):
    driver.set(card(0), {"error.nvmlDeviceGetPcieThroughput": 999})
    exporter = serve(*NVIDIA)
    series = exporter.scrape_until(lambda _: "cannot read PCIe traffic" in exporter.log)
    assert series.value("device_up") == 1


def test_a_card_that_drops_out_of_the_count_is_down(driver, serve):
    driver.set(*CARDS)
    exporter = serve(*NVIDIA)
    exporter.scrape()
    driver.set(*CARDS[:2])
    assert up(exporter.scrape()) == ALL_UP | {uuid(2): 0}


def test_a_failed_call_costs_only_its_reading(driver):
    failures = {"error.0.nvmlDeviceGetPowerUsage": 999, "error.1.nvmlDeviceGetMemoryInfo_v2": 999}
    driver.set(*CARDS, failures)
    series = collect(*NVIDIA)
    assert up(series) == ALL_UP
    assert series.by("device_uuid", "device_power_watts").keys() == {uuid(1), uuid(2)}
    assert series.by("device_uuid", "device_memory_used_bytes").keys() == {uuid(0), uuid(2)}


def test_a_hung_card_costs_only_itself_and_gets_no_second_call(driver, serve):
    driver.set(*CARDS)
    exporter = serve(*NVIDIA, "--timeout", "2")
    exporter.scrape_until(lambda series: up(series) == ALL_UP)

    driver.set(*CARDS, {"delay.0.nvmlDeviceGetPowerUsage": 600_000})
    exporter.scrape_until(lambda series: up(series) == ALL_UP | {uuid(0): 0})
    calls = driver.calls("nvmlDeviceGetMemoryInfo_v2", 0)
    for _ in range(3):
        assert exporter.scrape().value("device_power_watts", device_uuid=uuid(1)) == 312.5
    assert driver.calls("nvmlDeviceGetMemoryInfo_v2", 0) == calls

    driver.set(*CARDS, {"delay.0.nvmlDeviceGetPowerUsage": 600_000, "error.2.*": 28})
    for _ in range(3):
        assert up(exporter.scrape())[uuid(1)] == 1
    assert driver.calls("nvmlDeviceGetUUID", 1) == 1, "card 2's new init is in another process"

    driver.set(*CARDS)
    exporter.scrape_until(lambda series: up(series) == ALL_UP)


def test_collect_exits_with_a_call_stuck_and_does_not_shut_nvml_down_under_it(driver, timers):
    timers({SOURCES_SHARE: 0.4})
    driver.set(*CARDS, {"delay.2.nvmlDeviceGetPowerUsage": 600_000})
    assert up(collect(*NVIDIA, "--timeout=15")) == ALL_UP | {uuid(2): 0}
    assert driver.calls("nvmlShutdown") == 0


@pytest.mark.parametrize("code", [9, 18, 999])
def test_a_driver_that_fails_to_start_is_down_until_it_starts(driver, serve, code):
    driver.set(*CARDS, {"error.nvmlInitWithFlags": code})
    exporter = serve(*NVIDIA)
    assert exporter.scrape().value("source_up") == 0
    assert f"(NVML error {code})" in exporter.log
    driver.set(*CARDS)
    assert up(exporter.scrape()) == ALL_UP


def test_a_driver_reload_is_survived_even_if_the_cards_change_places(driver, serve):
    driver.set(*CARDS)
    exporter = serve(*NVIDIA)
    assert up(exporter.scrape()) == ALL_UP

    driver.set(*CARDS, {"generation": 1, "error.nvmlInitWithFlags": 9})
    for _ in range(3):
        during = exporter.scrape()
        assert during.value("source_up") == 0
        assert up(during) == dict.fromkeys(ALL_UP, 0)

    moved = (card(0, uuid=uuid(1), utilization=11), card(1), card(2))
    driver.set(*moved, {"generation": 1, "error.1.*": 15})
    after = exporter.scrape_until(lambda series: series.value("source_up"))
    assert up(after) == {uuid(1): 1, "unidentified-1": 0, uuid(2): 1}
    assert after.value("device_utilization_ratio", device_uuid=uuid(1)) == 0.11
