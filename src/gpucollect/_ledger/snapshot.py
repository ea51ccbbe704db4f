"""Build the snapshot from every source's report."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec.structs import replace

from gpucollect._ledger.attribute import Attribution
from gpucollect._ledger.checks import (
    busy_without_holder,
    contradictions,
    given_twice,
    with_believable_sizes,
)
from gpucollect._ledger.doubles import without_doubles
from gpucollect._ledger.holdings import merge_holdings, with_totals, without_totals
from gpucollect._ledger.join import JoinedDevice, join
from gpucollect._ledger.match import match_use_to_holders
from gpucollect._ledger.names import Names
from gpucollect._ledger.nodes import ByNode
from gpucollect._ledger.numbers import with_numbers_resolved
from gpucollect._ledger.oversized import without_oversized_use
from gpucollect._ledger.owners import jobs_among, pods_among
from gpucollect._ledger.place import place
from gpucollect._ledger.problems import Finding, all_problems, finding_of, warnings_of
from gpucollect._ledger.reconcile import reconcile
from gpucollect._ledger.report import Report
from gpucollect._ledger.supplies import Supplies
from gpucollect._ledger.witness import (
    HolderEvidence,
    as_relayed,
    is_taken,
    without_unwitnessed_zeros,
)
from gpucollect._model.problems import Problem
from gpucollect._model.records import Allocation, Device, Job, Pod, Usage
from gpucollect._model.snapshot import Snapshot, SourceStatus
from gpucollect._text import one_line


class _Card(NamedTuple):
    """All that the ledger has to say of one device."""

    device: Device
    allocations: Sequence[Allocation]
    attribution: Attribution
    failed_checks: Sequence[Problem]


class Settled(NamedTuple):
    """All that the ledger has to say of one node, or of several."""

    devices: Sequence[Device]
    allocations: Sequence[Allocation]
    unplaced: Sequence[Allocation]
    usage: Sequence[Usage]
    pods: Sequence[Pod]
    jobs: Sequence[Job]
    failed_checks: Sequence[Problem]
    findings: Sequence[Finding]
    rejected: Sequence[tuple[str, str]]
    """Each value that only the joined records show to be impossible, after its source."""


def snapshot_from_reports(
    reports: Sequence[Report], *, node: str, time: float, cluster: ByNode[Settled] | None = None
) -> Snapshot:
    """A cluster's collector gives the same `cluster` each time."""
    given, reports = reports, list(filter(_takes_part, reports))
    reports = place(reports, node, cluster=cluster is not None)
    reports = [without_doubles(report, reports, node) for report in reports]
    reports = [with_numbers_resolved(report, reports, node) for report in reports]
    settle = partial(_settle, node=node)
    parts = cluster.parts(reports, settle, _is_lasting) if cluster else [settle(reports)]
    whole = Settled(*(_chained(parts, field) for field in Settled._fields))
    settled = (_with_rejected(report, whole.rejected) for report in reports)
    reports = [next(settled) if _takes_part(report) else report for report in given]

    read = {device.node for device in whole.devices}
    warnings = [warnings_of(report, whole.findings, read) for report in reports]
    equipped = {name for report in reports for name in report.reading.equipped_nodes}
    statuses = zip(reports, warnings, strict=True)
    snapshot = Snapshot(
        node=node,
        mode="cluster" if cluster else "node",
        time=time,
        devices=tuple(whole.devices),
        allocations=(*whole.allocations, *whole.unplaced),
        usage=tuple(whole.usage),
        pods=tuple(whole.pods),
        jobs=tuple(whole.jobs),
        sources=tuple(_status(report, own, whole.unplaced) for report, own in statuses),
        metrics=tuple(metric for report in reports for metric in report.spec.metrics),
        unread_nodes=tuple(sorted(equipped - read)),
    )
    return replace(
        snapshot, problems=all_problems(snapshot, reports, warnings, whole.failed_checks)
    )


def _takes_part(report: Report) -> bool:
    """Most of the installed sources are inactive, and each would cost a little at every step."""
    return report.active or bool(report.reading.devices)


def _with_rejected(report: Report, found: Sequence[tuple[str, str]]) -> Report:
    own = (text for source, text in found if source == report.spec.name)
    return replace(report, rejected=(*report.rejected, *own))


def _chained(parts: Sequence[Settled], field: str) -> tuple[Any, ...]:
    return tuple(chain.from_iterable(map(attrgetter(field), parts)))


def _is_lasting(part: Settled) -> bool:
    """An estimate may have failed only for lack of time."""
    return not any(found.faults for found in part.findings)


def _settle(reports: Sequence[Report], node: str) -> Settled:
    names = Names(reports, node)
    supplies = Supplies(reports, names)
    reports = [replace(one, rejected=()) for one in reconcile(reports, names, supplies)]
    reports = without_oversized_use(reports, node)
    joined = join(reports, node)
    evidence = HolderEvidence(reports, joined, supplies, node)
    cards = [_settled(entry, evidence, supplies, names.pods.keys()) for entry in joined]

    unplaced = [
        replace(held, node=held.node or node)
        for report in reports
        for held in report.reading.allocations or ()
        if held.device_id is None
    ]
    unplaced += evidence.suspects
    devices = [card.device for card in cards]
    usage = [row for card in cards for row in card.attribution.usage]
    rows: list[Allocation | Usage] = [*unplaced, *usage]
    faults: dict[str | None, list[str]] = defaultdict(list)
    for card in cards:
        faults[card.device.source] += card.attribution.problems
    findings = (finding_of(r, joined, faults[r.spec.name], evidence.suspects) for r in reports)
    return Settled(
        devices=devices,
        allocations=[held for card in cards for held in card.allocations],
        unplaced=unplaced,
        usage=usage,
        pods=pods_among(rows, reports, node),
        jobs=jobs_among(rows, reports, devices, node),
        failed_checks=[problem for card in cards for problem in card.failed_checks],
        findings=list(filter(None, findings)),
        rejected=[(report.spec.name, text) for report in reports for text in report.rejected],
    )


def _settled(
    entry: JoinedDevice,
    evidence: HolderEvidence,
    supplies: Supplies,
    pods: Collection[tuple[str, str, str]],
) -> _Card:
    device, held, measured, ambiguous = match_use_to_holders(entry, pods)
    device, held, failed = with_believable_sizes(device, held)
    if entry.is_relayed:
        witnessed = as_relayed(device, measured)
    else:
        witnessed = without_unwitnessed_zeros(device, measured, held)
    device = witnessed.device
    holdings = merge_holdings(device, held)
    attribution = Attribution(witnessed, holdings, entry.estimate, ambiguous)
    allocations = sorted(holdings.values(), key=lambda one: (one.tenant, one.partition or ""))
    if doubt := evidence.other_holder(entry, allocations):
        device = without_totals(device, doubt)
    elif not (doubt := evidence.missing_account(device)) or is_taken(allocations):
        device = with_totals(device, allocations)
    elif device.tenants is None:  # Totals that an agent gave have a witness of their own.
        device = without_totals(device, doubt)
    device = _with_unattributed(device, attribution.usage)
    failed += contradictions(device, holdings, attribution.usage, witnessed.unexplained)
    failed += given_twice(device, held)
    failed += () if entry.is_relayed else busy_without_holder(device, attribution.usage)
    if not entry.is_scheduled and not device.closed and supplies.pass_over(device):
        device = replace(device, closed="not on offer")
    if device.closed:
        device = replace(device, memory_allocatable_bytes=None)
    return _Card(device, allocations, attribution, failed)


def _with_unattributed(device: Device, usage: Sequence[Usage]) -> Device:
    used = device.memory_used_bytes
    attributed = sum(row.memory_bytes or 0 for row in usage)
    return replace(
        device,
        memory_unattributed_bytes=None if used is None else max(used - attributed, 0),
        error=device.error and one_line(device.error),
    )


def _status(
    report: Report, warnings: Sequence[Problem], unplaced: Sequence[Allocation]
) -> SourceStatus:
    reading = report.reading
    own = [held for held in unplaced if held.source == report.spec.name]
    pods = {(held.node, held.tenant.namespace, held.tenant.pod) for held in own if held.tenant.pod}
    unreadable = len(pods) + sum(not held.tenant.pod for held in own)
    return SourceStatus(
        name=report.spec.name,
        state=("up" if reading.error is None else "down") if report.active else "inactive",
        error=reading.error and one_line(reading.error),
        duration_seconds=report.duration_seconds,
        warnings=tuple(one.message for one in warnings if one.severity != "advice"),
        age_seconds=reading.age_seconds,
        restarts=report.restarts,
        rejected_values=len(report.rejected),
        unreadable_allocations=None if reading.allocations is None else unreadable,
    )
