"""From nodes and their pods to a `Reading`, with no I/O."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpucollect._kube import containers
from gpucollect._kube.objects import Node, Pod
from gpucollect._kube.scheduler import huawei
from gpucollect._kube.scheduler.dra import Dra, uses_claims
from gpucollect._kube.scheduler.hami import pods as hami
from gpucollect._kube.scheduler.hami.register import Card, registered_cards
from gpucollect._kube.scheduler.hami.vendors import Kind, Taught, aliases_of, vendor_of_resource
from gpucollect._model.records import Allocation, Device, Reading, Registration, Tenant
from gpucollect._model.records import Pod as PodRecord
from gpucollect._vendors.device_ids import is_made_up

# A static pod's control group has this in place of its UID.
_CONFIG_HASH_KEY = "kubernetes.io/config.hash"


class Options(NamedTuple):
    taught: Taught
    pod_labels: Sequence[str] = ()
    volcano_memory_factor: int = 1


class _Held(NamedTuple):
    """All that one pod adds to a reading."""

    pod: Pod
    allocations: list[Allocation]
    entry: PodRecord
    devices: list[Device]
    warning: str | None


class NodeReader:
    """Remembers each pod's part, so that a changed pod costs work for that pod alone."""

    def __init__(self, name: str, options: Options, *, names_node: bool = False) -> None:
        self._name, self._options = name, options
        self._home = name if names_node and name else None
        self._node: Node | None = None
        self._registered: list[tuple[Kind, Card]] = []
        self._devices: dict[str, Device] = {}
        self._warnings: list[str] = []
        self._held: dict[str, _Held] = {}
        self.is_equipped = False

    def reading(self, node: Node | None, pods: Iterable[Pod] | None, dra: Dra) -> Reading:
        """What the node offers and has handed out. `pods` may be of any node; `None`: unknown."""
        if node is not self._node:
            self._register(node)
        ours = {pod.full_name: pod for pod in pods or () if hami.node_of(pod) == self._name}
        self._held = {name: self._part(name, ours[name], dra) for name in sorted(ours)}
        parts = self._held.values()
        unregistered = {d.id: d for p in parts for d in p.devices if d.id not in self._devices}
        warnings = (*self._warnings, *(part.warning for part in parts if part.warning))
        return Reading(
            devices=(*self._devices.values(), *unregistered.values()),
            allocations=None if pods is None else tuple(a for p in parts for a in p.allocations),
            pods=tuple(part.entry for part in parts if part.entry.name),
            warnings=tuple(dict.fromkeys(warnings)),
        )

    def _register(self, node: Node | None) -> None:
        self._node, self._warnings = node, []
        offered = containers.non_zero(node.status.capacity) if node else []
        self.is_equipped = any(vendor_of_resource(name, self._options.taught) for name in offered)
        cards = registered_cards(node, self._options.taught, self._warnings) if node else []
        if cards != self._registered:
            self._registered, self._held = cards, {}
            self._devices = {card.id: self._device(kind, card) for kind, card in cards}

    def _part(self, name: str, pod: Pod, dra: Dra) -> _Held:
        known = self._held.get(name)
        if known and known.pod is pod and not uses_claims(pod):  # A claim changes by itself.
            return known
        held: list[Allocation] = []
        devices: list[Device] = []
        warning = None
        if not containers.is_finished(pod):
            asked = self._vendors_asked_for(pod)
            try:
                held, devices = self._held_by(pod, asked, dra)
            except ValueError as error:
                warning = f"pod {pod.full_name} is left out: {error}"
                held = [_nameless(pod, asked, tentative=False)]
        entry = replace(_entry(pod, held, self._options.pod_labels), node=self._home)
        return _Held(pod, [replace(one, node=self._home) for one in held], entry, devices, warning)

    def _held_by(
        self, pod: Pod, asked: set[str], dra: Dra
    ) -> tuple[list[Allocation], list[Device]]:
        """The pod's allocations, with a nameless one if it holds anything they do not cover."""
        kinds = list({kind for kind, _ in self._registered})
        granted = hami.grants(pod, kinds, self._options.taught)
        explained = {grant.kind.vendor for grant in granted}
        held = [] if "ascend" in explained else huawei.allocations(pod)
        cards = {card.id: card for _, card in self._registered}
        held += hami.allocations(pod, granted, cards, self._options.volcano_memory_factor)
        unexplained = asked - explained - {allocation.vendor for allocation in held}
        held += dra.allocations(pod)
        if unexplained and not pod.status.extended_resource_claim_status:
            # A plain device plugin records its choice only in the kubelet.
            held.append(_nameless(pod, unexplained, tentative=True))
        listed = (self._listed(kind, entry.card) for kind, _, entry in granted)
        return held, [device for device in listed if device.aliases or device.placeholder]

    def _listed(self, kind: Kind, card_id: str) -> Device:
        return Device(
            id=card_id,
            vendor=kind.vendor,
            node=self._home,
            aliases=aliases_of(kind, card_id),
            placeholder=is_made_up(card_id, self._name),
            up=None,
        )

    def _device(self, kind: Kind, card: Card) -> Device:
        unit = hami.bytes_per_unit(kind, self._options.volcano_memory_factor)
        return replace(
            self._listed(kind, card.id),
            # Up to 2.7 HAMi put "NVIDIA-" in front of the driver's name for the card.
            model=card.type.removeprefix("NVIDIA-") or None,
            # For a type that has templates, the index is only a position in the list.
            index=None if kind.cores == "template" else card.index,
            healthy=card.health,
            memory_allocatable_bytes=card.devmem * unit or None,
            registration=Registration(
                id=card.id, type=card.type, index=card.index, slots=card.count, cores=card.devcore
            ),
        )

    def _vendors_asked_for(self, pod: Pod) -> set[str]:
        names = (n for c in containers.live_containers(pod) for n in containers.resources_of(c))
        return {vendor for n in names if (vendor := vendor_of_resource(n, self._options.taught))}


class ClusterReader:
    """Every node's reading as one, in which each record names its node."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._readers: dict[str, NodeReader] = {}

    def reading(self, nodes: Iterable[Node], pods: Iterable[Pod] | None, dra: Dra) -> Reading:
        by_name = {node.metadata.name: node for node in nodes}
        homes: dict[str, list[Pod]] = defaultdict(list)
        for pod in pods or ():
            # A pod that waits for a node holds nothing, but a hand-written one may just name none.
            if (home := hami.node_of(pod)) or not pod.status.phase:
                homes[home].append(pod)
        self._readers = {
            name: self._readers.get(name) or NodeReader(name, self._options, names_node=True)
            for name in sorted({*by_name, *homes})
        }
        parts = [r.reading(by_name.get(n), homes[n], dra) for n, r in self._readers.items()]
        held = tuple(allocation for part in parts for allocation in part.allocations or ())
        return Reading(
            devices=tuple(device for part in parts for device in part.devices),
            allocations=None if pods is None else held,
            pods=tuple(pod for part in parts for pod in part.pods),
            nodes=tuple(filter(None, self._readers)),
            equipped_nodes=tuple(name for name, r in self._readers.items() if r.is_equipped),
            warnings=tuple(dict.fromkeys(text for part in parts for text in part.warnings)),
        )


def _nameless(pod: Pod, vendors: set[str], *, tentative: bool) -> Allocation:
    return Allocation(
        device_id=None,
        tenant=Tenant(namespace=pod.namespace, pod=pod.metadata.name),
        vendor=next(iter(vendors)) if len(vendors) == 1 else None,
        tentative=tentative,
    )


def _entry(pod: Pod, held: list[Allocation], chosen_labels: Sequence[str]) -> PodRecord:
    uids = pod.metadata.uid, str(pod.metadata.annotations.get(_CONFIG_HASH_KEY, ""))
    return PodRecord(
        namespace=pod.namespace,
        name=pod.metadata.name,
        # Anyone can write that annotation, but only a static pod's is a bare hash.
        uids=tuple(filter(None, (uids[0], "" if "-" in uids[1] else uids[1]))),
        containers=containers.runtime_ids(pod),
        stopped=tuple(
            c.name for c in containers.all_containers(pod) if not containers.is_running(pod, c)
        ),
        # The kubelet cannot tell a claim for admin access from any other.
        holds_nothing=containers.is_finished(pod) or (uses_claims(pod) and not held),
        labels={key: str(pod.metadata.labels.get(key, "")) for key in chosen_labels},
    )
