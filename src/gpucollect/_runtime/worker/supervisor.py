"""Keep one source's worker running, and replace it with back-off when it does not."""

import time

import msgspec
from msgspec.structs import replace

from gpucollect._ledger.validate import Checked
from gpucollect._model.records import Reading
from gpucollect._runtime.runner import UnavailableInWorker
from gpucollect._runtime.worker.process import WorkerProcess
from gpucollect._runtime.worker.wire import Answer, Start

# Finding the card that crashes a driver takes a few restarts, and its neighbours should not wait.
_QUICK_RESTARTS = 5
_LONGEST_PAUSE_SECONDS = 60.0
# Starting a driver can take this long. Each worker that is given up on doubles it.
_PATIENCE_SECONDS = 15.0
# Only a new process loads an upgraded driver's library.
_FAILING_SECONDS = 30.0
_LONGEST_PATIENCE_SECONDS = 600.0
_MOST_UNKILLABLE = 2
_MENTION_SECONDS = 600.0


class Supervisor:
    """Stands in for a source that is in a worker. Like any source, it gets one call at a time."""

    def __init__(self, start: Start) -> None:
        self._start = start
        self._worker: WorkerProcess | None = None
        self._unkillable: list[WorkerProcess] = []
        self.restarts = 0
        self._deaths = 0
        """Since the last answer."""
        self._last_death = (-_MENTION_SECONDS, "")
        self._patience = _PATIENCE_SECONDS
        self._failing_since: float | None = None
        self._failing_limit = _FAILING_SECONDS

    def read(self, timeout: float) -> Checked:
        deadline = time.monotonic() + timeout
        answer = self._answer(deadline)
        if answer.is_unavailable:
            self.close()
            raise UnavailableInWorker(answer.reading.error or "")
        reading, (when, cause) = answer.reading, self._last_death
        if reading.error is None and cause and time.monotonic() - when < _MENTION_SECONDS:
            reading = replace(reading, warnings=(*reading.warnings, f"{cause}, and was replaced"))
        return Checked(reading, answer.rejected)

    def close(self) -> None:
        self._stop(gently=True)

    def _answer(self, deadline: float) -> Answer:
        self._unkillable = [worker for worker in self._unkillable if worker.is_alive]
        while self._worker or self._may_start(deadline):
            self._worker = self._worker or WorkerProcess(self._start)
            try:
                answer = self._worker.ask(deadline, deadline + self._patience)
            except TimeoutError:
                self._stop(gently=False)
                self._died("its worker stopped answering")
                self._patience = min(2 * self._patience, _LONGEST_PATIENCE_SECONDS)
            except (EOFError, OSError, msgspec.DecodeError):
                self._died(f"its worker {self._stop(gently=True)}")
            else:
                self._deaths = 0
                self._replace_if_needed(answer.reading)
                return answer
        if len(self._unkillable) >= _MOST_UNKILLABLE:
            return Answer(Reading(error="its earlier workers are stuck and cannot be killed"))
        return Answer(Reading(error=self._last_death[1] or "there was no time to start its worker"))

    def _may_start(self, deadline: float) -> bool:
        excess = min(self._deaths - _QUICK_RESTARTS, 10)
        pause = 0 if excess < 0 else min(2.0**excess, _LONGEST_PAUSE_SECONDS)
        is_due = self._last_death[0] + pause <= time.monotonic() < deadline
        return is_due and len(self._unkillable) < _MOST_UNKILLABLE

    def _died(self, cause: str) -> None:
        self._deaths += 1
        self.restarts += 1
        self._last_death = time.monotonic(), cause

    def _replace_if_needed(self, reading: Reading) -> None:
        now = time.monotonic()
        if reading.error is None:
            self._failing_since, self._failing_limit = None, _FAILING_SECONDS
        self._failing_since = self._failing_since or (now if reading.error else None)
        is_hopeless = self._failing_since and now - self._failing_since > self._failing_limit
        # A worker that still answers is worth more than the risk of another that cannot be killed.
        if (reading.needs_restart or is_hopeless) and not self._unkillable:
            self._stop(gently=False)
            self.restarts += 1
            self._failing_since = None
            self._failing_limit = min(2 * self._failing_limit, _LONGEST_PATIENCE_SECONDS)

    def _stop(self, *, gently: bool) -> str:
        worker, self._worker = self._worker, None
        if worker is None:
            return ""
        ending = worker.stop(gently=gently)
        if worker.is_alive:
            self._unkillable.append(worker)
        return ending
