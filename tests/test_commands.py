"""`run_command`, with real programs."""

import signal
import subprocess
import sys

import pytest

from gpucollect import run_command
from gpucollect._io import commands
from support.programs import eventually, has_ended


def shell(script, timeout=60):
    return run_command(["sh", "-c", script], timeout)


def test_it_gives_what_was_printed_in_the_c_locale_with_no_input(monkeypatch):
    monkeypatch.setenv("LC_ALL", "de_DE.UTF-8")
    assert shell(r"cat; echo noise >&2; printf '%s \377' $LC_ALL") == "C \ufffd"
    assert len(shell("head -c 1000000 /dev/zero")) == 1_000_000


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (r"echo out; printf 'no\n\033[2Jgood' >&2; exit 3", r"sh failed (3): no \x1b[2Jgood"),
        ("echo only this; exit 1", "sh failed (1): only this"),
        ("kill -9 $$", "sh was ended by signal 9"),
    ],
)
def test_a_failure_is_one_line(script, message):
    with pytest.raises(RuntimeError) as caught:
        shell(script)
    assert str(caught.value) == message


def test_a_program_that_is_not_there(tmp_path):
    with pytest.raises(FileNotFoundError):
        run_command([tmp_path / "absent"], 60)


def test_one_that_hangs_is_ended():
    with pytest.raises(RuntimeError, match="no answer in time"):
        shell("sleep 600", timeout=0.05)


def test_what_it_leaves_behind_is_ended():
    pid = int(shell("sleep 600 & echo $!"))
    eventually(lambda: has_ended(pid))


@pytest.mark.parametrize("then", ["", "; sleep 600", ">&2; sleep 600"])
def test_one_that_prints_too_much_is_ended(monkeypatch, then):
    monkeypatch.setattr(commands, "_LARGEST_OUTPUT", 1 << 20)
    with pytest.raises(RuntimeError, match="printed more than 1 MiB"):
        shell(f"head -c 2000000 /dev/zero {then}")


def test_one_that_hangs_ends_with_the_program_that_ran_it(tmp_path):
    note = tmp_path / "pid"
    code = "import gpucollect, sys; gpucollect.run_command(['sh', '-c', sys.argv[1]], 600)"
    script = f"sleep 1; sleep 600 & echo $! > {note}; wait"
    with subprocess.Popen([sys.executable, "-c", code, script]) as program:
        pid = int(eventually(lambda: note.read_text() or None))
        program.kill()
    eventually(lambda: has_ended(pid))


def test_it_refuses_one_string_and_a_program_that_could_not_see_a_failure(monkeypatch):
    with pytest.raises(TypeError, match="list of words"):
        run_command("true", 1)
    monkeypatch.setattr(signal, "getsignal", lambda _: signal.SIG_IGN)
    with pytest.raises(RuntimeError, match="ignores SIGCHLD"):
        shell("exit 3")
