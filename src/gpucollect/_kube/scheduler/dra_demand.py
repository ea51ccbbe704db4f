"""Devices handed out by dynamic resource allocation, as resources named after their driver."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import TypeVar

from gpucollect._kube import containers
from gpucollect._kube.contents import Contents
from gpucollect._kube.objects import ClaimedDevice, DeviceRequest, ResourceClaim
from gpucollect._kube.scheduler.dra import (
    Dra,
    Key,
    amounts,
    closure_of,
    is_memory,
    key_of,
    results_of,
    sizes_of,
    text_attributes,
)
from gpucollect._kube.scheduler.pieces import Piece
from gpucollect._kube.scheduler.rivals import PASSED_THROUGH
from gpucollect._kube.workloads import described
from gpucollect._model.sums import Amount, sum_if_known
from gpucollect._model.tables import Demand
from gpucollect._vendors.table import is_accelerator_driver, is_passed_through

UNKNOWN_CLAIMS = (
    "some pods' DRA claims are not known; with -f, also save resourceclaims,resourceslices"
)


Place = TypeVar("Place")
Parts = dict[str, Amount | None]
"""Amounts by resource. `None` is not known."""


class DraOffers:
    """What the slices offer, by resource and node."""

    def __init__(self, dra: Dra) -> None:
        self.amounts: dict[tuple[str, str], Amount | None] = {}
        """`None`: the partitions overlap."""
        self.units: dict[str, str] = {}
        self.closed: dict[tuple[str, str], list[tuple[str, Amount]]] = defaultdict(list)
        """For each device that cannot be had, the reason and how much of it nobody has."""
        self.pieces: dict[tuple[str, str], dict[str, Piece]] = defaultdict(dict)
        for key, offer in dra.offers.items():
            if not is_accelerator_driver(key[0]):
                continue
            reason = closure_of(offer.device)
            taken = [_parts(key, result, dra) for result in dra.results_on(key)] if reason else []
            for resource, size in _parts(key, None, dra).items():
                place = resource, offer.node or key[1]
                self.units[resource] = unit_of(resource)
                _add(self.amounts, place, None if offer.device.consumes_counters else size)
                self.pieces[place][key[2]] = Piece(size, bool(reason), reason)
                if reason:
                    rest = (size or 0) - sum(parts.get(resource) or 0 for parts in taken)
                    self.closed[place].append((f"{key[2]} is {reason}", max(rest, 0)))


def unit_of(resource: str) -> str:
    """A driver's name counts its devices, as does a kind of them. Anything else is a capacity."""
    last = resource.rpartition("/")[2]
    if last == resource or last.startswith("mig-") or resource.endswith(PASSED_THROUGH):
        return "devices"
    return "bytes" if is_memory(last) else "units"


def _add(sums: dict[Place, Amount | None], place: Place, amount: Amount | None) -> None:
    before = sums.get(place, 0)
    sums[place] = None if before is None or amount is None else before + amount


def _parts(key: Key, result: ClaimedDevice | None, dra: Dra) -> Parts:
    """How much a result takes, or without one all there is. A shared device has its capacities."""
    name, offer = _name(key, dra), dra.offers.get(key)
    consumed = amounts(result.consumed_capacity) if result else {}
    is_share = bool(result and (result.share_id or result.consumed_capacity))
    if offer is None:
        return {name: None if is_share else 1}
    is_shared = offer.device.allow_multiple_allocations or any(
        one.share_id or one.consumed_capacity for one in dra.results_on(key)
    )
    sizes = sizes_of(offer.device) if is_shared else {}
    if not is_share:
        return {name: 1, **{f"{name}/{capacity}": size for capacity, size in sizes.items()}}
    # A share keeps from others as much of the device as it has of its scarcest capacity.
    fractions = [
        Fraction(consumed[c]) / size for c, size in sizes.items() if size and c in consumed
    ]
    parts: Parts = {f"{name}/{capacity}": consumed.get(capacity) for capacity in sizes}
    return {name: min(max(fractions), Fraction(1)) if fractions else None, **parts}


def dra_demands(
    contents: Contents, dra: Dra, places: Iterable[tuple[str, str]], warnings: list[str]
) -> Iterator[Demand]:
    """A pod whose claim we have not seen may hold any device of the `places` on its node."""
    yield from _claimed(contents, dra)
    resources = defaultdict(list)
    for resource, node in places:
        resources[node].append(resource)
    for pod in contents.pods.values():
        home = pod.spec.node_name
        if home and not containers.is_finished(pod) and not all(dra.claims_of(pod)):
            warnings.append(UNKNOWN_CLAIMS)
            for resource in resources[home]:
                yield described(
                    pod, Demand(resource, home, pod.namespace, pod.metadata.name, None, None)
                )


def _name(key: Key, dra: Dra) -> str:
    offer = dra.offers.get(key)
    attributes = text_attributes(offer.device) if offer else {}
    if is_passed_through(key[2], attributes):
        return key[0] + PASSED_THROUGH
    profile = attributes.get("profile")
    return f"{key[0]}/mig-{profile}" if profile else key[0]


def _claimed(contents: Contents, dra: Dra) -> Iterator[Demand]:
    """A device counts once, however many pods share it, and also if no pod has its claim."""
    owners = {
        claim.full_name: pod
        for _, pod in sorted(contents.pods.items(), reverse=True)
        if not containers.is_finished(pod)
        for claim in filter(None, dra.claims_of(pod))
    }
    seen = set()
    for name, claim in sorted(contents.claims.items()):
        pod = owners.get(name)
        counts: dict[tuple[str, str | None], Amount | None] = {}
        cards: dict[tuple[str, str | None], Parts] = defaultdict(dict)
        for result in results_of(claim):
            key = key_of(result)
            if (key, result.share_id) not in seen and is_accelerator_driver(key[0]):
                seen.add((key, result.share_id))
                offer = dra.offers.get(key)
                node = offer.node if offer else pod and pod.spec.node_name
                for resource, amount in _parts(key, result, dra).items():
                    _add(counts, (resource, node or key[1]), amount)
                    _add(cards[resource, node or key[1]], key[2], amount)
        if pod and claim.status.allocation is None:
            counts |= {
                (resource, None): count for resource, count in awaited_parts(claim, dra).items()
            }
        holder = pod.metadata.name if pod else f"claim {claim.metadata.name}"
        for (resource, node), count in counts.items():
            demand = Demand(resource, node, name.partition("/")[0], holder, count, count)
            yield described(pod, demand._replace(cards=cards[resource, node]))


def awaited_devices(claim: ResourceClaim) -> int | None:
    return sum_if_known(count for _, count in _awaited(claim))


def awaited_parts(claim: ResourceClaim, dra: Dra) -> Parts:
    """A claim that waits names device classes, which drivers commonly name after themselves."""
    parts: Parts = {}
    for request, count in _awaited(claim):
        name, wanted = request.device_class_name, request.capacity and request.capacity.requests
        # Of a device that cannot be shared it takes all, and the sizes only choose among them.
        shared = dra.shared_capacities.get(name, ()) if wanted else ()
        sizes = amounts(wanted or {})
        for capacity in shared:  # What it leaves out gets a default, which is not read.
            _add(
                parts,
                f"{name}/{capacity}",
                count * sizes[capacity] if count and capacity in sizes else None,
            )
        if not shared:
            _add(parts, name, count)
    return parts


def _awaited(claim: ResourceClaim) -> Iterator[tuple[DeviceRequest, int | None]]:
    """Each request for accelerators, with its count. Which alternative it gets is not known."""
    for request in claim.spec.devices.requests:
        first, *others = request.first_available or [request.exactly or request]
        if is_accelerator_driver(first.device_class_name) and not first.admin_access:
            is_open = first.allocation_mode == "All" or any(o.count != first.count for o in others)
            yield first, None if is_open else first.count
