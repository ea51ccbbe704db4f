"""The one way to make a call that may never return."""

import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

Result = TypeVar("Result")
_Queue = SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]


class DaemonThreads:
    """A pool of threads in which a call that hangs does not keep Python from exiting.

    A thread is started only when none is free, up to `most`, and is kept for later calls. Use the
    pool itself from one thread at a time.
    """

    def __init__(self, name: str, most: int = 1) -> None:
        self._name, self._most = name, most
        self._threads: list[threading.Thread] = []
        self._is_open = False

    def submit(self, work: Callable[[], Result]) -> Future[Result]:
        """Start `work`, or queue it. `RuntimeError` if the process is out of threads."""
        if not (self._is_open and self._threads and self._threads[0].is_alive()):
            self._open()  # This is the first call, or the first since a `close` or a fork.
        if not self._free.acquire(blocking=False) and len(self._threads) < self._most:
            arguments = self._queue, self._free
            thread = threading.Thread(target=_serve, args=arguments, name=self._name, daemon=True)
            thread.start()
            self._threads.append(thread)
        call: Future[Result] = Future()
        self._queue.put((work, call))
        return call

    def close(self, wait_seconds: float = 0) -> None:
        """Let the threads end after the calls that they have. A later `submit` starts new ones."""
        if self._is_open:
            self._is_open = False
            self._end_threads()
        deadline = time.monotonic() + wait_seconds
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _open(self) -> None:
        self._threads, self._queue, self._free = [], _Queue(), threading.Semaphore(0)
        self._end_threads = weakref.finalize(self, self._queue.put, None)
        self._is_open = True


def _serve(queue: _Queue, free: threading.Semaphore) -> None:
    while task := queue.get():
        work, call = task
        try:
            report = partial(call.set_result, work())
        except BaseException as error:
            report = partial(call.set_exception, error)
        free.release()  # This comes first, or the caller's next call would start another thread.
        report()
        del task, work, call, report  # They would keep the pool's owner alive.
    queue.put(None)
