"""Apply a mapping's rules to the samples of one card. The vendor's units end here."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from collections.abc import Mapping as Table
from fractions import Fraction
from typing import Any

from gpucollect.upstream import Point
from gpucollect_exporters._labels import label
from gpucollect_exporters._mapping import Mapping, Quantity, Rule

_MERGES: dict[str, Callable[[Sequence[Fraction]], Fraction]] = {
    "sum": lambda values: sum(values, Fraction()),
    "mean": lambda values: sum(values, Fraction()) / len(values),
    "max": max,
    "min": min,
}


class _NoValue(Exception):
    """With a text, it is something that the operator should hear of."""


class Figures:
    """`values` by the record's field names, and the `problems` behind any that are missing."""

    def __init__(
        self, mapping: Mapping, points: Iterable[Point], quantities: Table[str, Quantity]
    ) -> None:
        self._mapping = mapping
        self._points: dict[str, list[Point]] = defaultdict(list)
        for point in points:
            self._points[point.name].append(point)
        self.values: dict[str, Any] = {}
        self.problems: list[str] = []
        for key, quantity in quantities.items():
            self._decide(key, quantity)
        if self.values.get("memory_used_bytes", 0) > self.values.get(
            "memory_total_bytes", math.inf
        ):
            del self.values["memory_used_bytes"]
            self.problems.append("memory-used is above memory-total; check their units")

    def _decide(self, key: str, quantity: Quantity) -> None:
        problems = []
        for rule in self._mapping.rules.get(key, ()):
            for name in rule.metric:
                try:
                    value = self._apply(rule, name) * quantity.units[rule.unit]
                    self.values[quantity.field] = _checked(value, quantity, name, rule.unit)
                except _NoValue as reason:
                    problems += [f"{key}: {text}" for text in reason.args]
                else:
                    return
        self.problems += problems[:1]

    def _apply(self, rule: Rule, name: str) -> Fraction:
        value = sum((self._merged(rule, addend) for addend in (name, *rule.plus)), Fraction())
        for addend in rule.plus_if_present:
            try:
                value += self._merged(rule, addend)
            except _NoValue as reason:
                if reason.args:
                    raise
        divisor = self._merged(rule, rule.divide_by) if rule.divide_by else 1
        if not divisor:
            raise _NoValue
        return value / divisor * _exact(rule.scale)

    def _merged(self, rule: Rule, name: str) -> Fraction:
        parts: dict[tuple[str, ...], list[Point]] = defaultdict(list)
        for point in self._matching(rule, name):
            parts[tuple(label(point.labels, part) for part in rule.parts)].append(point)
        if whole := parts.get(("",) * len(rule.parts)):
            return self._agreed(rule, whole)
        if not (parts and rule.merge):
            raise _NoValue
        return _MERGES[rule.merge]([self._agreed(rule, copies) for copies in parts.values()])

    def _matching(self, rule: Rule, name: str) -> list[Point]:
        families = (self._points.get(prefix + name) for prefix in self._mapping.prefixes)
        return [
            point
            for point in next(filter(None, families), ())
            if all(
                label(point.labels, key) in ((wanted,) if isinstance(wanted, str) else wanted)
                for key, wanted in rule.where.items()
            )
        ]

    def _agreed(self, rule: Rule, copies: list[Point]) -> Fraction:
        """Exporters repeat a figure for each pod, and two jobs may scrape one exporter."""
        newest = max(copies, key=lambda point: point.time or 0)
        if not math.isfinite(newest.value) or self._marks_no_reading(rule, newest.value):
            raise _NoValue
        for other in copies:
            if other.time == newest.time and other.value != newest.value:
                differing = {name for name, _ in other.labels.items() ^ newest.labels.items()}
                which = ", ".join(sorted(differing)) or "no label"
                advice = "the mapping needs `where` or `parts`"
                raise _NoValue(f"{newest.name} has several values that differ in {which}; {advice}")
        return _exact(newest.value)

    def _marks_no_reading(self, rule: Rule, value: float) -> bool:
        return any(
            mark[0] <= value <= mark[1] if isinstance(mark, tuple) else value == mark
            for mark in (*self._mapping.no_reading, *rule.no_reading)
        )


def _exact(number: float) -> Fraction:
    """By its decimal text, so that 57 percent is 0.57 and not 0.5700000000000001."""
    return Fraction(repr(number))


def _checked(value: Fraction, quantity: Quantity, name: str, unit: str) -> bool | int | float:
    lowest, highest = quantity.possible
    if not lowest <= value <= highest:
        raise _NoValue(f"{name} has a value that is impossible in {unit}")
    if quantity.field == "healthy":
        return value == 1
    return round(value) if quantity.field.endswith("_bytes") else float(value)
