"""How much of the cards' compute and memory one container may count on."""

from collections.abc import Mapping, Sequence

from gpucollect._kube import containers
from gpucollect._kube.objects import Node
from gpucollect._kube.scheduler.requests import meaning_of, share_asked
from gpucollect._model.groups import Tenancy
from gpucollect._model.records import Allocation
from gpucollect._model.sums import sum_if_known
from gpucollect._vendors.table import VendorTable


class Entitlement:
    """A container's `cards` and `memory_bytes`, from its allocations or else from its requests.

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
        self._tenancies, self._node, self._vendors = tenancies, node, vendors
        self._counts = {n: asked[n] for n in asked if meaning_of(n, vendors).unit == "devices"}
        asks_only_counts = self._counts.keys() == asked.keys()
        cards_asked, memory_asked = share_asked(asked, vendors)
        held = [tenancy.allocation for tenancy in tenancies if tenancy.allocation]
        cards = sum_if_known(map(_share, held)) if held else None
        is_replica = held and asks_only_counts and all(h.memory_bytes is None for h in held)
        if cards is None and asks_only_counts and (replicas := self._replicas_counted()):
            cards, is_replica = replicas, True
        if cards is None and not is_replica and all(one.cores is None for one in held):
            cards = self._cards_counted(is_alone) if asks_only_counts else cards_asked
        memory: float | None = sum_if_known(one.memory_bytes for one in held) if held else None
        if memory is None:
            has_whole_parts = cards and asks_only_counts and not is_replica
            memory = self._sum_of_parts("memory_total_bytes") if has_whole_parts else memory_asked
        self.cards, self.memory_bytes = cards or None, memory

    def _replicas_counted(self) -> float | None:
        """The cards' worth of what it asks for, on a node whose labels count its replicas."""
        node, total = self._node, 0.0
        offered = containers.non_zero(node.status.allocatable or node.status.capacity)
        for name, count in self._counts.items():
            labels, notes = node.metadata.labels, node.metadata.annotations
            replicas = self._vendors.replicas(name, labels, notes, offered) or 1
            size = self._size(name.removesuffix(".shared"), is_sliced=False)
            if replicas == 1 or not size:
                return None
            total += size * count / replicas
        return total

    def _cards_counted(self, is_alone: bool) -> float | None:
        node = self._node.metadata
        if not is_alone or self._vendors.shares_cards(node.labels, node.annotations):
            return None
        is_sliced = any(tenancy.usage.partition for tenancy in self._tenancies)
        if is_sliced and (shares := self._sum_of_parts("compute_ratio")):
            return shares
        sizes = [(self._size(name, is_sliced), count) for name, count in self._counts.items()]
        return sum_if_known(size * count if size else None for size, count in sizes)

    def _size(self, resource: str, is_sliced: bool) -> float | None:
        """The part of a card that one of this resource is."""
        models = " ".join(tenancy.device.model or "" for tenancy in self._tenancies)
        owner = self._vendors.vendor_held(resource) or resource.partition(".")[0]
        ratio = self._vendors.entry(owner).slice_ratio(resource, self._node.metadata.labels, models)
        is_whole = ratio is None and not is_sliced and meaning_of(resource, self._vendors).whole
        return 1 if is_whole else ratio

    def _sum_of_parts(self, field: str) -> float | None:
        """Over its partitions or devices, if it is seen on as many as it asked for."""
        if not self._tenancies or len(self._tenancies) != sum(self._counts.values()):
            return None
        parts = (t.partition if t.usage.partition else t.device for t in self._tenancies)
        return sum_if_known(getattr(part, field, None) for part in parts)


def _share(held: Allocation) -> float | None:
    is_whole = held.exclusive and held.partition is None and held.alias is None
    return held.compute_ratio or (1.0 if is_whole else None)
