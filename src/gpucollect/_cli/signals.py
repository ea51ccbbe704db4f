"""Make a signal take effect at once, whichever thread the kernel gives it to."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Nothing else sends it to us, and by default it does nothing.
_WAKE_UP = signal.SIGURG


@contextmanager
def signals_wake_main_thread() -> Iterator[None]:
    """Python runs handlers only on the main thread, and leaves it asleep if another gets a signal.

    Blocking the signals in the other threads would not do: their child processes inherit that.
    """
    received, announced = os.pipe()
    os.set_blocking(announced, False)
    handler = signal.signal(_WAKE_UP, lambda *_: None)
    descriptor = signal.set_wakeup_fd(announced)
    arguments = received, threading.get_ident()
    threading.Thread(target=_wake, args=arguments, name="gpucollect-signals", daemon=True).start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(descriptor)
        signal.signal(_WAKE_UP, handler)
        os.close(announced)


def _wake(received: int, main_thread: int) -> None:
    while number := os.read(received, 1):
        if number[0] != _WAKE_UP:
            signal.pthread_kill(main_thread, _WAKE_UP)
    os.close(received)
