"""The smaller pieces of a card that can be asked for, in each scheduler's own terms."""

import math
import re
from typing import NamedTuple

from gpucollect._vendors.entry import GIB, MIB


class Piece(NamedTuple):
    request: str
    memory_bytes: float
    """What it keeps from others."""
    compute_ratio: float
    is_slice: bool = False


# Each model's count of slices, and its MIG profiles as slices and GB, as in the default
# config of NVIDIA's MIG manager.
_MIG = {
    r"\bA30\b": (4, {1: [6], 2: [12]}),
    r"\bA[18]00\b.*40GB": (7, {1: [5, 10], 2: [10], 3: [20], 4: [20]}),
    r"\b[AH][18]00\b.*80GB|\bH[18]00.PCIe|\bH800$": (7, {1: [10, 20], 2: [20], 3: [40], 4: [40]}),
    r"\bH[18]00.NVL": (7, {1: [12, 24], 2: [24], 3: [47], 4: [47]}),
    r"\bH20$|\bGH200.(120|480)GB": (7, {1: [12, 24], 2: [24], 3: [48], 4: [48]}),
    r"\bGH200.144G": (7, {1: [18, 36], 2: [36], 3: [72], 4: [72]}),
    r"\bH200\b": (7, {1: [18, 35], 2: [35], 3: [71], 4: [71]}),
    r"\bB200\b": (7, {1: [23, 45], 2: [45], 3: [90], 4: [90]}),
    r"\bRTX.PRO.6000.Blackwell.Server": (4, {1: [24], 2: [48]}),
}
# A profile's name rounds its memory up: 1g.5gb has 4.75 GiB, and 1g.18gb has 16.
_MIG_USABLE = 0.88
# Each chip's count of AI Cores, and its templates with their MiB, as in HAMi's default config.
_TEMPLATES = {
    "310P": (8, {"vir01": 3072, "vir02": 6144, "vir04": 12288}),
    "910B2": (24, {"vir03_1c_8g": 8192, "vir06_1c_16g": 16384, "vir12_3c_32g": 32768}),
    r"910B3|910B4-1|910C|^Ascend910-": (20, {"vir05_1c_16g": 16384, "vir10_3c_32g": 32768}),
    "910B4": (20, {"vir05_1c_8g": 8192, "vir10_3c_16g": 16384}),
    "910A": (30, {"vir02": 2184, "vir04": 4369, "vir08": 8738, "vir16": 17476}),
}
_MEMORY_STEP = 256 * MIB
_PERCENT_STEP = 5


def smallest_piece(
    vendor: str,
    model: str,
    memory_bytes: float,
    compute_ratio: float,
    *,
    reserves_compute: bool,
    is_whole: bool,
    is_partition: bool,
    is_pod: bool = True,
) -> Piece | None:
    """The least that has this much, or `None`. A slice caps compute, reserved so far or not."""
    if vendor == "ascend" and (pieces := _templates(model)):
        return _first_to_fit(pieces, memory_bytes, compute_ratio)
    if vendor == "nvidia" and (is_partition or is_whole) and (pieces := _profiles(model)):
        return _first_to_fit(pieces, memory_bytes / _MIG_USABLE, compute_ratio)
    mib = max(math.ceil(memory_bytes / _MEMORY_STEP), 1) * _MEMORY_STEP // MIB
    steps = math.ceil(round(compute_ratio * 100 / _PERCENT_STEP, 6))
    percent = max(steps, 1) * _PERCENT_STEP if reserves_compute else 0
    if vendor == "nvidia" and is_pod and not is_partition:
        words = [f"nvidia.com/gpumem={mib}", f"nvidia.com/gpucores={percent}"]
    else:
        words = [f"{mib} MiB", f"and {percent} % of the compute"]
    return Piece(" ".join(words if percent else words[:1]), mib * MIB, percent / 100)


def _first_to_fit(pieces: list[Piece], memory: float, compute: float) -> Piece | None:
    fits = (p for p in pieces if p.memory_bytes >= memory and p.compute_ratio >= compute)
    return next(fits, None)


def _profiles(model: str) -> list[Piece]:
    whole, sizes = next((own for form, own in _MIG.items() if re.search(form, model)), (1, {}))
    return [
        Piece(f"MIG {slices}g.{size}gb", size * GIB, slices / whole, is_slice=True)
        for slices, own in sizes.items()
        for size in own
    ]


def _templates(model: str) -> list[Piece]:
    whole, sizes = next(
        (own for form, own in _TEMPLATES.items() if re.search(form, model)), (1, {})
    )
    return [
        Piece(f"template {name} ({mib} MiB)", mib * MIB, int(name[3:5]) / whole, is_slice=True)
        for name, mib in sizes.items()
    ]
