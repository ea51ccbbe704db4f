"""Child processes, any of which may hang inside the driver and then not even die."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO


class CannotCheck(Exception):
    """Its text is one line that names the cause."""


@contextmanager
def running(
    *command: str, output: int | IO[str] = subprocess.PIPE, **variables: str
) -> Iterator[subprocess.Popen[str]]:
    process = subprocess.Popen(
        command,
        env=os.environ | variables,
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        process_group=0,  # Ctrl-C is for the check, which then ends its children in order.
    )
    try:
        yield process
    finally:
        for stop in (process.terminate, process.kill):
            stop()
            with suppress(subprocess.TimeoutExpired):
                process.wait(2)
