"""What one pod holds, in bytes and ratios."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec import Struct

from gpucollect._io.limits import check_annotation
from gpucollect._kube import containers
from gpucollect._kube.objects import Container, Pod
from gpucollect._kube.scheduler.hami.register import RegisteredCard
from gpucollect._kube.scheduler.hami.slots import Share, assign, parse_slots
from gpucollect._model.quantity import amount_of
from gpucollect._model.records import Allocation
from gpucollect._vendors.entry import HamiType, held
from gpucollect._vendors.table import INSTANCES_KEY, NODE_KEYS, VendorTable

_TEMPLATE = re.compile(r"vir(\d{1,3})")
# A soft-slicing node registers 100 in place of the chip's AI Core count.
_PERCENT = 100


class Grant(NamedTuple):
    kind: HamiType
    container: Container | None
    entry: Share


class _Detail(Struct, rename={"chip": "UUID", "card": "gpuUUID", "instance": "migUUID"}):
    """An item of a JSON annotation that gives a chip's template, or a card's MIG instance."""

    chip: str = ""
    temp: str = ""
    card: str = ""
    instance: str = ""
    container_index: int = msgspec.field(default=0, name="containerIndex")
    device_index: int = msgspec.field(default=0, name="deviceIndex")


def node_of(pod: Pod) -> str:
    """HAMi books a pod on a node before the pod is bound to it."""
    return pod.spec.node_name or chosen_node(pod)


def chosen_node(pod: Pod) -> str:
    annotations = pod.metadata.annotations
    return str(next(filter(None, map(annotations.get, NODE_KEYS)), ""))


def grants(pod: Pod, registered: list[HamiType], vendors: VendorTable) -> list[Grant]:
    """Every entry that the pod's annotations record. One bad annotation is a `ValueError`."""
    resources = [r for c in containers.all_containers(pod) for r in containers.resources_of(c)]
    found: dict[HamiType, list[Grant]] = {}
    for key, value in sorted(pod.metadata.annotations.items()):  # hami.io overwrites 4pd.io.
        if kind := vendors.type_of_allocation(key, registered, resources):
            try:
                pairs = assign(parse_slots(check_annotation(value)), pod, kind)
            except ValueError as error:
                raise ValueError(f"{key}: {error}") from None
            found[kind] = [Grant(kind, container, entry) for container, entry in pairs]
    if any(found.values()) and chosen_node(pod) not in ("", node_of(pod)):
        raise ValueError(f"{NODE_KEYS[0]}: it names another node, so the annotations were copied")
    return [grant for of_one_kind in found.values() for grant in of_one_kind]


def cards_named(
    pod: Pod, registered: list[HamiType], cards: Collection[str], vendors: VendorTable
) -> tuple[str, ...]:
    """The cards in annotations that cannot be read in full. Empty if the pod may have others."""
    names = [
        piece.partition(",")[0].partition("[")[0].strip()
        for key, value in pod.metadata.annotations.items()
        if vendors.type_of_allocation(key, registered, ())
        for piece in re.split("[:;]", str(value))
        if piece.strip(", 0")
    ]
    try:
        asked = sum(
            amount_of(amount)
            for container in containers.all_containers(pod)
            for name, amount in containers.amounts_of(container).items()
            if vendors.counts_devices(name)
        )
    except ValueError:
        return ()
    is_whole = len(names) >= asked and chosen_node(pod) in ("", node_of(pod))
    is_clear = all(name in cards or (not cards and vendors.read_id(name, "")) for name in names)
    return tuple(dict.fromkeys(names)) if is_whole and is_clear else ()


def allocations(
    pod: Pod, granted: list[Grant], cards: Mapping[str, RegisteredCard], vendors: VendorTable
) -> Iterator[Allocation]:
    """The grants that a live pod still holds."""
    keys = {grant.kind.resources[0] for grant in granted if grant.kind.cores == "template"}
    details = {key: _details(pod, key) for key in (INSTANCES_KEY, *keys)}
    live = containers.live_containers(pod)
    for kind, container, entry in granted:
        has_templates = kind.cores == "template"
        queue = details[kind.resources[0] if has_templates else INSTANCES_KEY][entry.card]
        detail = queue.pop(0) if queue else None
        template = detail.temp if detail and has_templates else None
        instance = (detail and detail.instance) or None  # It is empty until the instance is made.
        if container and container not in live:
            continue
        in_mib = kind.mib_if_id_has is not None and kind.mib_if_id_has in entry.card
        card = cards.get(entry.card)
        whole = kind.whole_cards or _is_whole_chip(pod, kind, entry, card, template)
        allocation = held(
            kind.vendor,
            entry.card,
            memory_bytes=entry.memory * vendors.bytes_per_unit(kind) if in_mib else None,
            compute_ratio=1.0 if whole else _compute_ratio(kind, entry, card, template),
            cores=entry.cores,
            exclusive=whole or instance is not None,
            alias=instance,
        )
        yield containers.holding(allocation, pod, container)


def _details(pod: Pod, key: str) -> dict[str, list[_Detail]]:
    """Each card's items, in the order of the pod's entries. A bad annotation costs only these."""
    by_card: dict[str, list[_Detail]] = defaultdict(list)
    with suppress(ValueError, RecursionError, msgspec.DecodeError):
        text = str(pod.metadata.annotations.get(key, "[]"))
        items = msgspec.json.decode(text, type=list[_Detail])
        for item in sorted(items, key=lambda item: (item.container_index, item.device_index)):
            by_card[item.chip or item.card].append(item)
    return by_card


def _is_whole_chip(
    pod: Pod, kind: HamiType, entry: Share, card: RegisteredCard | None, template: str | None
) -> bool:
    if kind.cores != "template" or entry.cores or not entry.memory:
        return False
    if card and card.devmem:
        return entry.memory >= card.devmem
    # Without the node's register: a chip with no template is whole, unless it is soft-sliced.
    return template == "" and kind.soft_slice_key not in pod.metadata.annotations


def _compute_ratio(
    kind: HamiType, entry: Share, card: RegisteredCard | None, template: str | None
) -> float | None:
    """`None` also where cores is 0, which means that nothing is reserved."""
    part, registered = entry.cores, card.devcore if card else 0
    match kind.cores:
        case "opaque":
            whole = 0
        case "registered":
            whole = registered
        case "template" if part:
            whole = _PERCENT
        case "template":
            match = _TEMPLATE.match(template or "")
            part, whole = int(match[1]) if match else 0, registered if registered != _PERCENT else 0
        case int(fixed):
            whole = fixed
    return min(part / whole, 1.0) if part and whole else None
