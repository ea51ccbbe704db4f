"""Find where one node's cards are handed out under several resources.

Each resource has a count of its own, which calls a card free while it is held under another.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from gpucollect._vendors.entry import HamiType
from gpucollect._vendors.table import VendorTable

PASSED_THROUGH = "/vfio"
"""Ends the resource of the twins that a DRA driver offers of its cards, for virtual machines."""


class _Way(NamedTuple):
    """One way in which some pod holds cards."""

    resource: str
    vendor: str | None
    counted_in: frozenset[str]
    is_granted: bool
    """A scheduler that we read has recorded it."""


class Rivals:
    def __init__(self, vendors: VendorTable) -> None:
        self._vendors = vendors
        self._ways: dict[str, dict[_Way, None]] = defaultdict(dict)

    def add_pod(
        self, node: str, asked: Collection[str], counted_in: Collection[str], *, is_granted: bool
    ) -> None:
        for name, (held, is_device) in self._vendors.held_through(sorted(asked)).items():
            if is_device:
                self._ways[node][_Way(name, held.vendor, frozenset(counted_in), is_granted)] = None

    def add_claimed(self, node: str, resource: str) -> None:
        found = self._vendors.read_dra_device(resource.partition("/")[0], "")
        if found and found.is_device:
            way = _Way(resource, found.allocation.vendor, frozenset([resource]), False)
            self._ways[node][way] = None

    def of(self, resource: str, node: str, registered: Sequence[HamiType]) -> str | None:
        """Another resource by which pods may hold the same cards, unknown to this one's count."""
        shared_by = next((kind.vendor for kind in registered if resource in kind.amounts), None)
        own = self._vendors.held_through([resource]).get(resource)
        if not (own and own.is_device) and not self._vendors.resource(resource):
            own = self._vendors.read_dra_device(resource.partition("/")[0], "")
        if not (shared_by or (own and own.is_device)):
            return None
        vendor = shared_by or (own.allocation.vendor if own else None)
        for way in self._ways.get(node, ()):
            # HAMi's amounts lack a pod that went round its scheduler.
            is_known = way.is_granted or not shared_by
            is_known &= resource in way.counted_in or self._are_apart(way, resource, vendor)
            if not is_known and (way.vendor == vendor or None in (way.vendor, vendor)):
                return way.resource
        return None

    def _are_apart(self, way: _Way, resource: str, vendor: str | None) -> bool:
        """A device plugin keeps its counts apart, such as those of whole cards and of slices."""
        # One amount may stand for another, as a percentage of the memory does for its bytes.
        asked = way.counted_in if self._is_amount(resource) else [way.resource]
        is_amount = any(map(self._is_amount, asked)) and not way.is_granted
        return (
            way.resource.partition("/")[0] == resource.partition("/")[0]
            and way.resource.endswith(PASSED_THROUGH) == resource.endswith(PASSED_THROUGH)
            and not (is_amount or self._vendors.entry(vendor or way.vendor).resources_overlap)
        )

    def _is_amount(self, resource: str) -> bool:
        return bool(self._vendors.resource(resource)) and self._vendors.counts_an_amount(resource)
