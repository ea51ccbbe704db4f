"""Decide what the end of a worker costs, from the calls that it was in.

An optional reading that is to blame is switched off. A card that is to blame is banned from the
shared worker, and is tried in one of its own, so that it can take the others down only once.
"""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from gpucollect._runtime.worker.marks import Mark
from gpucollect._runtime.worker.wire import Orders

_FIRST_PAUSE_SECONDS = 10.0
_LONGEST_PAUSE_SECONDS = 600.0
# A card must work for this long by itself before it may share a worker again.
_PROBATION_SECONDS = 600.0


@dataclass
class _Suspect:
    is_banned: bool = False
    pause: float = 0
    next_try: float = 0
    last_failed: float = 0


class Blame:
    def __init__(self) -> None:
        self._suspects: dict[int, _Suspect] = {}
        self._off: frozenset[tuple[int | None, str]] = frozenset()

    def orders(self, only: int | None) -> Orders | None:
        """For the shared worker, or for one card's. `None`: that card is not to be tried now."""
        if only is None:
            banned = (card for card, one in list(self._suspects.items()) if one.is_banned)
            return Orders(banned=frozenset(banned), off=self._off)
        is_due = only in self._suspects and self._suspects[only].next_try <= time.monotonic()
        return Orders(only=only, off=self._off) if is_due else None

    def on_trial(self, ailing: Collection[int]) -> set[int]:
        """The cards that need a worker of their own. The shared one cannot read the `ailing`."""
        now = time.monotonic()
        for card, one in list(self._suspects.items()):
            if card not in ailing and now > max(one.next_try, one.last_failed) + _PROBATION_SECONDS:
                del self._suspects[card]
        for card in ailing:
            self._suspects.setdefault(card, _Suspect()).last_failed = now
        wanted = (card for card, one in self._suspects.items() if one.is_banned or card in ailing)
        return set(filter(self.orders, wanted))

    def after_death(self, marks: Sequence[Mark], before: Sequence[Mark], only: int | None) -> bool:
        """Whether something was to blame. `before` are the calls at a death just before this one.

        A death that no call caused may have come from outside, so once proves nothing.
        """
        if crashed := next((mark for mark in marks if mark.has_crashed), None):
            return self._convict(crashed, only)
        calls = {(mark.card, mark.optional) for mark in before if mark.card is not None}
        repeated = [mark for mark in marks if (mark.card, mark.optional) in calls]
        # In the shared worker such a call may only have been slow, which its own will show.
        blamed = [mark if only is not None else mark._replace(optional="") for mark in repeated]
        return any([self._convict(mark, only) for mark in blamed])  # noqa: C419

    def after_hang(self, oldest: Mark, only: int | None) -> None:
        """Later calls may only have waited for the driver's lock."""
        self._convict(oldest, oldest.card if only is None else only)

    def after_failed_trial(self, card: int) -> None:
        one = self._suspects.setdefault(card, _Suspect())
        one.pause = min(2 * one.pause or _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
        one.next_try = time.monotonic() + one.pause

    def _convict(self, mark: Mark, proven: int | None) -> bool:
        """A card that is `proven` to be at fault gets no second try at once."""
        card = mark.card
        own = {one for one in self._off if one[0] == card}
        # If the whole card is at fault, its optional readings were not.
        self._off = self._off | {(card, mark.optional)} if mark.optional else self._off - own
        if card is not None and (own or not mark.optional):
            one = self._suspects.setdefault(card, _Suspect())
            one.is_banned, one.last_failed = True, time.monotonic()
            if card == proven and not mark.optional:
                self.after_failed_trial(card)
        return card is not None or bool(mark.optional)
