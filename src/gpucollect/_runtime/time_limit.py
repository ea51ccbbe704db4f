"""Call a plugin's function from inside a collection, without letting it hold the collection up."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from typing import Generic, ParamSpec, TypeVar

from gpucollect._io.threads import DaemonThreads

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")

# A source that hangs uses the whole time-out, and the others' figures must still be worked out.
_GRACE_SECONDS = 0.3
# So that a cluster's many quick calls do not use the time up.
_FREE_SECONDS = 0.001


def share_of_time(deadline: float, sharers: int) -> float:
    """Each gets an equal part of what is left, so that a slow one cannot starve the others."""
    return max(deadline - time.monotonic(), _GRACE_SECONDS) / max(sharers, 1)


class TimeLimited(Generic[Arguments, Item]):
    """A function whose calls share the seconds that `renew` gives, and fail while one is stuck."""

    def __init__(self, function: Callable[Arguments, Iterable[Item]]) -> None:
        self._function = function
        self._left = 0.0
        self._thread = DaemonThreads("gpucollect-guarded")
        self._stuck: Future[list[Item]] | None = None

    def renew(self, seconds: float) -> None:
        self._left = seconds

    def rest(self) -> None:
        """End its thread until the next call."""
        self._thread.close(0 if self._is_stuck() else 1)

    def _is_stuck(self) -> bool:
        return self._stuck is not None and not self._stuck.done()

    def __call__(self, *arguments: Arguments.args, **named: Arguments.kwargs) -> list[Item]:
        spent: list[float] = []

        def timed() -> list[Item]:
            """Only its own time counts, not the wait for the interpreter while others are busy."""
            started = time.monotonic()
            try:
                return list(self._function(*arguments, **named))
            finally:
                spent.append(time.monotonic() - started)

        if self._left > 0 and not self._is_stuck():
            call = self._thread.submit(timed)
            if wait([call], self._left).done:
                self._left -= max(spent[0] - _FREE_SECONDS, 0)
                return call.result()
            self._stuck, self._left = call, 0
        raise RuntimeError("it has not returned in time")
