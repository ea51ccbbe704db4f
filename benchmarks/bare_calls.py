"""Record the pynvml calls of one of our cycles, and print the CPU seconds of repeating them."""

import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from statistics import median
from typing import Any

import pynvml


def recorded(pace: float) -> list[Callable[[], object]]:
    calls: list[Callable[[], object]] = []
    inside = threading.local()

    def record(function: Callable[..., object], *arguments: Any) -> object:
        if getattr(inside, "call", False):  # One pynvml function calls another.
            return function(*arguments)
        calls.append(partial(function, *arguments))
        inside.call = True
        try:
            return function(*arguments)
        finally:
            inside.call = False

    originals = {n: f for n, f in vars(pynvml).items() if n.startswith(("nvmlDevice", "nvmlGpm"))}
    vars(pynvml).update({name: partial(record, function) for name, function in originals.items()})
    from gpucollect_nvidia import SOURCE

    source = SOURCE.open(None)
    for _ in range(4):
        calls.clear()
        source.read(5)
        time.sleep(pace)
    vars(pynvml).update(originals)
    return calls


def main(pace: float, rounds: int) -> None:
    calls, costs = recorded(pace), []
    for _ in range(rounds):
        started = time.thread_time()
        for call in calls:
            with suppress(pynvml.NVMLError):
                call()
        costs.append(time.thread_time() - started)
        time.sleep(pace)
    print(median(costs))


if __name__ == "__main__":
    main(float(sys.argv[1]), int(sys.argv[2]))
