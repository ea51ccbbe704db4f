"""`top`: a bar for each card, with its partitions and tenants beneath, in 80 columns."""

import textwrap
from collections.abc import Callable, Iterator
from typing import NamedTuple

from gpucollect._text import printable
from gpucollect._views.overview import CardSummary, Consumer, Overview, Sum, Totals
from gpucollect._views.table import UNKNOWN, Row, width_of
from gpucollect._views.words import figure

KEYS = (
    *("node", "device_uuid", "vendor", "model", "index", "memory_total_bytes"),
    *("memory_allocated_bytes", "memory_used_bytes", "utilization_ratio", "trouble", "consumers"),
)
WIDTH = 80
_BAR = 20
_NAME = 26
_GIB = 1 << 30


class Style(NamedTuple):
    marks: str
    """Used, allocated but not used, free, and unknown."""
    paint: Callable[[str, str], str]
    """Takes a text and a colour's name."""


def rows(overview: Overview) -> Iterator[Row]:
    for node in overview.nodes:
        for c in node.cards:
            names = " ".join(consumer.name for consumer in c.consumers)
            figures = c.capacity, c.requested, c.used, c.utilization, c.trouble, names
            yield dict(
                zip(KEYS, (node.name, c.id, c.vendor, c.model, c.index, *figures), strict=True)
            )


def lines(overview: Overview, style: Style) -> Iterator[str]:
    if not overview.nodes and any(s.warnings or s.state == "down" for s in overview.sources):
        yield "No card could be read."
    elif not overview.nodes:
        yield "No accelerators found. `gpucollect plugins` says why; --demo needs no hardware."
    else:
        legend = " ".join(map("{} {}".format, style.marks, ("used", "allocated", "free")))
        headings = _columns("USED", "ALLOC", "TOTAL", "UTIL")
        yield f"{'Memory in GiB':<{_NAME - 3}}{legend:>{_BAR + 6}} {headings}"
    if len(overview.nodes) > 1:
        yield style.paint(_heading(f"{len(overview.nodes)} nodes", overview.totals), "cyan")
    for node in overview.nodes:
        yield style.paint(_heading(node.name, node.totals), "cyan")
        for card in node.cards:
            yield from _card(card, style)
    for source in overview.sources:
        causes = [f"down: {source.error}"] * (source.state == "down") + list(source.warnings)
        for cause in causes:
            yield from (style.paint(line, "red") for line in _wrapped(f"{source.name}: {cause}"))


def _heading(name: str, totals: Totals) -> str:
    def total(figures: Sum) -> str:
        return _gib(figures.value) + "+" * bool(figures.missing and figures.value is not None)

    sums = total(totals.used), total(totals.requested), total(totals.capacity)
    count = f", {totals.cards} card" + "s" * (totals.cards != 1)
    title = _fit(name, _NAME + _BAR + 3 - len(count)).rstrip() + count
    return f"{_fit(title, _NAME + _BAR + 3)} {_columns(*sums, _percent(totals.utilization.value))}"


def _card(card: CardSummary, style: Style) -> Iterator[str]:
    name = f"{'' if card.index is None else card.index:>2} {card.model or card.id}"
    figures = _gib(card.used), _gib(card.requested), _gib(card.capacity), _percent(card.utilization)
    yield f"{_fit(name, _NAME)} [{_bar(card, style)}] {_columns(*figures)}"
    if card.trouble:
        yield from (style.paint(line, "red") for line in _wrapped(card.trouble, "   "))
    for part in card.partitions:
        name = f"   {part.profile or 'partition'} {part.id}"
        sizes = _gib(part.memory_used_bytes), "", _gib(part.memory_total_bytes)
        yield f"{_fit(name, _NAME + _BAR + 3)} {_columns(*sizes, _percent(part.utilization_ratio))}"
        yield from (_consumer(c, "     ") for c in card.consumers if c.partition == part.id)
    parts = {part.id for part in card.partitions}
    yield from (_consumer(c, "   ") for c in card.consumers if c.partition not in parts)


def _consumer(consumer: Consumer, indent: str) -> str:
    methods = dict.fromkeys((consumer.memory_method, consumer.utilization_method))
    method = "/".join(name[: 12 if len(methods) == 1 else 4] for name in methods)
    used = _gib(consumer.used) + "*" * (consumer.memory_method == "fallback")
    busy = _percent(consumer.utilization) + "*" * (consumer.utilization_method == "fallback")
    requested = "-" if consumer.holds is False else _gib(consumer.requested)
    name = _fit(indent + consumer.name, _NAME + _BAR + 3 - 13)
    return f"{name} {method:>12} {_columns(used, requested, '', busy)}"


def _bar(card: CardSummary, style: Style) -> str:
    if not card.capacity:
        return style.marks[3] * _BAR

    def cells(count: int | None) -> int:
        return min(max(round(_BAR * count / (card.capacity or 1)), 1), _BAR) if count else 0

    used = cells(card.used)
    allocated = max(cells(card.requested) - used, 0)
    mark = (
        style.marks[3] if card.used is None else " " if card.requested is None else style.marks[2]
    )
    rest = mark * (_BAR - used - allocated)
    return (
        style.paint(style.marks[0] * used, "green")
        + style.paint(style.marks[1] * allocated, "yellow")
        + rest
    )


def _columns(used: str, allocated: str, total: str, busy: str) -> str:
    return f"{used:>8}{allocated:>8}{total:>8}{busy:>6}"


def _gib(count: float | None) -> str:
    if count is None:
        return UNKNOWN
    if count >= 100_000 * _GIB:
        return f"{count / _GIB / 1000:.0f}k"
    return figure(count / _GIB, 1 if count < 1000 * _GIB else 0)


def _percent(ratio: float | None) -> str:
    return UNKNOWN if ratio is None else f"{figure(100 * ratio, 0)}%"


def _fit(text: str, width: int) -> str:
    """Names tend to differ at their ends, so it is the middle that goes."""
    text = printable(text)
    if width_of(text) > width:
        head, tail = text[: width // 2], text[-(width // 2) :]
        while width_of(head + tail) > width - 2:
            head, tail = (head[:-1], tail) if len(head) > len(tail) else (head, tail[1:])
        text = f"{head}..{tail}"
    return text + " " * (width - width_of(text))


def _wrapped(text: str, indent: str = "") -> list[str]:
    text = printable(text)
    width = WIDTH if width_of(text) == len(text) else WIDTH // 2
    return textwrap.wrap(text, width, initial_indent=indent, subsequent_indent=indent + "  ")
