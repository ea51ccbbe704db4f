"""What a pod asks for, added up as the scheduler does, in base units."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from gpucollect._kube import containers
from gpucollect._kube.objects import Container, Node, Pod, Quantities, Resources
from gpucollect._kube.scheduler.dra import uses_claims
from gpucollect._kube.scheduler.groups import Groups, schedulers_of
from gpucollect._kube.scheduler.hami import pods as hami
from gpucollect._kube.scheduler.rooms import Amounts
from gpucollect._model.problems import DESCRIBE_THE_RESOURCE
from gpucollect._model.quantity import amount_of
from gpucollect._model.sums import Amount, pod_peak
from gpucollect._text import some
from gpucollect._vendors.entry import GIB, MIB, HamiType, Labels, LenientGib
from gpucollect._vendors.records import Resource
from gpucollect._vendors.table import VendorTable


class Asked(NamedTuple):
    request: Amount
    limit: Amount


def meaning_of(name: str, vendors: VendorTable) -> Resource:
    """The unit of any resource, whether or not it is an accelerator."""
    is_bytes = name in ("memory", "ephemeral-storage") or name.startswith("hugepages-")
    return vendors.resource(name) or Resource(name, "bytes" if is_bytes else "units")


def meaning_on(node: Node, name: str, vendors: VendorTable) -> Resource:
    """A device plugin may count GiB or MiB as its operator chose, and no card has 1024 GiB."""
    meaning, offered = (
        meaning_of(name, vendors),
        node.status.capacity or node.status.allocatable or {},
    )
    if isinstance(meaning, LenientGib) and {name, meaning.cards_counted_by} <= offered.keys():
        size, cards = amount_of(offered[name]), amount_of(offered[meaning.cards_counted_by])
        if size and cards:
            return Resource(name, "bytes", MIB if size >= 1024 * cards else GIB)
    return meaning


def unknown_resources(names: Sequence[str]) -> str:
    """What a table says of the resources that it cannot count as devices."""
    return (
        f"the unit of {some(names)} is not known; if it is an accelerator, {DESCRIBE_THE_RESOURCE}"
    )


def in_base_units(resource: Resource, quantity: str | int | float) -> Amount:
    number = amount_of(quantity)
    if not -(1 << 63) <= number <= 1 << 63:
        raise ValueError(f"{quantity!r} is more than Kubernetes can count")
    if isinstance(resource, LenientGib) and number >= 1024:
        return number if number >= MIB else number * MIB
    return number * resource.scale


def share_asked(
    asked: Mapping[str, float], vendors: VendorTable
) -> tuple[float | None, int | None]:
    """The cards' worth of compute, and the bytes of memory, that these amounts state."""
    units = {name: meaning_of(name, vendors).unit for name in asked}
    percents = (name for name in asked if units[name] == "percent")
    cores = [asked[name] for name in percents if "mem" not in name.lower()]
    sizes = [asked[name] for name in asked if units[name] == "bytes"]
    return sum(cores) / 100 if cores else None, int(sum(sizes)) if sizes else None


def names_in(pod: Pod) -> set[str]:
    names = set(pod.spec.overhead or ())
    for part in (pod.spec.resources, *[c.resources for c in containers.all_containers(pod)]):
        if part:
            names.update(part.requests, part.limits)
    return names


def concerns(pod: Pod, is_of_interest: Callable[[str], object]) -> bool:
    """Whether it may hold any of these resources, by its manifest, a claim or an annotation."""
    is_noted = uses_claims(pod) or hami.chosen_node(pod) or schedulers_of(pod)
    return bool(is_noted) or any(map(is_of_interest, names_in(pod)))


class Requests:
    """One pod's amounts. One that cannot be read is a `ValueError`."""

    def __init__(
        self,
        pod: Pod,
        vendors: VendorTable,
        groups: Groups,
        node: Node | None,
        registered: Collection[HamiType] = (),
        meanings: Mapping[str, Resource] | None = None,
    ) -> None:
        """`meanings` are those of the resources whose unit only the nodes show."""
        self._pod, self._vendors, self._meanings = pod, vendors, meanings or {}
        self.fractions: dict[str, list[tuple[str | None, Amount]]] = defaultdict(list)
        """By resource, each part of a card that it asks for, after the group that it is in."""
        self._granted: dict[str, dict[str, Amount]] = defaultdict(lambda: defaultdict(int))
        self._grants: list[hami.Grant] = []
        self._unreadable: dict[str, str] = {}
        try:
            if pod.metadata.annotations:
                self._add_grants(list(registered))
        except ValueError as error:
            self._grants = []
            asked = (kind for kind in registered if names_in(pod) & set(kind.resources))
            self._unreadable = {name: str(error) for k in asked for name in k.amounts if name}
        self._add_shares(groups, node.metadata.labels if node else {})
        self.is_granted = bool(self._grants or self._granted)
        """A scheduler that we read has recorded what it holds."""
        self.names = names_in(pod) | self._granted.keys() | self._unreadable.keys()

    def node_for(self, name: str) -> str | None:
        """HAMi books memory and cores on a node before the pod is bound to it."""
        is_booked = name in self._granted or name in self._unreadable
        return (hami.node_of(self._pod) if is_booked else self._pod.spec.node_name) or None

    def _add_grants(self, registered: list[HamiType]) -> None:
        """HAMi's record has the defaults, percentages and rounding that a manifest lacks."""
        live = containers.live_containers(self._pod)
        self._grants = hami.grants(self._pod, registered, self._vendors)
        for kind in {grant.kind for grant in self._grants}:
            self._check_count(kind)
        for kind, container, entry in self._grants:
            unit, owner = self._vendors.bytes_per_unit(kind), container.name if container else ""
            for name, amount in zip(kind.amounts, (entry.memory * unit, entry.cores), strict=True):
                if name:
                    is_held = container is None or container in live
                    self._granted[name][owner] += amount if is_held else 0

    def _check_count(self, kind: HamiType) -> None:
        named = sum(grant.kind.vendor == kind.vendor for grant in self._grants)
        for name in (one for one in kind.resources if self._kind(one).whole):
            asked = sum(self.of_container(one, name).request for one in self._pod.spec.containers)
            if named < asked:
                raise ValueError(f"it asks for {asked} of {name}, but its annotations name {named}")

    def _add_shares(self, groups: Groups, node_labels: Labels) -> None:
        """The pods that share a card ask for it, and not the placeholder that keeps it for them."""
        if resource := groups.resource_kept_by(self._pod):
            self._granted[resource] = {}
        for scheduler in schedulers_of(self._pod):
            try:
                names = iter(groups.joined_by(self._pod, scheduler))
                for share in groups.shares(self._pod, scheduler):
                    amount = scheduler.amount(share, node_labels)
                    self._granted[scheduler.resource][share.tenant.container] += amount
                    if self._vendors.counts_devices(scheduler.resource):
                        self.fractions[scheduler.resource].append((next(names, None), amount))
            except ValueError as error:
                self._unreadable[scheduler.resource] = str(error)

    def by_card(self) -> dict[str, Amounts]:
        """What HAMi has given the pod of each card."""
        cards: dict[str, dict[str, Amounts]] = defaultdict(lambda: defaultdict(Amounts))
        live = containers.live_containers(self._pod) if self._grants else []
        for kind, container, entry in self._grants:
            if container is None or container in live:
                own, owner = cards[entry.card], container.name if container else ""
                memory = entry.memory * self._vendors.bytes_per_unit(kind)
                own[owner] = own[owner].plus(Amounts(1, memory, entry.cores))
        inits = containers.init_stages(self._pod)
        return {
            card: Amounts(*(pod_peak({n: a[i] for n, a in own.items()}, inits) for i in range(3)))
            for card, own in cards.items()
        }

    def of_pod(self, name: str) -> Asked:
        if name in self._unreadable:
            raise ValueError(self._unreadable[name])
        spec, kind = self._pod.spec, self._kind(name)
        each = {c.name: self.of_container(c, name) for c in containers.all_containers(self._pod)}
        inits = containers.init_stages(self._pod)
        unowned = self._granted.get(name, {}).get("", 0)
        request = pod_peak({name: asked.request for name, asked in each.items()}, inits) + unowned
        limit = pod_peak({name: asked.limit for name, asked in each.items()}, inits) + unowned
        if spec.resources and name in spec.resources.limits:
            limit = in_base_units(kind, spec.resources.limits[name])
            request = request or limit
        if spec.resources and name in spec.resources.requests:
            request = in_base_units(kind, spec.resources.requests[name])
        overhead = _amount(spec.overhead, name, kind)
        return Asked(request + overhead, limit and limit + overhead)

    def of_container(self, container: Container, name: str) -> Asked:
        if name in self._unreadable and name not in names_in(self._pod):
            raise ValueError(self._unreadable[name])
        if name in self._granted:
            return Asked(*[self._granted[name].get(container.name, 0)] * 2)
        kind = self._kind(name)
        request, limit = self._resized(container, name, kind)
        times = (kind.per_device and self._devices_beside(container, name)) or 1
        return Asked(request * times, limit * times)

    def accelerators_of(self, container: Container) -> dict[str, float]:
        names = [*filter(self._vendors.resource, containers.resources_of(container))]
        # A fraction is asked for by an annotation alone.
        names += filter(self._vendors.counts_devices, self._granted)
        asked = {name: float(self.of_container(container, name).request) for name in names}
        return {
            name: asked[name]
            for name in asked
            if asked[name] or not self._vendors.counts_devices(name)
        }

    def _resized(self, container: Container, name: str, kind: Resource) -> Asked:
        """While a resize is under way, the larger of the old and the new amount is held."""
        wanted, status = _asked(container.resources, name, kind), self._pod.status
        statuses = (*status.init_container_statuses, *status.container_statuses)
        own = next((one for one in statuses if one.name == container.name), None)
        if own is None or own.resources is None or name not in ("cpu", "memory"):
            return wanted
        if any(condition.reason == "Infeasible" for condition in status.conditions):
            wanted = Asked(0, 0)
        enacted = _asked(own.resources, name, kind)
        allocated = _amount(own.allocated_resources, name, kind)
        return Asked(
            max(wanted.request, enacted.request, allocated), max(wanted.limit, enacted.limit)
        )

    def _devices_beside(self, container: Container, name: str) -> Amount:
        domain = name.partition("/")[0] + "/"
        counts = (
            self.of_container(container, other).request
            for other in containers.resources_of(container)
            if other.startswith(domain) and self._kind(other).unit == "devices"
        )
        return sum(counts, 0)

    def _kind(self, name: str) -> Resource:
        return self._meanings.get(name) or meaning_of(name, self._vendors)


def _asked(resources: Resources, name: str, kind: Resource) -> Asked:
    """The API server copies a lone limit to the request, but a manifest has not met it yet."""
    limit = _amount(resources.limits, name, kind)
    return Asked(_amount(resources.requests, name, kind, limit), limit)


def _amount(amounts: Quantities | None, name: str, kind: Resource, default: Amount = 0) -> Amount:
    if not amounts or name not in amounts:
        return default
    if (amount := in_base_units(kind, amounts[name])) < 0:
        raise ValueError(f"{name} is negative")
    return amount
