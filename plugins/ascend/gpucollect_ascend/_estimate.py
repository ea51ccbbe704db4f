"""Estimate each container's use of a shared chip from the memory it was allocated."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from gpucollect import Allocation, Device, Usage, estimate_by_memory


def estimate(device: Device, holders: Sequence[Allocation]) -> list[Usage]:
    """Split the chip's figures by allocated memory. One that cannot be split falls back to 0."""
    rows = {holder.tenant: Usage(device_id=device.id, tenant=holder.tenant) for holder in holders}
    rows |= {row.tenant: row for row in estimate_by_memory(device, holders)}
    nothing_allocated = all(holder.memory_bytes == 0 for holder in holders)
    marks: dict[str, Any] = {"memory_method": "proportional", "utilization_method": "proportional"}
    if nothing_allocated or device.memory_used_bytes is None:
        marks |= {"memory_bytes": 0, "memory_method": "fallback"}
    if nothing_allocated or device.utilization_ratio is None:
        marks |= {"utilization_ratio": 0.0, "utilization_method": "fallback"}
    return [replace(row, **marks) for row in rows.values()]
