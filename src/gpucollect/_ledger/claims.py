"""Decide what to believe of the figures that tenants report of themselves."""

from collections.abc import Sequence

from msgspec.structs import replace

from gpucollect._model.records import Allocation, Device, Tenant, Usage

# A tenant's own count and the card's figure are read a moment apart.
_SLACK_BYTES = 512 << 20


def believed_claims(
    rows: Sequence[Usage], device: Device, held: Sequence[Allocation]
) -> list[Usage]:
    """A running holder's limits always stand. Its use stands in for processes that are hidden."""
    owned: dict[Tenant, Usage] = {}
    for row in rows:
        owner = _owner(row, rows, held)
        if owner and owner.running and (owner.tenant not in owned or owner.tenant == row.tenant):
            owned[owner.tenant] = replace(row, tenant=owner.tenant)
    processes = [process for process in device.processes or () if process.tenant]
    seen = {process.tenant for process in processes}
    room = _ceiling(device) + _SLACK_BYTES - sum(p.memory_bytes or 0 for p in processes)
    sizes = {
        tenant: row.memory_bytes or 0
        for tenant, row in owned.items()
        if not (device.processes_complete or tenant in seen) and (row.memory_bytes or 0) <= room
    }
    # A killed process stays in its file. If the counts cannot all be true, any may be wrong.
    trusted = sizes if sum(sizes.values()) <= room else {}
    return [
        _with_believable_load(row, device)
        if tenant in trusted
        else replace(row, memory_bytes=None, utilization_ratio=None)
        for tenant, row in owned.items()
    ]


def _with_believable_load(row: Usage, device: Device) -> Usage:
    """A cache keeps its last figure when the work stops, and has 0 where the driver gives none."""
    card, own = device.utilization_ratio, row.utilization_ratio
    is_untrue = own == 0 if card is None else card == 0 and bool(own)
    return replace(row, utilization_ratio=None) if is_untrue else row


def _ceiling(device: Device) -> int:
    if device.memory_used_bytes is not None:
        return device.memory_used_bytes
    return device.memory_total_bytes or device.memory_allocatable_bytes or 0


def _owner(row: Usage, rows: Sequence[Usage], held: Sequence[Allocation]) -> Allocation | None:
    """HAMi names a cache folder by the slot's position, which can be another container's."""

    def is_in_pod(other: Allocation | Usage) -> bool:
        return (other.tenant.namespace, other.tenant.pod) == (row.tenant.namespace, row.tenant.pod)

    holders = {holder.tenant: holder for holder in held if is_in_pod(holder)}
    same_size = [h for h in holders.values() if h.memory_bytes == row.memory_limit_bytes]
    for candidates in ([*holders.values()], same_size):
        if len(candidates) == 1:
            return candidates[0]
    names_fit = all(other.tenant in holders for other in rows if is_in_pod(other))
    return holders.get(row.tenant) if names_fit else None
