"""The source behind every mapping, and the estimate that a mapping can opt in to."""

import time
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from gpucollect import Allocation, Device, Reading, Unavailable, Usage, estimate_by_memory
from gpucollect.upstream import Settings
from gpucollect_exporters._cards import ScrapeReader
from gpucollect_exporters._mapping import Mapping


class MappedExporter:
    def __init__(self, name: str, mapping: Mapping, settings: Settings, *, shipped: bool) -> None:
        if not (settings.url or settings.prometheus_url):
            raise Unavailable(f"set --{name}.url or --{name}.prometheus-url")
        self._upstream, self._origin = settings.connect(name)
        self._families = mapping.families
        self._reader = partial(
            ScrapeReader, name, mapping, settings, expects_all=not shipped, earlier={}
        )

    def read(self, timeout: float) -> Reading:
        reading = self._reader(self._upstream.fetch(self._families, timeout)).reading(time.time())
        return replace(reading, error=reading.error and f"{self._origin}: {reading.error}")

    def close(self) -> None:
        self._upstream.close()


def estimate(device: Device, holders: Sequence[Allocation]) -> list[Usage]:
    """Split by allocated memory. Unlike Ascend's, it gives nothing where it cannot split."""
    return estimate_by_memory(device, holders) if all(h.memory_bytes for h in holders) else []
