"""The messages between the exporter and a worker."""

import socket
import struct
import time
from typing import Any

import msgspec
from msgspec import Struct

from gpucollect._model import Reading

_LENGTH = struct.Struct("!I")


class Start(Struct):
    plugin: str
    source: str
    settings: bytes
    """Pickled: what the user gave for the plugin and for the source, and the context."""
    notes: dict[str, Any]


class Read(Struct):
    deadline: float
    """On the monotonic clock, which both processes share."""


class Note(Struct, tag=True):
    key: str
    value: Any
    """`None` deletes it."""


class Answer(Struct, tag=True):
    reading: Reading
    rejected: tuple[str, ...] = ()
    is_unavailable: bool = False


def send(channel: socket.socket, message: Struct) -> None:
    data = msgspec.msgpack.encode(message)
    channel.sendall(_LENGTH.pack(len(data)) + data)


def receive(channel: socket.socket, kind: Any, deadline: float | None = None) -> Any:
    """The next message. `EOFError` if the other side has gone."""
    (length,) = _LENGTH.unpack(_exactly(channel, _LENGTH.size, deadline))
    return msgspec.msgpack.decode(_exactly(channel, length, deadline), type=kind)


def _exactly(channel: socket.socket, count: int, deadline: float | None) -> bytearray:
    data = bytearray()
    while len(data) < count:
        if deadline is not None:
            channel.settimeout(max(deadline - time.monotonic(), 0.001))
        chunk = channel.recv(min(count - len(data), 1 << 20))
        if not chunk:
            raise EOFError
        data += chunk
    return data
