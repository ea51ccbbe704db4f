"""Line up the users of one device with its holders, where either is only partly named."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpucollect._ledger.claims import believed_claims
from gpucollect._ledger.join import JoinedDevice
from gpucollect._model.records import Allocation, Device, Tenant, Usage


class Matched(NamedTuple):
    device: Device
    allocations: Sequence[Allocation]
    usage: Sequence[Usage]
    ambiguous: Collection[Tenant]
    """Holders who get no remainder, as when their use may be shown under a pod's UID."""


def match_use_to_holders(
    entry: JoinedDevice, known_pods: Collection[tuple[str, str, str]]
) -> Matched:
    device, held = entry.device, entry.allocations
    ambiguous: set[Tenant] = set()
    if device.processes and held:
        # The kubelet gives no UIDs, so without the API server a holder cannot be recognized.
        unrecognizable = [
            holder
            for holder in held
            if holder.tenant.kind == "pod"
            and (device.node, holder.tenant.namespace, holder.tenant.pod) not in known_pods
        ]
        device = _with_matched_processes(device, held)
        if unrecognizable:
            device, ambiguous = _with_unnamed_pods_settled(device, unrecognizable)
        if device.partitions:
            held = [_in_its_partition(holder, device) for holder in held]
    if any(holder.uncertain for holder in held):  # It may be busy on another card.
        device = replace(device, processes_complete=False)
    usage = list(_believed(entry.measured, device, held)) if entry.measured else []
    users = {one.tenant for one in device.processes or () if one.tenant}
    users.update(row.tenant for row in usage)
    if any(user.pod and user.hpc_job for user in users):
        held, hosts = _passed_on_to_jobs(held, users)
        ambiguous |= hosts
        device = replace(device, processes_complete=device.processes_complete and not hosts)
    return Matched(device, held, usage, ambiguous | _left_unknown(entry))


def _passed_on_to_jobs(
    held: Sequence[Allocation], users: Collection[Tenant]
) -> tuple[list[Allocation], set[Tenant]]:
    """A container that runs one job on a card holds it for that job.

    Also returns those that run several: they keep the card, and are not idle for lack of processes.
    """
    passed, hosts = [], set()
    for holder in held:
        own = [user for user in users if replace(user, hpc_job="") == holder.tenant]
        passed.append(replace(holder, tenant=own[0]) if len(own) == 1 else holder)
        if len(own) > 1:
            hosts.add(holder.tenant)
    return passed, hosts


def _left_unknown(entry: JoinedDevice) -> set[Tenant]:
    """An agent that read the card and knew the holder had its reason: it may not be running."""
    reader = entry.device.source
    lacks = any if entry.is_relayed else all
    blank = {
        row.tenant
        for row in entry.measured
        if row.source == reader and lacks((row.memory_bytes is None, row.utilization_ratio is None))
    }
    return blank and blank & {
        held.tenant for held in entry.allocations if held.tentative and held.source == reader
    }


def _with_matched_processes(device: Device, held: Sequence[Allocation]) -> Device:
    named = {holder.tenant for holder in held if holder.tenant.container}
    if named.issuperset([process.tenant for process in device.processes or () if process.tenant]):
        return device
    processes = tuple(
        replace(process, tenant=process.tenant and _as_holder(process.tenant, held))
        for process in device.processes or ()
    )
    is_vague = any(p.tenant and _is_one_of_several(p.tenant, held) for p in processes)
    complete = device.processes_complete and not is_vague
    return replace(device, processes=processes, processes_complete=complete)


def _with_unnamed_pods_settled(
    device: Device, unrecognizable: Sequence[Allocation]
) -> tuple[Device, set[Tenant]]:
    processes, complete, ambiguous = device.processes or (), device.processes_complete, set()
    for holder in unrecognizable:
        unnamed = {
            process: process.tenant.pod
            for process in device.processes or ()
            if process.tenant and process.tenant.kind == "unnamed-pod"
            if holder.partition in (None, process.partition)
        }
        complete = complete and not unnamed
        if holder.exclusive and len(set(unnamed.values())) == 1:
            # That pod is most likely the holder, which gets the device's figures in its place.
            unplaced = {p: replace(p, tenant=None, cgroup=None) for p in unnamed}
            processes = tuple(unplaced.get(process, process) for process in processes)
        elif unnamed:
            ambiguous.add(holder.tenant)
    return replace(device, processes=processes, processes_complete=complete), ambiguous


def _holders_in_pod(tenant: Tenant, held: Sequence[Allocation]) -> set[Tenant]:
    pod = tenant.namespace, tenant.pod
    return {h.tenant for h in held if tenant.pod and (h.tenant.namespace, h.tenant.pod) == pod}


def _as_holder(tenant: Tenant, held: Sequence[Allocation]) -> Tenant:
    """Where either side names only the pod, its one holder of the device is meant."""
    holders = _holders_in_pod(tenant, held)
    holder = holders.pop() if len(holders) == 1 else tenant
    is_named = tenant.container and holder.container
    return tenant if is_named else replace(holder, hpc_job=tenant.hpc_job or holder.hpc_job)


def _is_one_of_several(tenant: Tenant, held: Sequence[Allocation]) -> bool:
    return not tenant.container and bool(_holders_in_pod(tenant, held) - {tenant})


def _in_its_partition(holder: Allocation, device: Device) -> Allocation:
    """Some schedulers name only the card. The holder's processes show which slice it got."""
    if holder.partition is not None or holder.exclusive:
        return holder
    used = {p.partition for p in device.processes or () if p.tenant == holder.tenant}
    known = used & {partition.id for partition in device.partitions}
    return replace(holder, partition=known.pop()) if len(used) == len(known) == 1 else holder


def _believed(rows: Sequence[Usage], device: Device, held: Sequence[Allocation]) -> Iterator[Usage]:
    yield from (replace(r, tenant=_as_holder(r.tenant, held)) for r in rows if not r.self_reported)
    yield from believed_claims([row for row in rows if row.self_reported], device, held)
