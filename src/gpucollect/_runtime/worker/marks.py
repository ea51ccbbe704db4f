"""The calls that a worker's threads are in, kept in memory that outlives the worker.

As the worker crashes, `faulthandler` adds which thread did.
"""

import faulthandler
import mmap
import os
import re
import struct
import time
from threading import get_ident
from typing import NamedTuple

from gpucollect._io.files import file_in_memory
from gpucollect._plugins.guard import CallGuard
from gpucollect._runtime.worker.wire import Orders

_LONGEST_NAME = 44
_SLOT = struct.Struct(f"Qdi{_LONGEST_NAME}s")
_SLOTS = 512
_SIZE = _SLOT.size * _SLOTS
_NO_CARD = -1
_LONGEST_DUMP = 1 << 20
_CRASHED = re.compile(rb"^Current thread (0x[0-9a-f]+)", re.MULTILINE)


class Mark(NamedTuple):
    since: float
    card: int | None
    optional: str
    has_crashed: bool


def new_board() -> int:
    """The descriptor of a file without a name, for one worker's marks."""
    with file_in_memory() as file:
        board = os.dup(file.fileno())
    os.ftruncate(board, _SIZE)
    os.lseek(board, 0, os.SEEK_END)
    return board


def marks_on(board: int) -> list[Mark]:
    """The calls that have not returned, the oldest first."""
    crashed = {int(one, 16) for one in _CRASHED.findall(os.pread(board, _LONGEST_DUMP, _SIZE))}
    used = os.pread(board, _SIZE, 0)
    marks = [
        Mark(since, None if card == _NO_CARD else card, _text(name), thread in crashed)
        for thread, since, card, name in _SLOT.iter_unpack(used)
        if thread
    ]
    return sorted(marks, key=lambda mark: mark.since)


def _text(name: bytes) -> str:
    return name.rstrip(b"\0").decode(errors="ignore")


class MarkingGuard(CallGuard):
    """The worker's side."""

    def __init__(self, board: int) -> None:
        self.orders = Orders()
        self.ailing: set[int] = set()
        self._memory = mmap.mmap(board, _SIZE)
        self._free = list(range(_SIZE - _SLOT.size, -1, -_SLOT.size))
        self._taken: dict[int, int] = {}
        faulthandler.enable(board)

    def reads(self, card: int) -> bool:
        return self.orders.only in (None, card) and card not in self.orders.banned

    def begin(self, card: int | None, optional: str = "") -> bool:
        name, thread = optional.encode()[:_LONGEST_NAME], get_ident()
        if self.orders.off and (card, _text(name)) in self.orders.off:
            return False
        if (slot := self._taken.get(thread)) is None:
            slot = self._taken[thread] = self._free.pop()
        number = _NO_CARD if card is None else card
        _SLOT.pack_into(self._memory, slot, thread, time.monotonic(), number, name)
        return True

    def end(self) -> None:
        if (slot := self._taken.pop(get_ident(), None)) is not None:
            _SLOT.pack_into(self._memory, slot, 0, 0, 0, b"")
            self._free.append(slot)

    def try_apart(self, card: int) -> bool:
        self.ailing.add(card)
        return True
