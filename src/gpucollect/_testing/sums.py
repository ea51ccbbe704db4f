"""Recognize figures that are each possible, but do not fit together."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise

from gpucollect._ledger.validate import series_key
from gpucollect._model.records import Allocation, Device, Metric, Process, Reading, Usage

# Vendors round the sizes of slices, and read a card and its processes a moment apart.
_SLACK = 1.02
_UNIT = "check its unit, which may have been converted twice"


def misfits(reading: Reading) -> Iterator[str]:
    rows: tuple[Allocation | Usage, ...] = (*(reading.allocations or ()), *reading.usage)
    for device in reading.devices:
        own = [r for r in rows if r.device_id in (device.id, *device.aliases)]
        inside: list[Process | Allocation | Usage] = [*(device.processes or ())]
        inside += (row for row in own if row.node in (None, device.node))
        lines = [*_of_partitions(device), *_repeated_processes(device)]
        lines += (line for row in inside for line in _of_row(row, device))
        yield from (f"Device {device.id!r}: {line}" for line in lines)


def _of_partitions(device: Device) -> Iterator[str]:
    whole = device.memory_total_bytes
    sizes = {p.id: p.memory_total_bytes or p.memory_used_bytes or 0 for p in device.partitions}
    too_large = [name for name, size in sizes.items() if _exceeds(size, whole)]
    for name in too_large:
        yield f"Partition {name!r} has {_size(sizes[name])}, on a card of {_size(whole)}; {_UNIT}"
    if not too_large and _exceeds(total := sum(sizes.values()), whole):
        yield (
            f"its partitions have {_size(total)} together, on a card of {_size(whole)}; "
            "give each only its own part"
        )
    if _exceeds(compute := sum(part.compute_ratio or 0 for part in device.partitions), 1):
        yield (
            f"its partitions have {compute:.0%} of its compute together; "
            "compute_ratio is a partition's part of the whole card"
        )


def _repeated_processes(device: Device) -> Iterator[str]:
    counts = Counter((process.pid, process.partition) for process in device.processes or ())
    for pid in (pid for (pid, _), count in counts.items() if pid and count > 1):
        yield f"Process {pid} is listed twice, so its use counts twice; list it once"


def _of_row(row: Process | Allocation | Usage, device: Device) -> Iterator[str]:
    subject = f"{type(row).__name__} " + (
        str(row.pid) if isinstance(row, Process) else f"of {row.tenant.name}"
    )
    part = next((one for one in device.partitions if one.id == row.partition), None)
    # A source that only lists a card need not know how it is cut up.
    if row.partition and part is None and device.up:
        known = ", ".join(repr(one.id) for one in device.partitions) or "none"
        yield f"{subject} is in partition {row.partition!r}, but the card has {known}"
    room, place = device.memory_total_bytes, "on a card"
    if part and part.memory_total_bytes:
        room, place = part.memory_total_bytes, "in a partition"
    elif isinstance(row, Allocation):  # A scheduler may hand out more than there is.
        room = device.memory_allocatable_bytes or room
    if _exceeds(row.memory_bytes, room):
        yield f"{subject} has {_size(row.memory_bytes)}, {place} of {_size(room)}; {_UNIT}"
    ratio = row.compute_ratio if isinstance(row, Allocation) else row.utilization_ratio
    if part and _exceeds(ratio, part.compute_ratio):
        yield (
            f"{subject} has {ratio:g} of the card, in a partition of {part.compute_ratio:g}; "
            "multiply a fraction of the partition by its compute_ratio"
        )


def bad_counters(readings: Sequence[Reading], metrics: Sequence[Metric]) -> Iterator[str]:
    """`readings` follow each other, with no restart between them."""
    names = {metric.name for metric in metrics if metric.type == "counter"}
    counts = [_counters(reading, names) for reading in readings]
    for before, after in pairwise([{}, *counts]):
        for key, value in after.items():
            subject = f"Device {key[0]!r}: {key[1]}"
            if value < 0:
                yield f"{subject} is {value:g}, but a counter starts at 0; leave it out if unknown"
            elif value < before.get(key, 0):
                yield f"{subject} fell between two reads; a counter only rises, so is it a gauge?"


def _counters(reading: Reading, names: set[str]) -> dict[tuple[str, str, Hashable], float]:
    found: dict[tuple[str, str, Hashable], float] = {}
    for device in reading.devices:
        for sample in (one for one in device.samples if one.name in names):
            found[device.id, sample.name, (device.node, series_key(sample.labels))] = sample.value
        if device.energy_joules is not None:
            found[device.id, "energy_joules", device.node] = device.energy_joules
    return found


def _exceeds(value: float | None, limit: float | None) -> bool:
    return value is not None and limit is not None and value > limit * _SLACK


def _size(count: int | None) -> str:
    gib = (count or 0) / (1 << 30)
    return f"{gib / 1024:.3g} TiB" if gib >= 1000 else f"{gib:.3g} GiB"
