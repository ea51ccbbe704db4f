import os
import subprocess
import sys

import pytest

from gpucollect import testing
from gpucollect_amdgpu import SOURCE, Settings

MI210 = {
    "vendor": "0x1002",
    "unique_id": "a1b2c3d4e5f60718",
    "product_name": "AMD Instinct MI210",
    "gpu_busy_percent": 87,
    "mem_info_vram_total": 68702699520,
    "mem_info_vram_used": 21474836480,
    "hwmon/hwmon4/temp1_input": 53000,
    "hwmon/hwmon4/temp1_label": "edge",
    "hwmon/hwmon4/temp2_input": 61500,
    "hwmon/hwmon4/temp2_label": "junction",
    "hwmon/hwmon4/power1_average": 231000000,
}
APU = {
    "vendor": "0x1002",
    "mem_info_vram_total": 536870912,
    "mem_info_vram_used": 104857600,
    "hwmon/hwmon1/temp1_input": 44000,
    "hwmon/hwmon1/power1_input": 15250000,
}
FIRST, SECOND = "0000:03:00.0", "0000:c5:00.0"


@pytest.fixture
def sysfs(tmp_path):
    cards = {
        "card0": ("0000:00:02.0", {"vendor": "0x8086"}),
        "card1": (FIRST, MI210),
        "card1-DP-1": ("connector", {"vendor": "0x1002"}),
        "card2": (SECOND, APU),
    }
    for name, (address, files) in cards.items():
        for file, value in files.items():
            path = tmp_path / "devices" / address / file
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{value}\n")
        (tmp_path / "class/drm" / name).mkdir(parents=True)
        (tmp_path / "class/drm" / name / "device").symlink_to(f"../../../devices/{address}")
    return tmp_path


def scrape(sysfs):
    return testing.render(SOURCE, settings={"amdgpu": {"sysfs_path": sysfs}})


def figures(series, card):
    found = (s for s in series.samples if s.labels.get("device_uuid") == card)
    return {s.name.removeprefix("gpucollect_device_"): s.value for s in found}


def test_it_conforms(sysfs):
    testing.check_source(SOURCE, {"sysfs_path": sysfs})


def test_the_installed_command_reads_only_amd_cards_in_base_units(sysfs):
    command = ["-m", "gpucollect", "collect", "--source=amdgpu", f"--amdgpu.sysfs-path={sysfs}"]
    series = testing.Series(subprocess.check_output([sys.executable, *command], text=True))
    assert [s.labels["device_uuid"] for s in series.find("gpucollect_device_up")] == [FIRST, SECOND]
    expected = {
        "memory_total_bytes": 68702699520,
        "memory_used_bytes": 20 * 2**30,
        "utilization_ratio": 0.87,
        "temperature_celsius": 61.5,
        "power_watts": 231,
    }
    assert expected.items() <= figures(series, FIRST).items()
    assert series.value("gpucollect_amd_sensor_temperature_celsius", sensor="edge") == 53


def test_a_missing_file_is_a_missing_series(sysfs):
    apu = figures(scrape(sysfs), SECOND)
    assert (apu["up"], apu["temperature_celsius"], apu["power_watts"]) == (1, 44, 15.25)
    assert "utilization_ratio" not in apu


def test_a_failed_read_costs_one_figure_and_marks_the_card(sysfs):
    busy = sysfs / "devices" / FIRST / "gpu_busy_percent"
    busy.unlink()
    busy.mkdir()  # Reading it is an OS error, as while the card resets.
    series = scrape(sysfs)
    card = figures(series, FIRST)
    assert (card["up"], card["power_watts"], card.get("utilization_ratio")) == (0, 231, None)
    assert figures(series, SECOND)["up"] == 1


def test_ids_survive_a_renumbering(sysfs):
    (sysfs / "class/drm/card1").rename(sysfs / "class/drm/card7")
    assert figures(scrape(sysfs), FIRST)["power_watts"] == 231


def test_a_card_that_blocks_costs_only_itself(sysfs):
    busy = sysfs / "devices" / FIRST / "gpu_busy_percent"
    busy.unlink()
    os.mkfifo(busy)
    source = SOURCE.open(Settings(sysfs_path=sysfs))
    try:
        assert [device.up for device in source.read(1).devices] == [False, True]
    finally:
        busy.write_text("1\n")


def test_it_is_inactive_without_amd_cards(tmp_path):
    assert not scrape(tmp_path).find("gpucollect_source_up")
