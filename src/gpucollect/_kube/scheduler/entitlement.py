"""How much of the cards' compute and memory one container may count on."""

from collections.abc import Mapping, Sequence

from gpucollect._kube.objects import Node
from gpucollect._model.groups import Tenancy
from gpucollect._model.records import Allocation
from gpucollect._model.sums import sum_if_known
from gpucollect._vendors.table import VendorTable


class Entitlement:
    """`cards` and `memory_bytes`, from its allocations or else from the resources that it asks for.

    `is_alone` says that nobody else holds or uses its devices, or its partitions of them.
    """

    def __init__(
        self,
        asked: Mapping[str, float],
        tenancies: Sequence[Tenancy],
        node: Node,
        vendors: VendorTable,
        *,
        is_alone: bool,
    ) -> None:
        self._asked, self._tenancies, self._node, self._vendors = asked, tenancies, node, vendors
        self._counts = self._asked_in("devices")
        self._asks_only_counts = self._counts.keys() == asked.keys()
        held = [tenancy.allocation for tenancy in tenancies if tenancy.allocation]
        cards = sum_if_known(map(_share, held)) if held else None
        is_replica = held and self._asks_only_counts and all(h.memory_bytes is None for h in held)
        if cards is None and not is_replica and all(one.cores is None for one in held):
            cards = self._cards_asked_for(is_alone)
        memory = sum_if_known(one.memory_bytes for one in held) if held else None
        self.cards = cards or None
        self.memory_bytes = self._memory_asked_for() if memory is None else memory

    def _asked_in(self, unit: str) -> dict[str, float]:
        meanings = ((name, self._vendors.resource(name)) for name in self._asked)
        return {name: self._asked[name] for name, one in meanings if one and one.unit == unit}

    def _cards_asked_for(self, is_alone: bool) -> float | None:
        if cores := [a for name, a in self._asked_in("percent").items() if "core" in name.lower()]:
            return sum(cores) / 100
        node = self._node.metadata
        is_shared = not is_alone or self._vendors.shares_cards(node.labels, node.annotations)
        if is_shared or not self._asks_only_counts:
            return None
        is_sliced = any(tenancy.usage.partition for tenancy in self._tenancies)
        if is_sliced and (shares := self._sum_of_parts("compute_ratio")):
            return shares
        sizes = [(self._size(name, is_sliced), count) for name, count in self._counts.items()]
        return sum_if_known(size * count if size else None for size, count in sizes)

    def _size(self, resource: str, is_sliced: bool) -> float | None:
        """The part of a card that one of this resource is."""
        models = " ".join(tenancy.device.model or "" for tenancy in self._tenancies)
        owner = self._vendors.entry(self._vendors.vendor_held(resource))
        ratio = owner.slice_ratio(resource, self._node.metadata.labels, models)
        meaning = self._vendors.resource(resource)
        return 1 if ratio is None and meaning and meaning.whole and not is_sliced else ratio

    def _memory_asked_for(self) -> float | None:
        if sizes := self._asked_in("bytes"):
            return int(sum(sizes.values()))
        has_whole_parts = self.cards and self._asks_only_counts
        return self._sum_of_parts("memory_total_bytes") if has_whole_parts else None

    def _sum_of_parts(self, field: str) -> float | None:
        """Over its partitions or devices, if it is seen on as many as it asked for."""
        if not self._tenancies or len(self._tenancies) != sum(self._counts.values()):
            return None
        parts = (t.partition if t.usage.partition else t.device for t in self._tenancies)
        return sum_if_known(getattr(part, field, None) for part in parts)


def _share(held: Allocation) -> float | None:
    is_whole = held.exclusive and held.partition is None and held.alias is None
    return held.compute_ratio or (1.0 if is_whole else None)
