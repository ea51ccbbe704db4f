"""The worker's side: load one plugin, open one source, and read it when asked."""

import fcntl
import os
import pickle
import signal
import socket
import threading
import time
from collections import UserDict
from contextlib import suppress
from typing import Any, NoReturn

from msgspec.structs import replace

from gpucollect._model import Reading
from gpucollect._plugins.checks import check_opened
from gpucollect._plugins.discovery import load_one
from gpucollect._plugins.settings import build_settings
from gpucollect._plugins.specs import Source, SourceSpec, Unavailable
from gpucollect._runtime.readings import to_report
from gpucollect._text import describe
from gpucollect._worker.wire import Answer, Note, Read, Start, receive, send


def main(channel_number: int, lifeline: int) -> NoReturn:
    _die_with_parent(lifeline)
    os.set_inheritable(channel_number, False)  # Or a plugin's own child would hide our death.
    worker = _Worker(socket.socket(fileno=channel_number))
    with suppress(EOFError, OSError):
        worker.serve()
    worker.close()
    os._exit(0)  # A plugin's threads may be stuck.


def _die_with_parent(lifeline: int) -> None:
    """The kernel kills us when the pipe closes, even while native code holds the interpreter.

    PR_SET_PDEATHSIG would not do: it fires when the thread that started us ends.
    """
    with suppress(AttributeError, OSError):  # Elsewhere, we end when the channel does.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
        if os.read(lifeline, 1) == b"":  # It closed before we listened.
            os._exit(0)


class _Worker:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._sending = threading.Lock()
        self._source: Source | None = None
        self._spec: SourceSpec | None = None

    def serve(self) -> None:
        start = receive(self._channel, Start)
        while True:
            request = receive(self._channel, Read)
            self.send(self._answer(start, request.deadline))

    def send(self, message: Answer | Note) -> None:
        with self._sending:
            send(self._channel, message)

    def close(self) -> None:
        if self._source is not None:
            with suppress(Exception, SystemExit):
                self._source.close()

    def _answer(self, start: Start, deadline: float) -> Answer:
        try:
            source = self._source or self._open(start)
            reading = source.read(max(deadline - time.monotonic(), 0.001))
            report = to_report(start.source, reading, self._spec)
        except BaseException as error:
            is_absent = isinstance(error, Unavailable) and self._source is None
            cause = str(error) if is_absent else describe(error)
            return Answer(Reading(error=cause), is_unavailable=is_absent)
        return Answer(report.reading, report.rejected)

    def _open(self, start: Start) -> Source:
        of_plugin, of_source, context = pickle.loads(start.settings)
        if self._spec is None:
            self._spec = load_one(start.plugin, start.source, of_plugin)
            self._notes = _Notes(self, start.notes)
        settings = build_settings(self._spec, of_source, replace(context, worker_notes=self._notes))
        self._source = check_opened(self._spec.open(settings))
        return self._source


class _Notes(UserDict[str, Any]):
    """Each change reaches the exporter at once, so that it outlives a crash."""

    def __init__(self, worker: _Worker, earlier: dict[str, Any]) -> None:
        self._worker = worker
        self.data = earlier

    def __setitem__(self, key: str, value: Any) -> None:
        self._worker.send(Note(key, value))
        self.data[key] = value

    def __delitem__(self, key: str) -> None:
        del self.data[key]
        self._worker.send(Note(key, None))
