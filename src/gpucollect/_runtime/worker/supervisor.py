"""Stand in for a source that is in workers: a shared one, and one for each card on trial."""

import time
from collections.abc import Collection
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

from msgspec.structs import replace

from gpucollect._io.threads import DaemonThreads
from gpucollect._ledger.validate import Checked
from gpucollect._model.records import Reading
from gpucollect._runtime.runner import UnavailableInWorker
from gpucollect._runtime.worker.blame import Blame
from gpucollect._runtime.worker.keeper import Keeper
from gpucollect._runtime.worker.wire import Answer, Start

# A trial's answer must arrive in time even if its card hangs.
_TRIAL_SHARE_OF_TIMEOUT = 0.9
# The first try may have had little time left after the driver started.
_TRIES = 2


class _Trial:
    """One card in a worker of its own."""

    def __init__(self, keeper: Keeper) -> None:
        self.keeper, self.failures = keeper, 0
        self.thread = DaemonThreads("gpucollect-trial")
        self.call: Future[Answer] | None = None


class Supervisor:
    """Like any source, it gets one call at a time. It can be read again after `close`."""

    def __init__(self, start: Start) -> None:
        self._start, self._blame = start, Blame()
        self._shared = Keeper(start, self._blame, None, self._note)
        self._trials: dict[int, _Trial] = {}
        self._ailing: Collection[int] = ()

    @property
    def restarts(self) -> int:
        return self._shared.restarts + sum(one.keeper.restarts for one in self._trials.values())

    def read(self, timeout: float) -> Checked:
        now = time.monotonic()
        deadline, of_trials = now + timeout, now + timeout * _TRIAL_SHARE_OF_TIMEOUT
        asked = self._ask_trials(of_trials, ())
        answer = self._shared.answer(deadline)
        if answer.is_unavailable:
            raise UnavailableInWorker(answer.reading.error or "")
        stuck = {mark.card for mark in self._shared.stuck if mark.card is not None}
        self._ailing = stuck.union(answer.ailing)
        asked |= self._ask_trials(of_trials, asked)  # This read may have made new suspects.
        wait(asked.values(), max(deadline - time.monotonic(), 0))
        reading, rejected = answer.reading, answer.rejected
        for card, call in asked.items():
            if call.done() and not call.exception():
                reading = self._judged(reading, card, call.result().reading)
                rejected += call.result().rejected
        if reading.error is None:
            reading = replace(reading, warnings=(*reading.warnings, *self._shared.mentions()))
        return Checked(reading, rejected)

    def close(self) -> None:
        for trial in self._trials.values():
            is_idle = trial.call is None or trial.call.done()
            self._dismiss(trial)
            trial.thread.close(1 if is_idle else 0)
        self._shared.stop(gently=True)

    def _ask_trials(self, deadline: float, asked: Collection[int]) -> dict[int, Future[Answer]]:
        due, calls = self._blame.on_trial(self._ailing), {}
        for card in due - self._trials.keys():
            self._trials[card] = _Trial(Keeper(self._start, self._blame, card, self._note_for_all))
        for card, trial in self._trials.items():
            if card in asked or (trial.call and not trial.call.done()):
                continue
            if card not in due:
                self._dismiss(trial)
            else:
                ask = partial(trial.keeper.answer, deadline)
                calls[card] = trial.call = trial.thread.submit(ask)
        return calls

    def _judged(self, reading: Reading, card: int, own: Reading) -> Reading:
        """The shared worker's reading, with the card as its own worker has it."""
        trial = self._trials[card]
        device = next((one for one in own.devices if one.index == card and one.up), None)
        others = [one for one in reading.devices if one.index != card]
        # After a reload, two processes can number the cards differently.
        if device and not any(one.id == device.id and one.up for one in reading.devices):
            trial.failures = 0
            self._blame.after_good_read(card)
            return replace(
                reading,
                devices=(*(one for one in others if one.id != device.id), device),
                warnings=(*reading.warnings, *own.warnings),
                problems=(*reading.problems, *own.problems),
            )
        trial.failures += 1
        if trial.failures >= _TRIES and self._blame.orders(card):
            self._blame.after_failed_trial(card)
        if not self._blame.orders(card):
            self._dismiss(trial)
        return reading

    def _dismiss(self, trial: _Trial) -> None:
        """It does not wait, since a worker stuck in the kernel would make the scrape late."""
        if trial.call:
            trial.thread.submit(partial(trial.keeper.stop, gently=False))
        trial.call, trial.failures = None, 0

    def _note(self, key: str, value: Any) -> None:
        if value is None:
            self._start.notes.pop(key, None)
        else:
            self._start.notes[key] = value

    def _note_for_all(self, key: str, value: Any) -> None:
        """The shared worker needs the card's counts while it is paused, and when it returns."""
        self._note(key, value)
        self._shared.news[key] = value
