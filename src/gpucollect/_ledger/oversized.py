"""Nobody can use more memory than the card has, whichever source gives the card's size."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import inf

from msgspec.structs import replace

from gpucollect._ledger.report import Report
from gpucollect._model.records import Process, Tenant
from gpucollect._text import one_line

Sizes = Mapping[tuple[str, str], int]
"""By a card's node and any of its names. A card with unified memory states no size."""


def without_oversized_use(reports: Sequence[Report], node: str) -> list[Report]:
    sizes: dict[tuple[str, str], int] = {}
    for device in (device for report in reports for device in report.reading.devices):
        if size := device.memory_total_bytes:
            for key in ((device.node or node, name) for name in (device.id, *device.aliases)):
                sizes[key] = max(sizes.get(key, 0), size)
    return [_fitted(report, sizes, node) for report in reports]


def _fitted(report: Report, sizes: Sizes, node: str) -> Report:
    devices, usage, cards = list(report.reading.devices), list(report.reading.usage), []
    for place, device in enumerate(devices):
        size, listed = sizes.get((device.node or node, device.id), inf), device.processes or ()
        if sum(process.memory_bytes or 0 for process in listed) > size:
            devices[place] = replace(device, processes=(kept := _within(size, listed)))
            cards += [device.id for old, new in zip(listed, kept, strict=True) if old != new]
    for place, row in enumerate(usage):
        size = sizes.get((row.node or node, row.device_id), inf)
        # What a tenant says of itself is judged in claims.py, and is no fault of its source.
        if (row.memory_bytes or 0) > size and not row.self_reported:
            usage[place] = replace(row, memory_bytes=None)
            cards.append(row.device_id)
    if not cards:
        return report
    lines = (f"a process or tenant uses more memory than device {c!r} has" for c in cards)
    reading = replace(report.reading, devices=tuple(devices), usage=tuple(usage))
    return replace(report, reading=reading, rejected=(*report.rejected, *map(one_line, lines)))


def _within(size: float, processes: Sequence[Process]) -> tuple[Process, ...]:
    """Processes that share a buffer can each be given all of it, so their sum is checked too."""
    sums: Counter[Tenant] = Counter()
    for process in processes:
        if process.tenant and (process.memory_bytes or 0) <= size:
            sums[process.tenant] += process.memory_bytes or 0

    def fits(process: Process) -> bool:
        return max(process.memory_bytes or 0, sums[process.tenant] if process.tenant else 0) <= size

    return tuple(one if fits(one) else replace(one, memory_bytes=None) for one in processes)
