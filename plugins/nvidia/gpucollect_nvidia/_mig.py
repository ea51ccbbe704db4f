"""A card's MIG instances. They come and go, and IDs are reused, so none is kept."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import pynvml
from msgspec.structs import replace

from gpucollect import Device, Partition
from gpucollect_nvidia._calls import Calls

_WHAT = "MIG instances"
_MODES = {pynvml.NVML_DEVICE_MIG_DISABLE: False, pynvml.NVML_DEVICE_MIG_ENABLE: True}
# A compute instance that is part of a GPU instance is named as in 1c.3g.71gb.
_PROFILE = re.compile(r"\b\d+g\.\S+")
_MOST_PROFILES = 64
_NO_SUCH_PROFILE = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_INVALID_ARGUMENT)


class Instance(NamedTuple):
    """A GPU instance. Memory and GPM's figures belong to it, not to its compute instances."""

    number: int
    partition: Partition


def is_enabled(handle: Any, calls: Calls) -> bool | None:
    modes = calls.get("MIG mode", lambda: pynvml.nvmlDeviceGetMigMode(handle))
    if modes and modes[0] not in _MODES:
        calls.failed["MIG mode"] = f"the driver gives the unknown mode {modes[0]}"
    return _MODES.get(modes[0]) if modes else None


def read_sm_counts(handle: Any) -> dict[str, int]:
    """The SMs of each profile that the card offers, which are fixed while MIG is on.

    A MIG device's attributes will not do: they count only its compute instance's SMs.
    """
    counts = {}
    for number in range(_MOST_PROFILES):
        try:
            info = pynvml.nvmlDeviceGetGpuInstanceProfileInfo(handle, number)
        except pynvml.NVMLError as error:
            if error.value not in _NO_SUCH_PROFILE:
                raise
        else:
            if (profile := _PROFILE.search(info.name)) and info.multiprocessorCount:
                counts[profile[0]] = info.multiprocessorCount
    return counts


def read_instances(
    handle: Any, card: Device, sm_counts: Mapping[str, int] | None, calls: Calls
) -> list[Instance]:
    # There can be as many MIG devices as the card has slices.
    slices = calls.get(_WHAT, lambda: pynvml.nvmlDeviceGetMaxMigDeviceCount(handle), detail="count")
    members: dict[int, list[Any]] = defaultdict(list)
    for slot in range(min(slices or 0, 64)):  # An empty slot can have filled ones after it.
        member = calls.get(_WHAT, partial(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, slot))
        number = _ask(pynvml.nvmlDeviceGetGpuInstanceId, member, calls) if member else None
        if number is not None:
            members[number].append(member)
    parts = [_partition(number, members[number], card, calls) for number in sorted(members)]
    ratios = _compute_ratios([part.profile for part in parts], sm_counts, slices)
    return [
        Instance(int(part.id), replace(part, compute_ratio=ratio))
        for part, ratio in zip(parts, ratios, strict=True)
    ]


def _compute_ratios(
    profiles: Sequence[str | None], sm_counts: Mapping[str, int] | None, slices: int
) -> list[float | None]:
    """By SMs, of which the largest profile has all. Without their counts, by slices."""
    sizes = sm_counts or {name: int(name.partition("g")[0]) for name in profiles if name}
    whole = max(sm_counts.values()) if sm_counts else slices
    own = [sizes.get(name or "") for name in profiles]
    fits = sum(filter(None, own)) <= (whole or 0)
    return [size / whole if size and fits else None for size in own]


def _partition(number: int, members: list[Any], card: Device, calls: Calls) -> Partition:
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
        profile=profile[0] if profile else None,
        memory_total_bytes=memory.total if memory else None,
        memory_used_bytes=memory.used if memory else None,
    )


def _ask(function: Any, member: Any, calls: Calls) -> Any:
    return calls.get(_WHAT, partial(function, member), detail=function.__name__)
