"""What a plugin prints is not a result, whether from Python, from C or from a child process."""

import io
import os
import sys
import threading
from contextlib import suppress
from typing import Any, TextIO

from gpucollect._io.forks import kept_from_forks
from gpucollect._io.stderr import never_waiting_stream


class _Closed(io.RawIOBase):
    """Only a command that has a result to print is refused."""

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if data:
            raise RuntimeError("standard output is closed")
        return 0


class _ByThread:
    """Commands print on the main thread, and plugins run on others."""

    def __init__(self, results: TextIO) -> None:
        self._results, self._main = results, (os.getpid(), threading.get_ident())

    def __getattr__(self, name: str) -> Any:
        is_main = (os.getpid(), threading.get_ident()) == self._main
        return getattr(self._results if is_main else sys.stderr, name)


def keep_output_for_results() -> None:
    """Lead descriptor 1 to standard error, and leave the real output to the main thread."""
    real = sys.stdout
    for number in range(3):  # Or the next file to be opened would take a closed one's number.
        if (sys.stdin, real, sys.stderr)[number] is None:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
    results: TextIO
    if real is None:
        results = io.TextIOWrapper(io.BufferedWriter(_Closed()), write_through=True)
    else:
        results = os.fdopen(os.dup(1), "w", encoding=real.encoding, errors=real.errors)
        kept_from_forks.add(results.fileno())
    os.dup2(2, 1)
    sys.stderr = never_waiting_stream()
    sys.stdout = sys.__stdout__ = _ByThread(results)  # type: ignore[assignment, misc]


def end_output() -> None:
    """Neither what could not be written nor an exit hook's text may go out as Python exits."""
    with suppress(OSError, RuntimeError):
        sys.stdout.close()
    sys.stdout = sys.stderr
