"""The one place that decides whether "free", "no holder" and "idle" may be said.

People delete jobs and buy cards on these claims, so each needs evidence for it, and not just a
lack of evidence against it. Where one is refused, the reason goes into the snapshot.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from gpucollect._ledger.join import JoinedDevice
from gpucollect._ledger.report import Report
from gpucollect._ledger.supplies import Supplies
from gpucollect._model.records import Allocation, Device, Process, Quantity, Tenant, Usage
from gpucollect._model.sums import is_out_of_date, tidy

Load = TypeVar("Load", Process, Usage)

# A card with no work can still read a point or two. With work, its figure and its processes'
# samples cover different times, and so differ by more.
_IDLE_RATIO = 0.02
_SAMPLING_ERROR = 0.1
# Drivers and contexts take up to this much that no process is listed with.
_UNLISTED_BYTES = 1 << 30


class HolderEvidence:
    """What the sources together show about whether every holder of a card is known."""

    def __init__(
        self,
        reports: Sequence[Report],
        joined: Sequence[JoinedDevice],
        supplies: Supplies,
        node: str,
    ) -> None:
        self._supplies = supplies
        telling = [report for report in reports if report.reading.allocations is not None]
        self._covers_all = any(report.reading.nodes is None for report in telling)
        self._covered = {name for report in telling for name in report.reading.nodes or ()}
        self._lapsed = next(filter(_has_lapsed, reports), None)
        self._unplaced: dict[str | None, list[Allocation]] = defaultdict(list)
        self._unrecognized: dict[str | None, list[Allocation]] = defaultdict(list)
        for reading in (report.reading for report in reports):
            for held in reading.allocations or ():
                if held.device_id is None or held.uncertain:
                    # What was lost from a whole cluster's objects may have been on any node.
                    self._unplaced[held.node or (None if reading.nodes else node)].append(held)
            for held in reading.unrecognized:
                self._unrecognized[held.node].append(held)
        relays = (report.reading for report in reports if report.spec.role == "relay")
        self._placed_by_agents = {held.node for one in relays for held in one.allocations or ()}
        self._unmatched = {e.group: e.device.id for e in joined if e.allocations and not e.was_read}
        self.suspects: dict[Allocation, None] = {}
        """The holders of unknown resources that have cast doubt on a card, in order."""

    def missing_account(self, device: Device) -> str | None:
        """Why no source gives a fresh account of who holds the devices of this one's node."""
        if self._lapsed:
            return f"source {self._lapsed.spec.name} has no fresh account of them"
        is_covered = self._covers_all or device.node in self._covered
        return None if is_covered else "no source says who holds this node's devices"

    def other_holder(self, entry: JoinedDevice, holdings: Collection[Allocation]) -> str | None:
        """Who else may hold the card, besides its known holders."""
        device = entry.device
        unplaced = (*self._unplaced.get(device.node, ()), *self._unplaced.get(None, ()))
        for held in unplaced:
            if {device.id, *device.aliases}.intersection(held.candidates):
                return f"{held.tenant.name} names it, but what that stands for is not known"
        if is_taken(holdings):
            return None
        for held in unplaced:
            if held.vendor in (None, device.vendor) and not held.candidates:
                what = held.resource or "a device"
                return f"{held.tenant.name} holds {what}, and no source is sure of which card"
        # To rely on an agent for who holds a node's cards is to share its doubts.
        knows_as_much = device.doubt or device.node in self._placed_by_agents
        if entry.is_relayed and device.tenants is None and knows_as_much:
            return "its node's agent does not know all of its holders"
        if not entry.is_scheduled and (name := self._unmatched.get(entry.group)):
            return f"it may be the card that its scheduler calls {name}"
        suspects = self._unrecognized.get(device.node, [])
        if suspects and (entry.is_scheduled or self._supplies.offer(device)):
            users = _pods(device.processes or ()) - _pods(holdings)
            suspects = [one for one in suspects if _pods([one]) <= users]
        if not suspects:
            return None
        self.suspects |= dict.fromkeys(suspects)
        return f"{suspects[0].tenant.name} holds {suspects[0].resource}, which may stand for it"


def _pods(rows: Iterable[Allocation | Process]) -> set[tuple[str, str]]:
    return {(row.tenant.namespace, row.tenant.pod) for row in rows if row.tenant}


def is_taken(holdings: Iterable[Allocation]) -> bool:
    """Whether somebody holds all of the card, which leaves no room for an unknown holder."""
    return any(held.exclusive and not (held.partition or held.uncertain) for held in holdings)


def _has_lapsed(report: Report) -> bool:
    """A scheduler that is down, or out of date, may have handed out any card since."""
    reading = report.reading
    if reading.allocations is None:
        return report.spec.role == "scheduler" and report.active and reading.error is not None
    return is_out_of_date(reading.age_seconds, reading.error)


class Witnessed(NamedTuple):
    device: Device
    usage: Sequence[Usage] = ()
    unexplained: bool = False
    """The card is busier than all who are known to use it."""
    has_unseen_work: bool = False
    """That work may be a process's that is not listed, so any holder's."""
    not_idle: Mapping[Tenant, str] = {}
    """Those whose work may not show in their own figure, each with the rule that says why."""
    proxied: Collection[Quantity] = ()
    """What a proxy has of these is its clients', so it is not to be taken from a holder."""


def without_unwitnessed_zeros(
    device: Device, usage: Sequence[Usage], held: Sequence[Allocation]
) -> Witnessed:
    """Withdraw the figures that call a tenant idle against the card's own word.

    A driver gives no sample for an idle process, and none either when it has lost them.
    """
    processes, is_complete = device.processes or (), device.processes_complete
    reported = {row.tenant for row in usage if row.utilization_ratio is not None}
    loads = [row.utilization_ratio for row in usage if row.tenant in reported]
    loads += (one.utilization_ratio for one in processes if one.tenant not in reported)
    total = sum(filter(None, loads))
    gap = tidy((device.utilization_ratio or 0) - total)
    # Whoever has no figure may be doing the rest of the work.
    has_gap = gap > (_SAMPLING_ERROR if total else _IDLE_RATIO) and None not in loads
    seen = reported.union(one.tenant for one in processes)
    may_hide_a_holder = not is_complete and any(h.running and h.tenant not in seen for h in held)
    is_unexplained = has_gap and not may_hide_a_holder and (is_complete or bool(loads))

    if processes and (has_gap or any(map(_may_be_anyones, processes))):
        device = replace(device, processes=_without_zeros(processes))
    has_unseen_memory = _unlisted_bytes(device) > _UNLISTED_BYTES
    has_unseen_work = has_gap and (has_unseen_memory or not processes)
    # Some platforms, such as WSL, list nothing however busy the card is.
    may_be_busy = has_gap or (device.utilization_ratio is None and not device.partitions)
    may_be_full = has_unseen_memory or (has_gap and device.memory_used_bytes is None)
    lists_nothing = may_be_busy and may_be_full and not processes
    if is_complete and (lists_nothing or _has_unseen_partition(device) or _has_clients(processes)):
        device = replace(device, processes_complete=False)
    kept = _without_zeros(usage) if is_unexplained else usage
    not_idle = _not_idle(device, usage, held)
    return Witnessed(device, kept, is_unexplained, has_unseen_work, not_idle, _proxied(processes))


def as_relayed(device: Device, usage: Sequence[Usage]) -> Witnessed:
    """An agent has checked its own figures. One that saw a tenant's memory withheld its load."""
    seen = (row for row in usage if row.memory_bytes is not None)
    withheld = {row.tenant: "withheld-by-agent" for row in seen if row.utilization_ratio is None}
    return Witnessed(device, usage, not_idle=withheld)


def _has_clients(processes: Iterable[Process]) -> bool:
    """A driver may list only the proxy, and none of those for whom it works."""
    return any(
        one.proxy and (one.utilization_ratio != 0 or (one.memory_bytes or 0) > _UNLISTED_BYTES)
        for one in processes
    )


def _may_be_anyones(process: Process) -> bool:
    """It could not be placed and is at work, so a tenant's other processes prove nothing."""
    return process.tenant is None and process.cgroup is None and bool(process.utilization_ratio)


def _not_idle(
    device: Device, usage: Sequence[Usage], held: Sequence[Allocation]
) -> dict[Tenant, str]:
    processes, found = device.processes or (), dict[Tenant, str]()
    users = {one.tenant for one in processes if one.tenant}.union(row.tenant for row in usage)
    anybody = users.union(one.tenant for one in held)
    if device.has_other_work:
        found |= dict.fromkeys(users if device.processes_complete else anybody, "other-engines")
    if "utilization_ratio" in _proxied(processes):
        found |= dict.fromkeys(anybody, "proxy-at-work")
    # What a batch job starts through a container engine or ssh runs outside its control group.
    outside = (one for one in processes if not (one.tenant and one.tenant.hpc_job))
    busy = {one.partition for one in outside if _is_real_work(one)}
    jobs = (one for one in held if one.exclusive and one.tenant.kind == "job")
    return {one.tenant: "work-outside-job" for one in jobs if one.partition in busy} | found


def _is_real_work(process: Process) -> bool:
    """A monitor or a display server takes a few points too, but little memory."""
    is_large = (process.memory_bytes or 0) > _UNLISTED_BYTES
    return (process.utilization_ratio or 0) > (_IDLE_RATIO if is_large else _SAMPLING_ERROR)


def _proxied(processes: Iterable[Process]) -> set[Quantity]:
    least: dict[Quantity, float] = {
        "utilization_ratio": _IDLE_RATIO,
        "memory_bytes": _UNLISTED_BYTES,
    }
    proxies = [one for one in processes if one.proxy]
    return {name for name in least for one in proxies if (getattr(one, name) or 0) > least[name]}


def _without_zeros(rows: Sequence[Load]) -> tuple[Load, ...]:
    return tuple(replace(row, utilization_ratio=row.utilization_ratio or None) for row in rows)


def _unlisted_bytes(device: Device) -> int:
    listed = sum(process.memory_bytes or 0 for process in device.processes or ())
    return (device.memory_used_bytes or 0) - listed


def _has_unseen_partition(device: Device) -> bool:
    occupied = {process.partition for process in device.processes or ()}
    return any(
        (part.memory_used_bytes or 0) > _UNLISTED_BYTES
        or (part.utilization_ratio or 0) > _IDLE_RATIO
        for part in device.partitions
        if part.id not in occupied
    )
