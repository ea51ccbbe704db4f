"""Schedulers that share cards by their own notes on a pod. HAMi's are in each vendor's entry."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import msgspec

from gpucollect._model.quantity import parse_quantity
from gpucollect._model.records import LARGEST_INTEGER, Allocation, Tenant
from gpucollect._model.sums import Amount
from gpucollect._vendors.entry import GIB, MIB, Labels
from gpucollect._vendors.nvidia import NVIDIA

_MOST_CARDS = 256


class PodNotes(NamedTuple):
    """What a scheduler's entry may know of a pod."""

    namespace: str
    name: str
    labels: Labels
    annotations: Labels
    asked: Mapping[str, Labels] = {}
    """Each app container's resources, in the order of the manifest."""
    scheduler_name: str = ""


class Scheduler:
    vendor = NVIDIA.name
    resource: str
    """What its shares are amounts of, in the tables."""

    def has_noted(self, annotations: Labels, labels: Labels) -> bool:
        """Whether the pod may be one of its own. It is asked of every pod, so it is quick."""
        raise NotImplementedError

    def shares(self, pod: PodNotes, kept: Mapping[str, str]) -> list[Allocation]:
        """Each share, with only its container for a tenant. A bad note is a `ValueError`.

        `kept` is the card of each group that has a placeholder on the pod's node.
        """
        raise NotImplementedError

    def amount(self, share: Allocation, node_labels: Labels) -> Amount:
        """The share as an amount of `resource`, in base units, or else a `ValueError`."""
        raise NotImplementedError

    def groups(self, pod: PodNotes) -> list[str]:
        """The groups, one for each card, that the pod is in."""
        return []

    def kept_card(self, pod: PodNotes) -> str | None:
        """If it is a placeholder, the card that it keeps, or empty text if that is not noted."""
        return None


class _Fractions(Scheduler):
    """KAI and Run:ai. A reservation pod takes the card from the kubelet, for a group of pods."""

    resource = "nvidia.com/gpu"
    _GROUP = "runai-gpu-group"
    _CARD = "run.ai/reserve_for_gpu_index"
    _NAMESPACES = ("kai-resource-reservation", "runai-reservation")
    _NEW_PREFIX = "nvidia.com/container."
    _NEW = re.compile(r"nvidia\.com/container\.(.+)\.gpu-memory\.(request|limit)")

    def has_noted(self, annotations: Labels, labels: Labels) -> bool:
        return any(key.startswith(self._GROUP) for key in labels) or any(
            key in ("gpu-fraction", "gpu-memory", self._CARD) or key.startswith(self._NEW_PREFIX)
            for key in annotations
        )

    def groups(self, pod: PodNotes) -> list[str]:
        own = (value for key, value in pod.labels.items() if key.partition("/")[0] == self._GROUP)
        return sorted(set(map(str, own)))

    def kept_card(self, pod: PodNotes) -> str | None:
        is_reservation = self._CARD in pod.annotations or (
            pod.namespace in self._NAMESPACES and "reservation" in pod.name
        )
        return str(pod.annotations.get(self._CARD, "")).strip() if is_reservation else None

    def shares(self, pod: PodNotes, kept: Mapping[str, str]) -> list[Allocation]:
        if self.kept_card(pod) is not None:
            return []
        container, size = self._size(pod)
        if not size:
            if self.groups(pod) and not any(self.resource in own for own in pod.asked.values()):
                raise ValueError(f"it is in a {self._GROUP}, but no known annotation has its size")
            return []
        count = _positive(pod.annotations, "gpu-fraction-num-devices", _MOST_CARDS) or 1
        cards = [kept.get(group, "") for group in self.groups(pod)]
        cards += [""] * (int(count) - len(cards))
        return [_share(container, card, f"{self.vendor}-", **size) for card in cards]

    def _size(self, pod: PodNotes) -> tuple[str, dict[str, Any]]:
        notes = pod.annotations
        # The request sorts after the limit, which stands in for it.
        if newer := max(filter(None, map(self._NEW.fullmatch, notes)), key=_text, default=None):
            return newer[1], {"memory_bytes": int(_positive(notes, newer[0], LARGEST_INTEGER))}
        container = str(notes.get("gpu-fraction-container-name") or next(iter(pod.asked), ""))
        is_its_own = self.groups(pod) or re.search("kai|runai", pod.scheduler_name)
        # Under another scheduler the annotation is idle text, and the pod gets the cards it names.
        if not is_its_own and any(
            _positive(own, self.resource, LARGEST_INTEGER) for own in pod.asked.values()
        ):
            return container, {}
        if fraction := float(_positive(notes, "gpu-fraction", 1)):
            return container, {"memory_ratio": fraction, "compute_ratio": fraction}
        # Anyone might call an annotation `gpu-memory`, so it takes a second sign.
        if not is_its_own:
            return container, {}
        mib = _positive(notes, "gpu-memory", LARGEST_INTEGER // MIB)
        if str(notes.get("gpu-memory", "")).strip()[-1:].isalpha():
            raise ValueError(f"gpu-memory: {notes['gpu-memory']!r} must be MiB, with no unit")
        return container, {"memory_bytes": int(mib * MIB)} if mib else {}

    def amount(self, share: Allocation, node_labels: Labels) -> Amount:
        if share.memory_ratio:
            return Fraction(str(share.memory_ratio))
        # KAI rounds the card down to 100 MiB, and the share up to a hundredth.
        card = _positive(node_labels, "nvidia.com/gpu.memory", LARGEST_INTEGER) // 100 * 100 * MIB
        if not card:
            raise ValueError("it asks for memory, and the size of its card is not known")
        return Fraction(math.ceil(Fraction(100 * (share.memory_bytes or 0), card)), 100)


class _GpuShare(Scheduler):
    """Aliyun's gpushare. It names a card by the number of its device file."""

    resource = "aliyun.com/gpu-mem"
    _CARD = "ALIYUN_COM_GPU_MEM_IDX"
    _CARD_SIZE = "ALIYUN_COM_GPU_MEM_DEV"
    _BY_CONTAINER = "scheduler.framework.gpushare.allocation"

    def has_noted(self, annotations: Labels, labels: Labels) -> bool:
        return self._CARD in annotations or self._BY_CONTAINER in annotations

    def shares(self, pod: PodNotes, kept: Mapping[str, str]) -> list[Allocation]:
        # The plugin counts GiB or MiB as its operator chose, and no card has 1024 GiB.
        is_mib = _positive(pod.annotations, self._CARD_SIZE, LARGEST_INTEGER) >= 1024
        return [
            _share(container, card, self.vendor, memory_bytes=int(size * unit))
            for container, card, size in self._amounts(pod)
            if size
            for unit in [MIB if is_mib or size >= 1024 else GIB]
        ]

    def _amounts(self, pod: PodNotes) -> list[tuple[str, str, Amount]]:
        most = LARGEST_INTEGER // GIB
        if self._BY_CONTAINER not in pod.annotations:
            card = str(pod.annotations[self._CARD]).strip()
            return [(n, card, _positive(own, self.resource, most)) for n, own in pod.asked.items()]
        try:
            text = str(pod.annotations[self._BY_CONTAINER])
            noted = msgspec.json.decode(text, type=dict[int, dict[str, int]])
        except msgspec.DecodeError as error:
            raise ValueError(f"{self._BY_CONTAINER}: {error}") from None
        names = dict(enumerate(pod.asked))
        return [
            (names.get(position, ""), card, _positive(cards, card, most))
            for position, cards in noted.items()
            for card in cards
        ]

    def amount(self, share: Allocation, node_labels: Labels) -> Amount:
        return share.memory_bytes or 0


def _text(match: re.Match[str]) -> str:
    return match[0]


def _positive(notes: Labels, key: str, most: int) -> Amount:
    """The number under this key, or 0 if the key is not there."""
    try:
        number = parse_quantity(str(notes.get(key, 0)).strip())
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None
    if not 0 <= number <= most:
        raise ValueError(f"{key}: {notes[key]!r} is not from 0 to {most}")
    return number


def _share(container: str, card: str, number_prefix: str, **size: Any) -> Allocation:
    """`card` is a UUID, or a number that makes an alias behind `number_prefix`."""
    named = NVIDIA.read_id(card, "", {})
    uuid = named.device_id if named else None
    name = number_prefix + card if card.isdecimal() else card
    alias = None if uuid else name or None
    tenant = Tenant(container=container)
    return Allocation(vendor=NVIDIA.name, device_id=uuid, alias=alias, tenant=tenant, **size)


SCHEDULERS = (_Fractions(), _GpuShare())
