"""Work on a cluster node by node, and not again on a node whose records are as they were."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import msgspec
from msgspec.structs import replace

from gpucollect._ledger.report import Report
from gpucollect._model.records import Reading

Part = TypeVar("Part")

_LISTS = "devices", "allocations", "unrecognized", "supplies", "usage", "pods", "jobs"


class ByNode(Generic[Part]):
    """Remembers what came of each node's reports, from one collection to the next."""

    def __init__(self) -> None:
        self._known: dict[tuple[object, ...], Part] = {}

    def parts(
        self,
        reports: Sequence[Report],
        work: Callable[[Sequence[Report]], Part],
        is_lasting: Callable[[Part], bool],
    ) -> list[Part]:
        """What `work` makes of each node, in the order of their names."""
        known, self._known = self._known, {}
        if not _is_divisible(reports):
            return [work(reports)]
        parts = []
        for name, own in _divided(reports):
            # Records are equal even if details such as a UID differ, so their bytes are compared.
            key = name, hash(msgspec.msgpack.encode([(r.active, r.reading) for r in own]))
            parts.append(known.pop(key, None) or work(own))
            if is_lasting(parts[-1]):
                self._known[key] = parts[-1]
        return parts


def _is_divisible(reports: Sequence[Report]) -> bool:
    """Not if a record may be of any node, or needs another node's records to be understood."""
    readings = [report.reading for report in reports]
    lists = (getattr(reading, field) or () for reading in readings for field in _LISTS)
    if any(None in {record.node for record in records} for records in lists):
        return False
    # Whether these name a device depends on whether their scheduler knows any pod at all.
    if any(held.uncertain for reading in readings for held in reading.allocations or ()):
        return False
    # An agent that has its node's name wrong still has its pods' UIDs right.
    usage = (row for reading in readings for row in reading.usage)
    unnamed = {row.node for row in usage if row.tenant.pod and not row.tenant.namespace}
    with_pods = {pod.node for reading in readings for pod in reading.pods if pod.uids}
    return not with_pods or unnamed <= with_pods.union(*(one.nodes or () for one in readings))


def _divided(reports: Sequence[Report]) -> Iterator[tuple[str, list[Report]]]:
    sources = [(r, _lists_by_node(r.reading), set(r.reading.nodes or ())) for r in reports]
    blanks = [_without_records(report.reading) for report in reports]
    for name in sorted({name for _, lists, _ in sources for name in lists}):
        own = []
        for (report, lists, covered), blank in zip(sources, blanks, strict=True):
            fields: dict[str, Any] = {f: tuple(one) for f, one in lists.get(name, {}).items()}
            fields |= {"nodes": (name,)} if name in covered else {}
            own.append(replace(report, reading=replace(blank, **fields)))
        yield name, own


def _lists_by_node(reading: Reading) -> dict[str, dict[str, list[object]]]:
    lists: dict[str, dict[str, list[object]]] = defaultdict(lambda: defaultdict(list))
    for field in _LISTS:
        for record in getattr(reading, field) or ():
            lists[record.node][field].append(record)
    return lists


def _without_records(reading: Reading) -> Reading:
    """What the source says of itself. One name in `nodes` still shows that it lists its nodes."""
    emptied: dict[str, Any] = {f: () for f in _LISTS if getattr(reading, f) is not None}
    nodes = reading.nodes and reading.nodes[:1]
    return replace(reading, **emptied, nodes=nodes, equipped_nodes=(), warnings=(), problems=())
