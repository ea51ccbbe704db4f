"""Gather what every source says about each device into one account."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import asdict, replace

from gpucollect._ledger.report import Estimate, Report
from gpucollect._model import Allocation, Device, Reading, Usage

Row = TypeVar("Row", Allocation, Usage)

_UNKNOWN_VENDOR = "unknown"
_MEMORY = ("memory_total_bytes", "memory_used_bytes")
_READ_FIRST = {True: 0, False: 1, None: 2}


@dataclass
class Account:
    device: Device
    reader: Report | None
    """The source that read the device, or that should have."""
    was_read: bool
    estimate: Estimate | None
    allocations: list[Allocation] = field(default_factory=list)
    measured: list[Usage] = field(default_factory=list)

    @property
    def is_scheduled(self) -> bool:
        return bool(self.allocations) or self.device.memory_allocatable_bytes is not None


def place(reports: Sequence[Report], node: str) -> list[Report]:
    """Cut each unplaced reading down to the devices that another source puts on a node."""
    if not any(report.reading.unplaced for report in reports):
        return list(reports)
    homes: dict[str | None, set[str]] = defaultdict(set)
    for reading in (report.reading for report in reports if not report.reading.unplaced):
        for device in reading.devices:
            homes[device.id].add(device.node or node)
        for allocation in reading.allocations or ():
            homes[allocation.device_id].add(allocation.node or node)
    # An ID that two nodes claim cannot be placed.
    home = {name: nodes.pop() for name, nodes in homes.items() if name and len(nodes) == 1}
    return [
        replace(report, reading=_placed(report.reading, home))
        if report.reading.unplaced
        else report
        for report in reports
    ]


def _placed(reading: Reading, home: dict[str, str]) -> Reading:
    devices = tuple(replace(d, node=home[d.id]) for d in reading.devices if d.id in home)
    usage = tuple(replace(u, node=home[u.device_id]) for u in reading.usage if u.device_id in home)
    error = reading.error
    if error is None and not devices:
        error = (
            "none of the devices it reports is registered on this node; check the node's "
            "exporter and the Kubernetes source, or set the source's node label"
        )
    elif error is None and not any(_has_figures(device) for device in devices):
        error = f"no device of this node can be read: {devices[0].error}"
    return replace(reading, devices=devices, usage=usage, error=error)


def _has_figures(device: Device) -> bool:
    return device.memory_used_bytes is not None or device.utilization_ratio is not None


def join(reports: Sequence[Report], node: str) -> list[Account]:
    """One account for each device that any source reads, lists or allocates."""
    book = _Book(reports, node)
    listed = [(device, report) for report in reports for device in report.reading.devices]
    listed.sort(key=lambda pair: (_READ_FIRST[pair[0].up], pair[1].second_hand))
    for device, report in listed:
        book.add(device, report if device.up is not None else None)
    for report in reports:
        book.post(report.reading.allocations or (), lambda account: account.allocations)
    for report in reports:
        book.post(report.reading.usage, lambda account: account.measured)
    return sorted(book.accounts, key=lambda a: (a.device.node, a.device.vendor, a.device.id))


class _Book:
    def __init__(self, reports: Sequence[Report], node: str) -> None:
        self.accounts: list[Account] = []
        self._node = node
        self._by_name: dict[tuple[str, str], Account] = {}
        ranked = sorted(reports, key=lambda report: report.second_hand)
        self._readers = {r.vendor: r for r in reversed(ranked) if r.active and r.vendor}

    def add(self, device: Device, reader: Report | None) -> Account:
        node = device.node or self._node
        names = [(node, name) for name in (device.id, *device.aliases)]
        account = next((self._by_name[name] for name in names if name in self._by_name), None)
        if account is None:
            account = self._open(replace(device, node=node), reader)
        else:
            account.device = _merge(account.device, device)
            account.estimate = account.estimate or (reader.estimate if reader else None)
        for name in names:
            self._by_name.setdefault(name, account)
        return account

    def post(self, rows: Iterable[Row], column: Callable[[Account], list[Row]]) -> None:
        """One source's rows add up. A later source's rows for the same tenant are left out."""
        placed = [(column(self._find(row.device_id, row)), row) for row in rows if row.device_id]
        fresh = [(into, row) for into, row in placed if all(r.tenant != row.tenant for r in into)]
        for into, row in fresh:
            into.append(row)

    def _find(self, device_id: str, row: Allocation | Usage) -> Account:
        if account := self._by_name.get((row.node or self._node, device_id)):
            return account
        vendor = row.vendor or _UNKNOWN_VENDOR
        return self.add(Device(id=device_id, vendor=vendor, node=row.node, up=None), None)

    def _open(self, device: Device, reader: Report | None) -> Account:
        was_read = reader is not None
        expected = not (was_read or device.placeholder)
        if expected and (reader := self._readers.get(device.vendor)):
            error = reader.reading.error or f"source {reader.name} does not report it"
            device = replace(device, up=False, error=error)
        device = replace(device, source=reader.name if reader else None)
        self.accounts.append(Account(device, reader, was_read, reader.estimate if reader else None))
        return self.accounts[-1]


def _merge(first: Device, second: Device) -> Device:
    """The first record's facts stand; the second fills its gaps. Either can call it unhealthy."""
    known = asdict(first)
    gaps = {name: value for name, value in asdict(second).items() if known[name] in (None, ())}
    gaps.pop("error", None)
    if "processes" in gaps:
        gaps["processes_complete"] = second.processes_complete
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
    if second.healthy is False:
        gaps["healthy"] = False
    return replace(first, **gaps)
