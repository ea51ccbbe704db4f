"""`run_command`, with real programs."""

from pathlib import Path

import pytest

from gpucollect import run_command
from gpucollect._io import commands
from support.programs import eventually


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
    stat = Path(f"/proc/{int(shell('sleep 600 & echo $!'))}/stat")

    def has_ended():
        try:
            return ") Z" in stat.read_text()
        except OSError:
            return True

    eventually(has_ended)


@pytest.mark.parametrize("then", ["", "; sleep 600", ">&2; sleep 600"])
def test_one_that_prints_too_much_is_ended(monkeypatch, then):
    monkeypatch.setattr(commands, "_LARGEST_OUTPUT", 1 << 20)
    with pytest.raises(RuntimeError, match="printed more than 1 MiB"):
        shell(f"head -c 2000000 /dev/zero {then}")
