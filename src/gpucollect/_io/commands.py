"""Run a vendor's or a scheduler's command-line tool."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from gpucollect._io.files import file_in_memory
from gpucollect._io.lifeline import kill_when_closed
from gpucollect._text import one_line

_LARGEST_OUTPUT = 64 << 20
_LAST_WORDS = 300
_LOOK_SECONDS = 0.05


def run_command(command: Sequence[str | os.PathLike[str]], timeout: float) -> str:
    """What the command printed. Whatever it has started ends with it.

    If it fails or takes over `timeout` seconds, the `RuntimeError` has its last words. A program
    that is not there is a `FileNotFoundError`. It runs in the C locale, with no input.
    """
    if isinstance(command, str):
        raise TypeError("run_command takes a list of words, not one string")
    name = Path(command[0]).name
    if signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:
        raise RuntimeError(f"a failure of {name} would go unseen, as this program ignores SIGCHLD")
    # Files cannot fill up as pipes do, and a child that is left behind cannot keep them open.
    with file_in_memory() as output, file_in_memory() as errors, _lifeline() as lifeline:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            env=os.environ | {"LC_ALL": "C"},
            start_new_session=True,
            pass_fds=[lifeline],
        )
        try:
            with suppress(AttributeError, OSError):
                kill_when_closed(lifeline, process.pid)
            failure = _wait(process, time.monotonic() + timeout, (output, errors))
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):  # One that is stuck in a driver cannot end.
                process.wait(0.2)
        if failure:
            last = errors if errors.seek(0, os.SEEK_END) else output
            last.seek(max(last.seek(0, os.SEEK_END) - _LAST_WORDS, 0))
            words = one_line(last.read(_LAST_WORDS).decode(errors="replace"))
            raise RuntimeError(f"{name} {failure}: {words}".removesuffix(": "))
        output.seek(0)
        return output.read(_LARGEST_OUTPUT).decode(errors="replace")


@contextmanager
def _lifeline() -> Iterator[int]:
    """The read end of a pipe that closes when this process ends, however that happens."""
    ends = os.pipe()
    try:
        yield ends[0]
    finally:
        for end in ends:
            os.close(end)


def _wait(process: subprocess.Popen[bytes], deadline: float, files: Sequence[BinaryIO]) -> str:
    """How it failed, if it did."""
    while True:
        with suppress(subprocess.TimeoutExpired):
            process.wait(min(max(deadline - time.monotonic(), 0), _LOOK_SECONDS))
        status = process.returncode
        if any(os.fstat(file.fileno()).st_size > _LARGEST_OUTPUT for file in files):
            return f"printed more than {_LARGEST_OUTPUT >> 20} MiB"
        if status:
            return f"was ended by signal {-status}" if status < 0 else f"failed ({status})"
        if status == 0:
            return ""
        if time.monotonic() >= deadline:
            return "gave no answer in time"
