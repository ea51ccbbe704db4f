"""The worker's side: open one source, and read it when asked."""

import os
import pickle
import signal
import socket
import sys
import time
from collections import UserDict
from contextlib import suppress
from typing import Any, BinaryIO, NoReturn

from msgspec.structs import replace

from gpucollect._io.gc_tuning import search_rarely
from gpucollect._io.lifeline import kill_when_closed
from gpucollect._io.stderr import never_waiting_stream
from gpucollect._ledger.validate import checked
from gpucollect._model.records import Reading, failed
from gpucollect._plugins.checks import check_opened
from gpucollect._plugins.settings import build_settings
from gpucollect._plugins.specs import Source, SourceSpec, Unavailable
from gpucollect._runtime.worker.marks import MarkingGuard
from gpucollect._runtime.worker.wire import Answer, Note, Request, Start, packed, receive


def main(channel_number: int, lifeline: int, mailbox: int, board: int) -> NoReturn:
    _die_with_parent(lifeline)
    search_rarely()
    # A host program's choices are inherited, and would hide a crash's thread or a child's status.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    sys.stdout = sys.stderr = never_waiting_stream()
    for descriptor in (channel_number, mailbox, board):
        os.set_inheritable(descriptor, False)
    channel = socket.socket(fileno=channel_number)
    channel.setblocking(True)  # It is not, if the host has called `socket.setdefaulttimeout`.
    worker = _Worker(channel, os.fdopen(mailbox, "wb"), MarkingGuard(board))
    with suppress(EOFError, OSError):
        worker.serve()
    worker.close()
    os._exit(0)  # A plugin's threads may be stuck.


def _die_with_parent(lifeline: int) -> None:
    with suppress(AttributeError, OSError):  # Elsewhere, we end when the channel does.
        kill_when_closed(lifeline, os.getpid())
        if os.read(lifeline, 1) == b"":  # It closed before we listened.
            os._exit(0)


class _Worker:
    def __init__(self, channel: socket.socket, mailbox: BinaryIO, guard: MarkingGuard) -> None:
        self._channel, self._mailbox, self._guard = channel, mailbox, guard
        self._source: Source | None = None
        self._spec: SourceSpec | None = None

    def serve(self) -> None:
        start, answer = receive(self._channel, Start), Answer(Reading())
        while True:
            request = receive(self._channel, Request)
            if (deadline := request.deadline) is not None:
                start.notes.update(request.notes)
                self._guard.orders, self._guard.ailing = request.orders, set()
                answer = self._answer(start, deadline)
                answer.ailing = tuple(self._guard.ailing)
            self._channel.sendall(_packed(answer, check=deadline is None))

    def close(self) -> None:
        if self._source is not None:
            with suppress(Exception, SystemExit):
                self._source.close()

    def _answer(self, start: Start, deadline: float) -> Answer:
        try:
            source = self._source or self._open(start)
            reading = source.read(max(deadline - time.monotonic(), 0.001))
            return Answer(reading) if isinstance(reading, Reading) else Answer(*checked(reading))
        except BaseException as error:
            if isinstance(error, Unavailable) and self._source is None:
                return Answer(Reading(error=str(error)), is_unavailable=True)
            return Answer(failed(error))

    def _open(self, start: Start) -> Source:
        load, given, context = pickle.loads(start.recipe)
        if self._spec is None:
            self._spec = load()
            self._notes = _Notes(self._mailbox, start.notes)
        context = replace(context, worker_notes=self._notes, guard=self._guard)
        settings = build_settings(self._spec, given, context)
        self._source = check_opened(self._spec.open(settings))
        return self._source


def _packed(answer: Answer, *, check: bool) -> bytes:
    if not check:
        with suppress(Exception):
            return packed(answer)
    try:
        return packed(Answer(*checked(answer.reading), ailing=answer.ailing))
    except Exception as error:
        return packed(Answer(failed(error)))


class _Notes(UserDict[str, Any]):
    """A mapping that sends each change to the exporter at once, so that it outlives a crash."""

    def __init__(self, mailbox: BinaryIO, earlier: dict[str, Any]) -> None:
        self._mailbox = mailbox
        self.data = earlier

    def get(self, key: str, default: Any = None) -> Any:
        return self.data.get(key, default)

    def __setitem__(self, key: str, value: Any) -> None:
        self._post(Note(key, value))
        self.data[key] = value

    def __delitem__(self, key: str) -> None:
        del self.data[key]
        self._post(Note(key, None))

    def _post(self, note: Note) -> None:
        self._mailbox.write(packed(note))
        self._mailbox.flush()
