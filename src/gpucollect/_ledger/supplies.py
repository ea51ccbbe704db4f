"""Which cards the allocators offer, and in how many replicas."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace

from gpucollect._ledger.names import Names, Place
from gpucollect._ledger.report import Report
from gpucollect._model.records import Allocation, Device, Supply


class Supplies:
    def __init__(self, reports: Sequence[Report], names: Names) -> None:
        self._names = names
        self._on: dict[str, list[Supply]] = defaultdict(list)
        for supply in (one for report in reports for one in report.reading.supplies):
            self._on[supply.node or names.node].append(supply)

    def offer(self, device: Device) -> bool:
        """Whether an allocator names this card, or counts as many as its vendor has here."""
        supplies, own = self._on[device.node or self._names.node], {device.id, *device.aliases}
        places = (self._names.place(device.node, one.device) for one in supplies if one.device)
        if any(place.device.id in own for place in places if place):
            return True
        counted = (one for one in supplies if one.vendor == device.vendor and not one.device)
        cards = sum(one.count / (one.replicas or 1) for one in counted)
        return cards >= max(self._cards_beside(device), 1)

    def pass_over(self, device: Device) -> bool:
        """Whether its vendor's other cards are offered by name and it is not, as an unwell one."""
        supplies = self._on[device.node or self._names.node]
        named = {one.resource for one in supplies if one.device}
        if any(one.vendor == device.vendor and one.resource not in named for one in supplies):
            return False
        places = [self._names.place(device.node, one.device) for one in supplies if one.device]
        cards = {p.device.id for p in places if p and p.device.vendor == device.vendor}
        return bool(cards) and all(places) and cards.isdisjoint((device.id, *device.aliases))

    def is_whole(self, held: Allocation, place: Place) -> bool:
        """Whether a holder of its resource gets all of this place."""
        supply = self._supply_of(held)
        if supply is None or supply.replicas != 1:
            return False
        # More of the resource than there are cards means replicas that no label tells of.
        return bool(place.partition) or supply.count <= self._cards_beside(place.device)

    def with_share(self, held: Allocation) -> Allocation:
        """A replica is entitled to one part, out of as many as its card offers."""
        is_sized = held.memory_bytes is not None or held.compute_ratio is not None
        if not (held.resource and held.device_id) or held.exclusive or held.uncertain or is_sized:
            return held
        supply = self._supply_of(held)
        place = self._names.place(held.node, held.alias or held.device_id)
        if not (supply and supply.replicas) or (held.alias and not place):
            return held
        if supply.replicas == 1:  # Only the kubelet's own count can make a replica the whole.
            return replace(held, exclusive=supply.device is not None)
        parts = place.device.partitions if place else ()
        whole = next((part.compute_ratio for part in parts if part.id == held.partition), 1.0)
        return replace(held, compute_ratio=whole and whole * held.shares / supply.replicas)

    def _supply_of(self, held: Allocation) -> Supply | None:
        """The kubelet's count for the very card beats a node's label, which is for all cards."""
        own = [s for s in self._on[held.node or self._names.node] if s.resource == held.resource]
        named = (one for one in own if one.device and one.device == (held.alias or held.device_id))
        return next(named, None) or next((one for one in own if not one.device), None)

    def _cards_beside(self, device: Device) -> int:
        return len(self._cards[device.node or self._names.node, device.vendor])

    @cached_property
    def _cards(self) -> dict[tuple[str, str], set[str]]:
        cards: dict[tuple[str, str], set[str]] = defaultdict(set)
        for device in (one for one in self._names.devices if one.up is not None):
            cards[device.node or self._names.node, device.vendor].add(device.id)
        return cards
