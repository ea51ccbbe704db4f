"""`allocations`: requested, limit, allocatable and free, as a tree or as its leaves."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from gpucollect._kube.contents import Contents
from gpucollect._kube.objects import Node
from gpucollect._kube.scheduler.demand import Choice, Demand, market_of
from gpucollect._kube.scheduler.dra_demand import add_dra
from gpucollect._kube.selector import Labels
from gpucollect._model.sums import Amount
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


class Allocations:
    def __init__(
        self,
        contents: Contents,
        choice: Choice,
        namespaces: Collection[str],
        selects_node: Callable[[Labels], bool] | None,
    ) -> None:
        if selects_node and not contents.nodes:
            raise ValueError("-l chooses by the nodes' labels, and no nodes are known")
        market = market_of(contents, choice.catalogue, choice.may_show)
        accelerators = {name for name in market.units if choice.catalogue[name]}
        accelerators |= add_dra(market, contents)
        self._resources, unmatched = choice.among(set(market.units), accelerators)
        self.warnings = market.warnings + [f"no resource matches {word!r}" for word in unmatched]
        self._units, self._nodes = market.units, contents.nodes
        if selects_node and not any(selects_node(n.metadata.labels) for n in self._nodes.values()):
            self.warnings.append("no node matches -l")

        def is_chosen(node: str | None) -> bool:
            known = contents.nodes.get(node or "")
            return selects_node is None or bool(known and selects_node(known.metadata.labels))

        self._offers: dict[str, dict[str, Amount | None]] = defaultdict(dict)
        self._taken: dict[tuple[str, str], list[Amount | None]] = defaultdict(list)
        self._demands: dict[str, list[Demand]] = defaultdict(list)
        self._knows_all = contents.has_all_pods
        self._knows_some = bool(contents.pods) or not contents.errors
        for (resource, node), amount in market.offers.items():
            if is_chosen(node):
                self._offers[resource][node] = amount
        for demand in (d for d in market.demands if d.node is None or is_chosen(d.node)):
            if demand.node:
                self._offers[demand.resource].setdefault(demand.node, None)
                self._taken[demand.resource, demand.node].append(demand.requested)
            if not namespaces or demand.namespace in namespaces:
                self._demands[demand.resource].append(demand)

    def tree(self, levels: Sequence[str], orders: Sequence[Order]) -> list[Branch]:
        """A branch for each resource, followed by one for its pods that wait for a node."""
        branches = []
        for name in sorted(self._resources):
            row = dict.fromkeys(KEYS) | {"resource": name, "unit": self._units[name], "notes": ""}
            for is_bound in (True, False):
                demands = [d for d in self._demands[name] if (d.node is not None) == is_bound]
                nodes = list(self._offers[name]) if is_bound else None
                below = [level for level in levels[1:] if is_bound or level != "node"]
                label = name if is_bound else f"{name} (unscheduled)"
                if demands or nodes:
                    own = row | {"name": label, "scheduled": is_bound}
                    branches.append(self._branch(own, demands, nodes, below, orders))
        return in_order(branches, orders, lambda branch: branch.row)

    def _branch(
        self,
        row: dict[str, Any],
        demands: Sequence[Demand],
        nodes: Sequence[str] | None,
        levels: Sequence[str],
        orders: Sequence[Order],
    ) -> Branch:
        """`nodes` are those whose capacity belongs to this row, if any does."""
        row = row | self._figures(row["resource"], demands, nodes)
        if not levels:
            return Branch(row, [], nodes is not None)
        level, groups = levels[0], defaultdict(list)
        for demand in demands:
            owner = demand.namespace if level == "pod" else ""
            groups[owner, getattr(demand, level)].append(demand)
        splits_capacity = level == "node" and nodes is not None
        keys = {*groups, *(("", node) for node in nodes or () if splits_capacity)}
        children = []
        for owner, value in sorted(keys):
            own = {level: value, "name": value, "notes": ""}
            if level == "pod":
                own |= {
                    "namespace": owner,
                    "name": value if row["namespace"] else f"{owner}/{value}",
                }
            if level == "node" and self._nodes:
                own["notes"] = notes_on(self._nodes[value]) if value in self._nodes else "not found"
            below = [value] if splits_capacity else None
            children.append(
                self._branch(row | own, groups[owner, value], below, levels[1:], orders)
            )
        return Branch(row, in_order(children, orders, lambda branch: branch.row), nodes is not None)

    def _figures(
        self, resource: str, demands: Sequence[Demand], nodes: Sequence[str] | None
    ) -> dict[str, float | None]:
        # Pods outlive their node for a while, and must not hide what the other nodes offer.
        offers = self._offers[resource]
        nodes = [n for n in nodes or () if n in self._nodes or offers[n] is not None] or nodes
        return {
            "requested": _total(d.requested for d in demands) if self._knows_some else None,
            "limit": _total(d.limit for d in demands) if self._knows_some else None,
            "allocatable": _total(offers[n] for n in nodes) if nodes else None,
            "free": _total(self._free(resource, node) for node in nodes) if nodes else None,
        }

    def _free(self, resource: str, node: str) -> Amount | None:
        """Every namespace's pods count here, whichever are shown."""
        offered, taken = self._offers[resource][node], self._taken[resource, node]
        if offered is None or None in taken or not self._knows_all:
            return None
        return max(offered - sum(filter(None, taken)), 0)


def notes_on(node: Node) -> str:
    """Why what is free there may not be schedulable."""
    is_down = any(c.type == "Ready" and str(c.status) != "True" for c in node.status.conditions)
    taints = [
        f"{taint.key}={taint.value}".removesuffix("=") + f":{taint.effect}"
        for taint in node.spec.taints
        if not (node.spec.unschedulable and taint.key == "node.kubernetes.io/unschedulable")
    ]
    notes = ["cordoned"] * node.spec.unschedulable + ["not ready"] * is_down
    return ", ".join(notes + [f"tainted {' '.join(taints)}"] * bool(taints))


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
        yield from drawn(
            branch.children, marks, "" if indent is None else indent + marks[2 + is_last]
        )
