"""Read the cards once, so that one that hangs costs only itself.

Threads that take turns at the interpreter between driver calls cost several times the calls
themselves. So one thread reads every card, and others join it only when it is slow.
"""

import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from gpucollect import DaemonThreads
from gpucollect_nvidia._card import CardReader, Outcome

_PATIENCE_SECONDS = 0.05


class Round:
    def __init__(self, cards: Sequence[CardReader], threads: DaemonThreads) -> None:
        self.cards = cards
        self.outcomes: dict[CardReader, Outcome] = {}
        """A card that misses the deadline appears here when its call returns."""
        self._threads = threads
        self._is_over = threading.Event()

    def run(self, deadline: float) -> dict[CardReader, Outcome]:
        """The outcomes that are there by the deadline."""
        share = max(deadline - time.monotonic(), 0) / max(len(self.cards), 2)
        if waiting := deque(self.cards):
            self._threads.submit(partial(self._work, waiting))
            self._is_over.wait(min(share, _PATIENCE_SECONDS))
            for _ in range(len(waiting)):
                self._threads.submit(partial(self._work, waiting))
            self._is_over.wait(max(deadline - time.monotonic(), 0))
        return dict(self.outcomes)

    def _work(self, waiting: deque[CardReader]) -> None:
        with suppress(IndexError):
            while True:
                card = waiting.popleft()
                self.outcomes[card] = _outcome_of(card)
                if len(self.outcomes) == len(self.cards):
                    self._is_over.set()


def _outcome_of(card: CardReader) -> Outcome:
    try:
        return card.read()
    except Exception as error:
        return Outcome(card.down(f"{type(error).__name__}: {error}"))
