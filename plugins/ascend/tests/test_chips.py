"""How npu-exporter's samples become a chip's figures."""

import pytest

import gpucollect
import gpucollect_ascend
from gpucollect_ascend import _source
from support import MIB
from support.cli import embedded, render
from support.npu import chip, chip_310p, chip_labels, line, vdie


@pytest.fixture
def read(npu):
    def once(page, **settings):
        npu.page = page
        with embedded(ascend={"url": npu.url, **settings}) as collector:
            return collector.snapshot().devices

    return once


def test_units_are_converted_once(read):
    (device,) = read(chip(3) + line("node_base_info", 1, {"driverVersion": "25.5.2"}, None))
    assert device == gpucollect.Device(
        id=vdie(3),
        vendor="ascend",
        source="ascend",
        node="n1",
        aliases=("ascend-3",),
        model="910B3-Ascend-V1",
        index=3,
        driver_version="25.5.2",
        pci_bus_id="0000:c3:00.0",
        healthy=True,
        memory_total_bytes=68719476736,
        memory_used_bytes=31457280000,
        memory_unattributed_bytes=31457280000,
        utilization_ratio=0.6,
        temperature_celsius=51,
        power_watts=204.7,
    )


DDR = {"used_memory": 700, "total_memory": 15000}


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        (chip_310p(0), (12000, 21527)),
        (chip_310p(0, hbm_used_memory=0, hbm_total_memory=0), (12000, 21527)),
        (chip(0, **DDR), (30000, 65536)),
        (chip(0, labels={"model": "Future9000"}), (30000, 65536)),
        (chip(0, **DDR, hbm_used_memory=None), (None, 65536)),
        (chip(0, **DDR, hbm_total_memory=4294967295), (30000, None)),
        (chip(0, age=900) + chip_310p(0), (None, None)),
        (chip_310p(0, labels={"model": "910A-Ascend-V1"}), (None, None)),
        (chip(0, hbm_used_memory=32767), (32767, 65536)),
        (chip(0, hbm_used_memory=70000), (None, 65536)),
        (chip(0, hbm_total_memory=0), (None, None)),
    ],
    ids=[
        "310P",
        "310P with an HBM pair of zeros",
        "910A has both",
        "unknown model",
        "HBM use missing",
        "HBM total failed",
        "HBM stale, DDR fresh",
        "910A without its HBM",
        "32767 is legal",
        "used above total",
        "total of 0",
    ],
)
def test_hbm_and_ddr_are_never_mixed(read, page, expected):
    (device,) = read(page)
    in_bytes = tuple(mib and mib * MIB for mib in expected)
    assert (device.memory_used_bytes, device.memory_total_bytes) == in_bytes


@pytest.mark.parametrize("mark", ["NaN", "+Inf", "-Inf", -1, 2147483647, 4294967295, 1.8e19])
def test_marks_of_a_failed_read_are_not_figures(read, mark):
    names = ("utilization", "hbm_used_memory", "temperature", "power", "health_status")
    bad, good = read(chip(0, **dict.fromkeys(names, mark)) + chip(1))
    figures = (bad.utilization_ratio, bad.memory_used_bytes, bad.temperature_celsius)
    assert {*figures, bad.power_watts, bad.healthy} == {None}
    assert (bad.up, good.up) == (False, True)
    assert "marks a failed read" in bad.error


def test_utilization_stops_at_100(read):
    devices = read(chip(0, utilization=100) + chip(1, utilization=101) + chip(2, utilization=0))
    assert [device.utilization_ratio for device in devices] == [1, None, 0]


def test_release_5s_zeros_are_failures_not_idleness(read):
    names = ("utilization", "used_memory", "total_memory", "temperature", "power", "health_status")
    bad, _ = read(chip_310p(0, **dict.fromkeys(names, 0), error_code=-1) + chip_310p(1))
    assert {bad.utilization_ratio, bad.temperature_celsius, bad.power_watts, bad.healthy} == {None}
    assert not bad.up


def test_fault_codes_above_2_to_the_31_are_kept(npu):
    npu.page = chip(0, health_status=0, error_code="2.162169857e+09", error_code_1=4294967295)
    npu.page += chip(1, error_code=0, aicore_current_freq=1800)
    with embedded(ascend={"url": npu.url}) as collector:
        series = render(collector)
    assert series.by("code", "ascend_fault_info") == {"80E01801": 1, "FFFFFFFF": 1}
    assert series.by("condition", "device_condition_info", device_uuid=vdie(0)) == {
        "fault-80E01801": 1,
        "fault-FFFFFFFF": 1,
    }
    assert not series.find("device_condition_info", device_uuid=vdie(1))
    assert series.by("device_uuid", "device_healthy") == {vdie(0): 0, vdie(1): 1}
    assert series.value("ascend_aicore_frequency_hertz", device_uuid=vdie(1)) == 1.8e9


def test_a_fault_that_has_cleared_is_not_kept_by_its_old_sample(read):
    (device,) = read(chip(0) + line("npu_chip_info_error_code", 7, chip_labels(0), age=20))
    assert device.samples == device.conditions == ()


def test_of_duplicates_the_newest_counts_even_if_it_is_a_failure(read):
    older = chip(0, age=30, utilization=90, labels={"pod_name": "gone"})
    newer = chip(0, age=2, utilization=10, temperature=-1)
    for page in (older + newer, newer + older):
        (device,) = read(page)
        assert (device.utilization_ratio, device.temperature_celsius) == (0.1, None)


@pytest.mark.parametrize(
    ("age", "settings", "up"),
    [
        (125, {}, True),
        (None, {}, True),
        (-20, {}, True),
        (200, {}, False),
        (-900, {}, False),
        (200, {"max_age": "5m"}, True),
        (20, {"max_age": 10}, False),
    ],
)
def test_stale_samples_are_failures(read, age, settings, up):
    (device,) = read(chip(0, age=age), **settings)
    assert (device.up, device.utilization_ratio) == (up, 0.6 if up else None)
    assert up or "stale" in device.error


def test_chips_without_a_uuid_are_told_apart_by_number(read):
    page = chip(0, labels={"vdie_id": ""}) + chip(5, utilization=7, labels={"vdie_id": ""})
    page += chip(6, power=None) + line("npu_chip_info_power", 90, chip_labels(6, vdie_id=""))
    figures = {d.id: (d.utilization_ratio, d.power_watts) for d in read(page)}
    assert figures == {"ascend-0": (0.6, 204.7), "ascend-5": (0.07, 204.7), vdie(6): (0.6, 90)}


def test_a_duo_boards_power_counts_once_and_a3_power_is_flagged(read):
    board = {"pcie_bus_info": "0000:01:00.0"}
    page = chip_310p(0, power=60, labels=board) + chip_310p(1, power=60, labels=board)
    page += chip_310p(2, power=30) + chip(3, power=300, labels={"model": "Ascend910-Ascend-V1"})
    assert [(device.power_watts, device.power_scope) for device in read(page)] == [
        (60, "board"),
        (None, "board"),
        (30, None),
        (300, "module"),
    ]


def test_loopback_is_tried_only_on_a_node_with_chips(npu, tmp_path, monkeypatch):
    monkeypatch.setattr(_source, "_DEVICE_FOLDER", tmp_path)
    monkeypatch.setattr(_source, "_LOCAL_EXPORTER", npu.url)
    npu.page = chip(0)

    def state():
        with gpucollect.Collector([gpucollect_ascend.SOURCE], node="n1") as collector:
            return collector.snapshot().sources[0].state

    (tmp_path / "davinci_manager").touch()
    assert (state(), npu.requests) == ("inactive", [])
    (tmp_path / "davinci0").touch()
    assert (state(), len(npu.requests)) == ("up", 1)


def test_the_estimate_does_not_guess_around_an_allocation_of_unknown_size():
    holders = [
        gpucollect.Allocation(device_id="c", tenant=gpucollect.Tenant(pod=name), memory_bytes=size)
        for name, size in (("sized", 100), ("unsized", None))
    ]
    device = gpucollect.Device(id="c", vendor="ascend", memory_used_bytes=50)
    rows = gpucollect_ascend.estimate(device, holders)
    assert [(row.memory_bytes, row.utilization_ratio) for row in rows] == [(None, 0), (None, 0)]
