"""Devices handed out by dynamic resource allocation, as resources named after their driver."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpucollect._kube import containers
from gpucollect._kube.contents import Contents
from gpucollect._kube.objects import ResourceClaim
from gpucollect._kube.scheduler.dra import Dra, key_of, results_of, text_attributes
from gpucollect._model.sums import sum_if_known
from gpucollect._model.tables import Demand
from gpucollect._vendors.table import is_accelerator_driver

UNKNOWN_CLAIMS = (
    "some pods' DRA claims are not known; with -f, also save resourceclaims,resourceslices"
)


def dra_offers(dra: Dra) -> dict[tuple[str, str], int | None]:
    """How many devices there are, by resource and node. `None`: the partitions overlap."""
    counts: dict[tuple[str, str], list[int | None]] = defaultdict(list)
    for key, offer in dra.offers.items():
        if is_accelerator_driver(key[0]):
            overlaps = bool(offer.device.consumes_counters)
            counts[_name(key, dra), offer.node or key[1]].append(None if overlaps else 1)
    return {place: sum_if_known(parts) for place, parts in counts.items()}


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
                yield Demand(resource, home, pod.namespace, pod.metadata.name, None, None)


def _name(key: tuple[str, str, str], dra: Dra) -> str:
    offer = dra.offers.get(key)
    profile = text_attributes(offer.device).get("profile") if offer else None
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
        counts: dict[tuple[str, str | None], int | None] = {}
        for key in map(key_of, results_of(claim)):
            if key not in seen and is_accelerator_driver(key[0]):
                seen.add(key)
                offer = dra.offers.get(key)
                node = offer.node if offer else pod and pod.spec.node_name
                place = _name(key, dra), node or key[1]
                counts[place] = (counts.get(place) or 0) + 1
        if pod and claim.status.allocation is None:
            counts |= {(resource, None): count for resource, count in awaited_by(claim).items()}
        holder = pod.metadata.name if pod else f"claim {claim.metadata.name}"
        for (resource, node), count in counts.items():
            yield Demand(resource, node, name.partition("/")[0], holder, count, count)


def awaited_by(claim: ResourceClaim) -> dict[str, int | None]:
    """A claim that waits names device classes, which drivers commonly name after themselves."""
    counts: dict[str, list[int | None]] = defaultdict(list)
    for request in claim.spec.devices.requests:
        wanted = request.exactly or next(iter(request.first_available), request)
        if is_accelerator_driver(wanted.device_class_name) and not wanted.admin_access:
            count = None if wanted.allocation_mode == "All" else wanted.count
            counts[wanted.device_class_name].append(count)
    return {name: sum_if_known(parts) for name, parts in counts.items()}
