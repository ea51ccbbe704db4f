"""The messages between the exporter and a worker."""

import socket
import struct
import time
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from gpucollect._model.records import Reading, as_builtin

_LENGTH = struct.Struct("!I")


class Start(Struct):
    source: str
    recipe: bytes
    """What `recipe_for` gave."""
    notes: dict[str, Any]


class Orders(Struct, frozen=True):
    """Which cards and readings a worker must leave alone."""

    only: int | None = None
    banned: frozenset[int] = frozenset()
    off: frozenset[tuple[int | None, str]] = frozenset()


class Request(Struct):
    deadline: float | None
    """On the monotonic clock. `None` asks for the last answer again, without impossible values."""
    orders: Orders = Orders()
    notes: dict[str, Any] = {}
    """What other workers have noted since the last request."""


class Note(Struct):
    key: str
    value: Any
    """`None` deletes it."""


class Answer(Struct):
    reading: Reading
    rejected: tuple[str, ...] = ()
    is_unavailable: bool = False
    ailing: tuple[int, ...] = ()
    """The cards that the source wants tried in a new process."""


def packed(message: Struct) -> bytes:
    data = msgspec.msgpack.encode(message, enc_hook=as_builtin)
    return _LENGTH.pack(len(data)) + data


def receive(channel: socket.socket, kind: Any, deadline: float | None = None) -> Any:
    """The next message. `EOFError` if the other side has gone."""
    if deadline is not None:
        channel.settimeout(max(deadline - time.monotonic(), 0.001))
    (length,) = _LENGTH.unpack(_exactly(channel, _LENGTH.size))
    return msgspec.msgpack.decode(_exactly(channel, length), type=kind, strict=False)


def take_notes(buffer: bytearray) -> Iterator[Note]:
    """Remove from the buffer, and give, the notes that have arrived whole."""
    while len(buffer) >= _LENGTH.size:
        end = _LENGTH.size + _LENGTH.unpack_from(buffer)[0]
        if len(buffer) < end:
            return
        data = buffer[_LENGTH.size : end]
        del buffer[:end]
        yield msgspec.msgpack.decode(data, type=Note)


def _exactly(channel: socket.socket, count: int) -> bytearray:
    data = bytearray()
    while len(data) < count:
        chunk = channel.recv(min(count - len(data), 1 << 20))
        if not chunk:
            raise EOFError
        data += chunk
    return data
