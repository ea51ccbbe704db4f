"""Add lines up into the rows of a report."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import get_args

from msgspec.structs import asdict

from gpucollect._model.bill import Bill, BillRow, Totals
from gpucollect._model.lines import Kind, Line, Period, Subject
from gpucollect._report.coverage import Watch
from gpucollect._report.period import days_of
from gpucollect._report.prices import PriceList, Prices
from gpucollect._views.levels import keys_of, label_cells, label_key

LEVELS = (
    *("namespace", "workload", "pod", "container", "user", "account", "job"),
    *("node", "vendor", "model", "day"),
)
_USUAL_LEVELS = "namespace", "account", "user"
_JOULES_PER_KWH = 3.6e6

Key = tuple[Kind, tuple[str | None, ...]]


def bill_of(
    lines: Iterable[Line], period: Period, by: Sequence[str], prices: Prices | None
) -> Bill:
    """With no level to go `by`, those of namespace, account and user that any tenant has."""
    levels = list(dict.fromkeys(key for level in by or _USUAL_LEVELS for key in keys_of(level)))
    readers = [_reader(level) for level in levels]
    days = list(days_of(period)) if "day" in levels else []
    watch, till = Watch(period), _Till(prices)
    sums: dict[Key, Totals] = defaultdict(Totals)
    for whole in watch.within(lines):
        for day, line in _by_day(whole, days) if days else [("", whole)]:
            names = tuple(read(line.subject) if read else day for read in readers)
            till.add(sums[line.subject.kind, names], line)

    total = Totals()
    for part in sums.values():
        for name, value in asdict(part).items():
            if value is not None:
                setattr(total, name, (getattr(total, name) or 0) + value)
    named = {level for _, names in sums for level, n in zip(levels, names, strict=True) if n}
    shown = levels if by else [level for level in levels if level in named] or levels[:1]
    rows = [
        BillRow({level: names[levels.index(level)] for level in shown}, kind, _rounded(part))
        for (kind, names), part in sums.items()
    ]
    return Bill(
        period=period,
        levels=shown,
        rows=sorted(rows, key=_largest_first),
        total=_rounded(total),
        coverage=watch.coverage(),
        currency=prices.currency if prices else None,
        charges_energy=bool(prices and prices.kwh),
        unpriced=sorted(till.price_list.unpriced),
        unmetered=sorted(till.unmetered),
        unused_prices=till.price_list.unused,
    )


def _reader(level: str) -> Callable[[Subject], str | None] | None:
    if label_key(level):
        return lambda subject: label_cells(dict(subject.labels), [level])[level]
    return None if level == "day" else attrgetter(level)


def _by_day(line: Line, days: Sequence[tuple[str, float, float]]) -> Iterator[tuple[str, Line]]:
    for day, start, end in days[bisect_right(days, line.start, key=lambda one: one[1]) - 1 :]:
        if part := line.between(start, end):
            yield day, part
        if line.end <= end:
            return


class _Till:
    def __init__(self, prices: Prices | None) -> None:
        self._prices = prices
        self.price_list = PriceList(prices)
        self.unmetered: set[str] = set()

    def add(self, totals: Totals, line: Line) -> None:
        subject, hours = line.subject, line.held / 3600
        totals.held_card_hours += hours
        totals.busy_card_hours += line.busy / 3600
        totals.idle_card_hours += line.idle / 3600
        totals.unknown_card_hours += line.unknown / 3600
        totals.estimated_card_hours += line.estimated / 3600
        kwh = (line.joules or 0) / _JOULES_PER_KWH
        if line.joules is None:
            totals.unmetered_card_hours += hours
            self.unmetered.add(subject.model or subject.vendor)
        else:
            totals.energy_kwh = (totals.energy_kwh or 0) + kwh
        is_for_energy_alone = self._prices and not self._prices.card_hour
        price = (
            0 if is_for_energy_alone else self.price_list.per_hour(subject.vendor, subject.model)
        )
        if self._prices is None or price is None:
            totals.unpriced_card_hours += hours
        elif self._prices.card_hour or line.joules is not None:
            totals.cost = (totals.cost or 0) + hours * price + kwh * (self._prices.kwh or 0)


def _rounded(totals: Totals) -> Totals:
    return Totals(**{name: value and round(value, 9) for name, value in asdict(totals).items()})


def _largest_first(row: BillRow) -> tuple[object, ...]:
    size = -(row.totals.cost or 0), -row.totals.held_card_hours
    names = [name or "" for name in row.names.values()]
    return row.names.get("day"), get_args(Kind).index(row.kind), size, names
