"""What a pod holds by dynamic resource allocation: its claims, looked up in the node's slices."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from gpucollect._kube import containers
from gpucollect._kube.objects import (
    ClaimedDevice,
    Container,
    Pod,
    ResourceClaim,
    ResourceSlice,
    SliceDevice,
)
from gpucollect._kube.quantity import parse_quantity
from gpucollect._model.records import LARGEST_INTEGER, Allocation
from gpucollect._vendors.entry import held
from gpucollect._vendors.table import VendorTable


def uses_claims(pod: Pod) -> bool:
    return bool(pod.spec.resource_claims or pod.status.extended_resource_claim_status)


class Offer(NamedTuple):
    node: str
    device: SliceDevice


def key_of(result: ClaimedDevice) -> tuple[str, str, str]:
    return result.driver, result.pool, result.device


def results_of(claim: ResourceClaim) -> list[ClaimedDevice]:
    """Admin access holds nothing."""
    allocation = claim.status.allocation
    return [r for r in allocation.devices.results if not r.admin_access] if allocation else []


def text_attributes(device: SliceDevice) -> dict[str, str]:
    """An attribute's name may carry the driver's as its domain."""
    return {name.rpartition("/")[2]: value.string for name, value in device.attributes.items()}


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
        """By driver, pool and name."""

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

    def allocations(self, pod: Pod, vendors: VendorTable) -> Iterator[Allocation]:
        """The pod's claimed devices. They are tentative, as the kubelet may know of one more."""
        for container, claim, results in self.uses(pod):
            found = [self._held(result, vendors) for result in results] if claim else [held(None)]
            for one in filter(None, found):
                owner = container if claim else None
                yield containers.holding(replace(one, tentative=True), pod, owner)

    def _held(self, result: ClaimedDevice, vendors: VendorTable) -> Allocation | None:
        offer = self.offers.get(key_of(result))
        size = offer.device.capacity.get("memory") if offer else None
        attributes = text_attributes(offer.device) if offer else None
        memory = _bytes(size.value) if size else None
        found = vendors.read_dra_device(result.driver, result.device, attributes, memory)
        if found and result.share_id:
            memory = _bytes(result.consumed_capacity.get("memory"))
            return replace(found, exclusive=False, memory_bytes=memory, compute_ratio=None)
        return found


def _uses(pod: Pod) -> Iterator[tuple[Container | None, str, str]]:
    """Each live container's claims and requests. A claim that no container uses is the pod's."""
    references = (*pod.spec.resource_claims, *pod.status.resource_claim_statuses)
    names = {reference.name: reference.resource_claim_name for reference in references}
    used = {use.name for c in containers.all_containers(pod) for use in c.resources.claims}
    yield from ((None, claim, "") for name, claim in names.items() if name not in used)
    extended = pod.status.extended_resource_claim_status
    for container in containers.live_containers(pod):
        for use in container.resources.claims:
            yield container, names.get(use.name, ""), use.request
        for mapping in extended.request_mappings if extended else ():
            if extended and mapping.container_name == container.name:
                yield container, extended.resource_claim_name, mapping.request_name


def _bytes(quantity: str | int | float | None) -> int | None:
    with suppress(ValueError):
        if quantity and 0 < (amount := int(parse_quantity(quantity))) <= LARGEST_INTEGER:
            return amount
    return None
