"""`top`: a bar for each card, with its partitions and tenants beneath, in 80 columns."""

import textwrap
from collections.abc import Callable, Iterator
from typing import NamedTuple

from gpucollect._model.groups import Occupancy, Tenancy
from gpucollect._model.snapshot import Snapshot
from gpucollect._text import printable
from gpucollect._views.overview import Sum, Totals, capacity, cards_by_node, holds, totals, trouble
from gpucollect._views.table import UNKNOWN, Row, width_of
from gpucollect._views.words import figure, marked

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


def rows(snapshot: Snapshot) -> Iterator[Row]:
    for node, cards in cards_by_node(snapshot).items():
        for card in cards:
            d, names = card.device, " ".join(tenancy.tenant.name for tenancy in card.tenancies)
            memory = capacity(card), d.memory_allocated_bytes, card.memory_used_bytes
            values = node, d.id, d.vendor, d.model, d.index, *memory, d.utilization_ratio
            yield dict(zip(KEYS, (*values, trouble(d), names), strict=True))


def lines(snapshot: Snapshot, style: Style) -> Iterator[str]:
    nodes = cards_by_node(snapshot)
    if not nodes and any(source.warnings or source.state == "down" for source in snapshot.sources):
        yield "No card could be read."
    elif not nodes:
        yield "No accelerators found. `gpucollect plugins` says why; --demo needs no hardware."
    else:
        legend = " ".join(map("{} {}".format, style.marks, ("used", "allocated", "free")))
        headings = _columns("USED", "ALLOC", "TOTAL", "UTIL")
        yield f"{'Memory in GiB':<{_NAME - 3}}{legend:>{_BAR + 6}} {headings}"
    if len(nodes) > 1:
        whole = totals([card for cards in nodes.values() for card in cards])
        yield style.paint(_heading(f"{len(nodes)} nodes", whole), "cyan")
    for name, cards in nodes.items():
        yield style.paint(_heading(name, totals(cards)), "cyan")
        yield from (line for card in cards for line in _card(card, style))
    for source in snapshot.sources:
        down = [f"down: {source.error}"] if source.state == "down" else []
        for cause in (*down, *source.warnings):
            yield from (style.paint(line, "red") for line in _wrapped(f"{source.name}: {cause}"))


def _heading(name: str, totals: Totals) -> str:
    def total(figures: Sum) -> str:
        return _gib(figures.value) + ("+" if figures.missing and figures.value is not None else "")

    sums = total(totals.used), total(totals.requested), total(totals.capacity)
    count = ", 1 card" if totals.cards == 1 else f", {totals.cards} cards"
    title = _fit(name, _NAME + _BAR + 3 - len(count)).rstrip() + count
    return f"{_fit(title, _NAME + _BAR + 3)} {_columns(*sums, _percent(totals.utilization.value))}"


def _card(card: Occupancy, style: Style) -> Iterator[str]:
    device = card.device
    name = f"{'' if device.index is None else device.index:>2} {device.model or device.id}"
    memory = card.memory_used_bytes, device.memory_allocated_bytes, capacity(card)
    figures = _columns(*map(_gib, memory), _percent(device.utilization_ratio))
    bar = _bar(*memory, style, is_open=not device.closed)
    yield f"{_fit(name, _NAME)} [{bar}] {figures}"
    yield from (style.paint(line, "red") for line in _wrapped(trouble(device) or "", "   "))
    for part in device.partitions:
        name = f"   {part.profile or 'partition'} {part.id}"
        sizes = _gib(part.memory_used_bytes), "", _gib(part.memory_total_bytes)
        yield f"{_fit(name, _NAME + _BAR + 3)} {_columns(*sizes, _percent(part.utilization_ratio))}"
        yield from (_tenant(one, "     ") for one in card.tenancies if one.partition is part)
    yield from (_tenant(one, "   ") for one in card.tenancies if one.partition is None)


def _tenant(tenancy: Tenancy, indent: str) -> str:
    row, held = tenancy.usage, tenancy.allocation
    methods = dict.fromkeys((row.memory_method, row.utilization_method))
    method = "/".join(name[: 12 if len(methods) == 1 else 4] for name in methods)
    used = marked(_gib(row.memory_bytes), row.memory_method)
    busy = marked(_percent(row.utilization_ratio), row.utilization_method)
    requested = "-" if holds(tenancy) is False else _gib(held.memory_bytes if held else None)
    name = _fit(indent + row.tenant.name, _NAME + _BAR + 3 - 13)
    return f"{name} {method:>12} {_columns(used, requested, '', busy)}"


def _bar(
    used: int | None, allocated: int | None, size: int | None, style: Style, *, is_open: bool
) -> str:
    for_used, for_allocated, for_free, for_unknown = tuple(style.marks)
    if not size:
        return for_unknown * _BAR

    def cells(count: int | None) -> int:
        return min(max(round(_BAR * count / size), 1), _BAR) if count else 0

    first, second = cells(used), max(cells(allocated) - cells(used), 0)
    rest = for_unknown if used is None else for_free if is_open and allocated is not None else " "
    bar = style.paint(for_used * first, "green") + style.paint(for_allocated * second, "yellow")
    return bar + rest * (_BAR - first - second)


def _columns(*cells: str) -> str:
    return "{:>8}{:>8}{:>8}{:>6}".format(*cells)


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
