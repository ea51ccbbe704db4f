"""Call a plugin's function from inside a collection, without letting it hold the collection up."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from typing import Generic, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")

_LONGEST_SECONDS = 0.8


class Guarded(Generic[Arguments, Item]):
    """Calls share `seconds` until `renew`. While one is stuck, later ones fail at once."""

    def __init__(self, function: Callable[Arguments, Iterable[Item]]) -> None:
        self._function = function
        self._left = _LONGEST_SECONDS
        self._stuck: Future[list[Item]] | None = None

    def renew(self, seconds: float = _LONGEST_SECONDS) -> None:
        self._left = seconds

    def __call__(self, *arguments: Arguments.args, **named: Arguments.kwargs) -> list[Item]:
        if self._left > 0 and (self._stuck is None or self._stuck.done()):
            started = time.monotonic()
            call: Future[list[Item]] = Future()

            def run() -> None:
                try:
                    call.set_result(list(self._function(*arguments, **named)))
                except BaseException as error:
                    call.set_exception(error)

            thread = threading.Thread(target=run, name="gpucollect-guarded", daemon=True)
            thread.start()
            is_done = wait([call], self._left).done
            self._left -= time.monotonic() - started
            if is_done:
                thread.join()
                return call.result()
            self._stuck = call
        raise RuntimeError("it has not returned in time")
