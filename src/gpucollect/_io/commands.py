"""Run a vendor's or a scheduler's command-line tool."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from gpucollect._io.files import read_at_most
from gpucollect._text import one_line

_LARGEST_OUTPUT = 64 << 20
_LAST_WORDS = 300


def run_command(command: Sequence[str | os.PathLike[str]], timeout: float) -> str:
    """What the command printed. Whatever it has started ends with it.

    If it fails or takes over `timeout` seconds, the `RuntimeError` has its last words. A program
    that is not there is a `FileNotFoundError`. It runs in the C locale, with no input.
    """
    name = Path(command[0]).name
    # Files cannot fill up as pipes do, and a child that is left behind cannot keep them open.
    with _file_in_memory() as output, _file_in_memory() as errors:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            env=os.environ | {"LC_ALL": "C"},
            start_new_session=True,
        )
        try:
            status = process.wait(max(timeout, 0))
            outcome = f"was ended by signal {-status}" if status < 0 else f"failed ({status})"
        except subprocess.TimeoutExpired:
            status, outcome = 1, "gave no answer in time"
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):  # One that is stuck in a driver cannot end.
                process.wait(0.2)
        if status:
            last = errors if errors.seek(0, os.SEEK_END) else output
            last.seek(max(last.seek(0, os.SEEK_END) - _LAST_WORDS, 0))
            words = one_line(last.read(_LAST_WORDS).decode(errors="replace"))
            raise RuntimeError(f"{name} {outcome}: {words}".removesuffix(": "))
        output.seek(0)
        return read_at_most(output.read, _LARGEST_OUTPUT, f"{name}'s output").decode(
            errors="replace"
        )


def _file_in_memory() -> BinaryIO:
    """An exporter's file system is often read-only."""
    return os.fdopen(os.memfd_create("gpucollect-command"), "r+b", buffering=0)
