"""From the native schema's series back to records."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, get_args

from gpucollect._model.records import (
    UNKNOWN_NODE,
    Allocation,
    Device,
    Method,
    Partition,
    Pod,
    Reading,
    Sample,
    Tenant,
    Usage,
)
from gpucollect._model.sums import tidy
from gpucollect._text import some
from gpucollect._upstream.records import EXPORTER_INFO, Point
from gpucollect._vendors.table import VendorTable, is_made_up

Labels = Mapping[str, str]
Figures = dict[str, Any]
_Key = tuple[str, str]
"""A node and a device's ID."""

_METHODS = get_args(Method)
_SOURCE_UP = "gpucollect_source_up"
_POD_INFO = "gpucollect_pod_info"
_OF_PARTITIONS = ("compute_ratio", "memory_total_bytes", "memory_used_bytes", "utilization_ratio")
_OF_DEVICES = (
    *("up", "healthy", "tenants", "utilization_ratio", "temperature_celsius", "power_watts"),
    *(f"memory_{word}_bytes" for word in ("total", "used", "allocatable", "allocated")),
    "energy_joules_total",
)
_HELD = {
    "shares": "shares",
    "memory_allocated_bytes": "memory_bytes",
    "compute_allocated_ratio": "compute_ratio",
}
_USED = {
    "memory_used_bytes": "memory_bytes",
    "utilization_ratio": "utilization_ratio",
    "memory_limit_bytes": "memory_limit_bytes",
    "utilization_limit_ratio": "utilization_limit_ratio",
}


def _kind_of_number(ending: str) -> Callable[[float], object]:
    if ending in ("up", "healthy"):
        return bool
    return int if ending in ("tenants", "shares") or ending.endswith("_bytes") else float


_FIELDS = {
    f"gpucollect_{subject}_{ending}": (
        subject,
        ending.removesuffix("_total"),
        _kind_of_number(ending),
    )
    for subject, endings in (
        ("device", _OF_DEVICES),
        ("partition", _OF_PARTITIONS),
        ("container", (*_HELD, *_USED)),
    )
    for ending in ("info", *endings)
}
NAMES = (*_FIELDS, _SOURCE_UP, _POD_INFO, EXPORTER_INFO)


def to_reading(targets: Iterable[Sequence[Point]]) -> Reading:
    """Each item is one scrape target's series. The first target to read a device speaks for it."""
    cards: dict[_Key, _Card] = {}
    pods: dict[tuple[str | None, str, str], Pod] = {}
    failing: dict[str, set[str]] = defaultdict(set)
    for target in map(_Target, targets):
        for key, card in target.cards.items():
            if key not in cards or (card.figures.get("up") and not cards[key].figures.get("up")):
                cards[key] = card
        pods |= {(pod.node, pod.namespace, pod.name): pod for pod in target.pods}
        for source, node in target.failing:
            failing[source].add(node)
    return Reading(
        devices=tuple(card.device() for card in cards.values()),
        allocations=tuple(held for card in cards.values() for held in card.allocations()),
        # With no nodes of its own, the ledger keeps the agents' totals unless it knows better.
        nodes=(),
        usage=tuple(row for card in cards.values() for row in card.usage()),
        pods=tuple(pods.values()),
        warnings=tuple(
            f"source {source} is down on {some(sorted(nodes))}; the page at / there says why"
            for source, nodes in sorted(failing.items())
        ),
    )


class _Target:
    """Prometheus adds a target's labels to every series, and renames ours where they clash."""

    def __init__(self, points: Sequence[Point]) -> None:
        self._added = next((p.labels for p in points if p.name == EXPORTER_INFO), {})
        self.cards: dict[_Key, _Card] = {}
        self._slots: dict[int, Figures] = {}
        self.pods: list[Pod] = []
        self.failing: list[tuple[str, str]] = []
        for point in points:
            if math.isfinite(point.value):
                self._add(point)

    def _add(self, point: Point) -> None:
        labels = point.labels
        node = labels.get("exported_node", UNKNOWN_NODE)
        if node == UNKNOWN_NODE:
            node = labels.get("node", UNKNOWN_NODE)
        if name := labels.get("device_uuid"):
            card = self.cards.get((node, name))
            if card is None:
                card = self.cards[node, name] = _Card(node, name, _own(labels, "vendor"))
            self._add_to(card, point)
        elif point.name == _SOURCE_UP and not point.value:
            self.failing.append((_own(labels, "source") or "unknown", node))
        elif point.name == _POD_INFO and (tenant := self._tenant(labels)).namespace:
            chosen = {k.removeprefix("label_"): v for k, v in labels.items() if k[:6] == "label_"}
            self.pods.append(
                Pod(namespace=tenant.namespace, name=tenant.pod, node=node, labels=chosen)
            )

    def _add_to(self, card: "_Card", point: Point) -> None:
        labels = point.labels
        if point.name not in _FIELDS:
            card.samples.append(
                Sample(name=point.name, value=point.value, labels=self._extra(labels))
            )
            return
        subject, field, number = _FIELDS[point.name]
        if subject == "device":
            figures = card.figures
        elif subject == "partition":
            figures = card.partitions[self._partition(labels) or "unknown"]
        else:
            # A tenant's series mostly share one mapping, which lives as long as the points do.
            if id(labels) not in self._slots:
                self._slots[id(labels)] = card.slots[self._tenant(labels), self._partition(labels)]
            figures = self._slots[id(labels)]
        figures[field] = labels if field == "info" else number(point.value)

    def _extra(self, labels: Labels) -> Labels:
        """A vendor metric's own labels."""
        added = self._added
        own = {
            name.removeprefix("exported_"): value
            for name, value in labels.items()
            if added.get(name) != value
        }
        for name in ("node", "vendor", "device_uuid", "job", "instance"):
            own.pop(name, None)
        return own

    def _partition(self, labels: Labels) -> str | None:
        if "exported_partition" in labels:
            return labels["exported_partition"]
        name = labels.get("partition")
        return None if name == self._added.get("partition") else name  # As Slurm sites label.

    def _tenant(self, labels: Labels) -> Tenant:
        added, get = self._added, labels.get
        # A tenant with no pod of its own has been given the exporter's.
        is_renamed = "exported_pod" in labels or get("pod", "") == added.get("pod")
        pod = get("exported_pod", "") if is_renamed else get("pod", "")
        plain = "" if is_renamed and "container" in added else get("container", "")
        return Tenant(
            namespace=(_own(labels, "namespace") or "") if pod else "",
            pod=pod,
            container=get("exported_container", plain),
            hpc_job=get("hpc_job", ""),
        )


class _Card:
    def __init__(self, node: str, name: str, vendor: str | None) -> None:
        self._node, self._name, self._vendor = node, name, vendor or "unknown"
        self.figures: Figures = {}
        self.partitions: dict[str, Figures] = defaultdict(dict)
        self.slots: dict[tuple[Tenant, str | None], Figures] = defaultdict(dict)
        self.samples: list[Sample] = []

    def device(self) -> Device:
        figures: Figures = {"up": None} | self.figures
        info = figures.pop("info", {})
        digits = _own(info, "index") or ""
        index = int(digits) if digits.isdecimal() and len(digits) < 10 else None
        figures["aliases"] = VendorTable().index_aliases(self._vendor, index)
        if "tenants" in figures:
            parts = (slot.get("compute_allocated_ratio", 0) for slot in self.slots.values())
            figures["compute_allocated_ratio"] = tidy(math.fsum(parts))
            figures["shares"] = sum(slot.get("shares", 0) for slot in self.slots.values())
        for name in ("model", "driver_version", "pci_bus_id", "power_scope"):
            figures[name] = _own(info, name)
        return Device(
            id=self._name,
            vendor=self._vendor,
            node=self._node,
            index=index,
            placeholder=figures["up"] is None and is_made_up(self._name, self._node),
            error="its node's agent cannot read it" if figures["up"] is False else None,
            partitions=tuple(_partition(name, own) for name, own in self.partitions.items()),
            samples=tuple(self.samples),
            **figures,
        )

    def allocations(self) -> Iterable[Allocation]:
        """They are a scrape old, so the API server's own account of a pod comes first."""
        for slot, figures in self.slots.items():
            if held := {field: figures[name] for name, field in _HELD.items() if name in figures}:
                yield Allocation(tentative=True, **self._identity(*slot), **held)

    def usage(self) -> Iterable[Usage]:
        for slot, figures in self.slots.items():
            used = {field: figures[name] for name, field in _USED.items() if name in figures}
            for name in ("memory_method", "utilization_method"):
                method = figures.get("info", {}).get(name)
                used[name] = method if method in _METHODS else "unknown"
            yield Usage(**self._identity(*slot), **used)

    def _identity(self, tenant: Tenant, partition: str | None) -> Figures:
        return {
            "device_id": self._name,
            "vendor": self._vendor,
            "node": self._node,
            "tenant": tenant,
            "partition": partition,
        }


def _partition(name: str, figures: Figures) -> Partition:
    readings = {field: value for field, value in figures.items() if field != "info"}
    return Partition(id=name, profile=_own(figures.get("info", {}), "profile"), **readings)


def _own(labels: Labels, name: str) -> str | None:
    return labels.get(f"exported_{name}") or labels.get(name)
