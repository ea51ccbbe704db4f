"""Keep one worker running, and replace it with back-off when it does not."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from gpucollect._model.records import Reading
from gpucollect._runtime.worker.blame import Blame
from gpucollect._runtime.worker.marks import Mark
from gpucollect._runtime.worker.process import WorkerProcess
from gpucollect._runtime.worker.wire import Answer, Request, Start

# A death that has no culprit may be chance, so the first few cost no pause.
_QUICK_RESTARTS = 5
_LONGEST_PAUSE_SECONDS = 60.0
# Starting a driver can take this long. Each worker that is given up on doubles it.
_PATIENCE_SECONDS = 15.0
_HUNG_CALL_SECONDS = 20.0
# Only a new process loads an upgraded driver's library.
_FAILING_SECONDS = 30.0
_LONGEST_PATIENCE_SECONDS = 600.0
_MOST_UNKILLABLE = 2
_MENTION_SECONDS = 600.0


class Keeper:
    """The worker that reads `only` one card, or else all that are not banned."""

    def __init__(
        self, start: Start, blame: Blame, only: int | None, on_note: Callable[[str, Any], None]
    ) -> None:
        self._start, self._blame, self._only, self._on_note = start, blame, only, on_note
        self._worker: WorkerProcess | None = None
        self._unkillable: list[WorkerProcess] = []
        self.restarts = 0
        self.news: dict[str, Any] = {}
        """Other workers' notes, which this one has still to be told."""
        self._deaths = 0
        """Those without a culprit, since the last answer."""
        self._last_death = (-_MENTION_SECONDS, "")
        self._last_marks: Sequence[Mark] = ()
        self.stuck: set[Mark] = set()
        """The calls that have hung, and been blamed, in a worker kept for its other cards."""
        self._patience = _PATIENCE_SECONDS
        self._failing_since: float | None = None
        self._failing_limit = _FAILING_SECONDS

    def mentions(self) -> list[str]:
        when, cause = self._last_death
        is_recent = cause and time.monotonic() - when < _MENTION_SECONDS
        return [f"{cause}, and was replaced"] if is_recent else []

    def answer(self, deadline: float) -> Answer:
        if self._worker and self._worker.is_inherited:
            self.stop(gently=False)
        self._unkillable = [worker for worker in self._unkillable if worker.is_alive]
        while (orders := self._blame.orders(self._only)) and (
            self._worker or self._may_start(deadline)
        ):
            worker = self._worker = self._worker or WorkerProcess(self._start, self._on_note)
            news = {key: self.news.pop(key) for key in list(self.news)}
            try:
                answer = worker.ask(Request(deadline, orders, news), deadline + self._patience)
            except TimeoutError:
                self._blame_the_oldest(
                    [mark for mark in _hung(worker, self._patience) if mark.card is not None]
                )
                self.stop(gently=False)
                self._died("its worker stopped answering")
                self._patience = min(2 * self._patience, _LONGEST_PATIENCE_SECONDS)
            except (EOFError, OSError, msgspec.DecodeError):
                marks, before = worker.marks(), self._last_marks
                self._died(f"its worker {self.stop(gently=True)}")
                self._deaths -= self._blame.after_death(marks, before, self._only)
                self._last_marks = marks
            else:
                self._deaths, self._last_marks = 0, ()
                self._replace_if_needed(worker, answer.reading)
                return answer
        if len(self._unkillable) >= _MOST_UNKILLABLE:
            return Answer(Reading(error="its earlier workers are stuck and cannot be killed"))
        return Answer(Reading(error=self._last_death[1] or "there was no time to start its worker"))

    def stop(self, *, gently: bool) -> str:
        worker, self._worker, self.stuck = self._worker, None, set()
        if worker is None:
            return ""
        ending = worker.stop(gently=gently)
        if worker.is_alive:
            self._unkillable.append(worker)
        return ending

    def _may_start(self, deadline: float) -> bool:
        excess = min(self._deaths - _QUICK_RESTARTS, 10)
        pause = 0 if excess < 0 else min(2.0**excess, _LONGEST_PAUSE_SECONDS)
        is_due = self._last_death[0] + pause <= time.monotonic() < deadline
        return is_due and len(self._unkillable) < _MOST_UNKILLABLE

    def _died(self, cause: str) -> None:
        self._deaths += 1
        self.restarts += 1
        self._last_death = time.monotonic(), cause

    def _blame_the_oldest(self, hung: Sequence[Mark]) -> None:
        """Later calls may only wait for the driver's lock. One on no card is suspected last."""
        if hung:
            self._blame.after_hang(min(hung, key=lambda mark: mark.card is None))

    def _is_lost_to_a_hang(self, worker: WorkerProcess, reading: Reading) -> bool:
        """A worker that still reads some card is kept, since a new one may be slow to start."""
        hung = _hung(worker, _HUNG_CALL_SECONDS)
        new = [mark for mark in hung if mark not in self.stuck]
        is_useful = any(device.up for device in reading.devices)
        if hung and not (is_useful and all(mark.card is not None for mark in hung)):
            self._blame_the_oldest(new)
            return True
        for mark in new:
            self._blame.after_hang(mark)
        self.stuck = set(hung)
        return False

    def _replace_if_needed(self, worker: WorkerProcess, reading: Reading) -> None:
        now = time.monotonic()
        if reading.error is None:
            self._failing_since, self._failing_limit = None, _FAILING_SECONDS
        self._failing_since = self._failing_since or (now if reading.error else None)
        is_hopeless = self._failing_since and now - self._failing_since > self._failing_limit
        # A worker that still answers is worth more than the risk of another that cannot be killed.
        if self._unkillable:
            return
        if self._is_lost_to_a_hang(worker, reading) or reading.needs_restart or is_hopeless:
            self.stop(gently=False)
            self.restarts += 1
            self._failing_since = None
            self._failing_limit = min(2 * self._failing_limit, _LONGEST_PATIENCE_SECONDS)


def _hung(worker: WorkerProcess, seconds: float) -> list[Mark]:
    return [mark for mark in worker.marks() if time.monotonic() - mark.since > seconds]
