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
from gpucollect._vendors.device_ids import NVIDIA_DRA_DRIVER, Held, parse_dra_name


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

    def allocations(self, pod: Pod) -> Iterator[Allocation]:
        """All are tentative, since the pod may also have a card that only the kubelet knows."""
        for container, claim, results in self.uses(pod):
            for held in filter(None, map(self._held, results)) if claim else [Held(None)]:
                yield replace(
                    containers.holding(held.by(), pod, container if claim else None), tentative=True
                )

    def _held(self, result: ClaimedDevice) -> Held | None:
        held = parse_dra_name(result.driver, result.device)
        offer = self.offers.get(key_of(result))
        if held and offer:
            held = _from_slice(held, offer.device, result.driver)
        if held and result.share_id:
            memory = _bytes(result.consumed_capacity.get("memory"))
            return held._replace(exclusive=False, memory_bytes=memory, compute_ratio=None)
        return held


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


def _from_slice(named: Held, device: SliceDevice, driver: str) -> Held | None:
    text = text_attributes(device)
    uuid = text.get("uuid") or None
    if driver != NVIDIA_DRA_DRIVER:
        return named._replace(alias=uuid, exclusive=True)
    if text.get("type") == "vfio":
        return None
    if parent := text.get("parentUUID"):
        # With dynamic MIG the instance has no UUID yet when the slice is written.
        size = device.capacity.get("memory")
        memory = _bytes(size.value) if size else None
        return Held("nvidia", parent, alias=uuid, exclusive=bool(uuid), memory_bytes=memory)
    if uuid and uuid.startswith("MIG-"):
        return Held("nvidia", alias=uuid, exclusive=True)
    return Held("nvidia", uuid, exclusive=True, compute_ratio=1.0) if uuid else named


def _bytes(quantity: str | int | float | None) -> int | None:
    with suppress(ValueError):
        if quantity and 0 < (amount := int(parse_quantity(quantity))) <= LARGEST_INTEGER:
            return amount
    return None
