"""Settle the sources' accounts of who holds what, and find the device of each holder."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain

from msgspec.structs import replace

from gpucollect._ledger.names import Names, Place
from gpucollect._ledger.report import Report
from gpucollect._ledger.supplies import Supplies
from gpucollect._model.records import Allocation, Tenant

_PodKey = tuple[str, str, str]
"""A node, a namespace and a pod's name."""


class Holders:
    def __init__(self, reports: Sequence[Report], names: Names, supplies: Supplies) -> None:
        self._names, self._supplies = names, supplies
        self._roles = {report.spec.name: report.spec.role for report in reports}
        self._watched = {
            name for r in reports if r.reading.pods_complete for name in r.reading.nodes or ()
        }
        """The nodes whose every pod is known, and at this moment."""
        self._accounts = {report.spec.name: self._account_of(report) for report in reports}
        self._of_pod: dict[_PodKey, list[Allocation]] = defaultdict(list)
        for held in chain.from_iterable(self._accounts.values()):
            if held.tenant.pod:
                self._of_pod[self._pod_of(held)].append(held)
        self._taken = {
            (held.node, held.device_id)
            for report in reports
            if report.reading.nodes
            for held in report.reading.allocations or ()
            if held.device_id
        }
        """The devices that a known pod holds."""
        self._lent: set[int] = set()
        # A scheduler that is down with nothing to say may be the one that knows better.
        self._is_in_outage = any(
            r.spec.role == "scheduler" and r.active and r.reading.error and not r.reading.pods
            for r in reports
        )

    def _account_of(self, report: Report) -> list[Allocation]:
        """A resource that nobody knows is a device after all if its ID is a card's name."""
        found = filter(self._place_of, report.reading.unrecognized)
        listed = (*(report.reading.allocations or ()), *found)
        return [replace(held, source=report.spec.name) for held in listed]

    def standing(self, source: str) -> tuple[Allocation, ...]:
        """The source's allocations that no other source knows better, each on its device."""
        kept: list[Allocation] = []
        unplaced: dict[tuple[_PodKey, str | None], list[Allocation]] = defaultdict(list)
        for held in filter(None, map(self._left_of, self._accounts[source])):
            if held.tentative and not (held.device_id or held.candidates or self._place_of(held)):
                unplaced[self._pod_of(held), held.resource].append(held)
            else:
                kept.append(held)
        kept += chain.from_iterable(map(self._placed_by_labels, unplaced.values()))
        return tuple(map(self._completed, kept))

    def unrecognized(self, report: Report) -> tuple[Allocation, ...]:
        """The source's holders of unknown resources, less those that some source has explained."""
        left = (
            Allocation(
                tenant=held.tenant,
                node=self._pod_of(held)[0],
                resource=held.resource,
                device_id=None,
                source=report.spec.name,
            )
            for held in report.reading.unrecognized
            if not self._holds_nothing(held)
            if not any(self._explains(other, held) for other in self._of_pod[self._pod_of(held)])
        )
        return tuple(dict.fromkeys(left))

    def _explains(self, other: Allocation, held: Allocation) -> bool:
        is_relayed = self._roles[other.source or ""] == "relay"
        is_named = bool(other.device_id or other.alias)
        return is_named and (other.resource == held.resource or is_relayed)

    def _pod_of(self, held: Allocation) -> _PodKey:
        return held.node or self._names.node, held.tenant.namespace, held.tenant.pod

    def _place_of(self, held: Allocation) -> Place | None:
        place = self._names.place(held.node, held.alias) if held.alias else None
        # To a device plugin a card's address is its first partition. DRA gives it for any of them.
        is_any_part = place and held.alias == place.device.pci_bus_id and held.memory_bytes
        return Place(place.device, None) if place and is_any_part else place

    def _rivals(self, held: Allocation) -> list[Allocation]:
        """What other sources say that the same pod holds."""
        return [one for one in self._of_pod[self._pod_of(held)] if one.source != held.source]

    def _left_of(self, held: Allocation) -> Allocation | None:
        """What remains of it beside the sources that know better."""
        if not held.tentative:
            return held
        if self._holds_nothing(held):
            return None
        better = [one for one in self._rivals(held) if self._outranks(one, held)]
        # The kubelet lists no init container, so its silence about one says nothing.
        if not better or (held.init and not _is_named(held)):
            return held
        # To name one of a pod's two devices says nothing of the other.
        missing = held.shares - sum(one.shares for one in better)
        is_count = not _is_named(held) and all(one.tentative and _is_named(one) for one in better)
        return replace(held, shares=missing) if is_count and missing > 0 else None

    def _holds_nothing(self, held: Allocation) -> bool:
        if pod := self._names.pod_of(held.tenant, held.node):
            return pod.holds_nothing
        # An agent's account is a scrape old. A file may be older, so it needs a successor.
        is_replaced = (held.node, held.device_id) in self._taken
        return held.tenant.kind == "pod" and (held.node in self._watched or is_replaced)

    def _outranks(self, other: Allocation, held: Allocation) -> bool:
        is_same_vendor = other.vendor == held.vendor or not (other.vendor and held.vendor)
        if not other.tentative:
            return is_same_vendor
        if not (other.resource and held.resource):
            return is_same_vendor and _is_named(other) > _is_named(held)
        # The kubelet gives each container every device of a claim, whichever request it named.
        ranks = [(_is_named(a), self._roles[a.source or ""] == "scheduler") for a in (other, held)]
        return self._is_same_resource(other, held) and ranks[0] > ranks[1]

    def _is_same_resource(self, other: Allocation, held: Allocation) -> bool:
        """Two sources can have two names for it, as when a DRA driver serves a plain resource."""
        own = self._of_pod[self._pod_of(held)]
        is_new = all(one.resource != other.resource for one in own if one.source == held.source)
        return other.resource == held.resource or (is_new and other.vendor == held.vendor)

    def _placed_by_labels(self, unplaced: Sequence[Allocation]) -> Iterator[Allocation]:
        """One pod's unnamed devices are those on which an exporter's page names that pod."""
        first, count = unplaced[0], sum(held.shares for held in unplaced)
        own = self._of_pod[self._pod_of(first)]
        taken = {place.device.id for place in map(self._place_of, own) if place}
        taken.update(held.device_id or "" for held in own)
        labelled = [
            (place, tenant)
            for place, tenant in self._labelled.get(self._pod_of(first), {}).values()
            if first.vendor in (None, place.device.vendor) and place.device.id not in taken
        ]
        # A page that names the pod on too many cards is out of date, or a mere copy for each pod.
        labelled = labelled if len(labelled) <= count else []
        for place, tenant in labelled:
            held = next((one for one in unplaced if one.tenant == tenant), first)
            container = held.tenant.container or tenant.container
            yield replace(
                held,
                device_id=place.device.id,
                vendor=place.device.vendor,
                partition=place.partition,
                tenant=replace(held.tenant, container=container),
                exclusive=held.exclusive or self._supplies.is_whole(held, place),
                alias=None,
                shares=1,
            )
        yield from unplaced if len(labelled) < count else ()

    @cached_property
    def _labelled(self) -> dict[_PodKey, dict[object, tuple[Place, Tenant]]]:
        found: dict[_PodKey, dict[object, tuple[Place, Tenant]]] = defaultdict(dict)
        for device in self._names.devices:
            parts = ((part.id, part.labelled_with) for part in device.partitions)
            for partition, tenants in ((None, device.labelled_with), *parts):
                for tenant in tenants:
                    pod = device.node or self._names.node, tenant.namespace, tenant.pod
                    found[pod][device.id, partition] = Place(device, partition), tenant
        return found

    def _completed(self, held: Allocation) -> Allocation:
        pod = self._names.pod_of(held.tenant, held.node)
        if held.tentative and pod and held.tenant.container in pod.stopped:
            held = replace(held, running=False)
        if held.uncertain and self._is_in_outage:
            held = replace(held, device_id=None)
        if place := self._place_of(held):
            device, partition = place
            held = replace(held, device_id=device.id, vendor=device.vendor, partition=partition)
        elif held.alias:  # All of an unknown partition is not all of its card.
            held = replace(held, exclusive=False)
        if held.alias and not held.device_id:
            held = self._where_its_agent_saw_it(held)
        if held.device_id and (rivals := self._rivals(held)):
            held = self._in_known_partition(_with_stated_size(held, rivals), rivals)
        held = self._supplies.with_share(held)
        return replace(held, tenant=self._names.named(held.tenant, held.node))

    def _where_its_agent_saw_it(self, held: Allocation) -> Allocation:
        """A device file's number or a PCI address may mean something only on its own node."""
        for seen in self._rivals(held):
            is_same = seen.tenant == held.tenant and held.memory_bytes in (None, seen.memory_bytes)
            if is_same and self._roles[seen.source or ""] == "relay" and id(seen) not in self._lent:
                self._lent.add(id(seen))
                return replace(seen, source=held.source, tentative=held.tentative)
        return held

    def _in_known_partition(self, held: Allocation, rivals: Iterable[Allocation]) -> Allocation:
        """The API server names only the card of a slice. Its node's agent has seen which it is."""
        parts = [
            one
            for one in rivals
            if one.tentative and one.partition and id(one) not in self._lent
            if (one.device_id, one.tenant) == (held.device_id, held.tenant)
        ]
        if held.partition or not parts:
            return held
        part = next((one for one in parts if one.memory_bytes == held.memory_bytes), parts[0])
        self._lent.add(id(part))
        return replace(
            held,
            partition=part.partition,
            memory_bytes=held.memory_bytes or part.memory_bytes,
            compute_ratio=held.compute_ratio or part.compute_ratio,
        )


def _is_named(held: Allocation) -> bool:
    return bool(held.device_id or held.alias)


def _with_stated_size(held: Allocation, rivals: Iterable[Allocation]) -> Allocation:
    """The kubelet knows the card, and the pod's manifest how much of it was asked for."""
    if not held.resource or held.uncertain or held.memory_bytes or held.compute_ratio:
        return held
    for asked in rivals:
        if asked.resource == held.resource and (asked.memory_bytes or asked.compute_ratio):
            sizes = {"memory_bytes": asked.memory_bytes, "compute_ratio": asked.compute_ratio}
            return replace(held, exclusive=False, **sizes)
    return held
