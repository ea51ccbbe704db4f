"""Input past a limit is refused, under a cap on memory and CPU time. Tenants' text stays text."""

import gzip
import json
import subprocess

import pytest

from gpucollect import Reading
from gpucollect._io import limits
from gpucollect.testing import device
from support import cluster
from support.cli import PROGRAM, collect
from support.nvml import card, uuid
from support.procfs import in_pod
from support.programs import limited
from support.sources import snapshot_of, spec
from support.web import WebServer

LAUGHS = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


def capped(*arguments):
    command = [PROGRAM, "collect", "--node-name=n1", "--timeout=100", *map(str, arguments)]
    result = subprocess.run(limited(command, "-d 1048576 -t 20"), capture_output=True, text=True)
    assert result.returncode in (0, 2)
    return result.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LAUGHS, "aliases stand for over 1,000,000"),
        ("kind: &a [*a]", "nested too deeply"),
        ("a: " + "[\n" * 200_000, "nested too deeply"),
        ("- " * 200_000 + "x", "nested too deeply"),
        ('{"items":' + "[" * 200_000, "nested too deeply"),
        ('{"items":' + "[" * 150 + "]" * 150 + "}", "nested too deeply"),
        ("kind: !!bool maybe", "does not fit its YAML tag"),
        (json.dumps(cluster.gpu_pod("p", "GPU-a,N,1,1:" * 30_000, 1)), "over 256 KiB"),
    ],
    ids=["laughs", "loop", "flow", "block", "json", "json-150", "tag", "annotation"],
)
def test_a_file_of_objects(tmp_path, text, cause):
    (tmp_path / "objects").write_text(text)
    assert cause in capped("--source=kubernetes", "-f", tmp_path / "objects")


def test_ordinary_aliases_are_read(tmp_path):
    (tmp_path / "a.yaml").write_text(f"x: &n {json.dumps(cluster.gpu_node('GPU-a'))}\nitems: [*n]")
    series = collect("--node-name=n1", "--source=kubernetes", "-f", tmp_path / "a.yaml")
    assert series.labels("device_info")["device_uuid"] == "GPU-a"


@pytest.mark.parametrize(
    ("flags", "limit"),
    [
        (["--config"], 4),
        (["--source=kubernetes", "--kubeconfig"], 4),
        (["--source=zero", "--exporters.mapping"], 4),
        (["--source=kubernetes", "-f"], 512),
    ],
)
def test_an_endless_file(flags, limit):
    assert f"is over {limit} MiB" in capped(*flags, "/dev/zero")


@pytest.mark.parametrize(
    ("line", "count", "cause"),
    [
        (b"\0" * (1 << 20), 2000, "the reply is over 64 MiB"),
        (b"dcu_temp 1\n" * 100_000, 6, "over 500,000"),
        (b'dcu_temp{a="' + b'\\"' * 5_000_000 + b'"} 1\n', 1, "that is over 64 KiB"),
        (b" " * (1 << 20), 30, "no samples"),
    ],
    ids=["bomb", "series", "line", "spaces"],
)
def test_an_upstreams_page(line, count, cause):
    body = gzip.compress(line) * count
    with WebServer(lambda request: request.reply(200, body, Content_Encoding="gzip")) as server:
        assert cause in capped("--source=hygon", "--hygon.url", server.url)


def test_a_plugins_reading():
    reading = Reading(devices=(device(),) * (limits.SERIES_PER_SOURCE + 1))
    assert "over 500,000 records" in snapshot_of(spec(reading)).sources[0].error


@pytest.mark.parametrize(
    "text", ['"} 1\ngpucollect_device_up{a="', "\\", "../../x", "\x1b[2J\u2028"]
)
def test_tenants_text_forges_no_series(driver, procfs, tmp_path, text):
    driver.set(card(0, compute="10:4096"))
    procfs.add(10, in_pod(text), name=text)
    pod = cluster.gpu_pod(text, uuid(0), 1024)
    pod["metadata"]["labels"]["team"] = text
    flags = ("--path.procfs", procfs.root, "--kubernetes.pod-labels=team")
    series = collect("--node-name=n1", "--source=nvidia", *flags, "-f", cluster.save(tmp_path, pod))
    assert series.use(text)[0] == 4096
    assert series.labels("pod_info")["label_team"] == text
    assert series.value("device_up") == 1
