"""Hand snapshots to the outputs. One that fails or hangs costs only itself."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from gpucollect._io.log import log
from gpucollect._model.snapshot import OutputStatus, Snapshot
from gpucollect._plugins.checks import check_opened_output
from gpucollect._plugins.settings import BrokenSettings, MissingSettings, build_settings
from gpucollect._plugins.specs import Context, Output, OutputSpec, Unavailable
from gpucollect._text import describe, one_line

STUCK_SECONDS = 60.0


class Outputs:
    """Each output has a thread and room for one snapshot, so a slow one just misses some.

    A mistake in what is `given` is a `ValueError`.
    """

    def __init__(
        self, specs: Sequence[OutputSpec], given: Mapping[str, object], context: Context
    ) -> None:
        openers = [(spec.name, _opener(spec, given.get(spec.name, {}), context)) for spec in specs]
        self._senders = [_Sender(name, opener) for name, opener in openers if opener]

    def offer(self, snapshot: Snapshot) -> None:
        for sender in self._senders:
            sender.offer(snapshot)

    def statuses(self) -> tuple[OutputStatus, ...]:
        return tuple(filter(None, (sender.status() for sender in self._senders)))

    def close(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for sender in self._senders:
            sender.stop()
        for sender in self._senders:
            sender.join(max(deadline - time.monotonic(), 0))


def _opener(spec: OutputSpec, given: object, context: Context) -> Callable[[], Output] | None:
    try:
        with suppress(BrokenSettings):  # That is the plugin's fault, so it is reported as down.
            build_settings(spec, given, context)
    except MissingSettings as missing:
        if given:
            raise ValueError(f"{spec.name} {missing}") from None
        return None
    return lambda: spec.open(build_settings(spec, given, context))


class _Sender(threading.Thread):
    def __init__(self, name: str, opener: Callable[[], Output]) -> None:
        super().__init__(name=f"gpucollect-output-{name}", daemon=True)
        self._output_name, self._opener = name, opener
        self._output: Output | None = None
        self._changed = threading.Condition()
        self._waiting: Snapshot | None = None
        self._is_stopping = False
        self._called_at: float | None = None
        self._status: OutputStatus | None = None
        self.start()

    def offer(self, snapshot: Snapshot) -> None:
        with self._changed:
            if not self._is_stopping:
                self._waiting = snapshot
                self._changed.notify()

    def stop(self) -> None:
        with self._changed:
            self._is_stopping = True
            self._changed.notify()

    def status(self) -> OutputStatus | None:
        called_at = self._called_at
        if called_at is not None and time.monotonic() - called_at > STUCK_SECONDS:
            self._note(f"a call has not returned in {STUCK_SECONDS:g} s")
        return self._status

    def run(self) -> None:
        while snapshot := self._next():
            self._called_at = time.monotonic()
            try:
                self._send(snapshot)
            except BaseException as error:
                self._note(describe(error))
            self._called_at = None
        try:
            if self._output is not None:
                self._output.close()
        except BaseException as error:
            self._note(describe(error))

    def _next(self) -> Snapshot | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_stopping)
            snapshot, self._waiting = self._waiting, None
        return snapshot

    def _send(self, snapshot: Snapshot) -> None:
        if self._output is None:
            try:
                self._output = check_opened_output(self._opener())
            except Unavailable:
                self._status = None
                self.stop()
                return
        self._output.send(snapshot)
        self._note(None)

    def _note(self, error: str | None) -> None:
        error, earlier = error and one_line(error), self._status and self._status.error
        self._status = OutputStatus(name=self._output_name, error=error)
        if error and error != earlier:
            log.warning("output %s is down: %s", self._output_name, error)
        elif earlier and not error:
            log.info("output %s is up again", self._output_name)
