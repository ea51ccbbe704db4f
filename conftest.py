"""Fixtures for the core's tests and the plugins'."""

import json
import os
import signal
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import settings

from support import cli, nvml
from support.apiserver import ApiServer
from support.cli import Exporter
from support.kubelet import Kubelet
from support.node import Node
from support.npu import NpuExporter
from support.procfs import Procfs

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell's background job ignores SIGINT, and so would every program that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)

_OUTSIDE_WORLD = ("KUBECONFIG", "KUBERNETES_", "NODE_NAME", "GPUCOLLECT_", "OTEL_")
_FOR_TESTS = ("GPUCOLLECT_SAMPLES", "GPUCOLLECT_UPDATE_GOLDEN")


@pytest.fixture(autouse=True)
def sealed_off(monkeypatch, tmp_path_factory):
    """No test can find a cluster, a card, a node name or a setting that it did not set up."""
    for name in os.environ:
        if name.startswith(_OUTSIDE_WORLD) and name not in _FOR_TESTS:
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path_factory.getbasetemp() / "no-home"))
    no_cards = str(tmp_path_factory.getbasetemp() / "no-sysfs")
    monkeypatch.setattr("gpucollect_drm._SYSFS", no_cards)
    for source in ("AMDGPU", "INTEL_GPU"):
        monkeypatch.setenv(f"GPUCOLLECT_{source}_SYSFS_PATH", no_cards)
    # Without cached bytecode, every child process would spend half of its time compiling.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)


@pytest.fixture
def as_program(monkeypatch):
    """Makes `run` start a process, for tests of imports, signals, streams and the exit."""
    monkeypatch.setattr(cli, "launch", cli.in_a_new_process)


@pytest.fixture
def timers(monkeypatch):
    """Shortens timers, named by their dotted paths, here and in every process started later."""

    given = {}

    def shorten(seconds_by_path):
        given.update(seconds_by_path)
        for path, seconds in seconds_by_path.items():
            module, _, name = path.rpartition(".")
            monkeypatch.setattr(import_module(module), name, seconds)
        hook = Path(cli.__file__).with_name("timers")
        monkeypatch.setenv("PYTHONPATH", str(hook), prepend=os.pathsep)
        monkeypatch.setenv("TEST_TIMERS", json.dumps(given))

    return shorten


@pytest.fixture(scope="session")
def samples():
    folder = os.environ.get("GPUCOLLECT_SAMPLES")
    if not folder:
        pytest.skip("GPUCOLLECT_SAMPLES is not set")
    return Path(folder).resolve(strict=True)


@pytest.fixture
def npu():
    with NpuExporter() as server:
        yield server


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    return nvml.build(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def driver(nvml_library, tmp_path, monkeypatch):
    """The stand-in driver, which every gpucollect that this test starts will load."""
    stand_in = nvml.Driver(tmp_path / "nvml.scenario")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(nvml_library), prepend=os.pathsep)
    monkeypatch.setenv("NVML_SCENARIO", str(stand_in.path))
    return stand_in


@pytest.fixture
def patient_exit(timers):
    """For tests of what is done on the way out, which a busy machine could cut short."""
    waits = "_cli.serve._CLOSE", "_runtime.collector._CLOSE", "_runtime.worker.process._EXIT"
    timers({f"gpucollect.{name}_SECONDS": 10 for name in waits})


@pytest.fixture
def install(tmp_path, monkeypatch, as_program):
    """Makes a module into an installed plugin of every gpucollect that this test starts."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    def add(name, code):
        (tmp_path / f"plugin_{name}.py").write_text(code)
        info = tmp_path / f"plugin_{name}-1.2.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: a-{name}\nVersion: 1.2\n")
        (info / "entry_points.txt").write_text(f"[gpucollect]\n{name} = plugin_{name}\n")

    return add


@pytest.fixture
def procfs(tmp_path):
    return Procfs(tmp_path / "proc")


@pytest.fixture
def kubelet():
    with Kubelet() as server:
        yield server


@pytest.fixture
def node(tmp_path, procfs, kubelet):
    return Node(tmp_path, procfs, kubelet)


@pytest.fixture
def serve(tmp_path):
    """Starts `gpucollect serve` with the given arguments, on a free port and with no cache."""
    started = []

    def start(*arguments, program=(cli.PROGRAM,)):
        started.append(Exporter(tmp_path / f"serve-{len(started)}.log", arguments, program))
        started[-1].wait_until_listening()
        return started[-1]

    yield start
    for exporter in started:
        exporter.stop()
        assert "Traceback" not in exporter.log


@pytest.fixture(scope="session")
def apiserver(tmp_path_factory):
    with ApiServer(tmp_path_factory.mktemp("apiserver")) as server:
        yield server


@pytest.fixture(scope="module")
def own_apiserver(tmp_path_factory):
    """For tests that look at every node and pod, and so cannot share a cluster."""
    with ApiServer(tmp_path_factory.mktemp("apiserver")) as server:
        yield server
