"""A card's MIG instances. They come and go, and IDs are reused, so nothing is kept."""

import re
from collections import defaultdict
from functools import partial
from typing import Any, NamedTuple

import pynvml

from gpucollect import Device, Partition
from gpucollect_nvidia._calls import Calls

_WHAT = "MIG instances"
_MODES = {pynvml.NVML_DEVICE_MIG_DISABLE: False, pynvml.NVML_DEVICE_MIG_ENABLE: True}
# A compute instance that is part of a GPU instance is named as in 1c.3g.71gb.
_PROFILE = re.compile(r"MIG (?:\d+c\.)?((\d+)g\.\S+)")


class Instance(NamedTuple):
    """A GPU instance. Memory and GPM's figures belong to it, not to its compute instances."""

    number: int
    partition: Partition


def is_enabled(handle: Any, calls: Calls) -> bool | None:
    modes = calls.get("MIG mode", lambda: pynvml.nvmlDeviceGetMigMode(handle))
    if modes and modes[0] not in _MODES:
        calls.failed["MIG mode"] = f"the driver gives the unknown mode {modes[0]}"
    return _MODES.get(modes[0]) if modes else None


def read_instances(handle: Any, card: Device, calls: Calls) -> list[Instance]:
    # There can be as many MIG devices as the card has slices.
    slices = calls.get(_WHAT, lambda: pynvml.nvmlDeviceGetMaxMigDeviceCount(handle), detail="count")
    members: dict[int, list[Any]] = defaultdict(list)
    for slot in range(min(slices or 0, 64)):  # An empty slot can have filled ones after it.
        member = calls.get(_WHAT, partial(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, slot))
        number = _ask(pynvml.nvmlDeviceGetGpuInstanceId, member, calls) if member else None
        if number is not None:
            members[number].append(member)
    return [
        Instance(number, _partition(number, members[number], slices, card, calls))
        for number in sorted(members)
    ]


def _partition(
    number: int, members: list[Any], slices: int, card: Device, calls: Calls
) -> Partition:
    profile = _PROFILE.search(_ask(pynvml.nvmlDeviceGetName, members[0], calls) or "")
    memory = calls.get(
        _WHAT,
        lambda: pynvml.nvmlDeviceGetMemoryInfo(members[0], pynvml.nvmlMemory_v2),
        lambda: pynvml.nvmlDeviceGetMemoryInfo(members[0]),
        detail="memory",
    )
    aliases = [f"{device_file}/gi{number}" for device_file in card.aliases]
    for member in members:
        aliases.append(_ask(pynvml.nvmlDeviceGetUUID, member, calls))
        compute = _ask(pynvml.nvmlDeviceGetComputeInstanceId, member, calls)
        aliases.append(f"MIG-{card.id}/{number}/{compute or 0}")
    return Partition(
        id=str(number),
        aliases=tuple(dict.fromkeys(filter(None, aliases))),
        profile=profile[1] if profile else None,
        compute_ratio=min(int(profile[2]) / slices, 1.0) if profile else None,
        memory_total_bytes=memory.total if memory else None,
        memory_used_bytes=memory.used if memory else None,
    )


def _ask(function: Any, member: Any, calls: Calls) -> Any:
    return calls.get(_WHAT, partial(function, member), detail=function.__name__)
