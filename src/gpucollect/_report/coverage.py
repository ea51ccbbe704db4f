"""Keep lines to a period, and note how much of it they cover."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from math import inf

from gpucollect._model.bill import Coverage
from gpucollect._model.lines import Line, Period


class Watch:
    def __init__(self, period: Period) -> None:
        self._period = period
        self._cards: set[tuple[str, str]] = set()
        self._seconds, self._first, self._last = 0.0, inf, -inf

    def within(self, lines: Iterable[Line]) -> Iterator[Line]:
        start, end = self._period.start.timestamp(), self._period.end.timestamp()
        for whole in lines:
            if line := whole.between(start, end):
                self._cards.add((line.subject.node, line.subject.device_id))
                self._seconds += line.held
                self._first, self._last = min(self._first, line.start), max(self._last, line.end)
                yield line

    def coverage(self) -> Coverage:
        whole = len(self._cards) * self._period.seconds
        return Coverage(
            ratio=round(min(self._seconds / whole, 1), 6) if whole else 0,
            cards=len(self._cards),
            period_card_hours=round(whole / 3600, 9),
            observed_card_hours=round(self._seconds / 3600, 9),
            first_seen=self._spelt(self._first),
            last_seen=self._spelt(self._last),
        )

    def _spelt(self, time: float) -> str | None:
        zone = self._period.start.tzinfo
        return datetime.fromtimestamp(round(time), zone).isoformat() if self._cards else None
