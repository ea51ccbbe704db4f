"""The real pynvml over the stand-in library. Each test runs gpucollect as a new process, since
a process can load only one NVML."""

import ctypes
import os

import pytest

from support import GIB, MIB, nvml
from support.cli import collect, collect_json, run
from support.cluster import gpu_node, gpu_pod, save
from support.nvml import card, uuid

NVIDIA = ("--source", "nvidia", "--node-name", "n1", "--timeout=60")


def processes():
    listed = collect_json(*NVIDIA)["devices"][0]["processes"]
    return listed and {p["pid"]: (p["memory_bytes"], p["utilization_ratio"]) for p in listed}


def use_library(monkeypatch, folder, *flags):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(nvml.build(folder, *flags)), prepend=os.pathsep)


def test_figures_are_in_base_units(driver, patient_exit):
    series = collect(*NVIDIA)
    assert series.labels("device_info") == {
        "node": "n1",
        "vendor": "nvidia",
        "device_uuid": uuid(0),
        "model": "NVIDIA H100 80GB HBM3",
        "index": "0",
        "driver_version": "590.48.01",
        "pci_bus_id": "0000:1a:00.0",
    }
    expected = {
        "up": 1,
        "memory_total_bytes": 85899345920,
        "memory_used_bytes": 21474836480,
        "memory_unattributed_bytes": 21474836480,
        "utilization_ratio": 0.37,
        "temperature_celsius": 61,
        "power_watts": 312.5,
        "energy_joules_total": 9876543.21,
    }
    assert {name: series.value(f"device_{name}") for name in expected} == expected
    assert not series.find("device_memory_allocated_bytes"), "nothing has told us of allocations"
    assert driver.calls("nvmlInitWithFlags") == driver.calls("nvmlShutdown") == 1


def test_no_driver_is_inactive_and_no_error(timers, tmp_path):
    timers({"gpucollect_nvidia._starting._KERNEL_MODULE": str(tmp_path / "absent")})
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
        pytest.skip("this machine has an NVIDIA driver")
    except OSError:
        pass
    result = run("collect", "--strict", *NVIDIA)
    assert "gpucollect_source_up" not in result.stdout
    assert "WARNING" not in result.stderr
    assert "no source is active" in result.stderr
    assert "inactive no NVIDIA driver" in " ".join(run("plugins", *NVIDIA).stdout.split())


@pytest.mark.parametrize(
    ("changes", "absent"),
    [
        ({"memory": None}, "memory_used_bytes"),
        ({"memory": "0 0 0"}, "memory_total_bytes"),
        ({"utilization": None}, "utilization_ratio"),
        ({"temperature": None}, "temperature_celsius"),
        ({"energy": None}, "energy_joules_total"),
    ],
)
def test_an_unsupported_reading_is_absent_not_zero(driver, changes, absent):
    driver.set(card(0, **changes), card(1))
    series = collect(*NVIDIA)
    assert series.by("device_uuid", f"device_{absent}").keys() == {uuid(1)}
    assert series.by("device_uuid", "device_up") == {uuid(0): 1, uuid(1): 1}
    assert series.value("source_rejected_values") == 0


def test_impossible_readings_are_dropped_and_counted(driver):
    wrapped = f"{80 * GIB} 0 {2**64 - 4096}"
    driver.set(card(0, memory=wrapped, utilization=4294967295, power=4294967295))
    series = collect(*NVIDIA)
    for name in ("memory_used_bytes", "utilization_ratio", "power_watts"):
        assert not series.find(f"device_{name}")
    assert series.value("device_temperature_celsius") == 61
    assert (series.value("source_rejected_values"), series.value("device_up")) == (3, 0)


def test_a_name_that_is_not_text_costs_only_the_name(driver):
    driver.set(card(0, name="\udcf8\udc95"))
    series = collect(*NVIDIA)
    assert "model" not in series.labels("device_info")
    assert series.value("device_utilization_ratio") == 0.37


def test_an_old_driver_gets_the_older_calls(driver, monkeypatch, tmp_path):
    use_library(monkeypatch, tmp_path, "-DOLD_DRIVER")
    missing = {"error.nvmlDeviceGetMemoryInfo_v2": 13, "error.nvmlDeviceGetTemperatureV": 13}
    driver.set(card(0, compute=f"7:{GIB}"), missing)
    (device,) = collect_json(*NVIDIA)["devices"]
    assert device["memory_used_bytes"] == 20 * GIB + 512 * MIB
    assert device["temperature_celsius"] == 61
    assert [process["pid"] for process in device["processes"]] == [7]


def test_processes_are_merged_across_lists_not_added(driver):
    driver.set(
        card(
            0,
            compute=f"10:{6 * GIB} 11:-1 12:{GIB}",
            graphics=f"10:{6 * GIB}",
            mps=f"13:{2 * GIB}",
            # Process 10 has two samples, 12 an old one, 13 a wild one, and 99 has exited.
            samples="10:60:100 10:5:900 12:80:60000 13:250:100 99:9:100",
        )
    )
    assert processes() == {10: (6 * GIB, 0.6), 11: (None, 0), 12: (GIB, 0), 13: (2 * GIB, None)}


@pytest.mark.parametrize(("code", "ratio"), [(0, 0), (6, 0), (3, None), (999, None)])
def test_no_samples_is_idle_but_no_support_is_unknown(driver, code, ratio):
    idle = card(0, compute="10:4096", utilization=0)
    driver.set(idle, {"error.nvmlDeviceGetProcessUtilization": code})
    assert processes() == {10: (4096, ratio)}


@pytest.mark.parametrize("kind", ["Compute", "Graphics"])
@pytest.mark.parametrize("code", [4, 7, 999])
def test_an_unreadable_process_list_is_not_an_empty_one(driver, kind, code):
    driver.set(card(0), {f"error.nvmlDeviceGet{kind}RunningProcesses_v3": code})
    assert processes() is None


def test_an_empty_process_list_is_empty(driver):
    driver.set(card(0, mps=None))
    assert processes() == []


def test_early_535_drivers_give_no_process_list(driver, monkeypatch, tmp_path):
    use_library(monkeypatch, tmp_path, "-DEARLY_535")
    driver.set(card(0, compute="10:4096 11:4096"))
    assert processes() is None


def test_our_subset_of_the_header_matches_nvidias(driver, monkeypatch, tmp_path):
    more = {"0.field.82": 54, "0.field.74": 10**12, "0.virtualization": 2, "0.licensed": 1}
    driver.set(card(0, compute="10:4096 11:8192", samples="10:60:100 11:20:100"), more)
    expected = collect_json(*NVIDIA)["devices"]
    use_library(monkeypatch, tmp_path, "-UREAL_HEADER")
    assert collect_json(*NVIDIA)["devices"] == expected


def test_with_no_process_in_sight_only_a_whole_cards_holder_gets_the_cards_figures(
    driver, tmp_path
):
    driver.set(card(0), card(1))
    cluster = save(
        tmp_path,
        gpu_node(uuid(0), uuid(1)),
        gpu_pod("whole", uuid(0), 81920, 100),
        gpu_pod("part", uuid(1), 4096, 30),
    )
    series = collect(*NVIDIA, "-f", cluster)
    assert series.use("whole") == (20 * GIB, 0.37, "exclusive", "exclusive")
    assert series.use("part") == (None, None, "unknown", "unknown")
    assert series.value("container_memory_allocated_bytes", pod="part") == 4 * GIB
    assert series.by("device_uuid", "device_memory_unattributed_bytes") == {
        uuid(0): 0,
        uuid(1): 20 * GIB,
    }
