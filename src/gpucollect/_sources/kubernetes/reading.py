"""From a node and its pods to a `Reading`, with no I/O."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpucollect._model import Allocation, Device, Reading, Tenant
from gpucollect._model import Pod as PodRecord
from gpucollect._sources.kubernetes import containers, huawei
from gpucollect._sources.kubernetes.dra import Dra, uses_claims
from gpucollect._sources.kubernetes.hami import pods as hami
from gpucollect._sources.kubernetes.hami.register import Card, registered_cards
from gpucollect._sources.kubernetes.hami.vendors import Kind, Taught, aliases_of, vendor_of_resource
from gpucollect._sources.kubernetes.objects import Node, Pod

# A static pod's control group has this in place of its UID.
_CONFIG_HASH_KEY = "kubernetes.io/config.hash"


class Options(NamedTuple):
    taught: Taught
    pod_labels: Sequence[str] = ()
    volcano_memory_factor: int = 1


def to_reading(
    name: str, node: Node | None, pods: Iterable[Pod] | None, dra: Dra, options: Options
) -> Reading:
    """What node `name` offers and has handed out. `pods` may be of any node; `None`: not known."""
    reader = _NodeReader(name, node, dra, options)
    ours = sorted((p for p in pods or () if hami.node_of(p) == name), key=lambda p: p.full_name)
    held = [(pod, [] if containers.is_finished(pod) else reader.held_by(pod)) for pod in ours]
    return Reading(
        devices=tuple(reader.devices.values()),
        allocations=None if pods is None else tuple(row for _, rows in held for row in rows),
        pods=tuple(
            _entry(pod, rows, options.pod_labels) for pod, rows in held if pod.metadata.name
        ),
        warnings=tuple(dict.fromkeys(reader.warnings)),
    )


class _NodeReader:
    def __init__(self, name: str, node: Node | None, dra: Dra, options: Options) -> None:
        self.warnings: list[str] = []
        self._name, self._dra, self._options = name, dra, options
        registered = registered_cards(node, options.taught, self.warnings) if node else []
        self.devices = {card.id: self._registered(kind, card) for kind, card in registered}
        self._kinds = list({kind for kind, _ in registered})
        self._cards = {card.id: card for _, card in registered}

    def held_by(self, pod: Pod) -> list[Allocation]:
        """The pod's allocations, and a nameless one if it holds anything they do not cover."""
        asked = self._vendors_asked_for(pod)
        try:
            granted = hami.grants(pod, self._kinds, self._options.taught)
            explained = {grant.kind.vendor for grant in granted}
            held = [] if "ascend" in explained else huawei.allocations(pod)
        except ValueError as error:
            self.warnings.append(f"pod {pod.full_name} is left out: {error}")
            return [_nameless(pod, asked, tentative=False)]

        for kind, _, entry in granted:
            listed = self._listed(kind, entry.card)
            if listed.aliases or listed.placeholder:
                self.devices.setdefault(entry.card, listed)
        held += hami.allocations(pod, granted, self._cards, self._options.volcano_memory_factor)
        unexplained = asked - explained - {allocation.vendor for allocation in held}
        held += self._dra.allocations(pod)
        if unexplained and not pod.status.extended_resource_claim_status:
            # A plain device plugin records its choice only in the kubelet.
            held.append(_nameless(pod, unexplained, tentative=True))
        return held

    def _listed(self, kind: Kind, card_id: str) -> Device:
        return Device(
            id=card_id,
            vendor=kind.vendor,
            aliases=aliases_of(kind, card_id),
            placeholder=card_id.startswith(f"{self._name}-"),
            up=None,
        )

    def _registered(self, kind: Kind, card: Card) -> Device:
        unit = hami.bytes_per_unit(kind, self._options.volcano_memory_factor)
        return replace(
            self._listed(kind, card.id),
            # Up to 2.7 HAMi put "NVIDIA-" in front of the driver's name for the card.
            model=card.type.removeprefix("NVIDIA-") or None,
            # For a type that has templates, the index is only a position in the list.
            index=None if kind.cores == "template" else card.index,
            healthy=card.health,
            memory_allocatable_bytes=card.devmem * unit or None,
        )

    def _vendors_asked_for(self, pod: Pod) -> set[str]:
        names = (n for c in containers.live_containers(pod) for n in containers.resources_of(c))
        return {vendor for n in names if (vendor := vendor_of_resource(n, self._options.taught))}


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
