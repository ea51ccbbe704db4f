"""One whole scrape, so that a changed name, label or help text is a visible diff."""

import re
import subprocess
from pathlib import Path

import msgspec
import pytest

import gpucollect
from support import GIB
from support.cli import collect, run
from support.cluster import gpu_node, gpu_pod, npu_node, npu_pod, save
from support.golden import assert_stored
from support.npu import chip, vdie
from support.nvml import card, uuid
from support.procfs import Procfs
from support.programs import require
from support.series import Series

DATA = Path(__file__).with_name("data")


@pytest.fixture
def scrape(driver, npu, tmp_path):
    driver.set(card(0, compute=f"4001:{20 * GIB}"), card(1), card(2), {"error.2.*": 15})
    npu.page = chip(0, aicore_current_freq=1800) + chip(1, health_status=0, error_code=2162169857)
    node = gpu_node(uuid(0), uuid(1))
    node["metadata"]["annotations"] |= npu_node(0, 1, 2)["metadata"]["annotations"]
    pods = (
        gpu_pod("whole", uuid(0), 81920, 100),
        gpu_pod("part", uuid(1), 4096, 30),
        gpu_pod("mangled", uuid(1), "4Gi"),
        npu_pod("small", 0, 16384),
        npu_pod("large", 0, 32768),
        npu_pod("unread", 2, 65536),
    )
    cluster = save(tmp_path, node, *pods)
    sources = ("--demo", "--source=nvidia", "--source=ascend")  # Only the demo has partitions.
    sources += ("--path.procfs", Procfs(tmp_path / "proc", host=False).root)
    return run("collect", "--node-name=n1", *sources, "--ascend.url", npu.url, "-f", cluster).stdout


def test_the_scrape_equals_the_golden_file(scrape):
    text = re.sub(
        r"(?m)^(gpucollect_source_duration_seconds\S+|.*simulated.*\}) \S+$", r"\1 0", scrape
    )
    text = text.replace(f'version="{gpucollect.__version__}"', 'version="VERSION"')
    assert_stored(DATA / "golden.prom", text)


def test_promtool_accepts_the_scrape(scrape):
    command = [require("promtool"), "check", "metrics"]
    result = subprocess.run(command, input=scrape, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_labels_are_as_promised(scrape):
    series = Series(scrape)
    device = {"node": "n1", "vendor": "ascend", "device_uuid": vdie(0)}
    tenant = device | {"namespace": "team", "pod": "small", "container": "main"}
    assert series.labels("device_utilization_ratio", **device) == device
    assert series.labels("container_memory_used_bytes", **tenant) == tenant
    assert series.labels("source_up", source="ascend") == {"node": "n1", "source": "ascend"}


def test_a_check_of_labels_fails_when_the_metric_is_absent():
    series = Series('gpucollect_device_up{node="n1"} 1\n')
    with pytest.raises(AssertionError, match="found 0"):
        series.labels("device_info")
    with pytest.raises(AssertionError, match="no device_info"):
        series.by("node", "device_info")


def test_a_version_1_snapshot_opens_whole():
    stored = (DATA / "snapshot-v1.json").read_bytes()
    snapshot = gpucollect.Snapshot.from_json(stored)
    assert snapshot == msgspec.json.decode(stored, type=gpucollect.Snapshot)
    assert contains(msgspec.json.decode(snapshot.to_json()), msgspec.json.decode(stored))


def contains(now, stored):
    """Later releases may add fields, but must keep every stored one."""
    if isinstance(stored, dict):
        return all(key in now and contains(now[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(now) == len(stored) and all(map(contains, now, stored))
    return now == stored


def test_a_version_1_config_file_opens_whole():
    series = collect("--config", DATA / "config-v1.toml")
    assert series.by("source", "source_up", node="stored") == {"demo": 1}
