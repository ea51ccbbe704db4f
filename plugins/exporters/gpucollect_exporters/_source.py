"""The source behind every mapping, and the estimate that a mapping can opt in to."""

import time
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from gpucollect import Allocation, Basis, Device, Reading, Unavailable, Usage, split_by_memory
from gpucollect.upstream import Settings
from gpucollect_exporters._cards import ScrapeReader
from gpucollect_exporters._mapping import Mapping


class MappedExporter:
    def __init__(self, name: str, mapping: Mapping, settings: Settings, *, shipped: bool) -> None:
        if not (settings.url or settings.prometheus_url):
            raise Unavailable(f"set --{name}.url or --{name}.prometheus-url")
        self._upstream, self._origin = settings.connect(name)
        self._families = mapping.families
        self._reader = partial(ScrapeReader, name, mapping, settings, expects_all=not shipped)

    def read(self, timeout: float) -> Reading:
        reading = self._reader(self._upstream.fetch(self._families, timeout)).reading(time.time())
        return replace(reading, error=reading.error and f"{self._origin}: {reading.error}")

    def close(self) -> None:
        self._upstream.close()


def estimate(device: Device, holders: Sequence[Allocation]) -> list[Usage]:
    """Split by allocated memory. Unlike Ascend's, it gives nothing where it cannot split."""
    allocated = {holder.tenant: holder.memory_bytes or 0 for holder in holders}
    if not all(allocated.values()):  # With one size unknown, every share would be a guess.
        return []
    shares = split_by_memory(
        allocated, memory_bytes=device.memory_used_bytes, utilization_ratio=device.utilization_ratio
    )
    total = sum(allocated.values())
    bases = {t: Basis(rule="split-by-memory", part=allocated[t], total=total) for t in allocated}
    return [
        Usage(
            device_id=device.id,
            tenant=tenant,
            memory_bytes=share.memory_bytes,
            utilization_ratio=share.utilization_ratio,
            memory_basis=bases[tenant],
            utilization_basis=bases[tenant],
        )
        for tenant, share in shares.items()
    ]
