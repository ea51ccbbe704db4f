"""Build the snapshot from every source's report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpucollect._ledger.attribute import Attribution
from gpucollect._ledger.holdings import merge_holdings, with_totals
from gpucollect._ledger.join import Account, join
from gpucollect._ledger.match import match_use_to_holders
from gpucollect._ledger.place import place
from gpucollect._ledger.reconcile import reconcile
from gpucollect._ledger.report import Report
from gpucollect._model.records import Allocation, Device, Usage
from gpucollect._model.snapshot import Snapshot, SourceStatus
from gpucollect._text import one_line, some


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

    accounts = join(reports, node)
    # A card that no scheduler accounts for is not known to be free while somebody holds an
    # unnamed card, or while it may be a scheduled card under another name.
    held_unnamed = {(allocation.node, allocation.vendor) for allocation in unreadable}
    in_doubt = held_unnamed | {_group(a) for a in accounts if a.is_scheduled and not a.was_read}
    for name, warning in (*_mismatches(accounts), *_unread_nodes(reports, accounts)):
        problems[name].append(warning)

    for account in accounts:
        reader = account.reader
        device, held, measured, ambiguous = match_use_to_holders(account, pods.keys())
        holdings = merge_holdings(device, held)
        attribution = Attribution(device, holdings, measured, account.estimate, ambiguous)
        doubted = _group(account) in in_doubt or (device.node, None) in in_doubt
        is_known = know_every_node or device.node in known_nodes
        # Cards are made up from a node's capacity, whether or not HAMi hands them out.
        is_bypassed = device.placeholder and not held and _group(account) in held_unnamed
        if is_known and not is_bypassed and (account.is_scheduled or not doubted):
            device = with_totals(device, list(holdings.values()))
        devices.append(_with_unattributed(device, attribution.usage))
        allocations += sorted(holdings.values(), key=lambda h: (h.tenant, h.partition or ""))
        usage += attribution.usage
        if reader:
            problems[reader.name] += attribution.problems

    rows: list[Allocation | Usage] = [*unreadable, *usage]
    tenants = {(row.node, row.tenant.namespace, row.tenant.pod) for row in rows}
    return Snapshot(
        node=node,
        mode="cluster" if cluster else "node",
        time=time,
        devices=tuple(devices),
        allocations=(*allocations, *unreadable),
        usage=tuple(usage),
        pods=tuple(replace(pods[key], node=key[0]) for key in sorted(pods) if key in tenants),
        sources=tuple(_status(report, problems[report.name]) for report in reports),
        metrics=tuple(metric for report in reports for metric in report.metrics),
    )


def _group(account: Account) -> tuple[str | None, str]:
    return account.device.node, account.device.vendor


def _mismatches(accounts: Sequence[Account]) -> Iterator[tuple[str, str]]:
    """Sources that read cards of a scheduled vendor, yet none of the scheduled ones."""
    scheduled = {_group(a) for a in accounts if a.is_scheduled and not a.device.placeholder}
    unmatched = scheduled - {_group(a) for a in accounts if a.is_scheduled and a.was_read}
    # A card that failed before it gave its ID may be the scheduled one.
    unmatched -= {_group(a) for a in accounts if a.was_read and a.device.healthy is False}
    for account in accounts:
        if account.reader and account.device.up and _group(account) in unmatched:
            advice = "check the node name, and that it reads this node's devices"
            yield account.reader.name, f"it reads none of the devices registered here; {advice}"


def _unread_nodes(
    reports: Sequence[Report], accounts: Sequence[Account]
) -> Iterator[tuple[str, str]]:
    present = {account.device.node for account in accounts}
    for report in reports:
        if absent := sorted(set(report.reading.equipped_nodes) - present):
            lack = f"totals lack the cards of {some(absent)}"
            yield report.name, f"{lack}: no agent or exporter there is read through --prometheus"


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
        age_seconds=reading.age_seconds,
        restarts=report.restarts,
        rejected_values=len(report.rejected),
        unreadable_allocations=(
            None if allocations is None else sum(a.device_id is None for a in allocations)
        ),
    )
