"""Gather what every source says about each device into one entry."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple, TypeVar

from msgspec.structs import asdict, replace

from gpucollect._ledger.conditions import distinct
from gpucollect._ledger.report import Report
from gpucollect._model.records import Allocation, Device, Reading, Usage
from gpucollect._plugins.specs import Estimate

Row = TypeVar("Row", Allocation, Usage)

_UNKNOWN_VENDOR = "unknown"
_MEMORY = ("memory_total_bytes", "memory_used_bytes")
_READ_FIRST = {True: 0, False: 1, None: 2}


@dataclass
class JoinedDevice:
    device: Device
    reader: Report | None
    """The source that read the device, or that should have."""
    was_read: bool
    estimate: Estimate | None
    allocations: list[Allocation] = field(default_factory=list)
    measured: list[Usage] = field(default_factory=list)

    @property
    def group(self) -> tuple[str | None, str]:
        return self.device.node, self.device.vendor

    @property
    def is_relayed(self) -> bool:
        """Another gpucollect read it, and has seen processes that do not reach us."""
        return self.reader is not None and self.reader.spec.role == "relay"

    @property
    def is_scheduled(self) -> bool:
        return bool(self.allocations) or self.device.memory_allocatable_bytes is not None


class _Record(NamedTuple):
    device: Device
    reader: Report | None
    """`None` if the source only lists the device."""
    order: int

    @property
    def names(self) -> tuple[str, ...]:
        return self.device.id, *self.device.aliases

    @property
    def rank(self) -> tuple[int, ...]:
        return _READ_FIRST[self.device.up], *self.naming_rank

    @property
    def yields_id(self) -> bool:
        return self.reader is not None and self.reader.spec.yields_ids

    @property
    def naming_rank(self) -> tuple[int, ...]:
        return 2 if self.reader is None else self.reader.spec.second_hand, self.order


def join(reports: Sequence[Report], node: str) -> list[JoinedDevice]:
    """One entry for each device that any source reads, lists or allocates."""
    joiner = _Joiner(reports, node)
    for records in _same_devices(reports, node):
        joiner.add(records)
    for report in sorted(reports, key=lambda report: report.spec.second_hand):
        joiner.add_rows(report.reading.allocations or (), lambda entry: entry.allocations)
    for report in reports:
        # A tenant must not be able to conjure up a device.
        rows = (row for row in report.reading.usage if not row.self_reported or joiner.has(row))
        joiner.add_rows(rows, lambda entry: entry.measured)
    return sorted(joiner.joined, key=lambda a: (a.device.node, a.device.vendor, a.device.id))


def _same_devices(reports: Sequence[Report], node: str) -> Iterable[list[_Record]]:
    """Records that share a name on a node, directly or through a third record."""
    groups: dict[tuple[str, str], list[_Record]] = {}
    listed = ((device, report) for report in reports for device in _distinct(report.reading))
    for order, (device, report) in enumerate(listed):
        record = _Record(device, None if device.up is None else report, order)
        home = device.node or node
        met = {other.order: other for n in record.names for other in groups.get((home, n), ())}
        group = [*met.values(), record]
        groups |= {(home, name): group for member in group for name in member.names}
    return {id(group): group for group in groups.values()}.values()


def _distinct(reading: Reading) -> Iterator[Device]:
    """Two devices that one source reads are two, even with one serial number between them."""
    read = (device for device in reading.devices if device.up is not None)
    uses = Counter((d.node, name) for d in read for name in {d.id, *d.aliases})
    for device in reading.devices:
        own = tuple(alias for alias in device.aliases if uses[device.node, alias] < 2)
        yield device if device.up is None or own == device.aliases else replace(device, aliases=own)


class _Joiner:
    def __init__(self, reports: Sequence[Report], node: str) -> None:
        self.joined: list[JoinedDevice] = []
        self._node = node
        self._by_name: dict[tuple[str, str], JoinedDevice] = {}
        ranked = sorted(reports, key=lambda report: report.spec.second_hand)
        self._readers = {r.spec.vendor: r for r in reversed(ranked) if r.active and r.spec.vendor}

    def add(self, records: Sequence[_Record]) -> JoinedDevice:
        """Make the entry of one device, from every source's record of it."""
        ranked = sorted(records, key=lambda record: record.rank)
        # Its series keep their name while the source that named it cannot read it.
        namer = min(ranked, key=lambda record: (record.yields_id, record.naming_rank)).device
        names = dict.fromkeys(name for record in ranked for name in record.names)
        merged = reduce(_merge, (record.device for record in ranked))
        device = replace(
            merged,
            id=namer.id,
            index=merged.index if namer.index is None else namer.index,
            node=namer.node or self._node,
            aliases=tuple(name for name in names if name != namer.id),
        )
        readers = [record.reader for record in ranked if record.reader]
        entry = self._open(device, readers[0] if readers else None)
        entry.estimate = next((r.spec.estimate for r in readers if r.spec.estimate), entry.estimate)
        self._by_name |= {(namer.node or self._node, name): entry for name in names}
        return entry

    def add_rows(self, rows: Iterable[Row], column: Callable[[JoinedDevice], list[Row]]) -> None:
        """One source's rows add up. A later source's rows for the same tenant are left out."""
        placed = [(column(self._find(row.device_id, row)), row) for row in rows if row.device_id]
        fresh = [(into, row) for into, row in placed if all(r.tenant != row.tenant for r in into)]
        for into, row in fresh:
            into.append(row)

    def has(self, row: Usage) -> bool:
        return (row.node or self._node, row.device_id) in self._by_name

    def _find(self, device_id: str, row: Allocation | Usage) -> JoinedDevice:
        if entry := self._by_name.get((row.node or self._node, device_id)):
            return entry
        vendor = row.vendor or _UNKNOWN_VENDOR
        device = Device(id=device_id, vendor=vendor, node=row.node, up=None)
        return self.add([_Record(device, None, 0)])

    def _open(self, device: Device, reader: Report | None) -> JoinedDevice:
        was_read = reader is not None
        expected = not (was_read or device.placeholder)
        if expected and (reader := self._readers.get(device.vendor)):
            error = reader.reading.error or f"source {reader.spec.name} does not report it"
            device = replace(device, up=False, error=error)
        device = replace(device, source=reader.spec.name if reader else None)
        estimate = reader.spec.estimate if reader else None
        self.joined.append(JoinedDevice(device, reader, was_read, estimate))
        return self.joined[-1]


def _merge(first: Device, second: Device) -> Device:
    """The first record's facts stand; the second fills its gaps. Either can call it sick."""
    known = asdict(first)
    gaps = {name: value for name, value in asdict(second).items() if known[name] in (None, ())}
    gaps.pop("error", None)
    gaps.pop("cause", None)
    if first.processes is None:
        gaps["processes_complete"] = second.processes_complete
    else:  # An empty list is a finding, not a gap.
        gaps.pop("processes", None)
    if "power_watts" not in gaps or first.power_scope:
        # A scope describes one source's figure, and can be its reason for giving none.
        gaps.pop("power_scope", None)
        gaps.pop("power_watts", None)
    total, used = (gaps.get(name, known[name]) for name in _MEMORY)
    if total is not None and used is not None and used > total:
        gaps = {name: value for name, value in gaps.items() if name not in _MEMORY}
    if first.samples and second.samples:
        taken = {sample.name for sample in first.samples}
        gaps["samples"] = (*first.samples, *(s for s in second.samples if s.name not in taken))
    if second.conditions:
        gaps["conditions"] = distinct((*first.conditions, *second.conditions))
    if second.healthy is False:
        gaps["healthy"] = False
    return replace(first, **gaps)
