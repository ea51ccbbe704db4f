"""Read the cards once, so that one that hangs costs only itself.

Threads that take turns at the interpreter between driver calls cost several times the calls
themselves. So one thread reads every card, and others join it only when it is slow.
"""

import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from gpucollect_nvidia._card import Card, Outcome
from gpucollect_nvidia._quarantine import Quarantine

_PATIENCE_SECONDS = 0.05


class Round:
    def __init__(self, cards: Sequence[Card], quarantine: Quarantine) -> None:
        self.cards = cards
        self.outcomes: dict[Card, Outcome] = {}
        """A card that misses the deadline appears here when its call returns."""
        self._waiting = deque(cards)
        self._quarantine = quarantine
        self._is_over = threading.Event()

    def run(self, deadline: float) -> dict[Card, Outcome]:
        """The outcomes that are there by the deadline."""
        one_by_one = self._quarantine.goes_one_by_one
        patience = max(deadline - time.monotonic(), 0) / max(len(self.cards), 2)
        for _ in self.cards:
            if not self._waiting:
                break
            # A daemon thread, since an executor would wait for a hung call when Python exits.
            threading.Thread(target=self._work, name="gpucollect-nvidia-card", daemon=True).start()
            self._is_over.wait(patience if one_by_one else min(patience, _PATIENCE_SECONDS))
            patience *= one_by_one
        if self.cards:
            self._is_over.wait(max(deadline - time.monotonic(), 0))
        return dict(self.outcomes)

    def _work(self) -> None:
        # The deque is empty, or the exporter that keeps our notes has gone.
        with suppress(IndexError, OSError):
            while True:
                card = self._waiting.popleft()
                self._quarantine.begin(card.index)
                outcome = _outcome_of(card)
                self._quarantine.end(card.index)
                self.outcomes[card] = outcome
                if len(self.outcomes) == len(self.cards):
                    self._is_over.set()


def _outcome_of(card: Card) -> Outcome:
    try:
        return card.read()
    except Exception as error:
        return Outcome(card.down(f"{type(error).__name__}: {error}"))
