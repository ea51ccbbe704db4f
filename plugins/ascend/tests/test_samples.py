"""Captured and reconstructed pages. The expected figures were read off the files."""

import json
import re
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support import GIB, MIB
from support.cli import embedded, render
from support.cluster import container, pod, save
from support.web import WebServer

PAGES = {
    # File: the memory family, the number of chips, and the numbers of those that are down.
    "real-310p-duo-v26.1.prom": ("", 4, set()),
    "real-910a-fragment.prom": ("hbm_", 8, set(range(8))),
    "reconstructed-310p-duo-vnpu-v26.1.prom": ("", 4, set()),
    "reconstructed-310p-legacy-v5.0.rc3.prom": ("", 2, {1}),
    "reconstructed-910b-multipod-unreleased.prom": ("hbm_", 8, {6}),
    "reconstructed-910b-v26.1.prom": ("hbm_", 8, {6}),
    "reconstructed-a3-v7.3.prom": ("hbm_", 4, set()),
}
REPLIES = {
    # File: the number of chips, and part of the cause if the source is down.
    "error-400-bad-data.json": (0, "HTTP 400: invalid parameter"),
    "error-422-execution.json": (0, "HTTP 422: vector cannot contain"),
    "error-503-timeout.json": (0, "HTTP 503: query timed out"),
    "matrix-ghost-after-pod-change.json": (1, None),
    "scalar.json": (0, "got a scalar"),
    "vector-double-scrape.json": (8, None),
    "vector-empty.json": (0, "no npu_chip_info_* samples"),
    "vector-ghost-after-pod-change.json": (1, None),
    "vector-nan.json": (0, "no npu_chip_info_* samples"),
    "vector-one-job.json": (8, None),
}
SHARED_CHIP = "4814D920-93AC8A0F-4A2163AB-87DEE509-BA306A58"


@pytest.fixture
def scrape(samples, npu, tmp_path):
    def once(name, *objects):
        text = (samples / "npu-exporter" / name).read_text()
        stamp = re.compile(r"(?<= )\d{13}$", re.MULTILINE)
        newest = max(map(int, stamp.findall(text)), default=0)
        npu.page = stamp.sub(lambda match: f"@{(newest - int(match[0])) / 1000}", text)
        files = [save(tmp_path, *objects)]
        with embedded(ascend={"url": npu.url}, kubernetes={"files": files}) as collector:
            return render(collector)

    return once


def test_every_file_has_a_case(samples):
    folder = samples / "npu-exporter"
    assert {path.name for path in folder.glob("*.prom")} == PAGES.keys()
    assert {path.name for path in folder.glob("*/*.json")} == REPLIES.keys()


@pytest.mark.parametrize("name", PAGES)
def test_each_chip_has_the_files_figures(samples, scrape, name):
    memory, count, down = PAGES[name]
    families = text_string_to_metric_families((samples / "npu-exporter" / name).read_text())
    rows = [row for family in families for row in family.samples if "id" in row.labels]
    chips = {r.labels["vdie_id"]: int(r.labels["id"]) for r in rows if "vdie_id" in r.labels}
    series = scrape(name)

    assert len(chips) == count
    assert series.by("device_uuid", "device_up") == {c: n not in down for c, n in chips.items()}
    assert series.value("source_up", source="ascend") == (len(down) < count)
    for ours, theirs, scale in (
        ("utilization_ratio", "utilization", 0.01),
        ("memory_used_bytes", f"{memory}used_memory", MIB),
        ("memory_total_bytes", f"{memory}total_memory", MIB),
        ("temperature_celsius", "temperature", 1),
    ):
        expected = {
            row.labels["vdie_id"]: row.value * scale
            for row in rows
            if row.name == f"npu_chip_info_{theirs}" and int(row.labels["id"]) not in down
        }
        found = {s.labels["device_uuid"]: s.value for s in series.find(f"device_{ours}")}
        assert found == pytest.approx(expected, rel=1e-12)


def sharers():
    for namespace, name, mib in (("team-a", "infer-a", 16384), ("team-b", "infer-b", 32768)):
        entry = {"hami.io/Ascend910B3-devices-allocated": f"{SHARED_CHIP},Ascend910B3,{mib},0:;"}
        holder = pod(name, entry, [container("server")])
        holder["metadata"]["namespace"] = namespace
        yield holder


def test_the_shared_910b_is_split(scrape):
    series = scrape("reconstructed-910b-v26.1.prom", *sharers())
    assert series.use("infer-a") == (10485760000, 0.2, "proportional", "proportional")
    assert series.use("infer-b") == (20971520000, 0.4, "proportional", "proportional")
    assert len(series.find("container_info")) == 2
    assert sorted(series.by("device_uuid", "device_healthy").values()) == [0, 1, 1, 1, 1, 1, 1]
    assert series.by("code", "ascend_fault_info").keys() == {"80E01801", "80CB8009"}


def test_pid_matching_gives_measured_memory(scrape):
    series = scrape("reconstructed-910b-multipod-unreleased.prom", *sharers())
    assert series.use("infer-a") == (9000.25 * MIB, 0.2, "measured", "proportional")
    assert series.use("infer-b") == (17400.75 * MIB, 0.4, "measured", "proportional")
    assert series.value("device_memory_unattributed_bytes", device_uuid=SHARED_CHIP) == 3599 * MIB


def test_vnpus_are_measured_and_board_power_counts_once(scrape):
    series = scrape("reconstructed-310p-duo-vnpu-v26.1.prom")
    assert series.use("asr-0") == (4 * GIB, 0.175, "measured", "measured")
    assert series.use("tts-0") == (9 * GIB, 0.225, "measured", "measured")
    assert len(series.find("container_info")) == len(series.find("device_power_watts")) == 2


def test_a3_power_is_flagged(scrape):
    series = scrape("reconstructed-a3-v7.3.prom")
    assert len(series.find("device_info", power_scope="module")) == 4
    assert sorted(s.value for s in series.find("device_power_watts")) == [
        164.5,
        164.9,
        305.8,
        306.2,
    ]


@pytest.mark.parametrize("name", REPLIES)
def test_prometheus_replies(samples, name):
    reply = json.loads((samples / "npu-exporter/prometheus-api" / name).read_text())
    if name.startswith("matrix"):
        points = [point for series in reply["data"]["result"] for point in series["values"]]
        shift = time.time() - max(point[0] for point in points)
        for point in points:
            point[0] += shift
    status = int(name.split("-")[1]) if name.startswith("error") else 200
    with WebServer(lambda request: request.reply(status, json.dumps(reply))) as server:
        settings = {"prometheus_url": server.url, "node_label": "node"}
        with embedded("node-a", ascend=settings) as collector:
            snapshot = collector.snapshot()

    chips, cause = REPLIES[name]
    assert (len(server.requests), len(snapshot.devices)) == (1, chips)
    if cause:
        assert cause in snapshot.sources[0].error
    else:
        (shared,) = (device for device in snapshot.devices if device.id == SHARED_CHIP)
        assert shared.utilization_ratio == 0.6
        assert shared.memory_used_bytes == (None if "vector-ghost" in name else 30000 * MIB)
