import os
import pty
import signal
import subprocess
from contextlib import suppress

import pytest

from gpucollect._views.table import width_of
from support import GIB
from support.cli import PROGRAM, rows, run
from support.pages import Agent


def test_a_bar_is_divided_into_used_allocated_and_free():
    with Agent() as agent:
        sizes = {"total": 80, "allocated": 60, "used": 20}
        agent.card("GPU-a", **{f"memory_{word}_bytes": gib * GIB for word, gib in sizes.items()})
        agent.add("device_tenants", 0, vendor="nvidia", device_uuid="GPU-a")
        agent.card("GPU-c", memory_total_bytes=80 * GIB, memory_used_bytes=20 * GIB)
        agent.tenant("GPU-c", "maybe", memory_used_bytes=GIB)
        agent.card("GPU-b", up=0, memory_total_bytes=80 * GIB)
        agent.tenant("GPU-a", "名" * 90, memory_used_bytes=GIB)
        lines = run("top", "--exporter", agent.url).stdout.splitlines()
    assert f"[{'█' * 5}{'▒' * 10}{'·' * 5}]" in lines[2]
    assert lines[3].split()[-4:] == ["unkn/meas", "1", "-", "n/a"]
    assert f"[{'?' * 20}]" in lines[4]
    assert "unreadable" in lines[5]
    assert f"[{'█' * 5}{' ' * 15}]" in lines[6]  # Who holds it is not known, so nothing is free.
    assert lines[7].split()[-3:] == ["1", "n/a", "n/a"]
    assert max(map(width_of, lines)) <= 80


def test_a_made_up_name_for_a_card_is_not_a_second_card():
    with Agent() as agent:
        agent.card("real", vendor="metax", memory_total_bytes=64 * GIB, memory_used_bytes=GIB)
        made_up = {"info": 1, "tenants": 0, "memory_allocatable_bytes": 64 * GIB}
        for ending, value in made_up.items():
            agent.add(f"device_{ending}", value, vendor="metax", device_uuid="n1-metax-0")
        heading = run("top", "--exporter", agent.url).stdout.splitlines()[1].split()
    assert (heading[:3], heading[-2]) == (["n1,", "1", "card"], "64")


def test_an_exporter_looks_the_same_from_afar(serve, driver):
    flags = ("--source=nvidia", "--node-name=n1")
    here, there = rows("top", *flags), rows("top", "--exporter", serve(*flags).url)
    assert here == there != []


def test_tenants_stand_beneath_their_partitions_in_any_encoding(monkeypatch, as_program):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    text = run("top", "--demo").stdout
    assert text.index("3g.40gb") < text.index("vision/detect-0") < text.index("2g.20gb")
    assert f"[{'=' * 20}]" in text
    assert "\x1b" not in text


def test_an_exporter_that_cannot_be_read_is_a_failure():
    with Agent() as agent:
        agent.status = 500
        assert "HTTP 500" in run("top", "--exporter", agent.url, status=1).stderr


def on_a_terminal(*flags, frames=0):
    ours, theirs = pty.openpty()
    process = subprocess.Popen([PROGRAM, "top", "--demo", *flags], stdout=theirs, stderr=theirs)
    os.close(theirs)
    text = b""
    with suppress(OSError):  # The other end has closed.
        while chunk := os.read(ours, 1 << 16):
            text += chunk
            if frames and text.count(b"Memory in GiB") >= frames:
                frames = 0
                process.send_signal(signal.SIGTERM)
    os.close(ours)
    assert process.wait() == 0
    return text.decode()


@pytest.mark.parametrize("no_color", ["", "1"])
def test_on_a_terminal_it_refreshes_and_then_restores_the_screen(monkeypatch, no_color):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    text = on_a_terminal("--interval=0.1", frames=3)
    assert text.endswith("\x1b[?1049l")
    assert ("\x1b[32m" in text) == (not no_color)
    assert on_a_terminal("--once").count("Memory in GiB") == 1
