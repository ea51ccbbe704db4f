"""What the device names of NVIDIA's, Google's and Huawei's device plugins stand for."""

import re
from typing import NamedTuple

from gpucollect._model.records import Allocation, Tenant

_GIB = 1 << 30
_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
# A time-slicing or MPS replica, in NVIDIA's spelling and in GKE's.
_REPLICA = re.compile(r"::\d+$|/vgpu\d+$")
_CARD = re.compile(rf"(GPU-{_UUID})(-\d+)?")
_OLD_MIG = re.compile(rf"MIG-(GPU-{_UUID})/\d+/\d+")
_NVIDIA_ALIAS = re.compile(rf"MIG-{_UUID}|nvidia\d+(/gi\d+)?")
_HAMI_CHIP = re.compile(r"((?:[0-9A-F]{8}-){4}[0-9A-F]{8})-\d+")
_ASCEND = r"(Ascend\d\w*|npu)(?:-(?:V|VPro|IPro))?"
_WHOLE_CHIP = re.compile(rf"{_ASCEND}-(\d{{1,6}})")
_SHARED_CHIP = re.compile(rf"{_ASCEND}-(\d{{1,6}})-\d+")
_VNPU = re.compile(rf"{_ASCEND}-(\d{{1,3}})c((?:\.\w+)*)-\d+-(\d{{1,6}})(?:_\d+)?")
_VNPU_MEMORY = re.compile(r"[._](\d{1,4})g(?![a-z0-9])")
_DRA_GPU = re.compile(r"gpu-(\d+)")
NVIDIA_DRA_DRIVER = "gpu.nvidia.com"


class Held(NamedTuple):
    """The part of an `Allocation` that a device's name gives."""

    vendor: str | None
    device_id: str | None = None
    alias: str | None = None
    exclusive: bool = False
    memory_bytes: int | None = None
    compute_ratio: float | None = None
    uncertain: bool = False

    def by(self, tenant: Tenant = Tenant()) -> Allocation:  # noqa: B008
        return Allocation(tenant=tenant, **self._asdict())


def parse_device_id(name: str) -> Held | None:
    """Resources can be renamed, so the name alone decides. `None`: it is not of these forms."""
    return _nvidia(name) or parse_ascend_name(name)


def _nvidia(name: str) -> Held | None:
    base = _REPLICA.sub("", name)
    whole = base == name
    if card := _CARD.fullmatch(base):
        is_slot = bool(card[2])  # HAMi and Volcano number each card's slots.
        return Held("nvidia", card[1], exclusive=whole and not is_slot, uncertain=is_slot)
    if instance := _OLD_MIG.fullmatch(base):
        return Held("nvidia", instance[1], alias=base, exclusive=whole)
    if _NVIDIA_ALIAS.fullmatch(base):
        return Held("nvidia", alias=base, exclusive=whole)
    return None


def parse_ascend_name(name: str) -> Held | None:
    if chip := _HAMI_CHIP.fullmatch(name):
        return Held("ascend", chip[1], uncertain=True)
    if chip := _WHOLE_CHIP.fullmatch(name):
        return whole_chip(chip[2])
    if chip := _SHARED_CHIP.fullmatch(name):
        return Held("ascend", chip_numbered(chip[2]))
    if vnpu := _VNPU.fullmatch(name):
        return vnpu_of(vnpu[4], vnpu[1], int(vnpu[2]), vnpu[3])
    return None


def whole_chip(number: str) -> Held:
    return Held("ascend", chip_numbered(number), exclusive=True, compute_ratio=1.0)


def vnpu_of(number: str, model: str, cores: int, template: str) -> Held:
    """Only a 910B's templates state their memory, and their sizes give its AI Core count away."""
    memory = _VNPU_MEMORY.search(template)
    chip_cores = (24 if cores % 3 == 0 else 20) if memory else 8 if "310P" in model else 30
    return Held(
        "ascend",
        chip_numbered(number),
        memory_bytes=int(memory[1]) * _GIB if memory else None,
        compute_ratio=min(cores / chip_cores, 1.0) if memory or model else None,
    )


def chip_numbered(number: str | int) -> str:
    return f"ascend-{int(number)}"


def parse_dra_name(driver: str, device: str) -> Held | None:
    """What a DRA device's name tells without its slice. `None`: it is no accelerator."""
    kind, _, domain = driver.partition(".")
    if kind not in ("gpu", "npu") or "vfio" in device:  # A passed-through card has no driver here.
        return None
    vendor = domain.partition(".")[0].replace("huawei", "ascend") or None
    card = _DRA_GPU.fullmatch(device) if driver == NVIDIA_DRA_DRIVER else None
    return Held(vendor, alias=f"nvidia{card[1]}", exclusive=True) if card else Held(vendor)


def is_made_up(device_id: str, node: str) -> bool:
    """Where a vendor's device plugin gives HAMi no IDs, it names the cards after their node."""
    return device_id.startswith(f"{node}-")
