"""`waste`: what could be given back, and for whom no advice can be given."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import asdict

from gpucollect._model.bill import Finding, Waste
from gpucollect._text import one_line, some
from gpucollect._views.report import amount, coverage_note, unused_prices_note
from gpucollect._views.table import Column, Row, as_table
from gpucollect._views.words import figure, rough_size

KEYS = Finding.__struct_fields__
_UNITS = ("d", 86400), ("h", 3600), ("min", 60), ("s", 1)


def _finding(row: Row) -> str:
    if row["kind"] == "idle":
        seconds = row["idle_seconds"]
        unit, size = next(one for one in _UNITS if seconds >= 2 * one[1] or one[1] == 1)
        return f"idle for {figure(seconds / size, 1)} {unit}"
    sizes = row["peak_memory_bytes"], row["memory_allocated_bytes"]
    memory = " of ".join(map(rough_size, sizes))
    held = row["compute_allocated_ratio"]
    compute = f"{row['peak_utilization_ratio']:.0%}" + (f" of {held:.0%}" if held else "")
    return f"peak {memory}, {compute}"


def table(waste: Waste) -> Iterator[str]:
    rows = [asdict(one) for one in waste.findings if one.kind != "no-advice"]
    columns = [
        Column("HOLDER", "name"),
        Column("CARDS", "cards_held", lambda row: figure(row["cards_held"])),
        Column("FINDING", "finding"),
        Column("WOULD DO", "request"),
        Column("CARD-HOURS", "card_hours", lambda row: amount(row["card_hours"])),
    ]
    if waste.currency is not None:
        heading = one_line(f"COST {waste.currency}")
        columns.append(Column(heading, "cost", lambda row: amount(row["cost"], 2)))
    if rows:
        return as_table((row | {"finding": _finding(row)} for row in rows), columns)
    return iter(["Nothing is known to be idle or too large."])


def notes(waste: Waste) -> Iterator[str]:
    yield coverage_note(waste.coverage)
    refused = defaultdict(list)
    for finding in waste.findings:
        if finding.reason:
            refused[finding.reason].append(finding.name)
    for reason, names in refused.items():
        yield f"No advice where {reason}: {some(names, 3)}."
    if waste.unpriced:
        yield f"No price for {some(waste.unpriced, 20)}, so those rows come after the others."
    yield from unused_prices_note(waste.unused_prices)
