"""One worker process, from the exporter's side."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from typing import Any

from gpucollect._worker.wire import Answer, Note, Read, Start, receive, send

_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[4:]; "
    "from gpucollect._worker.child import main; main(int(sys.argv[2]), int(sys.argv[3]))"
)
_EXIT_SECONDS = 0.6
_KILL_SECONDS = 0.3
_STANDARD_ERROR = 2


class WorkerProcess:
    def __init__(self, start: Start) -> None:
        self._notes = start.notes
        self._start: Start | None = start
        self._channel, theirs = socket.socketpair()
        # Nothing is ever written to it: it closes when this process ends, however that happens.
        watched, self._lifeline = os.pipe()
        try:
            arguments = (f"gpucollect-worker-{start.source}", str(theirs.fileno()), str(watched))
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _PROGRAM, *arguments, *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=_STANDARD_ERROR,  # What a plugin prints is not a result.
                pass_fds=(theirs.fileno(), watched),
                process_group=0,  # Ctrl-C is for the exporter, which then closes us in order.
            )
        except OSError:
            self._let_go()
            raise
        finally:
            theirs.close()
            os.close(watched)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, deadline: float, give_up_at: float) -> Answer:
        """`EOFError` or `OSError` if it dies, and `TimeoutError` if it stays silent."""
        if self._start is not None:
            send(self._channel, self._start)
            self._start = None
        send(self._channel, Read(deadline))
        return self._next_answer(give_up_at)

    def stop(self, *, gently: bool) -> str:
        """End it, and say how it ended. One that is stuck inside the kernel stays alive."""
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS if gently else 0)
        self._kill()  # Even after its death, since its children live on.
        with suppress(EOFError, OSError, ValueError):  # Its last notes may still be waiting.
            self._next_answer(0)
        self._let_go()
        status = self._process.poll() or 0
        if status < 0:
            return f"was killed by signal {-status} ({signal.strsignal(-status)})"
        return f"exited with status {status}"

    def _kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_KILL_SECONDS)

    def _next_answer(self, give_up_at: float) -> Answer:
        while True:
            message: Any = receive(self._channel, Answer | Note, give_up_at)
            if isinstance(message, Answer):
                return message
            if message.value is None:
                self._notes.pop(message.key, None)
            else:
                self._notes[message.key] = message.value

    def _let_go(self) -> None:
        self._channel.close()
        os.close(self._lifeline)
