"""A plugin that hangs on import, lingers, forks, prints or dawdles costs only itself."""

import json
import os
import signal
import socket
import subprocess

import pytest

from support.cli import PROGRAM, run
from support.programs import eventually, has_ended

SOURCE = """
import atexit, ctypes, os, pathlib, threading, time
import msgspec, gpucollect as g

def noise(where):
    print("noise", where)
    ctypes.CDLL(None).puts(b"noise from C")  # It waits in C's buffer until the exit.
    os.write(1, b"noise on the descriptor")

class Settings(msgspec.Struct, frozen=True, kw_only=True):
    def __post_init__(self):
        noise("in its settings")

class Acme:
    def read(self, timeout):
        ACT
        return g.Reading(devices=[g.Device(id="a", vendor="acme")])
    def close(self):
        noise("in close")

def fork():
    note = pathlib.Path(__file__).with_name("child")
    if not note.exists():
        if not (child := os.fork()):
            time.sleep(120)
            os._exit(0)
        note.write_text(str(child))

noise("on import")
atexit.register(noise, "at the exit")

@g.hookimpl
def gpucollect_sources():
    return [g.SourceSpec(name="acme", open=lambda _: Acme(), settings=Settings)]
"""
DAWDLER = """
import time, gpucollect as g
from gpucollect.testing import allocation, device, fixed_source

def never(*_):
    time.sleep(3600)

def schema(name, samples):
    return g.Schema(name=name, metrics=[g.Metric(name=name, help="Any.")], samples=samples)

@g.hookimpl
def gpucollect_sources():
    return [fixed_source(device(), allocation("p", memory_bytes=1), name="slow", estimate=never)]

@g.hookimpl
def gpucollect_schemas():
    return [schema("stuck", never), schema("quick", lambda _: [g.Sample(name="quick", value=7)])]
"""


@pytest.fixture
def child(tmp_path):
    """Gives the PID of the plugin's forked child, and ends that afterwards."""
    note = tmp_path / "child"
    yield lambda: int(eventually(lambda: note.read_text() or None))
    if note.exists():
        os.kill(int(note.read_text()), signal.SIGKILL)


def test_a_plugin_that_hangs_on_import_is_named_and_the_rest_starts(install, serve, timers):
    timers({"gpucollect._plugins.discovery._LOAD_SECONDS": 2})
    install("hangs", "import time; time.sleep(3600)")
    install("works", SOURCE.replace("ACT", "pass"))
    server = serve("--demo", "--source=acme", "--source=hangs")
    assert server.scrape().by("source", "source_up") == {"acme": 1, "demo": 1}
    assert "plugin hangs (a-hangs 1.2) failed: " in server.log
    assert "it did not load within 2 s" in server.log


def test_a_plugin_that_needs_the_main_thread_to_load_still_loads(install):
    handler = "import signal; signal.signal(signal.SIGUSR1, print)\n"
    install("acme", handler + SOURCE.replace("ACT", "pass"))
    snapshot = json.loads(run("collect", "--source=acme", "--format=json").stdout)
    assert [device["id"] for device in snapshot["devices"]] == ["a"]


def test_collect_ends_with_only_its_result_whatever_a_plugin_leaves(install, tmp_path, child):
    lingers = "threading.Thread(target=time.sleep, args=(3600,), daemon=False).start()"
    install("acme", SOURCE.replace("ACT", f"noise('in read'); fork(); {lingers}"))
    with (tmp_path / "log").open("w") as log:
        command = [PROGRAM, "collect", "--source=acme", "--format=json", "--timeout=60"]
        result = subprocess.check_output(command, stderr=log, timeout=60)
    assert [device["id"] for device in json.loads(result)["devices"]] == ["a"]
    assert not has_ended(child())
    for where in ("on import", "in its settings", "in read", "in close", "on the descriptor"):
        assert f"noise {where}" in (tmp_path / "log").read_text()


def test_a_plugins_child_keeps_neither_worker_nor_port_of_a_killed_exporter(
    install, driver, serve, tmp_path, child
):
    install("acme", SOURCE.replace("ACT", f"os.path.exists('{tmp_path}/go') and fork()"))
    server = serve("--source=acme", "--source=nvidia", "--timeout=60")
    server.scrape()
    (worker,) = server.workers()
    (tmp_path / "go").touch()
    server.scrape()
    server.process.kill()
    server.process.wait()
    eventually(lambda: has_ended(worker))
    socket.create_server(("127.0.0.1", server.port)).close()
    assert not has_ended(child())


def test_a_stuck_schema_and_estimate_get_only_the_scrapes_own_time(install, serve, timers):
    """With every other limit out of the way, only `--timeout` can end this scrape."""
    limits = ("_runtime.collector._ESTIMATE_SECONDS", "_outputs.exposition.DEFAULT_TIMEOUT")
    timers({f"gpucollect.{name}": 3600 for name in limits})
    install("slow", DAWDLER)
    schemas = ("--schema=stuck", "--schema=quick", "--schema=native")
    server = serve("--source=slow", *schemas, "--timeout=1")
    series = server.scrape_until(lambda series: "\nquick 7" in series.text)
    assert series.use("p") == (None, None, "unknown", "unknown")
    assert "schema stuck" in server.log
