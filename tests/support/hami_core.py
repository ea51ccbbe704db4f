"""Write HAMi-core's cache files, with every offset spelt out apart from the reader's table."""

import struct

from support.procfs import uid

# The file's size, then where these are: the device count, UUIDs, memory limits, SM limits, slots
# and slots in use. Then a slot's size, and in it: the total's and SM use's start and step, the
# status and the lock.
LAYOUTS = {
    "2.4.0": (1197897, 48, 56, 1592, 1720, 1848, 1197880, 1168, 40, 40, 792, 24, 1160, None),
    "2.10": (2008953, 56, 64, 1600, 1728, 1856, 2008896, 1960, 40, 64, 1176, 48, 1928, 1936),
    "2.8.1": (2008985, 88, 96, 1632, 1760, 1888, 2008928, 1960, 48, 64, 1184, 48, 1936, 8),
}


def process(*used, percent=0, status=1, host_pid=4000, lock=0):
    """`used` has the bytes on each device."""
    return used, percent, status, host_pid, lock


def write_cache(root, pod, devices, processes, *, release="2.10", container="main", slots=None):
    """`devices` are (UUID, limit in bytes, limit in percent)."""
    size, count, uuids, limits, sm_limits, first, in_use, slot_size, *inside = LAYOUTS[release]
    total, total_step, busy, busy_step, status_at, lock_at = inside
    data = bytearray(size)
    struct.pack_into("<iII", data, 0, 19920718, 1, 2 if release == "2.10" else 1)
    struct.pack_into("<Q", data, count, len(devices))
    for n, (name, limit, percent) in enumerate(devices):
        struct.pack_into("96s", data, uuids + 96 * n, name.encode(errors="surrogateescape"))
        struct.pack_into("<Q", data, limits + 8 * n, limit)
        struct.pack_into("<Q", data, sm_limits + 8 * n, percent)
    struct.pack_into("<i", data, in_use, len(processes) if slots is None else slots)
    for n, (used, percent, status, host_pid, lock) in enumerate(processes):
        slot = first + slot_size * n
        struct.pack_into("<ii", data, slot, 7, host_pid)
        struct.pack_into("<i", data, slot + status_at, status)
        if lock_at:
            struct.pack_into("<Q", data, slot + lock_at, lock)
        for device, amount in enumerate(used):
            struct.pack_into("<Q", data, slot + total + total_step * device, amount)
            struct.pack_into("<Q", data, slot + busy + busy_step * device, percent)
    path = root / f"{uid(pod)}_{container}" / "5eed.cache"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path
