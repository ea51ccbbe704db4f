"""Rows as a table, JSON or CSV. All three show the same rows, and none lets a name act."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from gpucollect._text import printable, unknown_name

Row = Mapping[str, Any]
Item = TypeVar("Item")

UNKNOWN = "n/a"
_TREE_MARKS = "├└─│ "
_FORMULA_STARTS = ("=", "+", "-", "@")


class Column(NamedTuple):
    heading: str
    key: str
    """What it shows, and is sorted by."""
    show: Callable[[Row], str] | None = None
    """For a figure. Without it the column is text."""

    def cell(self, row: Row) -> str:
        if row[self.key] is None:
            return UNKNOWN if self.show else "-"
        return printable(self.show(row) if self.show else str(row[self.key]))


class Order(NamedTuple):
    key: str
    descending: bool


def width_of(text: str) -> int:
    if text.isascii() or text.lstrip(_TREE_MARKS).isascii():
        return len(text)
    visible = (char for char in text if not unicodedata.combining(char))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in visible)


def parse_order(
    text: str, columns: Sequence[Column], keys: Iterable[str], numbers: Collection[str] = ()
) -> list[Order]:
    """`COLUMN[:asc|:desc]`, several with commas between. Figures run down, and text runs up."""
    known = {name: Order(name, name in numbers) for name in keys}
    for column in columns:
        known |= dict.fromkeys((column.heading, column.key), Order(column.key, bool(column.show)))
    folded = {name.lower(): order for name, order in known.items()}
    orders = []
    for term in filter(str.strip, text.split(",")):
        # A label's key has a colon of its own.
        name, *words = re.sub(r"(?<!label):", " ", term, flags=re.IGNORECASE).split() or [term]
        direction = " ".join(words).lower()
        if name.lower() not in folded:
            raise ValueError(unknown_name("column", name, known))
        if direction not in ("", "asc", "desc"):
            raise ValueError(f"{term!r} must look like {name}, {name}:asc or {name}:desc")
        order = known.get(name) or folded[name.lower()]
        orders.append(order._replace(descending=direction == "desc") if direction else order)
    return orders


def in_order(
    items: Iterable[Item], orders: Sequence[Order], row: Callable[[Item], Row]
) -> list[Item]:
    """Unknown values come last in either direction."""
    result = list(items)
    for key, descending in reversed(orders):
        known = [item for item in result if row(item)[key] is not None]
        known.sort(key=lambda item: row(item)[key], reverse=descending)
        result = known + [item for item in result if row(item)[key] is None]
    return result


def as_table(rows: Iterable[Row], columns: Sequence[Column]) -> Iterator[str]:
    headings = [printable(column.heading) for column in columns]
    lines = [headings, *([c.cell(row) for c in columns] for row in rows)]
    widths = [max(map(width_of, cells)) for cells in zip(*lines, strict=True)]
    for cells in lines:
        gaps = (" " * (width - width_of(cell)) for cell, width in zip(cells, widths, strict=True))
        padded = zip(columns, cells, gaps, strict=True)
        yield "  ".join(gap + cell if c.show else cell + gap for c, cell, gap in padded).rstrip()


def as_json(rows: Iterable[Row], about: Row | None = None) -> str:
    """A row to a line. Everything outside ASCII is escaped, control characters among it."""
    lines = ",".join(f"\n  {json.dumps(row)}" for row in rows)
    return json.dumps({"version": 1, **(about or {})})[:-1] + ', "rows": [' + lines + "\n]}\n"


def as_csv(rows: Iterable[Row], keys: Sequence[str]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_inert, keys))
    writer.writerows([_inert(row[key]) for key in keys] for row in rows)
    return text.getvalue()


def _inert(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    text = printable(value)
    # Some spreadsheets start a new cell at a semicolon.
    pieces = (f"'{p}" if p.lstrip(' "').startswith(_FORMULA_STARTS) else p for p in text.split(";"))
    return ";".join(pieces)
