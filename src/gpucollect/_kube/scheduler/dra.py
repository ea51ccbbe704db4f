"""What a pod holds by dynamic resource allocation: its claims, looked up in the node's slices."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from gpucollect._kube import containers
from gpucollect._kube.objects import (
    ClaimedDevice,
    Container,
    Pod,
    Quantities,
    ResourceClaim,
    ResourceSlice,
    SliceDevice,
)
from gpucollect._model.problems import Problem
from gpucollect._model.quantity import amount_of
from gpucollect._model.records import LARGEST_INTEGER, Allocation, Device, Reading, Supply, Tenant
from gpucollect._model.sums import Amount
from gpucollect._vendors.entry import held
from gpucollect._vendors.table import Held, VendorTable, is_accelerator_driver

Key = tuple[str, str, str]
"""A driver, a pool and a device's name."""

_COMPUTE = re.compile("core|compute|shares|multiprocessors", re.IGNORECASE)


def uses_claims(pod: Pod) -> bool:
    return bool(pod.spec.resource_claims or pod.status.extended_resource_claim_status)


class Offer(NamedTuple):
    node: str
    device: SliceDevice


def key_of(result: ClaimedDevice) -> Key:
    return result.driver, result.pool, result.device


def results_of(claim: ResourceClaim) -> list[ClaimedDevice]:
    """Admin access holds nothing."""
    allocation = claim.status.allocation
    return [r for r in allocation.devices.results if not r.admin_access] if allocation else []


def text_attributes(device: SliceDevice) -> dict[str, str]:
    """An attribute's name may carry the driver's as its domain."""
    return {name.rpartition("/")[2]: value.string for name, value in device.attributes.items()}


def amounts(quantities: Quantities) -> dict[str, Amount]:
    """Those that can be read, by their names without a domain."""
    found = {}
    for name, quantity in quantities.items():
        with suppress(ValueError):
            found[name.rpartition("/")[2]] = max(amount_of(quantity), 0)
    return found


def sizes_of(device: SliceDevice) -> dict[str, Amount]:
    return amounts({name: size.value for name, size in device.capacity.items()})


def is_memory(capacity: str) -> bool:
    return re.fullmatch(r"(?i)(gpu|device)?-?(memory|mem|vram|hbm)", capacity) is not None


def closure_of(device: SliceDevice) -> str | None:
    keys = [taint.key for taint in device.taints if taint.effect in ("NoSchedule", "NoExecute")]
    return f"tainted {' '.join(keys)}" if keys else None


class Dra:
    def __init__(self, claims: Iterable[ResourceClaim], slices: Iterable[ResourceSlice]) -> None:
        self._claims = {claim.full_name: claim for claim in claims}
        specs = sorted((offer.spec for offer in slices), key=lambda spec: spec.pool.generation)
        newest = {(spec.driver, spec.pool.name): spec.pool.generation for spec in specs}
        self.offers = {
            (spec.driver, spec.pool.name, device.name): Offer(
                spec.node_name, device.basic or device
            )
            for spec in specs
            if spec.pool.generation == newest[spec.driver, spec.pool.name]
            for device in spec.devices
        }
        self.nodes: dict[str, list[Key]] = {}
        for key, offer in self.offers.items():
            if offer.node and is_accelerator_driver(key[0]):
                self.nodes.setdefault(offer.node, []).append(key)
        self._uuids = Counter(
            (*key[:2], text_attributes(offer.device).get("uuid"))
            for key, offer in self.offers.items()
        )
        self._claims_on: dict[Key, list[ResourceClaim]] = defaultdict(list)
        for claim in self._claims.values():
            for result in results_of(claim):
                self._claims_on[key_of(result)].append(claim)

    @cached_property
    def shared_capacities(self) -> dict[str, set[str]]:
        """By driver, those that it hands out in parts."""
        found: dict[str, set[str]] = defaultdict(set)
        for key, offer in self.offers.items():
            if offer.device.allow_multiple_allocations:
                found[key[0]].update(sizes_of(offer.device))
        return found

    def results_on(self, key: Key) -> list[ClaimedDevice]:
        claims = {claim.full_name: claim for claim in self._claims_on[key]}.values()
        return [one for claim in claims for one in results_of(claim) if key_of(one) == key]

    def claims_of(self, pod: Pod) -> list[ResourceClaim | None]:
        """`None` for a claim that is not known, or not made yet."""
        names = dict.fromkeys(name for _, name, _ in _uses(pod)) if uses_claims(pod) else {}
        return [self._claims.get(f"{pod.namespace}/{name}") for name in names]

    def uses(
        self, pod: Pod
    ) -> Iterator[tuple[Container | None, ResourceClaim | None, list[ClaimedDevice]]]:
        """Each container's use of each claim, with the devices that it has not met before."""
        seen = set()
        for container, claim_name, request in _uses(pod):
            claim, fresh = self._claims.get(f"{pod.namespace}/{claim_name}"), []
            for result in results_of(claim) if claim else ():
                # A request with alternatives is recorded as request/alternative.
                is_wanted = request in ("", result.request, result.request.partition("/")[0])
                key = container and container.name, *key_of(result), result.share_id
                if is_wanted and key not in seen:
                    seen.add(key)
                    fresh.append(result)
            yield container, claim, fresh

    def held_by(self, pod: Pod, vendors: VendorTable) -> Iterator[Held]:
        """The pod's claimed devices. They are tentative, as the kubelet may know of one more."""
        if not uses_claims(pod):
            return
        uses, inits = list(self.uses(pod)), containers.init_stages(pod)
        users = Counter(id(r) for c, _, own in uses for r in own if not (c and c.name in inits))
        for container, claim, results in uses:
            if claim is None:
                yield Held(containers.holding(held(None, tentative=True), pod, None), True)
            for result in results:
                if found := self._read(key_of(result), vendors):
                    one = self._consumed(found.allocation, result)
                    is_joint = users[id(result)] > 1 or (
                        claim and len(claim.status.reserved_for) > 1
                    )
                    if is_joint and not one.exclusive:  # How they divide one share is not known.
                        one = replace(one, memory_bytes=None, compute_ratio=None)
                    yield Held(containers.holding(one, pod, container), found.is_device)

    def is_card(self, key: Key, vendors: VendorTable) -> bool:
        """A card that is passed through to a virtual machine is one too."""
        found = self._read(key, vendors)
        return found is None or found.is_device

    def _read(self, key: Key, vendors: VendorTable) -> Held | None:
        driver, pool, name = key
        if (offer := self.offers.get(key)) is None:
            return vendors.read_dra_device(driver, name)
        attributes = text_attributes(offer.device)
        if self._uuids[driver, pool, attributes.get("uuid", "")] > 1:  # It is the whole host's.
            attributes.pop("uuid", None)
        return vendors.read_dra_device(driver, name, attributes, _bytes(sizes_of(offer.device)))

    def _consumed(self, whole: Allocation, result: ClaimedDevice) -> Allocation:
        if not (result.share_id or result.consumed_capacity):
            return whole
        offer, consumed = self.offers.get(key_of(result)), amounts(result.consumed_capacity)
        sizes = sizes_of(offer.device) if offer else {}
        parts = [consumed[n] / sizes[n] for n in consumed if _COMPUTE.search(n) and sizes.get(n)]
        # A part of a slice is not that part of its card.
        is_card = whole.exclusive and not (whole.alias and whole.device_id)
        compute = float(min(max(parts, default=0), 1)) if is_card else 0
        return replace(
            whole, exclusive=False, memory_bytes=_bytes(consumed), compute_ratio=compute or None
        )

    def offered_on(self, node: str, pods: Iterable[Pod], vendors: VendorTable) -> Reading:
        """The cards in the node's slices, and the claims on them that none of its pods uses."""
        if node not in self.nodes:
            return Reading()
        read = {key: self._read(key, vendors) for key in self.nodes[node]}
        cards = {key: one.allocation for key, one in read.items() if one and one.is_device}
        names = {key: one.device_id or one.alias for key, one in cards.items()}
        live = (pod for pod in pods if not containers.is_finished(pod))
        used = {claim.full_name for pod in live for claim in self.claims_of(pod) if claim}
        idle = [(key, c) for key in cards for c in self._claims_on[key] if c.full_name not in used]
        return Reading(
            devices=tuple(filter(None, (self._card(key, one) for key, one in cards.items()))),
            supplies=tuple(Supply(resource=key[0], device=n) for key, n in names.items() if n),
            allocations=tuple(
                Allocation(
                    device_id=None,
                    tenant=Tenant(namespace=claim.namespace, pod=f"claim {claim.metadata.name}"),
                    vendor=cards[key].vendor,
                    candidates=(name,) if (name := cards[key].device_id) else (),
                )
                for key, claim in idle
            ),
            problems=tuple(_unused(claim) for _, claim in idle),
        )

    def _card(self, key: Key, whole: Allocation) -> Device | None:
        """Only a UUID can stand for a card that nobody reads. An address may be of any node."""
        device = self.offers[key].device
        attributes = text_attributes(device)
        name = whole.device_id or whole.alias
        if not (name and whole.vendor and whole.exclusive and attributes.get("uuid") == name):
            return None
        if whole.alias and attributes.get("profile"):  # It is a slice of an unnamed card.
            return None
        return Device(
            id=name,
            vendor=whole.vendor,
            up=None,
            placeholder=whole.device_id is None,
            model=attributes.get("productName") or attributes.get("model") or None,
            memory_allocatable_bytes=_bytes(sizes_of(device)),
            closed=closure_of(device),
        )


def _unused(claim: ResourceClaim) -> Problem:
    return Problem(
        code="unused-claim",
        message=f"claim {claim.full_name} keeps a device, though no live pod uses it",
        subject=claim.full_name,
        fix="if this lasts, delete the claim",
        severity="advice",
    )


def _uses(pod: Pod) -> Iterator[tuple[Container | None, str, str]]:
    """Each live container's claims and requests. One that none of them uses is the pod's."""
    references = (*pod.spec.resource_claims, *pod.status.resource_claim_statuses)
    names = {reference.name: reference.resource_claim_name for reference in references}
    used = {use.name for c in containers.live_containers(pod) for use in c.resources.claims}
    yield from ((None, claim, "") for name, claim in names.items() if name not in used)
    extended = pod.status.extended_resource_claim_status
    for container in containers.live_containers(pod):
        for use in container.resources.claims:
            yield container, names.get(use.name, ""), use.request
        for mapping in extended.request_mappings if extended else ():
            if extended and mapping.container_name == container.name:
                yield container, extended.resource_claim_name, mapping.request_name


def _bytes(sizes: Mapping[str, Amount]) -> int | None:
    size = next((int(amount) for name, amount in sizes.items() if is_memory(name)), 0)
    return size if 0 < size <= LARGEST_INTEGER else None
