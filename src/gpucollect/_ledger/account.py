"""Carry the counters from one snapshot to the next.

An interval belongs to those who held the card at its start. So each tenant is late by less than
one interval at each end, and no moment is given to two of them.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpucollect._ledger.energy import divided, energy_used, idle_watts
from gpucollect._model.account import Account, DeviceAccount, TenantAccount
from gpucollect._model.groups import Occupancy, Tenancy
from gpucollect._model.records import Condition, Device, Slot, Usage, faults_among
from gpucollect._model.snapshot import Snapshot
from gpucollect._model.sums import is_out_of_date

LONGEST_GAP_SECONDS = 150.0
_LINGER_SECONDS = 300.0


class _Step(NamedTuple):
    clock: float
    seconds: float
    """0 for an interval that is not accounted for."""
    stale_sources: Collection[str | None]


def accumulate(
    previous: Snapshot | None,
    snapshot: Snapshot,
    *,
    clock: float | None = None,
    longest_gap_seconds: float = LONGEST_GAP_SECONDS,
) -> Snapshot:
    """`snapshot` with the `account` that follows from `previous`, which this function returned.

    `clock` is when the snapshot was taken, best by `time.monotonic()`; it defaults to the
    snapshot's own time. An interval that runs backwards or is over `longest_gap_seconds` is left
    out. A `Collector` does all this by itself.
    """
    clock = snapshot.time if clock is None else clock
    last = (previous and previous.account) or Account(clock=clock)
    elapsed = clock - last.clock
    stale = {s.name for s in snapshot.sources if is_out_of_date(s.age_seconds, s.error)}
    step = _Step(clock, elapsed if 0 < elapsed <= longest_gap_seconds else 0, stale)
    accounts = {(one.node, one.id): one for one in last.devices}
    before = {(one.node, one.id): one for one in previous.devices} if previous else {}
    devices = []
    for card in snapshot.by_device():
        key = card.device.node, card.device.id
        if account := accounts.pop(key, None):
            devices.append(_advanced(account, before.get(key), card, step))
        else:
            devices.append(_advanced(_opened(card.device), None, card, step))
    devices += (_left(one, clock) for one in accounts.values() if _lingers(one, clock))
    if previous is None:  # One look says nothing of how long anybody has been idle.
        return replace(snapshot, account=Account(clock=clock, devices=tuple(devices)))
    gone = [row for one in devices for row in one.tenants if row.gone_at is not None]
    pods = {(row.node, row.tenant.namespace, row.tenant.pod) for row in gone}
    jobs = {(row.node, row.tenant.hpc_job) for row in gone}
    listed = (*last.pods, *previous.pods) if gone else ()
    known_pods = {(pod.node, pod.namespace, pod.name): pod for pod in listed}
    known_jobs = {(job.node, job.id): job for job in (*last.jobs, *previous.jobs)}
    described = Account(
        clock=clock,
        devices=tuple(devices),
        pods=tuple(pod for key, pod in known_pods.items() if key in pods),
        jobs=tuple(job for key, job in known_jobs.items() if key in jobs),
    )
    return replace(snapshot, account=described, usage=_with_idle_durations(snapshot.usage, devices))


def _opened(device: Device) -> DeviceAccount:
    return DeviceAccount(id=device.id, vendor=device.vendor, node=device.node)


def _lingers(account: DeviceAccount | TenantAccount, clock: float) -> bool:
    return account.gone_at is None or abs(clock - account.gone_at) < _LINGER_SECONDS


def _left(account: DeviceAccount, clock: float) -> DeviceAccount:
    if account.gone_at is not None:
        return account
    rows = (_now(row, None, _Step(clock, 0, ())) for row in account.tenants)
    return replace(account, gone_at=clock, knows_holders=False, tenants=tuple(rows))


def _advanced(
    account: DeviceAccount, before: Device | None, card: Occupancy, step: _Step
) -> DeviceAccount:
    device = card.device
    step = step if before else step._replace(seconds=0)
    pairs = list(_paired(account, card, step.clock))
    old = [row for row, _ in pairs]
    new = [_now(row, tenancy, step) for row, tenancy in pairs]
    shares = [row.share_ratio or 0 for row in old]
    loads = list(map(_load, old, new))

    energy = energy_used(account, before, device, step.seconds, step.clock)
    watts = idle_watts(account, device)
    parts = [0.0] * len(old)
    if energy.joules and energy.is_divisible:
        parts = divided(energy.joules, watts and watts * step.seconds, shares, loads, device)
    joules = account.unattributed_energy_joules
    if energy.joules is not None:
        joules = (joules or 0) + max(round(energy.joules - sum(parts), 9), 0)

    counts = {_name(one): one.count for one in faults_among(device.conditions)}
    counted = account.conditions
    faults = _new_faults(counted, device.conditions) if before and counted is not None else []
    rows = (
        _charged(then, now, load, step.seconds, None if joules is None else part, faults)
        for then, now, load, part in zip(old, new, loads, parts, strict=True)
    )
    knows_holders = device.tenants is not None and all(row.share_ratio is not None for row in new)
    rest = max(round(1 - sum(shares), 9), 0) * step.seconds
    is_witnessed = knows_holders and account.knows_holders
    return replace(
        account,
        observed_seconds=account.observed_seconds + step.seconds,
        unheld_seconds=account.unheld_seconds + (rest if is_witnessed else 0),
        unknown_seconds=account.unknown_seconds + (0 if is_witnessed else rest),
        unattributed_energy_joules=joules,
        tenants=tuple(rows),
        knows_holders=knows_holders,
        idle_watts=watts,
        meter=energy.meter,
        # A card that cannot be read has not recovered from anything.
        conditions=counts if device.up else None if counted is None else {**counted, **counts},
        gone_at=None,
    )


def _paired(
    account: DeviceAccount, card: Occupancy, clock: float
) -> Iterator[tuple[TenantAccount, Tenancy | None]]:
    """Each row with its tenant, if that is still there. A newcomer gets an empty row."""
    waiting: dict[Slot, list[TenantAccount]] = defaultdict(list)
    for row in account.tenants:
        waiting[row.tenant, row.partition].append(row)
    for tenancy in card.tenancies:
        tenant, partition, uid = tenancy.tenant, tenancy.usage.partition, _uid(tenancy)
        namesakes = waiting[tenant, partition]
        # The latest to be seen comes first, and is the one meant if either has no UID.
        found = next((r for r in namesakes if r.tenant.uid in (uid, "") or not uid), None)
        if found:
            namesakes.remove(found)
        row = found or TenantAccount(
            device_id=account.id,
            vendor=account.vendor,
            node=account.node,
            tenant=tenant,
            partition=partition,
            uid=uid,
            share_ratio=0,
            gone_at=clock,
        )
        is_news = uid and not row.tenant.uid
        yield replace(row, tenant=replace(tenant, uid=uid)) if is_news else row, tenancy
    yield from ((row, None) for rows in waiting.values() for row in rows if _lingers(row, clock))


def _uid(tenancy: Tenancy) -> str:
    owner = tenancy.pod if tenancy.tenant.pod else tenancy.job
    return tenancy.tenant.uid or (owner.uid if owner else "")


def _now(row: TenantAccount, tenancy: Tenancy | None, step: _Step) -> TenantAccount:
    """The row with what this collection found, and its counters as they were."""
    if tenancy is None:
        if row.gone_at is not None:
            return row
        unknown = {"utilization_ratio": None, "idle_duration_seconds": None}
        return replace(row, share_ratio=0, gone_at=step.clock, **unknown)
    held, usage = tenancy.allocation, tenancy.usage
    share = 0 if held is None else None if held.source in step.stale_sources else held.share_ratio
    load = None if usage.utilization_method == "fallback" else usage.utilization_ratio
    duration = None if load is None else 0.0
    if load == 0:
        is_unbroken = row.utilization_ratio == 0 and step.seconds
        own = (row.idle_duration_seconds or 0) + step.seconds if is_unbroken else 0
        # An agent has seen more: the time before we began, and the work between our looks.
        duration = own if usage.idle_duration_seconds is None else usage.idle_duration_seconds
    return replace(
        row,
        share_ratio=share,
        utilization_ratio=load,
        is_estimated=usage.utilization_method == "proportional",
        idle_duration_seconds=duration,
        gone_at=None,
    )


def _load(old: TenantAccount, new: TenantAccount) -> float | None:
    """Its utilization over the interval. A driver's figure is of the time before it is read."""
    if old.gone_at is not None:
        return 0
    if old.utilization_ratio is None or new.gone_at is not None:
        return old.utilization_ratio
    return new.utilization_ratio


def _charged(
    old: TenantAccount,
    new: TenantAccount,
    load: float | None,
    seconds: float,
    joules: float | None,
    faults: Sequence[tuple[Condition, int]],
) -> TenantAccount:
    energy = new.energy_joules if joules is None else (new.energy_joules or 0) + joules
    if old.gone_at is not None:
        return new if new.gone_at is not None else replace(new, energy_joules=energy)
    held = (old.share_ratio or 0) * seconds
    estimated = new.estimated_seconds
    if new.is_estimated:
        estimated = (estimated or 0) + (0 if load is None else held)
    hits = new.faults
    for fault, count in faults:
        if fault.partition in (None, new.partition):
            hits = {**hits, fault.code: hits.get(fault.code, 0) + count}
    return replace(
        new,
        held_seconds=new.held_seconds + held,
        busy_seconds=new.busy_seconds + (load or 0) * seconds,
        idle_seconds=new.idle_seconds + (held if load == old.utilization_ratio == 0 else 0),
        unknown_seconds=new.unknown_seconds + (held if load is None else 0),
        estimated_seconds=estimated,
        energy_joules=energy,
        faults=hits,
    )


def _name(condition: Condition) -> str:
    return f"{condition.code} {condition.partition}" if condition.partition else condition.code


def _new_faults(
    counted: Mapping[str, int], conditions: Sequence[Condition]
) -> list[tuple[Condition, int]]:
    rises = ((one, one.count - counted.get(_name(one), 0)) for one in faults_among(conditions))
    return [(one, rise) for one, rise in rises if rise > 0]


def _with_idle_durations(
    usage: Sequence[Usage], devices: Sequence[DeviceAccount]
) -> tuple[Usage, ...]:
    durations = {
        (row.node, row.device_id, row.tenant, row.partition): row.idle_duration_seconds
        for device in devices
        for row in device.tenants
        if row.gone_at is None
    }
    keys = ((row.node, row.device_id, row.tenant, row.partition) for row in usage)
    pairs = zip(usage, map(durations.get, keys), strict=True)
    return tuple(replace(row, idle_duration_seconds=seconds) for row, seconds in pairs)
