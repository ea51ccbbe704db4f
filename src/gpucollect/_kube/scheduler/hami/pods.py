"""What one pod holds, in bytes and ratios."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec
from msgspec import Struct

from gpucollect._io.limits import check_annotation
from gpucollect._kube import containers
from gpucollect._kube.objects import Container, Pod
from gpucollect._kube.scheduler.hami.register import RegisteredCard
from gpucollect._kube.scheduler.hami.slots import Share, assign, parse_slots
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


class _Runtime(Struct):
    """An item of the pod annotation that is named after a chip's resource."""

    uuid: str = msgspec.field(default="", name="UUID")
    temp: str = ""


class _MigInstance(Struct, rename="camel"):
    container_index: int = 0
    device_index: int = 0
    card: str = msgspec.field(default="", name="gpuUUID")
    uuid: str = msgspec.field(default="", name="migUUID")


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


def allocations(
    pod: Pod, granted: list[Grant], cards: Mapping[str, RegisteredCard], vendors: VendorTable
) -> Iterator[Allocation]:
    """The grants that a live pod still holds."""
    templates = {kind: _templates(pod, kind) for kind in {grant.kind for grant in granted}}
    instances, live = _mig_instances(pod), containers.live_containers(pod)
    for kind, container, entry in granted:
        instance = instances[entry.card].pop(0) if instances.get(entry.card) else None
        queue = templates[kind].get(entry.card)
        template = queue.pop(0) if queue else None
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


def _mig_instances(pod: Pod) -> dict[str, list[str | None]]:
    """Each card's MIG UUIDs, in the order of the pod's entries. `None`: it is not made yet."""
    try:
        text = str(pod.metadata.annotations.get(INSTANCES_KEY, "[]"))
        items = msgspec.json.decode(text, type=list[_MigInstance])
    except (ValueError, RecursionError, msgspec.DecodeError):
        return {}  # The pod's processes can still show which instance it has.
    by_card: dict[str, list[str | None]] = {}
    for item in sorted(items, key=lambda item: (item.container_index, item.device_index)):
        by_card.setdefault(item.card, []).append(item.uuid or None)
    return by_card


def _templates(pod: Pod, kind: HamiType) -> dict[str, list[str]]:
    """Each chip's vNPU templates, in the order of the pod's entries. Empty text: no template."""
    by_chip: dict[str, list[str]] = {}
    text = pod.metadata.annotations.get(kind.resources[0]) if kind.cores == "template" else None
    try:
        items = msgspec.json.decode(text, type=list[_Runtime]) if isinstance(text, str) else []
    except (ValueError, RecursionError, msgspec.DecodeError):
        return {}  # Only the share of compute depends on it, and that may be unknown.
    for item in items:
        by_chip.setdefault(item.uuid, []).append(item.temp)
    return by_chip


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
