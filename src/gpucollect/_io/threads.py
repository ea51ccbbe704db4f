"""Run calls on a daemon thread that is kept, since starting one can cost more than the call."""

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

Result = TypeVar("Result")
_Queue = SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]


class Errands:
    """They run one after another. Its owner must not use it from two threads at once.

    An executor would wait for a hung call when Python exits.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._thread: threading.Thread | None = None
        self._queue = _Queue()
        self._dismiss: Callable[[], object] | None = None

    def submit(self, work: Callable[[], Result]) -> Future[Result]:
        """`RuntimeError` if the process is out of threads."""
        if not (self._dismiss and self._thread and self._thread.is_alive()):  # Dead after a fork.
            self._queue = queue = _Queue()
            self._thread = threading.Thread(
                target=_run, args=(queue,), name=self._name, daemon=True
            )
            self._thread.start()
            self._dismiss = weakref.finalize(self, queue.put, None)
        call: Future[Result] = Future()
        self._queue.put((work, call))
        return call

    def dismiss(self, wait_seconds: float = 0) -> None:
        """Let the thread end after what it has been given."""
        if self._dismiss:
            self._dismiss()
            self._dismiss = None
        if wait_seconds > 0 and self._thread and self._thread.is_alive():
            self._thread.join(wait_seconds)


def _run(queue: _Queue) -> None:
    while errand := queue.get():
        try:
            errand[1].set_result(errand[0]())
        except BaseException as error:
            errand[1].set_exception(error)
        del errand  # It would keep its owner alive.
