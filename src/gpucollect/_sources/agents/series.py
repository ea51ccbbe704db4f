"""From series back to records, by reading the native table backwards.

The values go into the records as they are. The ledger gives every reading's values their types.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from gpucollect._ledger.holdings import with_totals
from gpucollect._model.account import DeviceAccount, TenantAccount
from gpucollect._model.problems import Problem
from gpucollect._model.records import (
    UNKNOWN_NODE,
    Allocation,
    Condition,
    Device,
    Job,
    Partition,
    Pod,
    Reading,
    Sample,
    Tenant,
    Usage,
)
from gpucollect._model.snapshot import OutputStatus, SourceStatus
from gpucollect._outputs.native import TABLE, FailedChecks, Faults, Row, tenant_of
from gpucollect._outputs.sums import CardSums, NodeSums
from gpucollect._text import some
from gpucollect._upstream.records import EXPORTER_INFO, Point, as_exported, is_cluster_exporter
from gpucollect._vendors.table import VendorTable, is_made_up

Fields = dict[str, Any]
Labels = Mapping[str, str]

_SOURCE_UP = "gpucollect_source_up"
_ROWS = {row.metric.name: row for row in TABLE}
# Each exporter has its own sources and outputs, and keeps its own account.
_NOT_PASSED_ON = SourceStatus, OutputStatus, DeviceAccount, TenantAccount, Faults
_ADDED_UP_AGAIN = NodeSums, CardSums
NAMES = {n for n, r in _ROWS.items() if r.subjects.record not in _NOT_PASSED_ON + _ADDED_UP_AGAIN}
NAMES.add(_SOURCE_UP)
_OF_A_DEVICE = ("node", "vendor", "device_uuid")
# A scrape target can have one of these with the very value that the agent gave it.
_MAY_COINCIDE = {*_OF_A_DEVICE, "namespace", "container", "source"}
_MAY_COINCIDE.update(*(row.info for row in TABLE if row.subjects.record is not Job))


class _Card(NamedTuple):
    device: Device
    allocations: Sequence[Allocation]
    usage: Sequence[Usage]
    problems: Sequence[Problem]


class Target(NamedTuple):
    """The records in one scrape target's series."""

    cards: Sequence[_Card]
    pods: Sequence[Pod]
    jobs: Sequence[Job]
    failing: Sequence[tuple[str, str]]
    """Each source that is down, with its node."""
    is_cluster_exporter: bool


def read_target(points: Sequence[Point], vendors: VendorTable) -> Target:
    cards: dict[tuple[str, str], _DeviceSeries] = {}
    pods, jobs, failing = [], [], []
    infos = [point for point in points if point.name == EXPORTER_INFO]
    target = infos[0].labels if infos else {}
    for node, point in _as_served(points, target):
        labels, row = point.labels, _ROWS.get(point.name)
        if name := labels.get("device_uuid"):
            if (node, name) not in cards:
                cards[node, name] = _DeviceSeries(node, name, labels.get("vendor", "unknown"))
            cards[node, name].add(row, point, target)
        elif point.name == _SOURCE_UP and not point.value:
            failing.append((labels.get("source", "unknown"), node))
        elif row and row.subjects.record is Pod and (tenant := tenant_of(labels)).kind == "pod":
            chosen = {k.removeprefix("label_"): labels[k] for k in labels if k[:6] == "label_"}
            own_name: Fields = {"namespace": tenant.namespace, "name": tenant.pod, "node": node}
            own_name["uids"] = (labels["uid"],) if "uid" in labels else ()
            pods.append(Pod(**own_name, labels=chosen, **_info_of(row, labels)))
        elif row and row.subjects.record is Job and (name := labels.get("hpc_job")):
            jobs.append(Job(id=name, node=node, **_info_of(row, labels)))
    own = [series.card(vendors) for series in cards.values()]
    return Target(own, pods, jobs, failing, any(map(is_cluster_exporter, infos)))


def to_reading(targets: Sequence[Target]) -> Reading:
    """Join several scrape targets. The first to read a device speaks for it."""
    cards: dict[tuple[str | None, str], _Card] = {}
    failing: dict[str, set[str]] = defaultdict(set)
    for target in targets:
        for card in target.cards:
            key = card.device.node, card.device.id
            if key not in cards or (card.device.up and not cards[key].device.up):
                cards[key] = card
        for source, node in target.failing:
            failing[source].add(node)
    pods = {(pod.node, pod.namespace, pod.name): pod for one in targets for pod in one.pods}
    jobs = {(job.node, job.id): job for one in targets for job in one.jobs}
    return Reading(
        devices=tuple(card.device for card in cards.values()),
        allocations=tuple(held for card in cards.values() for held in card.allocations),
        # With no nodes of its own, the ledger keeps the agents' totals unless it knows better.
        nodes=(),
        usage=tuple(row for card in cards.values() for row in card.usage),
        pods=tuple(pods.values()),
        jobs=tuple(jobs.values()),
        problems=tuple(problem for card in cards.values() for problem in card.problems),
        warnings=tuple(
            f"source {source} is down on {some(sorted(nodes))}; the page at / there says why"
            for source, nodes in sorted(failing.items())
        ),
    )


def _info_of(row: Row, labels: Labels) -> Fields:
    own = labels.keys() & row.info
    return {n: tuple(labels[n].split(",")) if n == "sidecars" else labels[n] for n in own}


def _as_served(points: Sequence[Point], target: Labels) -> Iterable[tuple[str, Point]]:
    """Each point's node, and the point without what Prometheus added for its target.

    `target` has the labels of the exporter's info series, which has next to none of its own.
    """
    added = {name: value for name, value in target.items() if name not in _MAY_COINCIDE}
    added |= {n: value for n in ("job", "instance") if (value := points[0].labels.get(n))}
    if "pod" in added and all(point.labels.get("pod") == added["pod"] for point in points):
        # Our labels are not honoured, so these are the exporter's wherever its pod is.
        added |= {name: target[name] for name in ("namespace", "container") if name in target}
    for point in as_exported(points, added):
        node = point.labels.get("node", UNKNOWN_NODE)
        if math.isfinite(point.value):
            yield target.get("node", node) if node == UNKNOWN_NODE else node, point


class _DeviceSeries:
    """The fields that one device's series give: its own, its partitions' and its tenants'."""

    def __init__(self, node: str, name: str, vendor: str) -> None:
        self._node, self._name, self._vendor = node, name, vendor
        self._fields: dict[type, dict[Any, Fields]] = defaultdict(lambda: defaultdict(dict))
        self._slots: dict[int, tuple[Tenant, str | None]] = {}
        self._samples: list[Sample] = []
        self._problems: list[Problem] = []

    def add(self, row: Row | None, point: Point, target: Labels) -> None:
        labels, value = point.labels, point.value
        if row is None:
            own = {k: v for k, v in labels.items() if k not in _OF_A_DEVICE and v != target.get(k)}
            self._samples.append(Sample(name=point.name, value=value, labels=own))
            return
        if row.subjects.record is FailedChecks:
            self._problems.append(self._failed(labels.get("check", "")))
            return
        fields = self._fields[row.subjects.record][self._key(row.subjects.record, labels)]
        if row.field:
            fields[row.field] = int(value) if value.is_integer() else value
        if row.info:
            fields |= _info_of(row, labels)

    def _failed(self, check: str) -> Problem:
        return Problem(
            code=check,
            message=f"device {self._name} on {self._node} fails the check {check}",
            subject=self._name,
            fix="run `gpucollect explain` on that node",
            severity="advice",
            node=self._node,
        )

    def _key(self, record: type, labels: Labels) -> object:
        if record is Condition:
            return labels.get("condition", "unknown"), labels.get("partition")
        if record in (Device, Partition):
            return labels.get("partition", "unknown") if record is Partition else None
        # A tenant's series mostly share one mapping, which lives while the target is read.
        if id(labels) not in self._slots:
            self._slots[id(labels)] = tenant_of(labels), labels.get("partition")
        return self._slots[id(labels)]

    def card(self, vendors: VendorTable) -> _Card:
        # They are a scrape old, so they are tentative: the API server's own account comes first.
        held = self._records(Allocation, tentative=True)
        return _Card(self._device(held, vendors), held, self._records(Usage), self._problems)

    def _records(self, record: type, **more: object) -> list[Any]:
        more |= {"device_id": self._name, "vendor": self._vendor, "node": self._node}
        slots = self._fields[record].items()
        return [
            record(tenant=tenant, partition=part, **own, **more) for (tenant, part), own in slots
        ]

    def _device(self, held: Sequence[Allocation], vendors: VendorTable) -> Device:
        fields: Fields = {"up": None} | self._fields[Device][None]
        device = Device(
            id=self._name,
            vendor=self._vendor,
            node=self._node,
            aliases=vendors.index_aliases(self._vendor, fields.get("index")),
            placeholder=fields["up"] is None and is_made_up(self._name, self._node),
            error="its node's agent cannot read it" if fields["up"] == 0 else None,
            partitions=tuple(Partition(id=n, **own) for n, own in self._fields[Partition].items()),
            samples=tuple(self._samples),
            conditions=tuple(
                Condition(code=code, partition=partition, **own)
                for (code, partition), own in self._fields[Condition].items()
            ),
            **fields,
        )
        if device.tenants is None:
            return device
        # Two of the totals have no series, and are added up again.
        totals = with_totals(device, held)
        return replace(
            device, shares=totals.shares, compute_allocated_ratio=totals.compute_allocated_ratio
        )
