"""Keep slow and idle clients from using the server up."""

import io
import resource
import socket
import threading
import time
from contextlib import suppress
from http.client import HTTPException
from typing import Any

from gpucollect._io import limits
from gpucollect._io.log import log

IDLE_SECONDS = 120.0
HEAD_SECONDS = 10.0
_WARNING_SECONDS = 3600.0


def _most_files() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def _most_connections() -> int:
    """Half of the descriptors are left for the sources."""
    return min(limits.CONNECTIONS, _most_files() // 2)


class Connections:
    """The open connections. At the limit, the client that has kept us waiting longest goes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: dict[object, socket.socket] = {}
        self._waiting: dict[object, None] = {}
        self._next_warning = 0.0

    def admit(self, key: object, connection: socket.socket) -> bool:
        with self._lock:
            if len(self._open) >= _most_connections() and not self._drop_slowest():
                return False
            self._open[key], self._waiting[key] = connection, None
            return True

    def make_room(self) -> None:
        with self._lock:
            self._drop_slowest()

    def _drop_slowest(self) -> bool:
        if time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + _WARNING_SECONDS
            text = "there is no room for over %d connections, so idle clients are dropped"
            log.warning(text + "; `ulimit -n` allows %d files", len(self._open), _most_files())
        if (slowest := next(iter(self._waiting), None)) is not None:
            del self._waiting[slowest]
            with suppress(OSError):
                socket.socket.shutdown(self._open.pop(slowest), socket.SHUT_RDWR)
        return slowest is not None

    def replace(self, key: object, connection: socket.socket) -> None:
        with self._lock:
            if key in self._open:
                self._open[key] = connection

    def set_waiting(self, key: object, is_waiting: bool) -> None:
        """Whether we are waiting for the client, and not the client for us."""
        with self._lock:
            self._waiting.pop(key, None)
            if is_waiting and key in self._open:
                self._waiting[key] = None

    def forget(self, key: object) -> None:
        with self._lock:
            self._open.pop(key, None)
            self._waiting.pop(key, None)


class RequestReader(io.RawIOBase):
    """Gives each request a limit on its size, and on its time from its first byte."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._deadline: float | None = time.monotonic() + HEAD_SECONDS
        self._room = limits.REQUEST_HEAD_BYTES

    def expect_another(self) -> None:
        self._deadline, self._room = None, limits.REQUEST_HEAD_BYTES

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._room <= 0:
            raise HTTPException("the request is too large")  # http.server answers 431 to this.
        left = IDLE_SECONDS if self._deadline is None else self._deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        self._connection.settimeout(left)
        count = self._connection.recv_into(buffer, min(len(buffer), self._room))
        self._deadline = self._deadline or time.monotonic() + HEAD_SECONDS
        self._room -= count
        return count
