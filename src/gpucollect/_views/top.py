"""`top`: a bar for each card, with its partitions, tenants and processes beneath."""

import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from gpucollect._model.groups import Occupancy, Tenancy
from gpucollect._model.records import Process
from gpucollect._model.snapshot import Snapshot
from gpucollect._model.tables import Description
from gpucollect._text import printable
from gpucollect._views.overview import (
    Sum,
    Totals,
    capacity,
    cards_by_node,
    holds,
    state,
    totals,
    trouble,
)
from gpucollect._views.table import UNKNOWN, Row, width_of
from gpucollect._views.words import ailment, figure, marked

KEYS = (
    *("node", "device_uuid", "vendor", "model", "index", "memory_total_bytes"),
    *("memory_allocated_bytes", "memory_used_bytes", "utilization_ratio", "trouble", "consumers"),
    *("temperature_celsius", "power_watts", "conditions"),
)
WIDTH = 80
_BAR = 20
_FIGURES = 34
_LONGEST_USER = 12
_METHOD = 12
_GIB = 1 << 30
_COLOURS = {"critical": "red", "warning": "yellow", "info": "cyan"}


class Style(NamedTuple):
    marks: str
    """Used, allocated but not used, free, and unknown."""
    paint: Callable[[str, str], str]
    """Takes a text and a colour's name."""
    width: int = WIDTH


def rows(snapshot: Snapshot) -> Iterator[Row]:
    for node, cards in cards_by_node(snapshot).items():
        for card in cards:
            d, tenants = card.device, " ".join(tenancy.name for tenancy in card.tenancies)
            memory = capacity(card), d.memory_allocated_bytes, card.memory_used_bytes
            what = node, d.id, d.vendor, d.model, d.index
            rest = d.utilization_ratio, trouble(d), tenants, d.temperature_celsius, d.power_watts
            codes = " ".join(dict.fromkeys(one.code for one in d.conditions))
            yield dict(zip(KEYS, (*what, *memory, *rest, codes), strict=True))


class Screen:
    """`names` has what to call a node, where that is not the snapshot's name for it."""

    def __init__(
        self, style: Style, names: Mapping[str, str], processes: Mapping[int, Description]
    ) -> None:
        self._style, self._names, self._processes = style, names, processes
        self._left = style.width - _FIGURES

    def lines(self, snapshot: Snapshot) -> Iterator[str]:
        nodes, paint = cards_by_node(snapshot), self._style.paint
        if not nodes and any(one.warnings or one.state == "down" for one in snapshot.sources):
            yield "No card could be read."
        elif not nodes:
            yield "No accelerators found. `gpucollect plugins` says why; --demo needs no hardware."
        else:
            legend = " ".join(map("{} {}".format, self._style.marks, ("used", "allocated", "free")))
            title = f"Memory in GiB{legend:>{self._left - 13}}"
            yield self._line(title, "USED", "ALLOC", "TOTAL", "UTIL", "TEMP", "POWER")
        unread = len(snapshot.unread_nodes)
        if nodes and len(nodes) + unread > 1:
            whole = totals([card for cards in nodes.values() for card in cards])
            count = f"{len(nodes)} of {len(nodes) + unread}" if unread else len(nodes)
            yield paint(self._heading(f"{count} nodes", whole, lacks_nodes=unread > 0), "cyan")
        for name, cards in nodes.items():
            yield paint(self._heading(self._names.get(name, name), totals(cards)), "cyan")
            yield from (line for card in cards for line in self._card(card))
        for source in snapshot.sources:
            down = [f"down: {source.error}"] if source.state == "down" else []
            for cause in (*down, *source.warnings):
                yield from self._notice(f"{source.name}: {cause}")

    def _line(self, name: str, *cells: str) -> str:
        return (_fit(name, self._left) + _columns(*cells)).rstrip()

    def _notice(self, text: str, indent: str = "", colour: str = "red") -> list[str]:
        text = printable(text)
        width = self._style.width // (1 if width_of(text) == len(text) else 2)
        lines = textwrap.wrap(text, width, initial_indent=indent, subsequent_indent=indent + "  ")
        return [self._style.paint(line, colour) for line in lines]

    def _heading(self, name: str, totals: Totals, *, lacks_nodes: bool = False) -> str:
        def total(figures: Sum) -> str:
            is_partial = (figures.missing or lacks_nodes) and figures.value is not None
            return _gib(figures.value) + ("+" if is_partial else "")

        sums = total(totals.used), total(totals.requested), total(totals.capacity)
        count = ", 1 card" if totals.cards == 1 else f", {totals.cards} cards"
        title = _fit(name, self._left - len(count)).rstrip() + count
        return self._line(title, *sums, _percent(totals.utilization.value))

    def _card(self, card: Occupancy) -> Iterator[str]:
        device, room = card.device, self._left - _BAR - 3
        name, number = device.model or device.id, "" if device.index is None else device.index
        if len(name) + 3 > room and name.lower().startswith(f"{device.vendor} "):
            name = name.partition(" ")[2]
        memory = card.memory_used_bytes, device.memory_allocated_bytes, capacity(card)
        sensors = _whole(device.temperature_celsius, "C"), _whole(device.power_watts, "W")
        figures = _columns(*map(_gib, memory), _percent(device.utilization_ratio), *sensors)
        bar = _bar(*memory, self._style, is_open=not device.closed)
        yield f"{_fit(f'{number:>2} {name}', room)} [{bar}]{figures}"
        yield from self._notice(state(device) or "", "   ")
        for one in device.conditions:
            yield from self._notice(f"! {ailment(one)}", "   ", _COLOURS[one.severity])
        for part in (*device.partitions, None):
            if part:
                sizes = _gib(part.memory_used_bytes), "", _gib(part.memory_total_bytes)
                title = f"   {part.profile or 'partition'} {part.id}"
                yield self._line(title, *sizes, _percent(part.utilization_ratio))
            for tenancy in (one for one in card.tenancies if one.partition is part):
                yield from self._tenant(tenancy, "     " if part else "   ")
        yield from (self._process(one, "   ") for one in device.processes or () if not one.tenant)

    def _tenant(self, tenancy: Tenancy, indent: str) -> Iterator[str]:
        row, held = tenancy.usage, tenancy.allocation
        methods = dict.fromkeys((row.utilization_method, row.memory_method))
        method = "/".join(name[: _METHOD if len(methods) == 1 else 4] for name in methods)
        used = marked(_gib(row.memory_bytes), row.memory_method)
        busy = marked(_percent(row.utilization_ratio), row.utilization_method)
        allocated = "-" if holds(tenancy) is False else _gib(held.memory_bytes if held else None)
        owner = f" ({tenancy.job.user})" if tenancy.job and tenancy.job.user else ""
        name = _fit(indent + tenancy.name + owner, self._left - _METHOD - 1)
        yield self._line(f"{name} {method:>{_METHOD}}", used, allocated, "", busy)
        own = (process for process in tenancy.processes if process.pid in self._processes)
        yield from (self._process(process, indent + "  ") for process in own)

    def _process(self, process: Process, indent: str) -> str:
        user, command = self._processes.get(process.pid) or Description("", "")
        program, space, arguments = command.partition(" ")
        command = "has ended" if process.exited else program.rpartition("/")[2] + space + arguments
        user = user if len(user) <= _LONGEST_USER else f"{user[: _LONGEST_USER - 2]}.."
        text = printable(indent + " ".join(filter(None, (f"pid {process.pid}", user, command))))
        while width_of(text) > self._left:  # A command's start says the most.
            text = text[: min(len(text), self._left + 1) - 3] + ".."
        busy = _percent(process.utilization_ratio)
        return self._line(text, _gib(process.memory_bytes), "", "", busy)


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
    widths = 5, 5, 5, 4, 4, 5
    return "".join(f" {cell:>{width}}" for cell, width in zip(cells, widths, strict=False))


def _whole(value: float | None, unit: str) -> str:
    return UNKNOWN if value is None else f"{value:.0f}{unit}"


def _gib(count: float | None) -> str:
    if count is None:
        return UNKNOWN
    if count >= 10_000 * _GIB:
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
