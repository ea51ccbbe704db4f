"""The programs in examples/daemons, run as their readers would run them."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import gpucollect_ascend
from gpucollect import Reading, build_snapshot
from gpucollect.testing import allocation, device
from support import GIB
from support.cli import children_of, http_get, run
from support.nvml import card, uuid
from support.programs import ROOT, end, eventually, has_ended, spawn
from support.series import Series

DAEMONS = ROOT / "examples/daemons"


@contextmanager
def running(name, tmp_path):
    log = tmp_path / "log"
    process = spawn([sys.executable, DAEMONS / name, "--port=0", "--demo", "--node-name=n"], log)
    try:
        yield int(eventually(lambda: re.search(r"127\.0\.0\.1:(\d+)", log.read_text()))[1])
    finally:
        status = end(process)
    assert (status, len(log.read_text().splitlines())) == (0, 1)


def test_the_registry_daemon_serves_both_sets_of_series(tmp_path):
    with running("registry_daemon.py", tmp_path) as port:
        series = Series(http_get(f"http://127.0.0.1:{port}/metrics"))
    assert series.use("classify-0")[0] == 10485760000
    assert "\ndaemon_start_time_seconds " in series.text


def test_the_asyncio_service_names_the_free_card(tmp_path):
    with (
        running("asyncio_service.py", tmp_path) as port,
        socket.create_connection(("127.0.0.1", port), 60) as client,
        client.makefile() as reply,
    ):
        assert json.load(reply) == {"device": "GPU-simulated-4", "free_bytes": 80 * GIB}


def test_the_prefork_server_has_one_collector_and_outlives_a_crash(driver, tmp_path):
    driver.set(card(0), card(1), {"crash.1.nvmlDeviceGetPowerUsage": 1})
    log, command = tmp_path / "log", [sys.executable, DAEMONS / "prefork_server.py", "--port=0"]
    server = spawn([*command, "--node-name=n", "--processes=3"], log)
    try:
        url = eventually(lambda: re.search(r"http://[\d.:]+", log.read_text()))[0]
        forks = children_of(server.pid)
        eventually(lambda: json.loads(http_get(f"{url}/cards")) == {uuid(0): 0.37, uuid(1): None})
        attached = driver.calls("nvmlDeviceGetUUID", 0)
        for answering in forks:
            for fork in forks:
                os.kill(fork, signal.SIGCONT if fork == answering else signal.SIGSTOP)
            series = Series(http_get(f"{url}/metrics"))
            assert series.by("device_uuid", "device_up") == {uuid(0): 1, uuid(1): 0}
        assert (len(forks), driver.calls("nvmlDeviceGetUUID", 0)) == (3, attached)
    finally:
        started = children_of(server.pid)
        for child in started:
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGCONT)
        status = end(server)
    assert (status, all(map(has_ended, started))) == (0, True)
    assert "Traceback" not in log.read_text()


def idle_holders(*files):
    command = [sys.executable, DAEMONS / "idle_holders.py", *files]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_idle_report_finds_the_demos_notebook_and_skips_a_bad_file(tmp_path):
    run("collect", "--demo", "--node-name=n1", "--format=json", "--output", tmp_path / "a.json")
    result = idle_holders(tmp_path / "a.json", __file__)
    assert result.stdout == "research/notebook-0/jupyter holds 80 GiB of GPU-simulated-3 on n1\n"
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)


def test_the_idle_report_leaves_out_a_fallback_zero_and_a_pause(tmp_path):
    def save(name, **busy):
        cards = [device(pod, utilization_ratio=ratio) for pod, ratio in busy.items()]
        held = [allocation(pod, pod, memory_bytes=GIB) for pod in busy]
        readings = {"ascend": Reading(devices=cards, allocations=held)}
        snapshot = build_snapshot(readings, node="n1", sources=[gpucollect_ascend.SOURCE])
        (tmp_path / name).write_bytes(snapshot.to_json())
        return tmp_path / name

    files = save("1", idle=0, unread=None, pausing=0), save("2", idle=0, unread=None, pausing=0.9)
    assert idle_holders(*files).stdout == "default/idle/main holds 1 GiB of idle on n1\n"
