"""Build the snapshot from every source's report."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from gpucollect._ledger.attribute import Attribution
from gpucollect._ledger.holdings import merge_holdings, with_totals
from gpucollect._ledger.join import join
from gpucollect._ledger.match import match_use_to_holders
from gpucollect._ledger.place import place
from gpucollect._ledger.problems import all_problems, warnings_of
from gpucollect._ledger.reconcile import reconcile
from gpucollect._ledger.report import Report
from gpucollect._model.problems import Problem
from gpucollect._model.records import Allocation, Device, Usage
from gpucollect._model.snapshot import Snapshot, SourceStatus
from gpucollect._text import one_line


def snapshot_from_reports(
    reports: Sequence[Report], *, node: str, time: float, cluster: bool = False
) -> Snapshot:
    reports = reconcile(place(reports, node, cluster=cluster), node)
    pods = {(p.node or node, p.namespace, p.name): p for r in reports for p in r.reading.pods}
    schedulers = [r.reading for r in reports if r.reading.allocations is not None]
    know_every_node = any(reading.nodes is None for reading in schedulers)
    known_nodes = {name for reading in schedulers for name in reading.nodes or ()}
    unreadable = [
        replace(allocation, node=allocation.node or node)
        for reading in schedulers
        for allocation in reading.allocations or ()
        if allocation.device_id is None
    ]
    devices: list[Device] = []
    allocations: list[Allocation] = []
    usage: list[Usage] = []
    problems: dict[str, list[str]] = defaultdict(list)

    joined = join(reports, node)
    # A card that no scheduler accounts for is not known to be free while somebody holds an
    # unnamed card, or while it may be a scheduled card under another name.
    held_unnamed = {(allocation.node, allocation.vendor) for allocation in unreadable}
    in_doubt = held_unnamed | {a.group for a in joined if a.is_scheduled and not a.was_read}

    for entry in joined:
        reader = entry.reader
        device, held, measured, ambiguous = match_use_to_holders(entry, pods.keys())
        holdings = merge_holdings(device, held)
        attribution = Attribution(device, holdings, measured, entry.estimate, ambiguous)
        doubted = entry.group in in_doubt or (device.node, None) in in_doubt
        is_known = know_every_node or device.node in known_nodes
        # Cards are made up from a node's capacity, whether or not HAMi hands them out.
        is_bypassed = device.placeholder and not held and entry.group in held_unnamed
        if is_known and not is_bypassed and (entry.is_scheduled or not doubted):
            device = with_totals(device, list(holdings.values()))
        devices.append(_with_unattributed(device, attribution.usage))
        allocations += sorted(holdings.values(), key=lambda h: (h.tenant, h.partition or ""))
        usage += attribution.usage
        if reader:
            problems[reader.spec.name] += attribution.problems

    rows: list[Allocation | Usage] = [*unreadable, *usage]
    tenants = {(row.node, row.tenant.namespace, row.tenant.pod) for row in rows}
    warnings = [warnings_of(r, joined, problems[r.spec.name]) if r.active else [] for r in reports]
    snapshot = Snapshot(
        node=node,
        mode="cluster" if cluster else "node",
        time=time,
        devices=tuple(devices),
        allocations=(*allocations, *unreadable),
        usage=tuple(usage),
        pods=tuple(replace(pods[key], node=key[0]) for key in sorted(pods) if key in tenants),
        sources=tuple(map(_status, reports, warnings)),
        metrics=tuple(metric for report in reports for metric in report.spec.metrics),
    )
    return replace(snapshot, problems=all_problems(snapshot, reports, warnings))


def _with_unattributed(device: Device, usage: Sequence[Usage]) -> Device:
    used = device.memory_used_bytes
    attributed = sum(row.memory_bytes or 0 for row in usage)
    return replace(
        device,
        memory_unattributed_bytes=None if used is None else max(used - attributed, 0),
        error=device.error and one_line(device.error),
    )


def _status(report: Report, warnings: Sequence[Problem]) -> SourceStatus:
    reading = report.reading
    allocations = reading.allocations
    return SourceStatus(
        name=report.spec.name,
        state=("up" if reading.error is None else "down") if report.active else "inactive",
        error=reading.error and one_line(reading.error),
        duration_seconds=report.duration_seconds,
        warnings=tuple(one.message for one in warnings if one.severity != "advice"),
        age_seconds=reading.age_seconds,
        restarts=report.restarts,
        rejected_values=len(report.rejected),
        unreadable_allocations=(
            None if allocations is None else sum(a.device_id is None for a in allocations)
        ),
    )
