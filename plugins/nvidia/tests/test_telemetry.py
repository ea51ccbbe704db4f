"""The plugin's own metrics, events, and what is and is not asked of the driver."""

import os
import time

import pytest

from support import MIB, nvml
from support.cli import collect, collect_json
from support.nvml import card, mig_card, uuid

NVIDIA = ("--source", "nvidia", "--node-name", "n1", "--timeout=60")
TIMES = {"0.field.74": 9_500_000_000, "0.field.269": 2 * 10**9, "0.violation.1": 7 * 10**9}


def test_links_errors_and_throttling_are_in_base_units(driver):
    more = {
        "0.field.138": 1000,
        "0.field.139": 3,
        "0.ecc.0.1": 12,
        "0.ecc.1.0": 2,
        "1.field.202": 5,
    }
    figures = {
        "reasons": "0x45",
        "remapped": "3 1 1 0",
        "replays": 4,
        "fan": 110,
        "encoder": 4294967295,
    }
    driver.set(card(0, virtualization=2, licensed=1, **figures), card(1), more, TIMES)
    series = collect(*NVIDIA)
    assert series.by("direction", "nvidia_nvlink_bytes_total", device_uuid=uuid(0)) == {
        "tx": 1024000,
        "rx": 3072,
    }
    assert series.value("nvidia_nvlink_bytes_total", device_uuid=uuid(1)) == 5
    assert series.by("scope", "nvidia_ecc_errors_total", type="corrected") == {"aggregate": 12}
    assert series.by("scope", "nvidia_ecc_errors_total", type="uncorrected") == {"volatile": 2}
    active = series.by("reason", "nvidia_throttle_active")
    assert {reason for reason, on in active.items() if on} == {"sw_power_cap", "hw_thermal"}
    assert series.by("reason", "nvidia_throttle_seconds_total") == {
        "sw_power_cap": 9.5,
        "sw_thermal": 2,
    }
    assert series.by("cause", "nvidia_remapped_rows_total") == {
        "correctable": 3,
        "uncorrectable": 1,
    }
    expected = {
        "row_remap_pending": 1,
        "pcie_replays_total": 4,
        "fan_speed_ratio": 1.1,
        "vgpu_licensed": 1,
    }
    assert {name: series.value(f"nvidia_{name}") for name in expected} == expected
    assert not series.find("nvidia_encoder_utilization_ratio")
    assert series.value("device_healthy", device_uuid=uuid(0)) == 1


def test_fields_whose_numbers_have_moved_are_not_trusted_on_an_early_580_driver(driver):
    driver.set(card(0), TIMES, {"driver": "580.65.06"})
    assert collect(*NVIDIA).by("reason", "nvidia_throttle_seconds_total") == {
        "sw_power_cap": 9.5,
        "thermal": 7,
    }


def test_an_old_driver_gets_the_older_calls(driver, serve, monkeypatch, tmp_path):
    monkeypatch.setenv(
        "LD_LIBRARY_PATH", str(nvml.build(tmp_path, "-DOLD_DRIVER")), prepend=os.pathsep
    )
    driver.set(card(0, reasons="0x4"), {"0.violation.0": 10**9, "0.pcie.0": 2, "0.pcie.1": 3})
    series = serve(*NVIDIA).scrape_until(lambda s: s.find("nvidia_pcie_bytes_per_second"))
    assert series.value("nvidia_throttle_active", reason="sw_power_cap") == 1
    assert series.by("reason", "nvidia_throttle_seconds_total") == {"sw_power_cap": 1}
    assert series.by("direction", "nvidia_pcie_bytes_per_second") == {"tx": 2048, "rx": 3072}


def test_pcie_counters_that_wrap_give_a_rate_and_the_sleeping_call_is_not_made(driver, serve):
    driver.set(card(0), {"0.field.197": "+50000000000", "0.field.198": "+0", "0.pcie.0": 1})
    exporter = serve(*NVIDIA)

    def is_about_right(series):
        rates = series.by("direction", "nvidia_pcie_bytes_per_second")
        return rates == {"tx": pytest.approx(50e9, rel=0.1), "rx": 0}

    exporter.scrape_until(is_about_right)
    assert driver.calls("nvmlDeviceGetPcieThroughput", 0) == 0


def test_what_is_refused_is_not_asked_again_until_mig_mode_changes(driver, serve):
    driver.set(card(0, mig=0, energy=None), {"error.nvmlDeviceGetPcieReplayCounter": 4})
    exporter = serve(*NVIDIA)
    for _ in range(5):
        exporter.scrape()
    refused = ("nvmlDeviceGetTotalEnergyConsumption", "nvmlDeviceGetPcieReplayCounter", "field.82")
    once = (*refused, "nvmlGpmQueryDeviceSupport", "nvmlDeviceRegisterEvents")
    assert {name: driver.calls(name, 0) for name in once} == dict.fromkeys(once, 1)
    assert exporter.log.count("PCIe replays: not permitted") == 1
    driver.set(mig_card(0))
    assert exporter.scrape().value("device_energy_joules_total") == 9876543.21


@pytest.mark.parametrize("illness", [{"0.field.230": 1}, {"0.remapped": "0 9 0 1"}])
def test_health_is_the_present_state(driver, serve, illness):
    well = {"0.field.230": 0, "0.remapped": "0 0 0 0"}
    driver.set(card(0), well | illness)
    exporter = serve(*NVIDIA)
    series = exporter.scrape()
    assert (series.value("device_healthy"), series.value("device_up")) == (0, 1)
    driver.set(card(0), well, {"error.nvmlDeviceGetFieldValues": 999})
    assert not exporter.scrape().find("device_healthy")
    driver.set(card(0), well)
    assert exporter.scrape().value("device_healthy") == 1


@pytest.mark.parametrize(
    ("number", "action", "health"),
    [
        (4, "drain_and_reset", [0]),
        (5, "recover_imex_domain", [1]),
        (6, "bus_reset", [0]),
        (7, "system_reboot", [0]),
        (8, "unknown_8", []),
    ],
)
def test_the_drivers_advice_is_named_and_new_advice_is_no_verdict(driver, number, action, health):
    driver.set(card(0), card(1, remapped="0 9 0 1"), {"0.field.230": number, "1.field.230": number})
    series = collect(*NVIDIA)
    assert series.labels("nvidia_recovery_action_info", device_uuid=uuid(0))["action"] == action
    assert [one.value for one in series.find("device_healthy", device_uuid=uuid(0))] == health
    assert series.value("device_healthy", device_uuid=uuid(1)) == 0


@pytest.mark.parametrize(("entry", "cause"), [("!999", "NVML error 999"), ("?9", "unknown type 9")])
def test_advice_that_cannot_be_read_is_not_health(driver, entry, cause):
    driver.set(card(0), {"0.field.230": entry})
    snapshot = collect_json(*NVIDIA)
    (device,), (warning,) = snapshot["devices"], snapshot["sources"][0]["warnings"]
    assert (device["up"], device["healthy"]) == (True, None)
    assert "field 230" in warning
    assert cause in warning


def test_later_throttle_bits_have_a_series_once_they_have_been_set(driver, serve):
    later = {"board_limit", "reliability", "unknown_0x800", "unknown_0x8000000000000000"}
    driver.set(card(0, reasons="0x1"))
    exporter = serve(*NVIDIA)
    usual = exporter.scrape().by("reason", "nvidia_throttle_active")
    assert (len(usual), set(usual.values())) == (8, {0})
    for mask, active in (("0x8000000000000E01", later), ("0x200", {"board_limit"})):
        driver.set(card(0, reasons=mask))
        found = exporter.scrape().by("reason", "nvidia_throttle_active")
        assert found == usual | {reason: reason in active for reason in later}


def test_an_unknown_mig_mode_is_not_off(driver):
    driver.set(card(0, mig=2))
    assert not collect(*NVIDIA).find("nvidia_mig_enabled")
    assert "unknown mode 2" in collect_json(*NVIDIA)["sources"][0]["warnings"][0]


def test_xids_are_counted_by_card_and_code_and_outlive_the_card_and_the_driver(driver, serve):
    cards, events = (card(0), card(1)), {"xids": "1:31 1:31 1:79 0:13"}
    driver.set(*cards)
    exporter = serve(*NVIDIA)
    assert not exporter.scrape().find("nvidia_xid_errors_total")
    before = time.time()
    driver.set(*cards, events)

    def counts(series):
        return series.by("xid", "nvidia_xid_errors_total", device_uuid=uuid(1))

    series = exporter.scrape_until(lambda s: s.find("nvidia_xid_errors_total", xid="13"))
    assert counts(series) == {"31": 2, "79": 1}
    assert (
        before - 1 < series.value("nvidia_xid_last_seen_timestamp_seconds", xid="79") <= time.time()
    )
    assert series.by("device_uuid", "device_healthy") == {uuid(0): 1, uuid(1): 1}

    for fault in ({"error.1.*": 15}, {"generation": 1, "error.nvmlInitWithFlags": 9}):
        driver.set(*cards, events, fault)
        assert [counts(exporter.scrape()) for _ in range(3)] == [{"31": 2, "79": 1}] * 3
    driver.set(*cards, events, {"generation": 1})
    exporter.scrape_until(lambda s: s.value("source_up"))
    driver.set(*cards, {"generation": 1, "xids": events["xids"] + " 1:31"})
    exporter.scrape_until(lambda s: counts(s)["31"] == 3)


def test_gpm_needs_two_collections_and_drops_what_is_not_a_reading(driver, serve, patient_exit):
    values = {"1": 80, "2": 55.5, "5": "nan", "10": 900, "20": 1.5}
    driver.set(card(0, gpm=1), {f"0.gpm.{number}": value for number, value in values.items()})
    assert not collect(*NVIDIA).find("nvidia_activity_ratio")
    assert driver.calls("nvmlGpmSampleAlloc") == driver.calls("nvmlGpmSampleFree") == 2
    exporter = serve(*NVIDIA)
    exporter.scrape_until(lambda series: series.find("nvidia_activity_ratio"))
    for series in [exporter.scrape() for _ in range(20)]:
        assert series.by("unit", "nvidia_activity_ratio") == {"engine": 0.8, "sm": 0.555}
        assert series.by("direction", "nvidia_pcie_bytes_per_second") == {"tx": 1.5 * MIB}
    assert driver.calls("nvmlGpmSampleAlloc") == 4


def test_mig_changes_are_followed_and_a_new_instance_does_not_inherit_a_sample(driver, serve):
    gpm = {"0.gpm": 1, "0.gpm.1": 10, "0.gpm.2.1": 70}
    driver.set(card(0, mig=0), gpm)
    exporter = serve(*NVIDIA)
    assert exporter.scrape().value("nvidia_mig_enabled") == 0

    driver.set(mig_card(0, (4, 2, 0, "3g.40gb", 40960, 100)), gpm)
    series = exporter.scrape_until(lambda series: series.find("partition_utilization_ratio"))
    assert series.value("partition_utilization_ratio") == 0.7
    assert series.by("partition", "nvidia_activity_ratio") == {"2": 0.7}
    assert not series.find("device_utilization_ratio")

    driver.set(mig_card(0, (5, 2, 0, "1g.10gb+me", 10240, 9)), gpm)
    series = exporter.scrape()
    assert series.labels("partition_info")["profile"] == "1g.10gb+me"
    assert not series.find("partition_utilization_ratio")

    driver.set(card(0, mig=0), gpm)
    series = exporter.scrape()
    assert (series.value("device_utilization_ratio"), series.find("partition_info")) == (0.37, [])
    assert driver.calls("nvmlGpmSampleAlloc") - driver.calls("nvmlGpmSampleFree") == 2


def test_after_an_exit_older_samples_are_not_used(driver, serve):
    driver.set(card(0, compute="10:4096 11:4096", samples="10:36:3000"))
    exporter = serve(*NVIDIA)

    def ratio():
        return exporter.snapshot().devices[0].processes[0].utilization_ratio

    assert ratio() == 0.36
    driver.set(card(0, compute="10:4096", samples="10:36:3000", utilization=0))
    assert ratio() == 0
