"""`allocations`: requested, limit, allocatable and free, as a tree or as its leaves."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gpucollect._model.sums import Amount
from gpucollect._model.tables import Balance, Demand, Offer
from gpucollect._text import unknown_name
from gpucollect._views.table import Column, Order, Row, in_order
from gpucollect._views.words import figure, rough_size

LEVELS = ("resource", "node", "namespace", "pod")
FIGURES = ("requested", "limit", "allocatable", "free")
KEYS = ("resource", "node", *FIGURES, "unit", "scheduled", "notes", "namespace", "pod")


def _shown(key: str) -> Column:
    def show(row: Row) -> str:
        value = row[key]
        if value == "":  # It does not apply at this level.
            return ""
        text = rough_size(value) if row["unit"] == "bytes" else figure(value, 3)
        text += "%" if row["unit"] == "percent" else ""
        whole = row["allocatable"]
        if key == "requested" and whole:
            return f"({figure(100 * value / whole, 0)}%) {text}"
        return text

    return Column(key.upper(), key, show)


COLUMNS = (Column("RESOURCE", "name"), *map(_shown, FIGURES), Column("NOTES", "notes"))


class Branch(NamedTuple):
    row: dict[str, Any]
    children: "list[Branch]"
    has_capacity: bool


def parse_levels(words: Iterable[str]) -> list[str]:
    """Amounts of different resources cannot be added, so the resource always comes first."""
    levels = [word.lower() for word in words]
    for level in levels:
        if level not in LEVELS:
            raise ValueError(unknown_name("level", level, LEVELS))
    return list(dict.fromkeys(("resource", *levels)))


def tree(
    balances: Iterable[Balance], levels: Sequence[str], orders: Sequence[Order]
) -> list[Branch]:
    """A branch for each resource, followed by one for its pods that wait for a node."""
    branches = []
    for name, unit, offers, demands in balances:
        row = dict.fromkeys(KEYS) | {"resource": name, "unit": unit, "notes": ""}
        bound, waiting = [d for d in demands if d.node], [d for d in demands if not d.node]
        if offers:
            own = row | {"name": name, "scheduled": True}
            branches.append(_branch(own, bound, offers, levels[1:], orders, True))
        if waiting:
            own = row | {"name": f"{name} (unscheduled)", "scheduled": False}
            below = [level for level in levels[1:] if level != "node"]
            branches.append(_branch(own, waiting, {}, below, orders, False))
    return in_order(branches, orders, lambda branch: branch.row)


def _branch(
    row: dict[str, Any],
    demands: Sequence[Demand],
    offers: Mapping[str, Offer],
    levels: Sequence[str],
    orders: Sequence[Order],
    has_capacity: bool,
) -> Branch:
    """`offers` are those of the nodes that this row's pods may be on."""
    # A node that has gone must not hide what the other nodes offer.
    present = [one for one in offers.values() if not one.is_gone] if has_capacity else []
    is_known = all(one.knows_pods for one in offers.values())
    row = row | {
        "requested": _total(demand.requested for demand in demands) if is_known else None,
        "limit": _total(demand.limit for demand in demands) if is_known else None,
        "allocatable": _total(one.allocatable for one in present) if present else None,
        "free": _total(one.free for one in present) if present else None,
    }
    if not levels:
        return Branch(row, [], has_capacity)
    level, splits_capacity = levels[0], levels[0] == "node" and has_capacity
    groups: dict[tuple[str, str], list[Demand]] = defaultdict(list)
    groups |= {("", node): [] for node in offers if splits_capacity}
    for demand in demands:
        groups[demand.namespace if level == "pod" else "", getattr(demand, level)].append(demand)
    children = []
    for (owner, value), group in sorted(groups.items()):
        own, below = {level: value, "name": value, "notes": ""}, offers
        if level == "pod":
            own |= {"namespace": owner, "name": value if row["namespace"] else f"{owner}/{value}"}
        if level == "node":
            own["notes"], below = offers[value].notes, {value: offers[value]}
        children.append(_branch(row | own, group, below, levels[1:], orders, splits_capacity))
    return Branch(row, in_order(children, orders, lambda branch: branch.row), has_capacity)


def _total(amounts: Iterable[Amount | None]) -> float | None:
    total: Amount = 0
    for amount in amounts:
        if amount is None:
            return None
        total += amount
    return int(total) if total.denominator == 1 else float(total)


def leaves(branches: Iterable[Branch], depth: int) -> Iterator[Row]:
    """The rows `depth` levels down, which do not overlap. Waiting pods have no node level."""
    for row, children, _ in branches:
        if children:
            yield from leaves(children, depth - 1)
        elif depth == 1 or not row["scheduled"]:
            yield row


def drawn(
    branches: Sequence[Branch], marks: Sequence[str], indent: str | None = None
) -> Iterator[Row]:
    """`marks` start a child, the last child, and the lines below each of those."""
    for branch in branches:
        is_last = branch is branches[-1]
        start = "" if indent is None else indent + marks[is_last]
        blanks = {} if branch.has_capacity else {"allocatable": "", "free": ""}
        yield branch.row | blanks | {"name": start + branch.row["name"]}
        below = "" if indent is None else indent + marks[2 + is_last]
        yield from drawn(branch.children, marks, below)
