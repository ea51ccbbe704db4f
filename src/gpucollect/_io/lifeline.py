"""Have the kernel end a group of processes when the one that started them has gone."""

import fcntl
import os
import signal


def kill_when_closed(read_end: int, group: int) -> None:
    """Once the pipe's other end closes, even under native code that never returns.

    Somebody must keep `read_end` open. PR_SET_PDEATHSIG would not do: it fires when the thread
    that started the process ends. Outside Linux this is an `AttributeError` or an `OSError`.
    """
    fcntl.fcntl(read_end, fcntl.F_SETOWN, -group)
    fcntl.fcntl(read_end, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(read_end, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
