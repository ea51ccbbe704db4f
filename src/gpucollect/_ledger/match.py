"""Line up the users of one device with its holders, where either is only partly named."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpucollect._ledger.join import Account
from gpucollect._model import Allocation, Device, Process, Tenant, Usage

# A tenant's own count and the card's figure are read a moment apart.
_CLAIM_SLACK_BYTES = 512 << 20


class Matched(NamedTuple):
    device: Device
    allocations: Sequence[Allocation]
    usage: Sequence[Usage]


def match_use_to_holders(account: Account, known_pods: Collection[tuple[str, str, str]]) -> Matched:
    device, held = account.device, account.allocations
    if device.processes:
        # The kubelet gives no UIDs, so without the API server a holder cannot be recognized.
        unrecognizable = [
            holder
            for holder in held
            if holder.tenant.namespace
            and (device.node, holder.tenant.namespace, holder.tenant.pod) not in known_pods
        ]
        device = _with_matched_processes(device, held, unrecognizable)
        held = [_in_its_partition(holder, device) for holder in held]
    return Matched(device, held, list(_believed(account.measured, device, held)))


def _with_matched_processes(
    device: Device, held: Sequence[Allocation], unrecognizable: Sequence[Allocation]
) -> Device:
    complete, processes = device.processes_complete, []
    for process in device.processes or ():
        tenant = process.tenant and _as_holder(process.tenant, held)
        if tenant and tenant.pod and not tenant.namespace:
            suspects = [h for h in unrecognizable if h.partition in (None, process.partition)]
            complete = complete and not suspects
            # It most likely is the sole holder, which would be left with nothing beside it.
            if len(suspects) == 1 and suspects[0].exclusive:
                tenant = None
        elif tenant and _is_one_of_several(tenant, held):
            complete = False
        processes.append(replace(process, tenant=tenant))
    return replace(device, processes=tuple(processes), processes_complete=complete)


def _holders_in_pod(tenant: Tenant, held: Sequence[Allocation]) -> set[Tenant]:
    pod = tenant.namespace, tenant.pod
    return {h.tenant for h in held if tenant.pod and (h.tenant.namespace, h.tenant.pod) == pod}


def _as_holder(tenant: Tenant, held: Sequence[Allocation]) -> Tenant:
    """Where either side names only the pod, its one holder of the device is meant."""
    holders = _holders_in_pod(tenant, held)
    holder = holders.pop() if len(holders) == 1 else tenant
    return tenant if tenant.container and holder.container else holder


def _is_one_of_several(tenant: Tenant, held: Sequence[Allocation]) -> bool:
    return not tenant.container and bool(_holders_in_pod(tenant, held) - {tenant})


def _in_its_partition(holder: Allocation, device: Device) -> Allocation:
    """Some schedulers name only the card. The holder's processes show which slice it got."""
    if holder.partition is not None or holder.exclusive:
        return holder
    used = {process.partition for process in _processes_of(holder.tenant, device)}
    known = used & {partition.id for partition in device.partitions}
    return replace(holder, partition=known.pop()) if len(used) == len(known) == 1 else holder


def _processes_of(tenant: Tenant, device: Device) -> list[Process]:
    return [process for process in device.processes or () if process.tenant == tenant]


def _believed(rows: Sequence[Usage], device: Device, held: Sequence[Allocation]) -> Iterator[Usage]:
    claims: dict[Tenant, Usage] = {}
    for row in rows:
        if not row.self_reported:
            yield replace(row, tenant=_as_holder(row.tenant, held))
            continue
        # HAMi names a cache folder by the slot's position, which can be another container's.
        holders = _holders_in_pod(row.tenant, held)
        tenant = holders.pop() if len(holders) == 1 else row.tenant
        is_running = any(holder.tenant == tenant and holder.running for holder in held)
        if is_running and (tenant not in claims or tenant == row.tenant):
            claims[tenant] = _checked_claim(replace(row, tenant=tenant), device)
    yield from claims.values()


def _checked_claim(row: Usage, device: Device) -> Usage:
    """Its limits always stand. Its use stands in for processes that cannot be seen."""
    seen = device.processes_complete or _processes_of(row.tenant, device)
    ceiling = device.memory_used_bytes
    if ceiling is None:
        ceiling = device.memory_total_bytes or device.memory_allocatable_bytes or 0
    if seen or (row.memory_bytes or 0) > ceiling + _CLAIM_SLACK_BYTES:
        return replace(row, memory_bytes=None, utilization_ratio=None)
    return row
