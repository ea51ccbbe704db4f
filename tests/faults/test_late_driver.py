"""A container that was made before the driver loaded. Each new `serve` plays a new container."""

import os
from ctypes.util import find_library

import pytest

from gpucollect import Problem, Reading, build_snapshot
from gpucollect._runtime import restart
from support.cli import run
from support.nvml import card, uuid
from support.programs import eventually

NOT_LOADED, VERSION_MISMATCH, GPU_IS_LOST = 9, 18, 15
pytestmark = pytest.mark.skipif(bool(find_library("nvidia-ml")), reason="this machine has a driver")


@pytest.fixture
def module(tmp_path, timers):
    """The kernel module is loaded once this folder exists."""
    timers(
        {
            "gpucollect_nvidia._starting._KERNEL_MODULE": str(tmp_path / "module"),
            "gpucollect._runtime.restart._PAUSES_SECONDS": [0, 0, 0],
            "gpucollect._runtime.restart._LOOK_SECONDS": 0.02,
            "gpucollect._runtime.runner._RECHECK_INACTIVE_SECONDS": 0,
        }
    )
    return tmp_path / "module"


@pytest.fixture
def container(serve, module, tmp_path, monkeypatch):
    """It gets its folder as the chart gives it."""
    monkeypatch.setenv("GPUCOLLECT_RESTART_DIR", str(tmp_path))
    return lambda: serve("--node-name=n1", "--timeout=60")


@pytest.fixture
def ending(module, tmp_path, as_program):
    """Runs a container that ends by itself, and gives its log."""
    flags = ("--web.listen-address=127.0.0.1:0", "--cache-seconds=0", "--restart-dir", tmp_path)
    return lambda: run("serve", *flags, status=os.EX_TEMPFAIL).stderr


def nvidia(exporter):
    return next(source for source in exporter.snapshot().sources if source.name == "nvidia")


def test_it_waits_for_the_module_and_then_makes_way(container, module, request):
    early = container()
    assert [nvidia(early).state for _ in range(3)] == ["inactive"] * 3
    module.mkdir()
    assert early.process.wait(60) == os.EX_TEMPFAIL
    assert "driver is loaded, but libnvidia-ml.so.1 was not found" in early.log

    request.getfixturevalue("driver")
    assert container().scrape().by("device_uuid", "device_up") == {uuid(0): 1}


def test_a_runtime_that_never_gives_the_library_costs_three_restarts(container, module, ending):
    module.mkdir()
    for number in (1, 2, 3):
        assert f"try {number} of 3" in ending()
    last = container()
    eventually(lambda: "3 restarts did not help" in last.log)
    assert "nvidia.runtimeClassName" in last.log
    assert last.scrape().value("source_up", source="nvidia") == 0
    assert last.stop() == 0


@pytest.mark.parametrize("error", [NOT_LOADED, VERSION_MISMATCH])
def test_success_starts_the_count_again(container, module, ending, driver, tmp_path, error):
    module.mkdir()
    driver.set(card(0), {"error.nvmlInitWithFlags": error})
    assert "try 1 of 3" in ending()
    driver.set(card(0))
    container()
    eventually(lambda: (tmp_path / "gpucollect-restarts").read_text() == "")


def test_a_broken_card_is_no_reason_to_restart(container, module, driver):
    module.mkdir()
    driver.set(card(0), {"error.nvmlInitWithFlags": GPU_IS_LOST})
    exporter = container()
    eventually(lambda: driver.calls("nvmlInitWithFlags") > 5)
    assert nvidia(exporter).state == "down"


def test_it_never_exits_unless_asked_to(serve, module):
    module.mkdir()
    exporter = serve("--node-name=n1", "--timeout=60")
    assert [nvidia(exporter).state for _ in range(3)] == ["down"] * 3


def test_a_folder_that_cannot_hold_the_count_is_refused(tmp_path):
    result = run("serve", "--restart-dir", tmp_path / "absent", status=2)
    assert "restart-dir: cannot write in" in result.stderr


def test_looks_that_time_out_do_not_put_the_restart_off(tmp_path, timers):
    timers(
        {f"{restart.__name__}._PAUSES_SECONDS": [0.01], f"{restart.__name__}._LOOK_SECONDS": 0.01}
    )

    def down(code):
        reading = Reading(error="no answer", cause=Problem(code=code))
        return build_snapshot({"nvidia": reading}, node="n1")

    looks = map(down, ["driver-out-of-reach", "timed-out", "driver-out-of-reach"])
    (tmp_path / "tries").touch()
    assert restart.wait_until_restart_is_due(lambda: next(looks), ["nvidia"], tmp_path / "tries")
