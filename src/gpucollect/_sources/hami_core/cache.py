"""The layouts of HAMi-core's cache file, as on x86-64."""

import re
import struct
from collections.abc import Callable
from typing import NamedTuple

from gpucollect._model.records import Tenant, Usage

Read = Callable[[int, int], bytes]
"""The bytes at an offset. Plain reads, since a mapped file that shrinks would kill us."""

_MAGIC = 19920718
_MOST_DEVICES = 16
_MOST_SLOTS = 1024
_UUID_SIZE = 96
_UUID = re.compile(rb"GPU-[!-~]+")
_LARGEST_MEMORY = 1 << 44
_READ_ATTEMPTS = 3


class _Layout(NamedTuple):
    device_count: int
    """The UUIDs, memory limits, SM limits and slots follow it with no gaps."""
    slot_size: int
    slots_in_use: int
    memory: tuple[int, int]
    """In a slot: where the first device's total is, and the step to the next."""
    busy: tuple[int, int]
    status: int
    lock: int | None

    @property
    def uuids(self) -> int:
        return self.device_count + 8

    @property
    def limits(self) -> int:
        return self.uuids + _MOST_DEVICES * _UUID_SIZE

    @property
    def slots(self) -> int:
        return self.limits + 2 * _MOST_DEVICES * 8


# By file size: HAMi 2.8.1 has its own layout under the same version number as its neighbours.
_LAYOUTS = {
    1197897: _Layout(48, 1168, 1197880, (40, 40), (792, 24), 1160, None),
    2008953: _Layout(56, 1960, 2008896, (40, 64), (1176, 48), 1928, 1936),
    2008985: _Layout(88, 1960, 2008928, (48, 64), (1184, 48), 1936, 8),
}
_FIRST_LOCKED_MINOR_VERSION = 2


def read_cache(read: Read, size: int, tenant: Tenant) -> list[Usage]:
    """A row for each device. A file that is no cache is a `ValueError`."""
    layout = _LAYOUTS.get(size)
    if layout is None:
        if size == 0:  # It is still being made.
            return []
        raise ValueError("its cache file has a size of no known HAMi release")
    try:
        return _rows(read, layout, tenant)
    except struct.error:
        raise ValueError("its cache file shrank while it was read") from None


def _rows(read: Read, layout: _Layout, tenant: Tenant) -> list[Usage]:
    header = read(0, layout.slots)
    magic, _, minor = struct.unpack_from("<iII", header)
    if magic == 0:  # The magic number is written last.
        return []
    if magic != _MAGIC:
        raise ValueError("its cache file has the wrong magic number")
    if layout.lock == 1936 and minor < _FIRST_LOCKED_MINOR_VERSION:
        layout = layout._replace(lock=None)
    slots = _live_slots(read, layout)
    rows: dict[str, Usage] = {}
    for number in range(min(_u64(header, layout.device_count), _MOST_DEVICES)):
        name = header[layout.uuids + number * _UUID_SIZE :][:_UUID_SIZE].partition(b"\0")[0]
        if _UUID.fullmatch(name):
            memory_limit = _u64(header, layout.limits + 8 * number)
            percent_limit = _u64(header, layout.limits + 8 * (_MOST_DEVICES + number))
            memory, ratio = (None, None) if slots is None else _use(slots, layout, number)
            row = Usage(
                device_id=name.decode(),
                tenant=tenant,
                memory_bytes=memory,
                utilization_ratio=ratio,
                memory_limit_bytes=memory_limit if 0 < memory_limit < _LARGEST_MEMORY else None,
                utilization_limit_ratio=percent_limit / 100 if 0 < percent_limit <= 100 else None,
                self_reported=True,
            )
            rows.setdefault(row.device_id, row)
    return list(rows.values())


def _live_slots(read: Read, layout: _Layout) -> list[bytes] | None:
    """`None` if one is being written every time that we look."""
    for _ in range(_READ_ATTEMPTS):
        count = min(max(_i32(read(layout.slots_in_use, 4), 0), 0), _MOST_SLOTS)
        data = read(layout.slots, count * layout.slot_size)
        slots = (data[n * layout.slot_size : (n + 1) * layout.slot_size] for n in range(count))
        live = [slot for slot in slots if _i32(slot, layout.status)]
        if layout.lock is None or not any(_u64(slot, layout.lock) % 2 for slot in live):
            return live
    return None


def _use(slots: list[bytes], layout: _Layout, device: int) -> tuple[int | None, float | None]:
    memory = sum(_u64(slot, layout.memory[0] + device * layout.memory[1]) for slot in slots)
    percents = [_u64(slot, layout.busy[0] + device * layout.busy[1]) for slot in slots]
    # HAMi-core copies a process's utilization from NVML only once it has found its host PID.
    is_sampled = all(
        percent <= 100 and (percent or _i32(slot, 4))
        for slot, percent in zip(slots, percents, strict=True)
    )
    return (
        memory if memory < _LARGEST_MEMORY else None,
        min(sum(percents), 100) / 100 if is_sampled else None,
    )


def _u64(data: bytes, offset: int) -> int:
    return int(struct.unpack_from("<Q", data, offset)[0])


def _i32(data: bytes, offset: int) -> int:
    return int(struct.unpack_from("<i", data, offset)[0])
