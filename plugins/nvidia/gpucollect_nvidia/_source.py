"""Start NVML, keep the list of cards, and start it again when that can mend a fault."""

import time
from collections.abc import MutableMapping
from contextlib import suppress
from typing import Any

import pynvml

from gpucollect import CallGuard, DaemonThreads, Device, Reading
from gpucollect_nvidia._calls import explain
from gpucollect_nvidia._card import CardReader, Outcome
from gpucollect_nvidia._round import Round
from gpucollect_nvidia._starting import why_not_started
from gpucollect_nvidia._xid import XidWatcher

_LONGEST_INIT_PAUSE_SECONDS = 60.0
_BACKGROUND_SECONDS = 0.2
_MOST_CARDS = 256
_SET_ASIDE = "it hung or crashed the driver's library, so it is tried only now and then"
_STUCK = "a driver call has not returned"


class Nvidia:
    def __init__(self, notes: MutableMapping[str, Any], guard: CallGuard) -> None:
        """`notes` outlive the process, if it is a worker."""
        self._notes, self._guard = notes, guard
        self._cards: list[CardReader] = []
        self._unanswered: dict[CardReader, Round] = {}
        self._threads = DaemonThreads("gpucollect-nvidia-card", _MOST_CARDS)
        self._xids = XidWatcher(notes, guard)
        self._initialized = False
        self._init_after: float | None = None
        self._init_pause = 0.0
        self._cannot_count = False
        self._init_error = ""
        while f"card:{len(self._cards)}" in notes:
            self._cards.append(self._reader(len(self._cards)))
        try:
            self._init()
        except RuntimeError:
            if not self._cards:  # Else an earlier worker's cards and their XIDs stay in view.
                raise

    def read(self, timeout: float) -> Reading:
        deadline = time.monotonic() + timeout
        self._unanswered = {c: r for c, r in self._unanswered.items() if c not in r.outcomes}
        due = self._init_after is not None and time.monotonic() >= self._init_after
        try:
            if due and self._is_quiet():
                self._init()
            self._count_cards()
        except RuntimeError as error:
            # The XIDs that led up to this must stay in view.
            cause, restart = str(error), self._needs_restart(is_init_due=due)
            return Reading(devices=self._last_known(cause), error=cause, needs_restart=restart)

        outcomes = self._read_cards(deadline)
        self._plan_init(self._needs_init(outcomes))
        devices = self._devices(outcomes)
        problems = tuple(problem for outcome in outcomes.values() for problem in outcome.problems)
        return Reading(
            devices=devices,
            error="this process may not open any card" if self._cards and not devices else None,
            needs_restart=self._needs_restart(is_init_due=due),
            warnings=tuple(problem.message for problem in problems),
            problems=problems,
        )

    def close(self) -> None:
        if self._is_quiet():
            self._shut_down()
        self._xids.close()
        self._threads.close(_BACKGROUND_SECONDS)

    def _needs_restart(self, *, is_init_due: bool) -> bool:
        """NVML cannot be started again under a stuck call, but it can in a new process."""
        return bool(self._unanswered) and is_init_due and self._cannot_count

    def _needs_init(self, outcomes: dict[CardReader, Outcome]) -> bool:
        """While some cards work, a new process can try the others without disturbing those."""
        ailing = [card.index for card, outcome in outcomes.items() if outcome.needs_init]
        if not self._unanswered and any(o.device and o.device.up for o in outcomes.values()):
            ailing = [index for index in ailing if not self._guard.try_apart(index)]
        return bool(ailing)

    def _read_cards(self, deadline: float) -> dict[CardReader, Outcome]:
        free = (card for card in self._cards if card not in self._unanswered)
        due = [card for card in free if self._guard.reads(card.index)]
        cycle = Round(due, self._threads)
        outcomes = cycle.run(deadline)
        self._unanswered |= {card: cycle for card in cycle.cards if card not in outcomes}
        return outcomes

    def _is_quiet(self) -> bool:
        """Shutting NVML down under a running call can crash."""
        if not all(card in cycle.outcomes for card, cycle in self._unanswered.items()):
            return False
        return (
            all(card.pcie.wait(_BACKGROUND_SECONDS) for card in self._cards) and self._xids.stop()
        )

    def _last_known(self, cause: str) -> tuple[Device, ...]:
        return tuple(card.down(cause) for card in self._cards if card.is_identified)

    def _devices(self, outcomes: dict[CardReader, Outcome]) -> tuple[Device, ...]:
        found = {
            card: outcomes[card].device
            if card in outcomes
            else card.down(_STUCK if card in self._unanswered else _SET_ASIDE)
            for card in self._cards
        }
        readable = {device.id for device in found.values() if device and device.up}
        for card, device in found.items():
            # Indices can shift at an init, leaving a failed card with its neighbour's old name.
            if device and not device.up and device.id in readable:
                card.forget_identity()
                found[card] = card.down(device.error or _STUCK)
        return tuple(filter(None, found.values()))

    def _init(self) -> None:
        self._shut_down()
        self._init_after = None
        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
            cause = why_not_started(error)
            self._plan_init(needed=True)
            self._init_error = str(cause)
            raise cause from None
        self._initialized = True

    def _shut_down(self) -> None:
        for card in self._cards:
            card.release()
        self._xids.release()
        # NVML counts inits for the whole process, so a second shutdown would be someone else's.
        if self._initialized:
            self._initialized = False
            with suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()

    def _plan_init(self, needed: bool) -> None:
        """Start again at the next cycle, then ever more rarely for as long as it does not help."""
        if not needed:
            self._init_after, self._init_pause = None, 0.0
        elif self._init_after is None:
            self._init_after = time.monotonic() + self._init_pause
            self._init_pause = min(2 * self._init_pause + 1, _LONGEST_INIT_PAUSE_SECONDS)

    def _count_cards(self) -> None:
        if not self._initialized:
            raise RuntimeError(self._init_error)
        self._cannot_count = True
        try:
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            self._plan_init(needed=True)
            raise RuntimeError(f"NVML cannot count the cards: {explain(error)}") from None
        self._cannot_count = False
        if count != len(self._cards):
            kept = self._cards[:count]
            for card in kept:
                card.forget_handle()
            for card in set(self._cards[count:]) - self._unanswered.keys():
                card.release()
            self._cards = kept + [self._reader(index) for index in range(len(kept), count)]

    def _reader(self, index: int) -> CardReader:
        return CardReader(index, self._xids, self._notes, self._guard)
