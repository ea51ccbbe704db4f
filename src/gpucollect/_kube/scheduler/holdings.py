"""What one pod holds: on which cards where a record says so, and else by which resources."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from gpucollect._kube import containers
from gpucollect._kube.objects import Pod
from gpucollect._kube.scheduler.annotations import annotated_allocations, with_size_asked
from gpucollect._kube.scheduler.dra import Dra
from gpucollect._kube.scheduler.groups import Groups, schedulers_of
from gpucollect._kube.scheduler.hami import pods as hami
from gpucollect._kube.scheduler.hami.register import RegisteredCard
from gpucollect._model.quantity import amount_of
from gpucollect._model.records import Allocation, Tenant
from gpucollect._model.sums import Amount, pod_peak
from gpucollect._vendors.entry import HamiType
from gpucollect._vendors.guesses import cards_noted_in
from gpucollect._vendors.table import Held, VendorTable

_MOST_DEVICES = 1 << 16


class NodeFacts(NamedTuple):
    """What is needed of a pod's surroundings to read the pod."""

    vendors: VendorTable
    kinds: list[HamiType]
    cards: Mapping[str, RegisteredCard]
    dra: Dra
    groups: Groups


class Holdings:
    """A live pod's `allocations`, and its holdings of `unrecognized` resources."""

    def __init__(self, pod: Pod, facts: NodeFacts) -> None:
        self._pod, self._facts = pod, facts
        self._tenant = Tenant(namespace=pod.namespace, pod=pod.metadata.name)
        self.allocations: list[Allocation] = []
        self.unrecognized: list[Allocation] = []
        self.grants: list[hami.Grant] = []
        self.warning: str | None = None
        names = {n for c in containers.all_containers(pod) for n in containers.resources_of(c)}
        self._asked = facts.vendors.held_through(sorted(names))
        if (card := facts.groups.card_kept_by(pod)) is not None:
            # The card cannot be had even when no pod is known to share it.
            if not facts.groups.resource_kept_by(pod):
                self.allocations = [self._unreadable((card,) if card[:1].isalpha() else ())]
                self.warning = f"pod {pod.full_name} keeps a card for pods that are not known"
            return
        try:
            self._add_recorded()
        except ValueError as error:
            self.warning = f"pod {pod.full_name} is left out: {error}"
            cards = hami.cards_named(pod, facts.kinds, facts.cards, facts.vendors)
            self.allocations, self.grants = [self._unreadable(cards)], []
            return
        explained = {grant.kind.vendor for grant in self.grants}
        explained.update(held.vendor for held in self.allocations if held.vendor)
        for one in (*facts.dra.held_by(pod, facts.vendors), *self._unexplained(explained)):
            (self.allocations if one.is_device else self.unrecognized).append(one.allocation)
        if not self.allocations and (noted := cards_noted_in(pod.metadata.annotations)):
            self.allocations = [self._unreadable(tuple(noted))]
            key = next(iter(noted.values()))
            self.warning = (
                f"pod {pod.full_name} names a card in {key}, which no known scheduler writes"
            )

    def _add_recorded(self) -> None:
        pod, facts, vendors = self._pod, self._facts, self._facts.vendors
        self.grants = hami.grants(pod, facts.kinds, vendors)
        granted = {grant.kind.vendor for grant in self.grants}
        for vendor in vendors.entries:
            if vendor.annotations and vendor.name not in granted:
                self.allocations += annotated_allocations(pod, vendor, vendors)
        self.allocations += hami.allocations(pod, self.grants, facts.cards, vendors)
        specs = {container.name: container for container in containers.all_containers(pod)}
        for scheduler in schedulers_of(pod):
            for share in facts.groups.shares(pod, scheduler):
                if not (share.device_id or share.alias):
                    self.warning = (
                        f"pod {pod.full_name} shares a card that is not named; "
                        "its reservation pod may be in a namespace that was not read"
                    )
                named = replace(share, resource=scheduler.resource)
                owner = specs.get(share.tenant.container)
                self.allocations.append(containers.holding(named, pod, owner))

    def _unreadable(self, candidates: tuple[str, ...]) -> Allocation:
        vendors = {one.allocation.vendor for one in self._asked.values() if one.is_device}
        vendors.update(scheduler.vendor for scheduler in schedulers_of(self._pod))
        vendor = vendors.pop() if len(vendors) == 1 else None
        return Allocation(device_id=None, tenant=self._tenant, vendor=vendor, candidates=candidates)

    def _unexplained(self, explained: set[str]) -> Iterator[Held]:
        """A plain device plugin records its choice only in the kubelet."""
        extended = self._pod.status.extended_resource_claim_status
        claimed = {one.resource_name for one in extended.request_mappings} if extended else ()
        for name, (held, is_device) in self._asked.items():
            held = replace(held, tenant=self._tenant)
            if name in claimed:
                continue
            if is_device and held.vendor in explained:
                yield from self._unrecorded(held, name)
                continue
            # HAMi's resources can have any name, so its record may well be of this one.
            if not is_device or (self.grants and self._facts.vendors.is_unknown(name)):
                yield Held(held, False)
            else:
                yield from (Held(one, True) for one in self._counted(held, name))

    def _unrecorded(self, held: Allocation, name: str) -> Iterator[Held]:
        """An annotation that names fewer cards than the pod asked for is not the whole account."""
        meaning = self._facts.vendors.resource(name)
        asked = sum(one.shares for one in self._counted(held, name) if not one.init)
        named = sum(one.shares for one in self.allocations if one.vendor == held.vendor)
        if meaning and meaning.whole and named < asked:
            pod = self._pod.full_name
            self.warning = f"pod {pod} asks for {asked} of {name}, but its annotations name {named}"
            yield Held(replace(held, tentative=False, shares=asked - named), True)

    def _counted(self, held: Allocation, name: str) -> Iterator[Allocation]:
        """The scheduler counts an init container's devices for as long as its pod lives."""
        pod, vendors = self._pod, self._facts.vendors
        specs = [c for c in containers.all_containers(pod) if name in containers.resources_of(c)]
        counts: dict[str, Amount] = {spec.name: 1 for spec in specs}
        if not vendors.counts_an_amount(name):
            with suppress(ValueError):
                counts = {c.name: amount_of(containers.amounts_of(c)[name]) for c in specs}
        inits = containers.init_stages(pod)
        of_apps = sum(count for owner, count in counts.items() if owner not in inits)
        if of_apps > 0:
            own = replace(held, shares=min(int(of_apps), _MOST_DEVICES))
            if len(specs) == 1 and own.shares and vendors.counts_devices(name):
                with suppress(ValueError):  # The tables warn of an amount that cannot be read.
                    own = with_size_asked(own, pod, specs[0], own.shares, vendors)
            yield own
        if pod_peak(counts, inits) > of_apps or of_apps <= 0:
            yield replace(held, init=True)
