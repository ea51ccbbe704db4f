"""The kernel may give a process's signal to any of its threads."""

import ctypes
import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest

from support.cli import PROGRAM
from support.nvml import card
from support.programs import end, eventually, spawn

EITHER = pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["TERM", "INT"])


def signal_another_thread(process, number):
    """Waits until the main thread sleeps, since one that is running would notice by itself."""
    tasks = Path(f"/proc/{process.pid}/task")
    main = tasks / str(process.pid)
    eventually(lambda: (main / "stat").read_text().rpartition(") ")[2].startswith("S"))
    others = [int(task.name) for task in tasks.iterdir() if task != main]
    assert any(ctypes.CDLL(None).tgkill(process.pid, other, number) == 0 for other in others)


@EITHER
def test_serve_ends(serve, number):
    exporter = serve("--demo")
    eventually(lambda: "sources:" in exporter.log)
    signal_another_thread(exporter.process, number)
    assert exporter.process.wait(30) == 0


@EITHER
def test_top_ends_between_two_refreshes(monkeypatch, number):
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = pty.openpty()
    process = subprocess.Popen([PROGRAM, "top", "--demo", "--interval=3600"], stdout=theirs)
    os.close(theirs)
    try:
        text = b""
        while b"Memory in GiB" not in text:
            text += os.read(ours, 1 << 16)
        signal_another_thread(process, number)
        assert process.wait(30) == 0
    finally:
        end(process)
        os.close(ours)


def test_a_command_that_waits_for_a_hung_driver_can_be_interrupted(driver, tmp_path):
    driver.set(card(0), {"delay.nvmlDeviceGetCount_v2": 3_600_000})
    process = spawn([PROGRAM, "collect", "--source=nvidia", "--timeout=3600"], tmp_path / "log")
    try:
        eventually(lambda: driver.calls("nvmlDeviceGetCount_v2") or None)
        signal_another_thread(process, signal.SIGINT)
        assert process.wait(30) == 130
    finally:
        end(process)
