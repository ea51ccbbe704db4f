"""Build the snapshot from every source's report."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from gpucollect._ledger.attribute import Attribution
from gpucollect._ledger.holdings import merge_holdings, with_totals
from gpucollect._ledger.join import Account, join, place
from gpucollect._ledger.report import Report
from gpucollect._model import Allocation, Device, Snapshot, SourceStatus, Usage
from gpucollect._text import one_line


def build_snapshot(reports: Sequence[Report], *, node: str, time: float) -> Snapshot:
    reports = place(reports, node)
    schedulers = [r.reading.allocations for r in reports if r.reading.allocations is not None]
    unreadable = [
        replace(allocation, node=allocation.node or node)
        for allocations in schedulers
        for allocation in allocations
        if allocation.device_id is None
    ]
    devices: list[Device] = []
    allocations: list[Allocation] = []
    usage: list[Usage] = []
    problems: dict[str, list[str]] = defaultdict(list)

    for account in join(reports, node):
        device, reader = account.device, account.reader
        holdings = merge_holdings(device, account.allocations)
        attribution = Attribution(
            device, holdings, account.measured, reader.estimate if reader else None
        )
        if schedulers and not _may_be_held_unseen(account, unreadable):
            device = with_totals(device, list(holdings.values()))
        devices.append(_with_unattributed(device, attribution.usage))
        allocations += sorted(holdings.values(), key=lambda h: (h.tenant, h.partition or ""))
        usage += attribution.usage
        if reader:
            problems[reader.name] += attribution.problems

    return Snapshot(
        node=node,
        time=time,
        devices=tuple(devices),
        allocations=(*allocations, *unreadable),
        usage=tuple(usage),
        sources=tuple(_status(report, problems[report.name]) for report in reports),
        metrics=tuple(metric for report in reports for metric in report.metrics),
    )


def _may_be_held_unseen(account: Account, unreadable: Sequence[Allocation]) -> bool:
    """A card that no scheduler accounts for is not free while somebody holds an unnamed card."""
    device = account.device
    if account.allocations or device.memory_allocatable_bytes is not None:
        return False
    return any(a.node == device.node and a.vendor in (None, device.vendor) for a in unreadable)


def _with_unattributed(device: Device, usage: Sequence[Usage]) -> Device:
    used = device.memory_used_bytes
    attributed = sum(row.memory_bytes or 0 for row in usage)
    return replace(
        device,
        memory_unattributed_bytes=None if used is None else max(used - attributed, 0),
        error=device.error and one_line(device.error),
    )


def _status(report: Report, problems: Sequence[str]) -> SourceStatus:
    reading = report.reading
    warnings = dict.fromkeys(map(one_line, (*reading.warnings, *report.rejected, *problems)))
    allocations = reading.allocations
    return SourceStatus(
        name=report.name,
        state=("up" if reading.error is None else "down") if report.active else "inactive",
        error=reading.error and one_line(reading.error),
        duration_seconds=report.duration_seconds,
        warnings=tuple(warnings),
        rejected_values=len(report.rejected),
        unreadable_allocations=(
            None if allocations is None else sum(a.device_id is None for a in allocations)
        ),
    )
