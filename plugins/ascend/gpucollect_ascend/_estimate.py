"""Estimate each container's use of a shared chip from the memory it was allocated."""

from collections.abc import Mapping, Sequence

from gpucollect import Allocation, Basis, Device, Tenant, Usage, split_by_memory


def estimate(device: Device, holders: Sequence[Allocation]) -> list[Usage]:
    """Split the chip's figures by allocated memory. One that cannot be split falls back to 0."""
    rule, weights = _weights(holders)
    total = sum(weights.values())
    shares = split_by_memory(
        weights or {holder.tenant: 0 for holder in holders},
        memory_bytes=device.memory_used_bytes or 0,
        utilization_ratio=device.utilization_ratio or 0.0,
    )
    nothing_allocated = bool(weights) and not total
    no_memory = device.memory_used_bytes is None or nothing_allocated
    no_utilization = device.utilization_ratio is None or nothing_allocated
    bases = {tenant: Basis(rule=rule, part=part, total=total) for tenant, part in weights.items()}
    return [
        Usage(
            device_id=device.id,
            tenant=tenant,
            memory_bytes=share.memory_bytes if weights or no_memory else None,
            utilization_ratio=share.utilization_ratio if weights or no_utilization else None,
            memory_method="fallback" if no_memory else "proportional",
            utilization_method="fallback" if no_utilization else "proportional",
            memory_basis=bases.get(tenant),
            utilization_basis=bases.get(tenant),
        )
        for tenant, share in shares.items()
    ]


def _weights(holders: Sequence[Allocation]) -> tuple[str, Mapping[Tenant, float]]:
    """No weights with an allocation of unknown size in the sum: every share would be a guess."""
    if all(holder.memory_bytes is not None for holder in holders):
        return "split-by-memory", {holder.tenant: holder.memory_bytes or 0 for holder in holders}
    # Some of Huawei's templates state no memory, which then goes with their AI Cores.
    if all(holder.compute_ratio and holder.memory_bytes is None for holder in holders):
        return "split-by-compute", {holder.tenant: holder.compute_ratio or 0 for holder in holders}
    return "", {}
