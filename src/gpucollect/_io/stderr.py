"""A standard error that nobody has to wait for, even if nobody reads it."""

import io
import os
import select
import stat
import sys
import threading
import time
from contextlib import suppress
from typing import Any, TextIO

from gpucollect._io.forks import kept_from_forks

_STANDARD_ERROR = 2
_CHUNK = 4 << 10
_DRAIN_SECONDS = 0.3


class _Dropping(io.FileIO):
    """What a full pipe refuses is dropped, and counted in the next line that it takes."""

    _dropped = 0

    def write(self, data: Any) -> int:
        with suppress(OSError):
            if self._dropped and super().write(b"\n%d bytes of log were dropped\n" % self._dropped):
                self._dropped = 0
            self._dropped += len(data) - (super().write(data) or 0)
        return len(data)


def never_waiting_stream() -> TextIO:
    """It never raises, and inside a `Relay` it never blocks."""
    raw = _Dropping(_STANDARD_ERROR, "w", closefd=False)
    return io.TextIOWrapper(raw, errors="backslashreplace", write_through=True)


class Relay:
    """Puts a pipe that never blocks in place of descriptors 1 and 2, which workers then inherit."""

    def __init__(self) -> None:
        self._outlet: int | None = None
        self._is_writing = False
        if stat.S_ISREG(os.fstat(_STANDARD_ERROR).st_mode):  # A file has no reader to wait for.
            return
        real, (self._outlet, inlet) = os.dup(_STANDARD_ERROR), os.pipe()
        kept_from_forks.add(real)
        os.set_blocking(inlet, False)
        os.dup2(inlet, 1)
        os.dup2(inlet, _STANDARD_ERROR)
        os.close(inlet)
        arguments = self._outlet, real
        threading.Thread(
            target=self._copy, args=arguments, name="gpucollect-log", daemon=True
        ).start()

    def drain(self) -> None:
        """Before the process ends, give its last words a moment to get out."""
        sys.stderr.flush()
        deadline = time.monotonic() + _DRAIN_SECONDS
        while self._outlet is not None and time.monotonic() < deadline:
            if not (_has_data(self._outlet, 0) or self._is_writing):
                return
            time.sleep(0.005)

    def _copy(self, outlet: int, real: int) -> None:
        while _has_data(outlet, None):
            self._is_writing = True
            data = os.read(outlet, _CHUNK)
            with suppress(OSError):
                while data:
                    data = data[os.write(real, data) :]
            self._is_writing = False


def _has_data(descriptor: int, seconds: float | None) -> bool:
    return bool(select.select([descriptor], [], [], seconds)[0])
