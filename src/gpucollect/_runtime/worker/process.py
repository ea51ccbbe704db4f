"""One worker process, from the exporter's side."""

import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from gpucollect._io.forks import kept_from_forks
from gpucollect._runtime.worker.marks import Mark, marks_on, new_board
from gpucollect._runtime.worker.wire import Answer, Request, Start, packed, receive, take_notes

_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[6:]; "
    "from gpucollect._runtime.worker.child import main; main(*map(int, sys.argv[2:6]))"
)
_EXIT_SECONDS = 0.6
_KILL_SECONDS = 0.3
_STANDARD_ERROR = 2
_NOTES_MILLISECONDS = 100
_PIPE_BYTES = 64 << 10


class WorkerProcess:
    def __init__(self, start: Start, on_note: Callable[[str, Any], None]) -> None:
        self._on_note, self._parent = on_note, os.getpid()
        self._start: Start | None = start
        with _standard_streams_open():
            self._spawn(start.source)

    def _spawn(self, source: str) -> None:
        self._board = new_board()
        self._channel, theirs = socket.socketpair()
        # Nothing is ever written to it: it closes when this process ends, however that happens.
        watched, self._lifeline = os.pipe()
        # Notes wait in a pipe of their own, so that none of them has to wake us.
        self._mailbox, for_notes = os.pipe()
        os.set_blocking(self._mailbox, False)
        self._mail = bytearray()
        self._answers = select.poll()
        self._answers.register(self._channel, select.POLLIN)
        descriptors = theirs.fileno(), watched, for_notes, self._board
        kept_from_forks.add(self._lifeline)
        try:
            arguments = (f"gpucollect-worker-{source}", *map(str, descriptors))
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _PROGRAM, *arguments, *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=_STANDARD_ERROR,  # What a plugin prints is not a result.
                stderr=_STANDARD_ERROR,
                pass_fds=descriptors,
                process_group=0,  # Ctrl-C is for the exporter, which then closes us in order.
            )
        except OSError:
            self._let_go()
            raise
        finally:
            theirs.close()
            os.close(watched)
            os.close(for_notes)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork of the one that the worker belongs to."""
        return os.getpid() != self._parent

    def marks(self) -> list[Mark]:
        return marks_on(self._board)

    def ask(self, request: Request, give_up_at: float) -> Answer:
        """`EOFError` or `OSError` if it dies, and `TimeoutError` if it stays silent."""
        if self._start is not None:
            self._send(self._start)
            self._start = None
        try:
            return self._exchange(request, give_up_at)
        except msgspec.ValidationError:  # Decoding is also the check of the reading's values.
            return self._exchange(Request(None), give_up_at)

    def stop(self, *, gently: bool) -> str:
        """End it, and say how it ended. One that is stuck inside the kernel stays alive."""
        if self.is_inherited:
            self._let_go()
            return ""
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS if gently else 0)
        self._kill()  # Even after its death, since its children live on.
        self._take_notes()
        self._let_go()
        status = self._process.poll() or 0
        if status < 0:
            return f"was killed by signal {-status} ({signal.strsignal(-status)})"
        # The status reads 0 too if the host has ignored it, or taken it in our place.
        return f"exited with status {status}" if status else "ended"

    def _send(self, message: Start | Request) -> None:
        """A host that does not ignore SIGPIPE would be killed for writing to a dead worker."""
        self._channel.sendall(packed(message), getattr(socket, "MSG_NOSIGNAL", 0))

    def _kill(self) -> None:
        # A host that waits for any child frees a dead worker's number, perhaps long before we look.
        if not self.is_alive and Path(f"/proc/{self._process.pid}").exists():
            return
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_KILL_SECONDS)

    def _exchange(self, request: Request, give_up_at: float) -> Answer:
        self._send(request)
        while not self._answers.poll(1 if self._mail else _NOTES_MILLISECONDS):  # Half a note.
            self._take_notes()  # Or the pipe could fill, and block the worker.
            if not self.is_alive:  # A child that it forked keeps the channel open.
                raise EOFError
            if time.monotonic() > give_up_at:
                raise TimeoutError
        self._take_notes()
        answer: Answer = receive(self._channel, Answer, give_up_at)
        return answer

    def _take_notes(self) -> None:
        with suppress(OSError):
            while chunk := os.read(self._mailbox, _PIPE_BYTES):
                self._mail += chunk
        with suppress(msgspec.DecodeError):
            for note in take_notes(self._mail):
                self._on_note(note.key, note.value)

    def _let_go(self) -> None:
        self._channel.close()
        kept_from_forks.discard(self._lifeline)
        for descriptor in (self._lifeline, self._mailbox, self._board):
            os.close(descriptor)


@contextmanager
def _standard_streams_open() -> Iterator[None]:
    """In a daemon that has closed them, our descriptors would take their numbers."""
    with ExitStack() as stack:
        descriptor = 0
        while descriptor < _STANDARD_ERROR:
            descriptor = os.open(os.devnull, os.O_RDWR)
            stack.callback(os.close, descriptor)
        yield
