"""The threads that read cards. They are daemons: an executor would wait for a hung call at exit."""

import threading
import weakref
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

Work = Callable[[], object]

_CLOSE_SECONDS = 0.2


def on_new_thread(work: Work) -> threading.Thread:
    thread = threading.Thread(target=work, name="gpucollect-nvidia-card", daemon=True)
    thread.start()
    return thread


class KeptThread:
    """Starting a thread costs more than reading a card, so one is kept from cycle to cycle."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[Work | None] = SimpleQueue()
        self._busy = threading.Lock()
        self._thread: threading.Thread | None = None
        self._dismiss = weakref.finalize(self, self._queue.put, None)

    def start(self, work: Work) -> None:
        """On a new thread, if the kept one is stuck or was lost in a fork."""
        if self._thread is None:
            self._thread = on_new_thread(partial(_serve, self._queue, self._busy))
        if self._thread.is_alive() and self._busy.acquire(blocking=False):
            self._queue.put(work)
        else:
            on_new_thread(work)

    def close(self) -> None:
        self._dismiss()
        if self._thread:
            self._thread.join(_CLOSE_SECONDS)


def _serve(queue: SimpleQueue[Work | None], busy: threading.Lock) -> None:
    while work := queue.get():
        work()
        del work  # It would keep the cards alive.
        busy.release()
