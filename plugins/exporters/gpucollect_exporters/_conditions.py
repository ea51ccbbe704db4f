"""Apply a mapping's conditions to the samples of one card."""

import math
import time
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpucollect import Condition
from gpucollect.upstream import Point
from gpucollect_exporters._mapping import ConditionRule, Mapping, is_among, meets

_EVENT_SECONDS = 3600.0
_LARGEST_COUNT = 2**53


class CardConditions:
    """An exporter repeats its last event for ever, so only a change tells that one has happened."""

    def __init__(self, mapping: Mapping) -> None:
        self._mapping = mapping
        self._last_reads: dict[int, tuple[float, list[float]]] = {}
        self._events: dict[str, tuple[float, Condition]] = {}

    def update(self, points: Sequence[Point]) -> tuple[Condition, ...]:
        """Of two tables that give one code, the first stands."""
        states: dict[str, Condition] = {}
        news: dict[str, Condition] = {}
        now = time.monotonic()
        for number, rule in enumerate(self._mapping.conditions):
            series = self._series(rule, points)
            values = self._values(series)
            read_at, last = self._last_reads.get(number, (now, []))
            # An exporter may serve a state only while it is true, so there no series is a reading.
            if values or (rule.kind == "state" and not series):
                self._last_reads[number] = now, values
            elif now - read_at < _EVENT_SECONDS:
                values = last  # A failed read cures nothing, and the fault would count again.
            if rule.kind == "event":
                values = [value for value in values if value not in last]
            for one in _raised(rule, values):
                (news if rule.kind == "event" else states).setdefault(one.code, one)
        events = {code: e for code, e in self._events.items() if now - e[0] < _EVENT_SECONDS}
        for code, one in news.items():
            earlier = events[code][1].count if code in events else 0
            events[code] = now, replace(one, count=earlier + 1)
        self._events = events
        return *states.values(), *(one for _, one in events.values())

    def _series(self, rule: ConditionRule, points: Sequence[Point]) -> list[Point]:
        names = {prefix + name for prefix in self._mapping.prefixes for name in rule.metric}
        return [point for point in points if point.name in names and meets(point, rule.where)]

    def _values(self, series: Sequence[Point]) -> list[float]:
        """The highest first. Copies of a series, as for each pod, count once."""
        found = {point.value for point in series}
        read = (v for v in found if math.isfinite(v) and not is_among(v, self._mapping.no_reading))
        return sorted(read, reverse=True)


def _raised(rule: ConditionRule, values: Sequence[float]) -> Iterator[Condition]:
    for value in values:
        is_fault = is_among(value, rule.values) if rule.values else value > 0
        has_bits = not rule.bits or int(value) & rule.bits
        if is_fault and has_bits and not is_among(value, rule.no_reading):
            number = f"{value:.15g}"
            yield Condition(
                code=rule.code.replace("{value}", number),
                severity=rule.severity,
                message=rule.message.replace("{value}", number),
                fix=rule.fix,
                count=min(max(int(value), 1), _LARGEST_COUNT) if rule.kind == "count" else 1,
            )
