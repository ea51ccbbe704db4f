"""Estimate each container's use of a shared chip from the memory it was allocated."""

from collections.abc import Sequence

from gpucollect import Allocation, Device, Usage, split_by_memory


def estimate(device: Device, holders: Sequence[Allocation]) -> list[Usage]:
    """Split the chip's figures by allocated memory. One that cannot be split falls back to 0."""
    allocated = {holder.tenant: holder.memory_bytes or 0 for holder in holders}
    shares = split_by_memory(
        allocated,
        memory_bytes=device.memory_used_bytes or 0,
        utilization_ratio=device.utilization_ratio or 0.0,
    )
    sizes_known = all(holder.memory_bytes is not None for holder in holders)
    nothing_allocated = sizes_known and not any(allocated.values())
    no_memory = device.memory_used_bytes is None or nothing_allocated
    no_utilization = device.utilization_ratio is None or nothing_allocated
    return [
        Usage(
            device_id=device.id,
            tenant=tenant,
            # With an allocation of unknown size in the sum, every share would be a guess.
            memory_bytes=share.memory_bytes if sizes_known or no_memory else None,
            utilization_ratio=share.utilization_ratio if sizes_known or no_utilization else None,
            memory_method="fallback" if no_memory else "proportional",
            utilization_method="fallback" if no_utilization else "proportional",
        )
        for tenant, share in shares.items()
    ]
