"""Devices handed out by dynamic resource allocation, as resources named after their driver."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from gpucollect._kube import containers
from gpucollect._kube.contents import Contents
from gpucollect._kube.objects import ResourceClaim
from gpucollect._kube.scheduler.demand import Demand, Market
from gpucollect._kube.scheduler.dra import Dra, key_of, results_of, text_attributes
from gpucollect._model.sums import sum_if_known

UNKNOWN_CLAIMS = (
    "some pods' DRA claims are not known; with -f, also save resourceclaims,resourceslices"
)
_NO_ACCELERATOR = re.compile(r"compute-domain.*|dra\.(net|cpu|memory)\b.*|.*(sriov|rdma).*")


def is_accelerator(driver: str) -> bool:
    return not _NO_ACCELERATOR.fullmatch(driver)


def add_dra(market: Market, contents: Contents) -> set[str]:
    """Returns the resources' names."""
    dra = contents.dra()
    offered: Counter[tuple[str, str]] = Counter()
    overlapping = set()
    for key, offer in dra.offers.items():
        if is_accelerator(key[0]):
            offered[place := (_name(key, dra), offer.node or key[1])] += 1
            if offer.device.consumes_counters:  # Every possible partition is listed.
                overlapping.add(place)
    market.offers |= {p: None if p in overlapping else n for p, n in offered.items()}
    demands = [*_demands(contents, dra), *_unknown_demands(market, contents, dra, offered)]
    market.demands += demands
    names = {name for name, _ in offered} | {demand.resource for demand in demands}
    market.units |= dict.fromkeys(names, "devices")
    return names


def _name(key: tuple[str, str, str], dra: Dra) -> str:
    offer = dra.offers.get(key)
    profile = text_attributes(offer.device).get("profile") if offer else None
    return f"{key[0]}/mig-{profile}" if profile else key[0]


def _demands(contents: Contents, dra: Dra) -> Iterator[Demand]:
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
            if key not in seen and is_accelerator(key[0]):
                seen.add(key)
                offer = dra.offers.get(key)
                node = offer.node if offer else pod and pod.spec.node_name
                place = _name(key, dra), node or key[1]
                counts[place] = (counts.get(place) or 0) + 1
        if pod and claim.status.allocation is None:
            wishes = wishes_of(claim)
            counts |= {(resource, None): count for resource, count in wishes.items()}
        holder = pod.metadata.name if pod else f"claim {claim.metadata.name}"
        for (resource, node), count in counts.items():
            yield Demand(resource, node, name.partition("/")[0], holder, count, count)


def _unknown_demands(
    market: Market, contents: Contents, dra: Dra, places: Iterable[tuple[str, str]]
) -> Iterator[Demand]:
    """A pod whose claim we have not seen may hold any of its node's devices."""
    resources = defaultdict(list)
    for resource, node in places:
        resources[node].append(resource)
    for pod in contents.pods.values():
        if pod.spec.node_name and not containers.is_finished(pod) and not all(dra.claims_of(pod)):
            market.warnings.append(UNKNOWN_CLAIMS)
            for resource in resources[pod.spec.node_name]:
                yield Demand(
                    resource, pod.spec.node_name, pod.namespace, pod.metadata.name, None, None
                )


def wishes_of(claim: ResourceClaim) -> dict[str, int | None]:
    """A claim that waits names device classes, which drivers commonly name after themselves."""
    counts: dict[str, list[int | None]] = defaultdict(list)
    for request in claim.spec.devices.requests:
        wish = request.exactly or next(iter(request.first_available), request)
        if is_accelerator(wish.device_class_name) and not wish.admin_access:
            counts[wish.device_class_name].append(
                None if wish.allocation_mode == "All" else wish.count
            )
    return {name: sum_if_known(parts) for name, parts in counts.items()}
