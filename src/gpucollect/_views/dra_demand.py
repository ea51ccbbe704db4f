"""Devices handed out by dynamic resource allocation, as resources named after their driver."""

import re
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction

from gpucollect._sources.kubernetes import containers
from gpucollect._sources.kubernetes.contents import Contents
from gpucollect._sources.kubernetes.dra import Dra, key_of, results_of, text_attributes
from gpucollect._sources.kubernetes.objects import ResourceClaim
from gpucollect._views.demand import Demand, Market

_NO_ACCELERATOR = re.compile(r"compute-domain\.nvidia\.com|dra\.(net|cpu|memory)\b.*|.*sriov.*")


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
    market.offers |= {p: None if p in overlapping else Fraction(n) for p, n in offered.items()}
    demands = list(_demands(contents, dra))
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
        counts: Counter[tuple[str, str | None]] = Counter()
        for key in map(key_of, results_of(claim)):
            if key not in seen and is_accelerator(key[0]):
                seen.add(key)
                offer = dra.offers.get(key)
                node = offer.node if offer else pod and pod.spec.node_name
                counts[_name(key, dra), node or key[1]] += 1
        if pod and claim.status.allocation is None:
            counts.update(_wishes(claim))
        holder = pod.metadata.name if pod else f"claim {claim.metadata.name}"
        for (resource, node), count in counts.items():
            yield Demand(resource, node, name.partition("/")[0], holder, *[Fraction(count)] * 2)


def _wishes(claim: ResourceClaim) -> Counter[tuple[str, str | None]]:
    """A claim that waits names a device class, which drivers commonly name after themselves."""
    wishes: Counter[tuple[str, str | None]] = Counter()
    for request in claim.spec.devices.requests:
        wish = request.exactly or next(iter(request.first_available), request)
        if not (wish.admin_access or "compute-domain" in wish.device_class_name):
            wishes[wish.device_class_name, None] += wish.count
    return wishes
