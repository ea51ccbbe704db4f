"""`allocations`: requested, limit, allocatable and free, as a tree or as its leaves."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gpucollect._model.sums import Amount
from gpucollect._model.tables import Balance, Demand, Offer
from gpucollect._views.levels import keys_of, label_cells
from gpucollect._views.table import Column, Order, Row, in_order
from gpucollect._views.words import figure, in_unit

LEVELS = ("resource", "node", "card", "namespace", "workload", "pod")
FIGURES = ("requested", "limit", "allocatable", "free")
KEYS = (
    *("resource", "node", *FIGURES, "unit", "scheduled", "notes", "namespace", "pod"),
    "largest_free",
)
_NO_CARD = "(card not known)"


def _shown(key: str, heading: str = "") -> Column:
    def show(row: Row) -> str:
        value = row[key]
        if value == "":  # It does not apply at this level.
            return ""
        text, whole = in_unit(value, row["unit"]), row["allocatable"]
        if key == "requested" and whole:
            return f"({figure(100 * value / whole, 0)}%) {text}"
        return text

    return Column(heading or key.upper(), key, show)


COLUMNS = (
    Column("RESOURCE", "name"),
    *map(_shown, FIGURES),
    _shown("largest_free", "LARGEST"),
    Column("NOTES", "notes"),
)


class Branch(NamedTuple):
    row: dict[str, Any]
    children: "list[Branch]"
    has_capacity: bool


def with_nodes(levels: Sequence[str]) -> list[str]:
    """A card's name is its own only on its node."""
    nested = (own for level in levels for own in (["node", level] if level == "card" else [level]))
    return list(dict.fromkeys(nested))


def keys_for(levels: Iterable[str]) -> list[str]:
    return list(dict.fromkeys((*KEYS, *(key for level in levels for key in keys_of(level)))))


def tree(
    balances: Iterable[Balance],
    levels: Sequence[str],
    labels: Sequence[str],
    orders: Sequence[Order],
) -> list[Branch]:
    """A branch for each resource, followed by one for its pods that wait for a node.

    A row has a value for one of the `labels` if all of its pods have the same.
    """
    branches = []
    for name, unit, offers, demands in balances:
        row = dict.fromkeys(keys_for((*levels, *labels))) | {
            "resource": name,
            "unit": unit,
            "notes": "",
        }
        bound, waiting = [d for d in demands if d.node], [d for d in demands if not d.node]
        if offers:
            own = row | {"name": name, "scheduled": True}
            branches.append(_branch(own, bound, offers, levels[1:], labels, orders, True))
        if waiting:
            own = row | {"name": f"{name} (unscheduled)", "scheduled": False}
            below = [level for level in levels[1:] if level not in ("node", "card")]
            branches.append(_branch(own, waiting, {}, below, labels, orders, False))
    return in_order(branches, orders, lambda branch: branch.row)


def _branch(
    row: dict[str, Any],
    demands: Sequence[Demand],
    offers: Mapping[str, Offer],
    levels: Sequence[str],
    labels: Sequence[str],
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
        "largest_free": _largest([o.largest if o.is_open or row["node"] else 0 for o in present]),
    }
    for label in labels:
        found = {label_cells(demand.labels, [label])[label] for demand in demands}
        row[label] = found.pop() if len(found) == 1 else None
    if not levels:
        return Branch(row, [], has_capacity)
    if levels[0] == "card":
        (offer,) = offers.values()
        cards = [
            _branch(row | own, group, below, levels[1:], labels, orders, has_capacity and has_size)
            for own, group, below, has_size in _cards(offer, demands)
        ]
        return Branch(row, in_order(cards, orders, lambda branch: branch.row), has_capacity)
    level, splits_capacity = levels[0], levels[0] == "node" and has_capacity
    groups: dict[tuple[str, ...], list[Demand]] = defaultdict(list)
    groups |= {(node,): [] for node in offers if splits_capacity}
    keys = keys_of(level)
    for demand in demands:
        cells = demand._asdict() | label_cells(demand.labels, keys)
        groups[tuple(cells[key] or "" for key in keys)].append(demand)
    children = []
    for values, group in sorted(groups.items()):
        own: dict[str, Any] = {key: value or None for key, value in zip(keys, values, strict=True)}
        own |= {"name": _name(own, row), "notes": ""}
        below = {values[0]: offers[values[0]]} if level == "node" else offers
        if level == "node":
            own["notes"] = offers[values[0]].notes
        child = _branch(row | own, group, below, levels[1:], labels, orders, splits_capacity)
        children.append(child)
    return Branch(row, in_order(children, orders, lambda branch: branch.row), has_capacity)


def _cards(
    offer: Offer, demands: Sequence[Demand]
) -> Iterator[tuple[dict[str, Any], Sequence[Demand], dict[str, Offer], bool]]:
    """Each card's cells, demands and offer, and whether it has a size. They add up to the node."""
    for card, own in offer.cards.items():
        on_it = ((one, one.cards[card]) for one in demands if card in one.cards)
        held = [one._replace(requested=part, limit=part) for one, part in on_it if part != 0]
        yield {"card": card, "name": card, "notes": own.notes}, held, {card: own}, True
    rest = [one for one in demands if not one.cards.keys() & offer.cards.keys()]
    if rest or not offer.cards:
        yield {"card": None, "name": _NO_CARD, "notes": ""}, rest, {"": offer}, not offer.cards


def _largest(amounts: Sequence[Amount | None]) -> float | None:
    known = [amount for amount in amounts if amount is not None]
    return _total([max(known)]) if known and len(known) == len(amounts) else None


def _name(own: Row, parent: Row) -> str:
    """What tells this row from its parent, such as `team/train (Deployment)`."""
    kind = f" ({own['workload_kind']})" if own.get("workload_kind") else ""
    fresh = (own[key] or "(none)" for key in own if key != "workload_kind" and not parent[key])
    return ("/".join(fresh) or list(own.values())[-1]) + kind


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
        blanks = {} if branch.has_capacity else {"allocatable": "", "free": "", "largest_free": ""}
        yield branch.row | blanks | {"name": start + branch.row["name"]}
        below = "" if indent is None else indent + marks[2 + is_last]
        yield from drawn(branch.children, marks, below)
