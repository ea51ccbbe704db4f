"""Each schema's whole scrape of one node, and dcgm's figures worked out by hand."""

import re
from pathlib import Path

import pytest

import gpucollect_compat
from support import GIB, MIB
from support.cli import run
from support.cluster import gpu_node, gpu_pod, npu_node, npu_pod, save
from support.golden import assert_stored
from support.npu import chip
from support.nvml import card, mig_card, uuid
from support.procfs import in_pod
from support.programs import ROOT
from support.series import Series

SCHEMAS = [getattr(gpucollect_compat, name) for name in gpucollect_compat.__all__]
SENSORS = {
    "clock.1": 1410,
    "clock.2": 2619,
    "memory_busy": 12,
    "encoder": 3,
    "decoder": 4,
    "fan": 40,
}


@pytest.fixture
def scrape(driver, npu, procfs, tmp_path):
    driver.set(
        card(0, **SENSORS, minor=3, replays=2, remapped="5 1 0 0", compute=f"1:{20 * GIB}"),
        card(1, compute=f"11:{2 * GIB} 12:{GIB}", samples="11:20:0 12:10:0"),
        mig_card(2, (0, 1, 0, "3g.40gb", 40192, 900), (1, 2, 0, "1g.10gb", 9984, 12)),
    )
    for pid, name in ((1, "whole"), (11, "a"), (12, "b")):
        procfs.add(pid, in_pod(name))
    npu.page = chip(0)
    node = gpu_node(*map(uuid, range(3)))
    node["metadata"]["annotations"] |= npu_node(0)["metadata"]["annotations"]
    pods = (
        gpu_pod("whole", uuid(0), 81920, 100),
        gpu_pod("a", uuid(1), 4096, 30),
        gpu_pod("b", uuid(1), 2048),
    )
    cluster = save(tmp_path, node, *pods, npu_pod("small", 0, 16384), npu_pod("large", 0, 32768))
    flags = ("--node-name=n1", "-f", cluster, "--ascend.url", npu.url, "--path.procfs", procfs.root)
    return lambda *names: run("collect", *flags, *(f"--schema={name}" for name in names))


@pytest.mark.parametrize("name", [schema.name for schema in SCHEMAS])
def test_the_scrape_equals_the_golden_file(scrape, name):
    assert_stored(Path(__file__).with_name("data") / f"{name}.prom", scrape(name).stdout)


def test_all_can_be_served_together(scrape):
    assert scrape("native", *(s.name for s in SCHEMAS)).stderr.count("schema") == 1  # webui's.


def test_dcgm_keeps_its_units_and_gives_each_figure_once(scrape):
    text = scrape("dcgm").stdout
    series = Series(text, "DCGM_FI_DEV_")
    expected = {"SM_CLOCK": 1410, "GPU_UTIL": 37, "FB_USED": 20480, "FB_RESERVED": 512}
    expected |= {"FB_FREE": 81920 - 20480 - 512, "POWER_USAGE": 312.5, "XID_ERRORS": 0}
    own = {"gpu": "0", "device": "nvidia3", "pci_bus_id": "00000000:1A:00.0", "pod": "whole"}
    assert {name: series.value(name, **own) for name in expected} == expected
    assert re.search(r"(?m)^DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{.*} 9.87654321e\+09$", text)
    assert series.labels("GPU_UTIL", gpu="1")["pod"] == ""
    assert series.by("GPU_I_PROFILE", "FB_USED", gpu="2") == {"3g.40gb": 900, "1g.10gb": 12}
    assert len(series.find("POWER_USAGE")) == 3


def test_dcgms_new_names_are_in_base_units(scrape):
    series = Series(scrape("dcgm").stdout.replace(" counter\n", " gauge\n"), "DCGM_FI_DEV_")
    expected = {
        "SM_CLOCK_HERTZ": 1_410_000_000,
        "MEMORY_CLOCK_HERTZ": 2_619_000_000,
        "GPU_TEMP_CELSIUS": 61,
        "BOARD_POWER_WATTS": 312.5,
        "GPU_ENERGY_JOULES_TOTAL": 9_876_543.21,
        "PCIE_REPLAY_TOTAL": 2,
        "GPU_UTIL_RATIO": 0.37,
        "MEMORY_UTIL_RATIO": 0.12,
        "ENC_UTIL_RATIO": 0.03,
        "DEC_UTIL_RATIO": 0.04,
        "XID_ERROR": 0,
        "FB_CAPACITY_BYTES": 80 * GIB,
        "FB_FREE_BYTES": 59.5 * GIB,
        "FB_USED_BYTES": 20 * GIB,
        "FB_RESERVED_BYTES": 512 * MIB,
        "ROW_REMAP_CORRECTABLE_TOTAL": 5,
        "ROW_REMAP_UNCORRECTABLE_TOTAL": 1,
        "ROW_REMAP_FAILED": 0,
    }
    own = {"gpu": "0", "DCGM_FI_SYSTEM_DRIVER_VERSION": "590.48.01"}
    assert {name: series.value(name, **own) for name in expected} == expected
    sizes = series.by("GPU_I_ID", "FB_CAPACITY_BYTES", gpu="2")
    assert sizes == {"1": 40192 * MIB, "2": 9984 * MIB}


def test_hami_gives_each_container_its_own_use(scrape):
    series = Series(scrape("hami").stdout, "hami_")
    assert series.by("pod", "vgpu_memory_used_bytes") == {
        "whole": 20 * GIB, "a": 2 * GIB, "b": GIB, "small": 10000 * MIB, "large": 20000 * MIB
    }  # fmt: skip
    assert series.by("pod", "container_device_utilization_ratio", device_uuid=uuid(1)) == {
        "a": 20,
        "b": 10,
    }


def test_the_migration_guide_names_every_family():
    guide = (ROOT / "docs/migrating.md").read_text()
    assert [
        m.name for schema in SCHEMAS for m in schema.metrics if f"`{m.name}`" not in guide
    ] == []
