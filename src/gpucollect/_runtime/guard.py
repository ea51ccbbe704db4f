"""Call a plugin's function from inside a collection, without letting it hold the collection up."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from typing import Generic, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")

_LONGEST_SECONDS = 0.8


class Guarded(Generic[Arguments, Item]):
    """While one call is stuck, later ones fail at once."""

    def __init__(
        self, function: Callable[Arguments, Iterable[Item]], seconds: float = _LONGEST_SECONDS
    ) -> None:
        self._function = function
        self._seconds = seconds
        self._stuck: Future[list[Item]] | None = None

    def __call__(self, *arguments: Arguments.args, **named: Arguments.kwargs) -> list[Item]:
        if self._stuck is None or self._stuck.done():
            call: Future[list[Item]] = Future()

            def run() -> None:
                try:
                    call.set_result(list(self._function(*arguments, **named)))
                except BaseException as error:
                    call.set_exception(error)

            thread = threading.Thread(target=run, name="gpucollect-guarded", daemon=True)
            thread.start()
            if wait([call], self._seconds).done:
                thread.join()
                return call.result()
            self._stuck = call
        raise RuntimeError("it has not returned")
