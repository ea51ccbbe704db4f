"""A limit on a whole HTTP exchange.

A socket's time-out starts again with every byte, so a server that drips never trips it.
"""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection

Manager = TypeVar("Manager", bound=urllib3.PoolManager)

_current = threading.local()


@contextmanager
def cutoff(seconds: float) -> Iterator[None]:
    """After `seconds`, cut the connections that this thread uses inside, and raise."""
    sockets: list[socket.socket] = []
    expired = threading.Event()

    def cut() -> None:
        expired.set()
        for connection in sockets:
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    timer = threading.Timer(seconds, cut)
    timer.daemon = True
    _current.exchange = sockets, expired
    timer.start()
    try:
        yield
    except Exception:
        if not expired.is_set():
            raise
    finally:
        del _current.exchange
        timer.cancel()
        timer.join()
    if expired.is_set():  # A body with no stated length looks complete when it is cut.
        raise TimeoutError


class _Cuttable(HTTPConnection):
    def getresponse(self) -> Any:
        if exchange := getattr(_current, "exchange", None):
            sockets, expired = exchange
            sockets.append(self.sock)
            if expired.is_set():
                raise TimeoutError
        return super().getresponse()


class _CuttableTls(_Cuttable, HTTPSConnection):
    pass


class _Pool(urllib3.HTTPConnectionPool):
    ConnectionCls = _Cuttable


class _TlsPool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _CuttableTls


def cuttable(manager: Manager) -> Manager:
    manager.pool_classes_by_scheme = {"http": _Pool, "https": _TlsPool}
    return manager
