"""Read the cards once, so that one that hangs costs only itself.

Threads that take turns at the interpreter between driver calls cost several times the calls
themselves. So one thread reads every card, and others join it only when it is slow.
"""

import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import wait
from contextlib import suppress
from functools import partial

from gpucollect import DaemonThreads
from gpucollect_nvidia._card import CardReader, Outcome
from gpucollect_nvidia._quarantine import Quarantine

_PATIENCE_SECONDS = 0.05


class Round:
    def __init__(
        self, cards: Sequence[CardReader], quarantine: Quarantine, threads: DaemonThreads
    ) -> None:
        self.cards = cards
        self.outcomes: dict[CardReader, Outcome] = {}
        """A card that misses the deadline appears here when its call returns."""
        self._quarantine, self._threads = quarantine, threads
        self._is_over = threading.Event()

    def run(self, deadline: float) -> dict[CardReader, Outcome]:
        """The outcomes that are there by the deadline."""
        share = max(deadline - time.monotonic(), 0) / max(len(self.cards), 2)
        if self._quarantine.goes_one_by_one:
            self._read_in_turn(share)
        else:
            self._read_at_once(min(share, _PATIENCE_SECONDS))
        if self.cards:
            self._is_over.wait(max(deadline - time.monotonic(), 0))
        return dict(self.outcomes)

    def _read_at_once(self, patience: float) -> None:
        waiting = deque(self.cards)
        if waiting:
            self._threads.submit(partial(self._work, waiting))
            self._is_over.wait(patience)
        for _ in range(len(waiting)):
            self._threads.submit(partial(self._work, waiting))

    def _read_in_turn(self, patience: float) -> None:
        """A second card is in the driver only while the first is overdue."""
        for card in self.cards:
            wait([self._threads.submit(partial(self._work, deque([card])))], patience)

    def _work(self, waiting: deque[CardReader]) -> None:
        # The deque is empty, or the exporter that keeps our notes has gone.
        with suppress(IndexError, OSError):
            while True:
                card = waiting.popleft()
                self._quarantine.begin(card.index)
                outcome = _outcome_of(card)
                self._quarantine.end(card.index)
                self.outcomes[card] = outcome
                if len(self.outcomes) == len(self.cards):
                    self._is_over.set()


def _outcome_of(card: CardReader) -> Outcome:
    try:
        return card.read()
    except Exception as error:
        return Outcome(card.down(f"{type(error).__name__}: {error}"))
