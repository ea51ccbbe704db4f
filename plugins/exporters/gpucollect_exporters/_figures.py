"""Apply a mapping's rules to the samples of one card. The vendor's units end here."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from collections.abc import Mapping as Table
from fractions import Fraction
from typing import Any

from gpucollect.upstream import Point
from gpucollect_exporters._labels import first
from gpucollect_exporters._mapping import Mapping, Quantity, Rule, is_among, meets

_MERGES: dict[str, Callable[[Sequence[Fraction]], Fraction]] = {
    "sum": lambda values: sum(values, Fraction()),
    "mean": lambda values: sum(values, Fraction()) / len(values),
    "max": max,
    "min": min,
}
_OF_WORK = "utilization", "other-utilization"
_QUIET = Fraction("0.02")


class _NoValue(Exception):
    """A rule gave no figure. With a text, the operator should hear of the cause."""


class Figures:
    """One card's `values` by field name, and the `problems` behind any that are missing."""

    def __init__(
        self,
        mapping: Mapping,
        points: Sequence[Point],
        quantities: Table[str, Quantity],
        damaged: Collection[str],
    ) -> None:
        """`damaged` are the families that lost a line, which may have been one card's part."""
        self._damaged = damaged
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
                    value = self._apply(rule, name, quantity)
                    self.values[quantity.field] = _checked(value, quantity, name, rule.unit)
                except _NoValue as reason:
                    problems += [f"{key}: {text}" for text in reason.args]
                else:
                    # One field can stick at 0 while another shows the card at work.
                    if self.values[quantity.field] or key not in _OF_WORK:
                        return
        self.problems += [] if quantity.field in self.values else problems[:1]

    def _apply(self, rule: Rule, name: str, quantity: Quantity) -> Fraction:
        factor = _exact(rule.scale) * quantity.units[rule.unit]
        # A -1 for one die must not vanish in the card's sum or mean.
        limits = min(quantity.possible[0], 0) / factor, quantity.possible[1] / factor
        possible = (0, math.inf) if rule.divide_by else limits
        value = sum(
            (self._merged(rule, addend, possible) for addend in (name, *rule.plus)), Fraction()
        )
        for addend in rule.plus_if_present:
            try:
                value += self._merged(rule, addend, possible)
            except _NoValue as reason:
                if reason.args:
                    raise
        value -= sum(self._merged(rule, other, possible) for other in rule.minus)
        divisor = self._merged(rule, rule.divide_by, possible) if rule.divide_by else 1
        if not divisor:
            raise _NoValue
        return value / divisor * factor

    def _merged(self, rule: Rule, name: str, possible: tuple[float | Fraction, ...]) -> Fraction:
        parts: dict[tuple[str, ...], list[Point]] = defaultdict(list)
        for point in self._matching(rule, name):
            parts[tuple(point.label(part) for part in rule.parts)].append(point)
        if not parts:
            raise _NoValue
        whole = parts.get(("",) * len(rule.parts))
        if not whole and rule.merge in ("sum", "mean"):
            self._require_every(rule.parts[0], {part[0] for part in parts}, name)
        values = [self._agreed(rule, copies) for copies in ([whole] if whole else parts.values())]
        if not all(possible[0] <= value <= possible[1] for value in values):
            raise _NoValue(f"{name} has a value that is impossible in {rule.unit}")
        return _MERGES[rule.merge or "sum"](values)

    def _require_every(self, part: str, found: set[str], name: str) -> None:
        """One die's figure must not pass for the card's."""
        if any(prefix + name in self._damaged for prefix in self._mapping.prefixes):
            raise _NoValue(f"{name} lost a line, which may have been one of its parts")
        known = {point.label(part) for own in self._points.values() for point in own}
        if "" not in found and (missing := known - found - {""}):
            raise _NoValue(f"{name} has no series where {part} is {min(missing)}")

    def _matching(self, rule: Rule, name: str) -> list[Point]:
        families = (self._points.get(prefix + name) for prefix in self._mapping.prefixes)
        return [point for point in next(filter(None, families), ()) if meets(point, rule.where)]

    def _agreed(self, rule: Rule, copies: list[Point]) -> Fraction:
        """Exporters repeat a figure for each pod, and two jobs may scrape one exporter."""
        pod = self._mapping.labels.pod
        copies = [point for point in copies if not first(pod, point)] or copies
        newest = max(copies, key=lambda point: point.time or 0)
        marks = *self._mapping.no_reading, *rule.no_reading
        if not math.isfinite(newest.value) or is_among(newest.value, marks):
            raise _NoValue
        for other in copies:
            if other.time == newest.time and other.value != newest.value:
                differing = {name for name, _ in other.labels.items() ^ newest.labels.items()}
                which = ", ".join(sorted(differing)) or "no label"
                advice = "name that in `where` or `parts`"
                raise _NoValue(f"{newest.name} has several values that differ in {which}; {advice}")
        return _exact(newest.value)


def _exact(number: float) -> Fraction:
    """By its decimal text, so that 57 percent is 0.57 and not 0.5700000000000001."""
    return Fraction(repr(number))


def _checked(value: Fraction, quantity: Quantity, name: str, unit: str) -> bool | int | float:
    lowest, highest = quantity.possible
    if not lowest <= value <= highest:
        raise _NoValue(f"{name} has a value that is impossible in {unit}")
    if quantity.field == "healthy":
        return value == 1
    if quantity.field == "has_other_work":
        return value > _QUIET
    return round(value) if quantity.field.endswith("_bytes") else float(value)
