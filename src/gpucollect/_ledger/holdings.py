"""Add up the allocations on one device."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from gpucollect._model import LARGEST_INTEGER, Allocation, Device, Tenant

Number = TypeVar("Number", int, float)
Slot = tuple[Tenant, str | None]
"""A tenant and the partition it is in: the identity of a tenant's series on one device."""


def sum_if_known(values: Iterable[Number | None]) -> Number | None:
    """The sum, or `None` if any part is unknown or no record could hold it."""
    total: Number = 0
    for value in values:
        if value is None:
            return None
        total += value
    return total if total <= LARGEST_INTEGER else None


def tidy(ratio: float) -> float:
    """Drop the noise that float arithmetic leaves, as in 0.1 + 0.2."""
    return round(ratio, 12)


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
    return {
        slot: _completed(
            device, _sum([*map(_shared, parts)] if claims.count(slot[1]) > 1 else parts)
        )
        for slot, parts in entries.items()
    }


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
        exclusive=any(part.exclusive for part in parts),
        cores=sum_if_known(part.cores for part in parts),
        shares=sum(part.shares for part in parts),
    )


def _completed(device: Device, held: Allocation) -> Allocation:
    capacity, memory, compute = (
        _capacity(device, held.partition),
        held.memory_bytes,
        held.compute_ratio,
    )
    if held.exclusive and memory is None:
        memory = capacity
    if held.exclusive and compute is None:
        own = (p.compute_ratio for p in device.partitions if p.id == held.partition)
        compute = next(own, None) if held.partition else 1.0
    return replace(
        held,
        device_id=device.id,
        vendor=device.vendor,
        node=device.node,
        memory_bytes=memory,
        compute_ratio=None if compute is None else min(tidy(compute), 1.0),
        exclusive=held.exclusive or bool(capacity and memory and memory >= capacity),
    )


def _capacity(device: Device, partition: str | None) -> int | None:
    if partition is None:
        return device.memory_allocatable_bytes or device.memory_total_bytes
    return next((p.memory_total_bytes for p in device.partitions if p.id == partition), None)


def with_totals(device: Device, holdings: Sequence[Allocation]) -> Device:
    """The device with the sums of what is held of it."""
    pods: dict[tuple[str, str], list[Allocation]] = defaultdict(list)
    if any(holding.init for holding in holdings):  # Else a plain sum does.
        for holding in holdings:
            pods[holding.tenant.namespace, holding.tenant.pod].append(holding)

    def total(amount: Callable[[Allocation], float]) -> float:
        return (
            sum(_peak(pod, amount) for pod in pods.values()) if pods else sum(map(amount, holdings))
        )

    memory_known = sum_if_known([holding.memory_bytes for holding in holdings]) is not None
    slots_of = {h.tenant: h for h in holdings}
    return replace(
        device,
        memory_allocated_bytes=int(total(lambda h: h.memory_bytes or 0)) if memory_known else None,
        compute_allocated_ratio=tidy(float(total(lambda h: h.compute_ratio or 0))),
        # A tenant in two partitions is still one tenant.
        tenants=int(total(lambda h: slots_of[h.tenant] is h)),
        shares=int(total(lambda h: h.shares)),
    )


def _peak(pod: Iterable[Allocation], amount: Callable[[Allocation], float]) -> float:
    """Init containers run one by one before the others, so a pod needs only its largest stage."""
    stages: dict[Tenant | None, float] = defaultdict(int)
    for holding in pod:
        stages[holding.tenant if holding.init else None] += amount(holding)
    return max(stages.values())
