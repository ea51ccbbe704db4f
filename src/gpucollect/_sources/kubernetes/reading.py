"""From a node and its pods to a `Reading`, with no I/O."""

from collections.abc import Iterable, Mapping

from gpucollect._model import Allocation, Device, Reading, Tenant
from gpucollect._sources.kubernetes import containers
from gpucollect._sources.kubernetes.hami import pods as hami
from gpucollect._sources.kubernetes.hami.register import Card, registered_cards
from gpucollect._sources.kubernetes.hami.vendors import Kind, Taught, aliases_of, vendor_of_resource
from gpucollect._sources.kubernetes.objects import Node, Pod


def to_reading(name: str, node: Node | None, pods: Iterable[Pod] | None, taught: Taught) -> Reading:
    """What node `name` offers and has handed out. `pods` may be of any node; `None`: not known."""
    warnings: list[str] = []
    registered = registered_cards(node, taught, warnings) if node else []
    devices = {card.id: _device(kind, card, name) for kind, card in registered}
    kinds = list({kind for kind, _ in registered})
    cards = {card.id: card for _, card in registered}

    allocations: list[Allocation] = []
    for pod in sorted(pods or (), key=lambda pod: pod.full_name):
        if hami.node_of(pod) == name and not containers.is_finished(pod):
            allocations += _held_by(pod, kinds, cards, taught, devices, warnings)
    return Reading(
        devices=tuple(devices.values()),
        allocations=None if pods is None else tuple(allocations),
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _device(kind: Kind, card: Card, node: str) -> Device:
    return Device(
        id=card.id,
        vendor=kind.vendor,
        aliases=aliases_of(kind, card.id),
        # Up to 2.7 HAMi put "NVIDIA-" in front of the driver's name for the card.
        model=card.type.removeprefix("NVIDIA-") or None,
        # For a type that has templates, the index is only a position in the list.
        index=None if kind.cores == "template" else card.index,
        placeholder=_is_made_up(card.id, node),
        up=None,
        healthy=card.health,
        memory_allocatable_bytes=card.devmem * hami.MIB or None,
    )


def _is_made_up(card_id: str, node: str) -> bool:
    return card_id.startswith(f"{node}-")


def _held_by(
    pod: Pod,
    kinds: list[Kind],
    cards: Mapping[str, Card],
    taught: Taught,
    devices: dict[str, Device],
    warnings: list[str],
) -> list[Allocation]:
    """The pod's allocations, and a nameless one if it holds anything that they do not cover."""
    tenant = Tenant(namespace=pod.namespace, pod=pod.metadata.name)
    asked = _vendors_asked_for(pod, taught)
    try:
        granted = hami.grants(pod, kinds, taught)
    except ValueError as error:
        warnings.append(f"pod {pod.full_name} is left out: {error}")
        return [_nameless(tenant, asked)]

    for kind, _, entry in granted:
        aliases, made_up = aliases_of(kind, entry.card), _is_made_up(entry.card, hami.node_of(pod))
        if (aliases or made_up) and entry.card not in devices:
            devices[entry.card] = Device(
                id=entry.card, vendor=kind.vendor, aliases=aliases, placeholder=made_up, up=None
            )
    held = list(hami.allocations(pod, granted, cards))
    if unexplained := asked - {grant.kind.vendor for grant in granted}:
        # One line for the node: in a cluster without HAMi, this is every pod.
        warnings.append("some pods ask for devices that HAMi did not assign; those are not shown")
        held.append(_nameless(tenant, unexplained))
    return held


def _vendors_asked_for(pod: Pod, taught: Taught) -> set[str | None]:
    """`None` stands for a DRA claim, which could be for any vendor's device."""
    live = containers.all_containers(pod)
    if containers.init_is_over(pod):
        live = [container for container in live if not containers.is_plain_init(pod, container)]
    names = (name for container in live for name in containers.resources_of(container))
    vendors: set[str | None] = {v for name in names if (v := vendor_of_resource(name, taught))}
    return vendors | {None} if pod.spec.resource_claims else vendors


def _nameless(tenant: Tenant, vendors: set[str | None]) -> Allocation:
    vendor = next(iter(vendors)) if len(vendors) == 1 else None
    return Allocation(device_id=None, tenant=tenant, vendor=vendor)
