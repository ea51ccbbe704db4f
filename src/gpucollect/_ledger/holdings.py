"""Add up the allocations on one device."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from gpucollect._ledger.share import with_shares
from gpucollect._model.records import Allocation, Device, Slot, divisible_bytes
from gpucollect._model.sums import held_at_once, sum_if_known, tidy
from gpucollect._text import one_line


def merge_holdings(device: Device, allocations: Iterable[Allocation]) -> dict[Slot, Allocation]:
    """One allocation per slot, named as the device is, with `exclusive` worked out."""
    entries: dict[Slot, list[Allocation]] = defaultdict(list)
    claimants: set[Slot] = set()
    for allocation in allocations:
        entries[slot := (allocation.tenant, allocation.partition)].append(allocation)
        if allocation.exclusive and not allocation.init:
            claimants.add(slot)
    # Two pods can share one DRA claim, and two compute instances one partition's memory.
    claims = [place for _, place in claimants]
    entries |= {s: [*map(_shared, parts)] for s, parts in entries.items() if claims.count(s[1]) > 1}
    held = {slot: _completed(device, _sum(parts)) for slot, parts in entries.items()}
    return with_shares(device, held, claimants)


def _shared(part: Allocation) -> Allocation:
    if part.exclusive and (part.memory_bytes is None or part.alias):
        return replace(part, exclusive=False, memory_bytes=None, compute_ratio=None)
    return part


def _sum(parts: list[Allocation]) -> Allocation:
    if len(parts) == 1:
        return parts[0]
    return replace(
        parts[0],
        memory_bytes=sum_if_known(part.memory_bytes for part in parts),
        compute_ratio=sum_if_known(part.compute_ratio for part in parts),
        memory_ratio=sum_if_known(part.memory_ratio for part in parts),
        exclusive=any(part.exclusive for part in parts),
        share_ratio=None,
        cores=sum_if_known(part.cores for part in parts),
        shares=sum(part.shares for part in parts),
    )


def _completed(device: Device, held: Allocation) -> Allocation:
    capacity, all_compute = _whole(device, held.partition)
    memory, compute = held.memory_bytes, held.compute_ratio
    if memory is None and held.memory_ratio is not None and capacity:
        memory = int(capacity * held.memory_ratio)
    if held.exclusive:
        memory = capacity if memory is None else memory
        compute = all_compute if compute is None else compute
    return replace(
        held,
        device_id=device.id,
        vendor=device.vendor,
        node=device.node,
        memory_bytes=memory,
        compute_ratio=None if compute is None else min(tidy(compute), 1.0),
        exclusive=held.exclusive or bool(capacity and memory and memory >= capacity),
    )


def _whole(device: Device, partition: str | None) -> tuple[int | None, float | None]:
    """The memory and the compute that holding all of the device or partition gives."""
    if partition is None:
        return divisible_bytes(device), 1.0
    own = ((p.memory_total_bytes, p.compute_ratio) for p in device.partitions if p.id == partition)
    return next(own, (None, None))


def with_totals(device: Device, holdings: Sequence[Allocation]) -> Device:
    """The device with the sums of what is held of it."""
    memory = held_at_once(holdings, lambda held: held.memory_bytes)
    compute = held_at_once(holdings, lambda held: held.compute_ratio or 0)
    # A tenant in two partitions is still one tenant.
    one_each = {held.tenant: held for held in holdings}.values()
    return replace(
        device,
        memory_allocated_bytes=None if memory is None else int(memory),
        compute_allocated_ratio=tidy(float(compute or 0)),
        tenants=int(held_at_once(one_each, lambda held: 1) or 0),
        shares=int(held_at_once(holdings, lambda held: held.shares) or 0),
        doubt=None,
    )


def without_totals(device: Device, doubt: str) -> Device:
    totals = "memory_allocated_bytes", "compute_allocated_ratio", "tenants", "shares"
    return replace(device, doubt=one_line(doubt), **dict.fromkeys(totals))
