"""`collect` and `serve`, run as programs."""

import json
import os
import socket
import stat
import urllib.error

import pytest

from support.cli import collect, collect_json, run
from support.cluster import gpu_node, gpu_pod, save
from support.npu import chip
from support.series import Series

pytestmark = pytest.mark.usefixtures("as_program")

CONFIG = 'node-name = "from-config"\ndemo = true\ntimeout = "10s"\n'


def nodes(series):
    return {sample.labels.get("node") for sample in series.samples}


def test_the_node_name_is_on_every_series(monkeypatch, tmp_path):
    config = tmp_path / "gpucollect.toml"
    config.write_text(CONFIG)
    assert nodes(collect("--config", config)) == {"from-config"}
    monkeypatch.setenv("NODE_NAME", "from-variable")
    assert nodes(collect("--config", config)) == {"from-variable"}
    assert nodes(collect("--config", config, "--node-name", 'a"b\\\nc')) == {'a"b\\\nc'}


def test_without_a_node_name_devices_go_on_and_pods_do_not(serve, npu, tmp_path, monkeypatch):
    monkeypatch.setenv("NODE_NAME", " ")
    npu.page = chip(0)
    cluster = save(tmp_path, gpu_pod("p", "GPU-a", 1, on="unknown"))
    exporter = serve("--source=ascend", "--ascend.url", npu.url, "-f", cluster)
    exporter.scrape()
    series = exporter.scrape()
    assert nodes(series) == {"unknown"}
    assert series.by("source", "source_up") == {"ascend": 1, "kubernetes": 0}
    assert not series.find("container_info")
    assert exporter.log.count("'unknown'") == exporter.log.count("pods are not listed") == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_config_file_reads_however_it_was_saved(tmp_path, encoding):
    config = tmp_path / "gpucollect.toml"
    config.write_text(f"\n{CONFIG}\n", encoding=encoding, newline="\r\n")
    assert collect(f"--config={config}").value("source_up", node="from-config") == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nodename = 'a'", "unknown key 'nodename'; did you mean 'node-name'?"),
        ("[ascnd]\nurl = 'a'", "unknown source 'ascnd'; did you mean 'ascend'?"),
        ("[ascend]\nurll = 'a'", "unknown ascend setting 'urll'; did you mean 'url'?"),
        ("[web]\nlisten = ':1'", "unknown web key 'listen'"),
        ("nope = ''", "unknown key 'nope'"),
        ("timeout = true", "timeout"),
        ("timeout = ", "line 1"),
    ],
)
def test_a_mistake_in_the_config_file_is_one_line(tmp_path, text, message):
    config = tmp_path / "gpucollect.toml"
    config.write_text(text + "\n")
    (line,) = run("collect", "--config", config, status=2).stderr.splitlines()
    assert message in line


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("collect --nope", "--nope"),
        ("collect --source nvida", "did you mean 'nvidia'?"),
        ("collect --disable nope", "unknown source 'nope'"),
        ("collect --schema nope", "unknown schema 'nope'; known: dcgm, hami,"),
        ("collect --timeout soon", "timeout: 'soon' is not a duration"),
        ("collect --timeout 0", "above 0"),
        ("collect --config missing.toml", "missing.toml: No such file"),
        ("collect -f missing.json", "no such file: missing.json"),
        ("collect --kubeconfig missing", "no such kubeconfig: missing"),
        ("collect -f - --in-cluster", "choose one of"),
        ("collect --ascend.url ftp://127.0.0.1", "the URL must look like"),
        ("collect --ascend.url 127.0.0.1 --ascend.prometheus-url 127.0.0.1", "not both"),
        ("collect --ascend.prometheus-url 127.0.0.1 --ascend.selector job=x", "selector"),
        ("collect --ascend.prometheus-url 127.0.0.1 --ascend.node-label a-b", "label name"),
        ("serve --web.listen-address 19400", "must look like"),
        ("serve --cache-seconds -1", "cache-seconds"),
    ],
)
def test_wrong_usage_is_one_line_and_exit_2(arguments, message):
    result = run(*arguments.split(), status=2)
    (line,) = result.stderr.splitlines()
    assert message in line
    assert result.stdout == ""


def test_a_mistyped_variable_is_pointed_out_and_a_services_are_not(monkeypatch):
    monkeypatch.setenv("GPUCOLLECT_ASCEND_ULR", "x")
    monkeypatch.setenv("GPUCOLLECT_ASCEND_PORT", "tcp://127.0.0.1:1")
    (line,) = run("collect", "--demo", "--node-name=n1").stderr.splitlines()
    assert line.endswith("GPUCOLLECT_ASCEND_ULR is ignored; did you mean GPUCOLLECT_ASCEND_URL?")


def test_a_flag_can_switch_off_what_the_config_file_switched_on(tmp_path):
    config = tmp_path / "gpucollect.toml"
    config.write_text("node-name = 'n1'\n[kubernetes]\nin-cluster = true\n")
    arguments = ("--config", config, "-f", save(tmp_path, gpu_node("GPU-a")))
    series = collect(*arguments, "--no-kubernetes.in-cluster")
    assert series.value("source_up", source="kubernetes") == 1


def test_a_source_that_is_down_fails_only_strict(npu):
    npu.status = 500
    arguments = ("collect", "--node-name=n1", "--source=ascend", "--ascend.url", npu.url)
    assert Series(run(*arguments).stdout).value("source_up") == 0
    assert Series(run(*arguments, "--strict", status=1).stdout).value("source_up") == 0


def test_json_has_plain_numbers_and_null_for_unknown(tmp_path):
    cluster = save(tmp_path, gpu_node("GPU-a"), gpu_pod("p", "GPU-a", 1024, 30))
    snapshot = collect_json("--node-name=n1", "--source=kubernetes", "-f", cluster)
    assert (snapshot["version"], snapshot["node"]) == (1, "n1")
    assert snapshot["allocations"][0]["memory_bytes"] == 1073741824
    assert snapshot["usage"][0]["memory_bytes"] is None


def test_output_replaces_the_file_whole_and_keeps_its_mode(tmp_path):
    output = tmp_path / "gpu.prom"
    output.write_text("old")
    output.chmod(0o640)
    with output.open() as reader:
        assert run("collect", "--demo", "--output", output).stdout == ""
        assert reader.read() == "old"
    assert Series(output.read_text()).value("source_up") == 1
    assert stat.S_IMODE(output.stat().st_mode) == 0o640
    assert list(tmp_path.iterdir()) == [output]


def test_output_to_a_pipe_does_not_replace_it(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        run("collect", "--source=kubernetes", "--output", pipe)
        assert Series(reader.read()).value("exporter_info") == 1


def test_output_that_cannot_be_written_is_one_line(tmp_path):
    arguments = ("--demo", "--node-name=n1", "--output", tmp_path / "no" / "gpu.prom")
    (line,) = run("collect", *arguments, status=1).stderr.splitlines()
    assert "cannot write" in line


def test_the_routes_answer_and_sigterm_is_a_clean_exit(serve):
    exporter = serve("--demo", "--node-name", "<b>n1")
    assert exporter.scrape().labels("exporter_info")["mode"] == "node"
    assert json.loads(exporter.get("/api/v1/snapshot?x=1"))["node"] == "<b>n1"
    assert (exporter.get("/-/healthy"), exporter.get("/-/ready")) == ("healthy\n", "ready\n")
    assert "<span>&lt;b&gt;n1</span>" in exporter.get("/")
    with pytest.raises(urllib.error.HTTPError, match="404") as caught:
        exporter.get("/nope")
    caught.value.close()
    assert exporter.stop() == 0


def test_scrapes_share_a_cached_collection(serve, npu):
    npu.page = chip(0)
    exporter = serve("--source=ascend", "--ascend.url", npu.url, "--cache-seconds=1h")
    for _ in range(3):
        assert exporter.scrape().value("device_up") == 1
    assert len(npu.requests) == 1


def test_a_port_in_use_is_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = run("serve", "--node-name=n1", "--web.listen-address", address, status=1)
    (line,) = result.stderr.splitlines()
    assert f"cannot listen on {address}" in line
