"""How much of the cards' compute and memory one container may count on."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpucollect._kube.objects import Node
from gpucollect._kube.scheduler.hami.vendors import kind_of_register
from gpucollect._kube.scheduler.resources import Catalogue
from gpucollect._model.records import Allocation, Device, Usage
from gpucollect._model.sums import sum_if_known

_MIG = re.compile(r"nvidia\.com/mig-(\d)g\.\d+gb")
_FOUR_SLICES = re.compile(r"\bA30\b|RTX.PRO|mig-(1g\.6|2g\.12|4g\.24|2g\.48|4g\.96)gb")
"""The models that have four slices and not seven, and the profiles that only they have."""
_WHOLE_CARDS = re.compile(
    r"(nvidia|amd|metax-tech)\.com/gpu|huawei\.com/(Ascend\w+|npu)|gpu\.intel\.com/(i915|xe)"
    r"|habana\.ai/gaudi|cambricon\.com/mlu\d*|hygon\.com/dcu"
)


class Entitlement(NamedTuple):
    cards: float | None
    memory_bytes: int | None


class Evidence(NamedTuple):
    """What is known of one container."""

    asked: Mapping[str, float]
    held: Sequence[Allocation]
    used: Sequence[Usage]
    devices: Sequence[Device]
    """Those of `used`, in the same order."""
    is_alone: bool
    """Nobody else holds or uses its devices, or its partitions of them."""


def entitlement(evidence: Evidence, node: Node | None, catalogue: Catalogue) -> Entitlement:
    """From its allocations, or where those do not tell, from the names of its resources."""
    held = evidence.held
    cards = sum_if_known(map(_share, held)) if held else None
    memory = sum_if_known(one.memory_bytes for one in held) if held else None
    is_replica = bool(held) and all(one.memory_bytes is None for one in held)
    if (
        cards is None
        and all(one.cores is None for one in held)
        and not (is_replica and _is_plain(evidence, catalogue))
    ):
        cards = _cards_by_name(evidence, node, catalogue)
    if memory is None:
        memory = _memory_by_name(evidence, catalogue, has_whole_parts=bool(cards))
    return Entitlement(cards or None, memory)


def _share(held: Allocation) -> float | None:
    is_whole = held.exclusive and held.partition is None and held.alias is None
    return held.compute_ratio or (1.0 if is_whole else None)


def _by_unit(evidence: Evidence, catalogue: Catalogue, unit: str) -> dict[str, float]:
    return {n: a for n, a in evidence.asked.items() if (kind := catalogue[n]) and kind.unit == unit}


def _is_plain(evidence: Evidence, catalogue: Catalogue) -> bool:
    """It asks only for a number of devices, and for no amount of their memory or cores."""
    return _by_unit(evidence, catalogue, "devices").keys() == evidence.asked.keys()


def _cards_by_name(evidence: Evidence, node: Node | None, catalogue: Catalogue) -> float | None:
    counts = _by_unit(evidence, catalogue, "devices")
    if cores := [
        a for n, a in _by_unit(evidence, catalogue, "percent").items() if "core" in n.lower()
    ]:
        return sum(cores) / 100
    if not _is_plain(evidence, catalogue) or not evidence.is_alone or _shares_cards(node):
        return None
    if any(row.partition for row in evidence.used):
        shares = sum_if_known(_of_parts(evidence, "compute_ratio"))
        if shares and len(evidence.used) == sum(counts.values()):
            return shares
        counts = {name: count for name, count in counts.items() if _MIG.fullmatch(name)}
    labels = node.metadata.labels if node else {}
    models = [
        str(labels.get("nvidia.com/gpu.product", "")),
        *(d.model or "" for d in evidence.devices),
    ]
    if labels.get("nvidia.com/mig.strategy") == "single" and "-MIG-" in models[0]:
        counts = {f"nvidia.com/mig-{models[0].partition('-MIG-')[2]}": sum(counts.values())}
    elif size := labels.get("cloud.google.com/gke-gpu-partition-size"):
        counts = {f"nvidia.com/mig-{size}": sum(counts.values())}
    return sum_if_known(_fraction(name, count, " ".join(models)) for name, count in counts.items())


def _fraction(name: str, count: float, models: str) -> float | None:
    if match := _MIG.fullmatch(name):
        if name.endswith("1g.24gb") and not models.strip():  # An H100's, or an RTX PRO's.
            return None
        return count * int(match[1]) / (4 if _FOUR_SLICES.search(f"{models} {name}") else 7)
    return count if _WHOLE_CARDS.fullmatch(name) else None


def _shares_cards(node: Node | None) -> bool:
    """Time-slicing, MPS and HAMi all count replicas under the name of a whole card."""
    if node is None:
        return False
    labels = node.metadata.labels
    has_replicas = str(labels.get("nvidia.com/gpu.replicas", 1)) not in ("0", "1")
    is_gke_shared = "cloud.google.com/gke-gpu-sharing-strategy" in labels
    return has_replicas or is_gke_shared or any(map(kind_of_register, node.metadata.annotations))


def _memory_by_name(
    evidence: Evidence, catalogue: Catalogue, *, has_whole_parts: bool
) -> int | None:
    if sizes := _by_unit(evidence, catalogue, "bytes"):
        return int(sum(sizes.values()))
    counts = _by_unit(evidence, catalogue, "devices")
    is_plain = has_whole_parts and _is_plain(evidence, catalogue)
    if is_plain and evidence.used and len(evidence.used) == sum(counts.values()):
        total = sum_if_known(_of_parts(evidence, "memory_total_bytes"))
        return None if total is None else int(total)
    return None


def _of_parts(evidence: Evidence, field: str) -> list[float | None]:
    """A figure of each partition, or else device, that it uses."""
    parts = (
        next((p for p in device.partitions if p.id == row.partition), None)
        if row.partition
        else device
        for row, device in zip(evidence.used, evidence.devices, strict=True)
    )
    return [getattr(part, field, None) for part in parts]
