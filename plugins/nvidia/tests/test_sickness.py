"""Which readings and events are conditions, how long they last, and whom they are counted for."""

import pytest

from support.cli import collect
from support.cluster import gpu_node, gpu_pod, save
from support.nvml import card, mig_card, uuid

NVIDIA = ("--source", "nvidia", "--node-name", "n1", "--timeout=60")
LINK = {"pcie_width": 16, "best_width": 16, "pcie_generation": 5, "best_generation": 5, "pstate": 0}
CASES = [
    ({"reasons": "0x68"}, {"thermal-throttling": "warning"}),
    ({"reasons": "0x20"}, {"thermal-throttling": "warning"}),
    ({"reasons": "0x88"}, {"power-brake": "warning"}),
    ({"reasons": "0x8"}, {"hardware-slowdown": "warning"}),
    ({"reasons": "0x717"}, {}),
    ({"ecc.1.0": 2}, {"uncorrected-ecc": "critical"}),
    ({"ecc.1.0": 0, "ecc.1.1": 9, "ecc.0.0": 500, "remapped": "3 1 0 0"}, {}),
    ({"remapped": "0 1 1 0"}, {"row-remap-pending": "warning"}),
    ({"remapped": "0 9 0 1"}, {"row-remap-failed": "critical"}),
    ({"field.230": 2}, {"recovery-needed": "critical"}),
    ({"field.230": 5}, {}),
    ({"pcie_width": 4, "utilization": 0}, {"degraded-link": "warning"}),
    ({"pcie_generation": 1}, {"degraded-link": "warning"}),
    ({"pcie_generation": 1, "utilization": 0}, {}),
    ({"pcie_generation": 1, "pcie_width": 8, "pstate": 8}, {}),
    ({"pcie_width": 8, "best_width": None}, {}),
]


def conditions(series, index=0):
    found = series.find("device_condition_info", device_uuid=uuid(index))
    return {one.labels["condition"]: one.labels["severity"] for one in found}


def test_each_state_is_a_condition_and_ordinary_life_is_none(driver):
    driver.set(*(card(index, **LINK | readings) for index, (readings, _) in enumerate(CASES)))
    series = collect(*NVIDIA)
    assert [conditions(series, n) for n in range(len(CASES))] == [found for _, found in CASES]


def is_held_and_read(series):
    return series.find("container_held_seconds_total") and series.find("device_memory_used_bytes")


@pytest.fixture
def held(tmp_path):
    objects = save(tmp_path, gpu_node(uuid(0)), gpu_pod("train", uuid(0), 4096))
    return "--source=kubernetes", "-f", objects


def test_a_state_lasts_while_it_is_true_and_a_failed_read_cures_nothing(driver, serve, held):
    well = card(0, reasons="0x0", **{"ecc.1.0": 0})
    driver.set(well)
    exporter = serve(*NVIDIA, *held)
    exporter.scrape_until(is_held_and_read)
    sick = card(0, reasons="0x40", **{"ecc.1.0": 2})
    for more in ({}, {"error.nvmlDeviceGetTotalEccErrors": 999}, {"0.ecc.1.0": 3}):
        driver.set(sick, more)
        assert conditions(exporter.scrape()).keys() == {"thermal-throttling", "uncorrected-ecc"}
    driver.set(well)
    series = exporter.scrape()
    assert conditions(series) == {}
    assert series.by("fault", "container_faults_total", pod="train") == {
        "thermal-throttling": 1,
        "uncorrected-ecc": 3,
    }


def test_every_xid_but_the_applications_own_is_a_condition_even_on_a_lost_card(driver, serve):
    cards = card(0), mig_card(1, (0, 2, 0, "3g.40gb", 40960, 100))
    driver.set(*cards)
    exporter = serve(*NVIDIA)
    exporter.scrape_until(lambda series: series.find("device_memory_used_bytes"))
    events = {"xids": "0:13 0:31 0:43 0:45 0:68 0:109 0:48 0:63 0:154 1:94@2"}
    driver.set(*cards, events)
    exporter.scrape_until(lambda series: conditions(series, 1))
    series = exporter.scrape()
    expected = {"xid-48": "critical", "xid-63": "warning", "xid-154": "critical"}
    assert conditions(series) == expected
    assert series.by("condition", "device_condition_info", partition="2") == {"xid-94": 1}
    assert series.value("device_healthy", device_uuid=uuid(0)) == 1
    driver.set(*cards, events, {"error.0.*": 15})
    assert conditions(exporter.scrape()) == expected


def test_an_xid_expires_and_each_event_is_counted_once(driver, serve, held, timers):
    timers({"gpucollect_nvidia._xid._CONDITION_SECONDS": 2})
    exporter = serve(*NVIDIA, *held)
    exporter.scrape_until(is_held_and_read)
    for count in (2, 3):
        driver.set(card(0), {"xids": "0:48 " * count})
        exporter.scrape_until(conditions)
        series = exporter.scrape_until(lambda series: not conditions(series))
        assert series.by("fault", "container_faults_total", pod="train") == {"xid-48": count}
