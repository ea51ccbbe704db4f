"""Read a driver's account of each open file, as the kernel's drm-usage-stats.rst describes it."""

import re
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gpucollect_drm._files import as_number, pairs
from gpucollect_drm._procfs import Descriptor

_SIZE = re.compile(r"([0-9]{1,20})(?:\s*([KM])iB)?")
_SCALES = {None: 1, "K": 1 << 10, "M": 1 << 20}
_BUSY = re.compile(r"drm-(engine|cycles)-(?!capacity-)(.+)")
_OWN_MEMORY = re.compile(r"(vram|local)\d*")
_ANY_MEMORY = re.compile(r"(vram|(stolen-)?system)\d*|gtt|stolen")
# Opening a card takes some pages for its tables, which is no use of it.
_LEAST_USE = 1 << 20


class Engine(NamedTuple):
    """Two counters in one unit, for a group of `capacity` like engines."""

    busy: int
    clock: int
    capacity: int = 1


class Client(Struct, frozen=True, kw_only=True):
    """One opening of a card. Duplicated and inherited descriptors are one client."""

    id: str
    address: str
    node: str
    pids: tuple[int, ...]
    """The one that is likeliest to use it comes first."""
    memory_bytes: int | None = None
    engines: Mapping[str, Engine] | None = None
    """`None` if the driver keeps no times."""
    read_at: int = 0
    """Monotonic nanoseconds."""

    @property
    def is_unused(self) -> bool:
        if self.engines is None or self.memory_bytes is None:
            return False
        return self.memory_bytes < _LEAST_USE and not any(e.busy for e in self.engines.values())


def read_clients(
    descriptors: Iterable[Descriptor], address: str, *, is_integrated: bool = False
) -> list[Client]:
    """`address` stands where the driver names no card. On xe, this wakes the card."""
    clients: dict[tuple[str, str], Client] = {}
    for descriptor in descriptors:
        lines = pairs(descriptor.fdinfo, ":")
        if not (lines or Path(descriptor.fdinfo).exists()):
            continue  # It has been closed.
        now = time.monotonic_ns()
        memory = _memory(lines, _ANY_MEMORY if is_integrated else _OWN_MEMORY)
        # amdgpu has no line for an engine that was never used.
        is_timed = memory is not None and lines.get("drm-driver") == "amdgpu"
        client = Client(
            id=lines.get("drm-client-id", descriptor.fdinfo),
            address=lines.get("drm-pdev", address).lower(),
            node=descriptor.node,
            pids=(descriptor.pid,),
            memory_bytes=memory,
            engines=_engines(lines, now, is_timed),
            read_at=now,
        )
        first = clients.setdefault(key := (client.address, client.id), client)
        if descriptor.pid not in first.pids:
            clients[key] = replace(first, pids=(*first.pids, descriptor.pid))
    return list(clients.values())


def unread_clients(descriptors: Iterable[Descriptor], address: str) -> list[Client]:
    """Those of a card that sleeps."""
    return [Client(id=d.fdinfo, address=address, node=d.node, pids=(d.pid,)) for d in descriptors]


def _memory(lines: Mapping[str, str], regions: re.Pattern[str]) -> int | None:
    """Newer kernels have the figure under both names."""
    for prefix in ("drm-resident-", "drm-memory-"):
        keys = (key for key in lines if key.startswith(prefix))
        own = [key for key in keys if regions.fullmatch(key.removeprefix(prefix))]
        if own:
            sizes = [size for key in own if (size := _SIZE.fullmatch(lines[key]))]
            total = sum(int(size[1]) * _SCALES[size[2]] for size in sizes)
            return total if len(sizes) == len(own) else None
    return None


def _engines(lines: Mapping[str, str], now: int, is_timed: bool) -> dict[str, Engine] | None:
    engines = {}
    for key, value in lines.items():
        if match := _BUSY.fullmatch(key):
            kind, name = match.groups()
            busy = as_number(value.removesuffix("ns").strip())
            clock = (
                as_number(lines.get(f"drm-total-cycles-{name}", "")) if kind == "cycles" else now
            )
            capacity = as_number(lines.get(f"drm-engine-capacity-{name}", "1"))
            if busy is None or clock is None or capacity is None or capacity < 1:
                return None  # That engine may be the busy one.
            engines[name] = Engine(busy, clock, capacity)
    return engines if engines or is_timed else None
