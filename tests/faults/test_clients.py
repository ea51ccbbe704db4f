"""Many, slow and rude clients, and a full disk."""

import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from gpucollect._io import limits
from support.cli import PROGRAM
from support.programs import eventually, limited


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), 60)


def test_200_scrapers_at_once_do_not_multiply_driver_calls(driver, serve):
    server = serve("--source=nvidia", "--cache-seconds=30", "--timeout=30")
    with ThreadPoolExecutor(200) as pool:
        pages = set(pool.map(lambda _: server.get("/metrics"), range(600)))
    assert all("gpucollect_device_power_watts" in page for page in pages)
    assert driver.calls("nvmlDeviceGetPowerUsage", 0) == len(pages) <= 2


def test_with_an_interval_scrapes_cause_no_read_and_reads_need_no_scrape(driver, serve):
    hourly = serve("--source=nvidia", "--interval=1h", "--timeout=30")
    assert {hourly.scrape().value("device_up") for _ in range(10)} == {1}
    assert driver.calls("nvmlDeviceGetPowerUsage", 0) == 1
    serve("--source=nvidia", "--interval=50ms")
    eventually(lambda: driver.calls("nvmlDeviceGetPowerUsage", 0) > 5)


def test_half_sent_requests_and_stalled_readers_cannot_lock_a_scraper_out(serve, timers):
    timers({"gpucollect._outputs.web.connections.HEAD_SECONDS": 4})
    server = serve("--demo", "--cache-seconds=60")
    with ExitStack() as stack:
        for _ in range(5):  # Each asks for more than the socket's buffers hold, and reads nothing.
            stack.enter_context(connect(server)).sendall(b"GET /metrics HTTP/1.1\r\n\r\n" * 600)
        slow = [stack.enter_context(connect(server)) for _ in range(limits.CONNECTIONS + 50)]
        slow[-1].sendall(b"GET /met")
        assert server.scrape().value("source_up") == 1
        assert slow[10].recv(1) == b"", "the longest waiting made room"
        assert slow[-1].recv(1) == b"", "a half-sent request is closed in time"


def test_more_idle_clients_than_descriptors_lock_out_neither_scraper_nor_source(driver, serve):
    server = serve("--source=nvidia", "--timeout=60", program=limited([PROGRAM], "-n 256"))
    server.scrape()
    with ExitStack() as stack:
        idle = [stack.enter_context(connect(server)) for _ in range(266)]
        os.kill(*server.workers(), signal.SIGKILL)  # A new worker needs descriptors too.
        assert server.scrape().value("device_up") == 1
        assert idle[0].recv(1) == b""
    assert server.log.count("idle clients are dropped; `ulimit -n` allows 256 files") == 1


def test_idle_clients_make_room_when_a_plugin_has_used_the_descriptors_up(install, serve):
    install("greedy", "import os; held = [os.dup(2) for _ in range(200)]")
    server = serve("--demo", program=limited([PROGRAM], "-n 256"))
    server.scrape()
    with ExitStack() as stack:
        for _ in range(60):
            stack.enter_context(connect(server))
        assert server.get("/-/ready") == "ready\n"
    assert "idle clients are dropped" in server.log


@pytest.mark.parametrize(
    ("request_bytes", "code"),
    [
        (b"GET / HTTP/1.1\r\n" + b"X: " + b"y" * (limits.REQUEST_HEAD_BYTES - 19), b"431"),
        (b"GET /" + b"y" * (limits.REQUEST_HEAD_BYTES - 5), b"431"),
        (b"POST /metrics HTTP/1.1\r\n\r\n", b"501"),
        (b"GET /nothing HTTP/1.1\r\n\r\n", b"404"),
        (b"GET /-/ready HTTP/1.1\r\nX: " + b"y" * 16000 + b"\r\n\r\n", b"200"),
    ],
    ids=["too large", "too long", "post", "unknown", "large"],
)
def test_odd_requests_get_a_plain_answer(serve, request_bytes, code):
    with connect(serve("--demo")) as client:
        client.sendall(request_bytes)
        assert client.recv(12) == b"HTTP/1.1 " + code


def test_a_full_disk_leaves_the_old_file_whole(tmp_path):
    output = tmp_path / "gpu.prom"
    output.write_text("old")
    command = [PROGRAM, "collect", "--demo", "--node-name=n", "--output", output]
    result = subprocess.run(limited(command, "-f 1"), capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("gpu.prom", "old")]
