"""From nodes and their pods to a `Reading`, with no I/O."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from gpucollect._kube import containers
from gpucollect._kube.contents import Contents
from gpucollect._kube.objects import Node, Pod
from gpucollect._kube.scheduler.dra import Dra, uses_claims
from gpucollect._kube.scheduler.groups import Groups, schedulers_of
from gpucollect._kube.scheduler.hami import pods as hami
from gpucollect._kube.scheduler.hami.register import RegisteredCard, registered_cards
from gpucollect._kube.scheduler.holdings import Holdings, NodeFacts
from gpucollect._kube.workloads import workload_of
from gpucollect._model.problems import UNKNOWN_NODE_NAME
from gpucollect._model.quantity import amount_of
from gpucollect._model.records import (
    LARGEST_INTEGER,
    Allocation,
    Device,
    Reading,
    Registration,
    Supply,
    Tenant,
)
from gpucollect._model.records import Pod as PodRecord
from gpucollect._text import unknown_name
from gpucollect._vendors.entry import HamiType
from gpucollect._vendors.table import VendorTable, is_made_up

Placed = TypeVar("Placed", Allocation, Device, Supply)

# A static pod's control group has this in place of its UID.
_CONFIG_HASH_KEY = "kubernetes.io/config.hash"


class _PodPart(NamedTuple):
    """All that one pod adds to a reading."""

    pod: Pod
    entry: PodRecord
    allocations: Sequence[Allocation] = ()
    unrecognized: Sequence[Allocation] = ()
    devices: Sequence[Device] = ()
    warning: str | None = None


class _NodeReader:
    """Remembers each pod's part, so that a changed pod costs work for that pod alone."""

    def __init__(self, name: str, cluster: "ObjectReader") -> None:
        self._name, self._vendors, self._pod_labels = name, cluster.vendors, cluster.pod_labels
        self._home = None if cluster.only_node else name or None
        self._node: Node | None = None
        self._registered: list[tuple[HamiType, RegisteredCard]] = []
        self._devices: dict[str, Device] = {}
        self._supplies: list[Supply] = []
        self._warnings: list[str] = []
        self._held: dict[str, _PodPart] = {}
        self.is_equipped = False

    def reading(self, node: Node | None, pods: Iterable[Pod], dra: Dra) -> Reading:
        """What the node offers and has handed out to these pods of its own."""
        if node is not self._node:
            self._register(node)
        ours = {pod.full_name: pod for pod in pods}
        kinds = list({kind for kind, _ in self._registered})
        cards = {card.id: card for _, card in self._registered}
        facts = NodeFacts(self._vendors, kinds, cards, dra, Groups(ours.values()))
        self._held = {name: self._part(name, ours[name], facts) for name in sorted(ours)}
        parts, offered = (
            self._held.values(),
            dra.offered_on(self._name, ours.values(), self._vendors),
        )
        listed = (*(d for part in parts for d in part.devices), *self._at_home(offered.devices))
        unregistered = {device.id: device for device in listed if device.id not in self._devices}
        warnings = (*self._warnings, *(part.warning for part in parts if part.warning))
        held = (one for part in parts for one in part.allocations)
        return Reading(
            devices=(*self._devices.values(), *unregistered.values()),
            allocations=(*held, *self._at_home(offered.allocations or ())),
            unrecognized=tuple(one for part in parts for one in part.unrecognized),
            supplies=(*self._supplies, *self._at_home(offered.supplies)),
            pods=tuple(part.entry for part in parts if part.entry.name),
            warnings=tuple(dict.fromkeys(warnings)),
            problems=offered.problems,
        )

    def _at_home(self, records: Iterable[Placed]) -> list[Placed]:
        return [replace(record, node=self._home) for record in records]

    def _register(self, node: Node | None) -> None:
        self._node, self._warnings = node, []
        offered = containers.non_zero(node.status.capacity) if node else []
        self.is_equipped = any(map(self._vendors.vendor_held, offered))
        self._supplies = self._at_home(_supplies(node, offered, self._vendors)) if node else []
        cards = registered_cards(node, self._vendors, self._warnings) if node else []
        if cards != self._registered:
            self._registered, self._held = cards, {}
            self._devices = {card.id: self._device(kind, card) for kind, card in cards}

    def _part(self, name: str, pod: Pod, facts: NodeFacts) -> _PodPart:
        known = self._held.get(name)
        is_placeholder = facts.groups.card_kept_by(pod) is not None
        # A claim changes by itself, and a group with its other pods.
        if (
            known
            and known.pod is pod
            and not (uses_claims(pod) or is_placeholder or schedulers_of(pod))
        ):
            return known
        entry = replace(_entry(pod, self._pod_labels), node=self._home, placeholder=is_placeholder)
        if containers.is_finished(pod):
            return _PodPart(pod, replace(entry, holds_nothing=True))
        own = Holdings(pod, facts)
        # The kubelet cannot tell a claim for admin access from any other.
        is_onlooker = uses_claims(pod) and not (own.allocations or own.unrecognized)
        listed = (self._listed(kind, share.card) for kind, _, share in own.grants)
        return _PodPart(
            pod,
            replace(entry, holds_nothing=is_placeholder or is_onlooker),
            self._at_home(own.allocations),
            self._at_home(own.unrecognized),
            [device for device in listed if device.aliases or device.placeholder],
            own.warning,
        )

    def _listed(self, kind: HamiType, card_id: str) -> Device:
        numbered = re.fullmatch(kind.numbered_id, card_id) if kind.numbered_id else None
        return Device(
            id=card_id,
            vendor=kind.vendor,
            node=self._home,
            aliases=self._vendors.index_aliases(kind.vendor, numbered[1]) if numbered else (),
            placeholder=is_made_up(card_id, self._name),
            up=None,
        )

    def _device(self, kind: HamiType, card: RegisteredCard) -> Device:
        size = card.devmem * self._vendors.bytes_per_unit(kind) or None
        return replace(
            self._listed(kind, card.id),
            closed=card.closed,
            model=card.type.removeprefix(kind.model_prefix) or None,
            # For a type that has templates, the index is only a position in the list.
            index=None if kind.cores == "template" else card.index,
            healthy=card.health,
            memory_allocatable_bytes=size,
            registration=Registration(
                id=card.id,
                type=card.type,
                index=card.index,
                slots=card.count,
                cores=card.devcore,
                memory_bytes=size,
                unit_setting=kind.unit_setting,
            ),
        )


class ObjectReader:
    """Reads `only_node`, or else every node, in which case each record names its own."""

    def __init__(
        self, vendors: VendorTable, pod_labels: Sequence[str] = (), only_node: str | None = None
    ) -> None:
        self.vendors, self.pod_labels, self.only_node = vendors, pod_labels, only_node
        self._readers: dict[str, _NodeReader] = {}

    def reading(self, nodes: Iterable[Node], pods: Iterable[Pod] | None, dra: Dra) -> Reading:
        """`pods` is `None` if they are not known, and then neither are the allocations."""
        by_name = {node.metadata.name: node for node in nodes}
        homes: dict[str, list[Pod]] = defaultdict(list)
        for pod in pods or ():
            # A pod that waits for a node holds nothing, but a hand-written one may just name none.
            if (home := hami.node_of(pod)) or not pod.status.phase:
                homes[home].append(pod)
        names = [self.only_node] if self.only_node else sorted({*by_name, *homes, *dra.nodes})
        self._readers = {n: self._readers.get(n) or _NodeReader(n, self) for n in names}
        parts = [r.reading(by_name.get(n), homes[n], dra) for n, r in self._readers.items()]
        held = tuple(allocation for part in parts for allocation in part.allocations or ())
        whole = Reading(
            devices=tuple(device for part in parts for device in part.devices),
            allocations=None if pods is None else held,
            unrecognized=tuple(one for part in parts for one in part.unrecognized),
            supplies=tuple(one for part in parts for one in part.supplies),
            problems=tuple(one for part in parts for one in part.problems),
            pods=tuple(pod for part in parts for pod in part.pods),
            warnings=tuple(dict.fromkeys(text for part in parts for text in part.warnings)),
        )
        if self.only_node:
            return whole
        equipped = tuple(name for name, reader in self._readers.items() if reader.is_equipped)
        return replace(whole, nodes=tuple(filter(None, names)), equipped_nodes=equipped)

    def of_contents(self, contents: Contents) -> Reading:
        """The reading of objects that were saved or listed, of which some may have been lost."""
        pods, errors = contents.pods.values(), list(contents.errors)
        homes = set(map(hami.node_of, pods))
        known = {*contents.nodes, *homes} - {""}
        cause = None
        if self.only_node and known and self.only_node not in known:
            cause = UNKNOWN_NODE_NAME
            errors.append(f"{unknown_name('node', self.only_node, known)} (see --node-name)")
        # With a file unread, finding no pods does not show that the cards are free.
        is_known = not errors or (self.only_node in homes if self.only_node else bool(pods))
        reading = self.reading(contents.nodes.values(), pods if is_known else None, contents.dra())
        # Whatever was lost may have held a card, so the estimates of the rest may be too high.
        lost = [Allocation(device_id=None, tenant=Tenant()) for _ in range(contents.lost)]
        return replace(
            reading,
            allocations=(*(reading.allocations or ()), *lost) if is_known else None,
            error="; ".join(errors) or None,
            cause=cause,
            warnings=tuple(dict.fromkeys((*reading.warnings, *contents.warnings))),
        )


def _supplies(node: Node, offered: Sequence[str], vendors: VendorTable) -> Iterator[Supply]:
    labels, annotations = node.metadata.labels, node.metadata.annotations
    for name in filter(vendors.counts_devices, offered):
        with suppress(ValueError):
            if 0 < (count := int(amount_of(node.status.capacity[name]))) <= LARGEST_INTEGER:
                replicas = vendors.replicas(name, labels, annotations, offered)
                vendor = vendors.vendor_held(name)
                yield Supply(resource=name, vendor=vendor, count=count, replicas=replicas)


def _entry(pod: Pod, chosen_labels: Sequence[str]) -> PodRecord:
    uids = pod.metadata.uid, str(pod.metadata.annotations.get(_CONFIG_HASH_KEY, ""))
    workload = workload_of(pod)
    return PodRecord(
        workload=workload.name,
        workload_kind=workload.kind,
        namespace=pod.namespace,
        name=pod.metadata.name,
        # Anyone can write that annotation, but only a static pod's is a bare hash.
        uids=tuple(filter(None, (uids[0], "" if "-" in uids[1] else uids[1]))),
        containers=containers.runtime_ids(pod),
        stopped=tuple(
            c.name for c in containers.all_containers(pod) if not containers.is_running(pod, c)
        ),
        labels={key: str(pod.metadata.labels.get(key, "")) for key in chosen_labels},
    )
