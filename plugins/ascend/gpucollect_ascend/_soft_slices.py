"""Each soft slice's memory, from the monitor in HAMi's Ascend device plugin.

Its per-container utilization only repeats the chip's, so it is not read.
"""

from collections import defaultdict

from msgspec.structs import replace

from gpucollect import Reading, Tenant, Usage
from gpucollect.upstream import Exporter, UpstreamError

_FIELDS = {
    "hami_vgpu_memory_used_bytes": "memory_bytes",
    "hami_vgpu_memory_limit_bytes": "memory_limit_bytes",
}


def with_soft_slices(reading: Reading, monitor: Exporter, timeout: float) -> Reading:
    """Without the monitor the split still works, so its failure is only a warning."""
    try:
        scrape = monitor.fetch(_FIELDS, timeout)
    except UpstreamError as error:
        return replace(reading, warnings=(*reading.warnings, f"soft slices are split: {error}"))
    sizes = {device.id: device.memory_total_bytes for device in reading.devices}
    slices: dict[tuple[str, Tenant], dict[str, int]] = defaultdict(dict)
    for point in scrape.points:
        chip = point.label("device_uuid")
        tenant = Tenant(**{name: point.label(name) for name in ("namespace", "pod", "container")})
        if tenant.pod and chip in sizes and 0 <= point.value <= (sizes[chip] or 2**44):
            slices[chip, tenant][_FIELDS[point.name]] = round(point.value)
    measured = {(row.device_id, row.tenant) for row in reading.usage}
    rows = (
        Usage(
            device_id=chip,
            tenant=tenant,
            memory_bytes=figures.get("memory_bytes"),
            memory_limit_bytes=figures.get("memory_limit_bytes") or None,
        )
        for (chip, tenant), figures in slices.items()
        if (chip, tenant) not in measured
    )
    return replace(reading, usage=(*reading.usage, *rows))
