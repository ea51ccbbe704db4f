"""From series back to records, by reading the native table backwards.

The values go into the records as they are, and `checked` gives them their types. It does so for
each scrape target, so that one which has not changed needs no second check.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from msgspec.structs import replace

from gpucollect._ledger.holdings import with_totals
from gpucollect._ledger.validate import Checked, checked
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
Values = dict[str, float]
"""Of the series that have one set of labels, by metric."""

_SOURCE_UP = "gpucollect_source_up"
_UNPLACED = "gpucollect_source_unreadable_allocations"
# What these cannot place, a cluster exporter may, since it reads the API server itself.
_OF_KUBERNETES = "kubernetes", "kubelet"
_POD_INFO, _JOB_INFO = "gpucollect_pod_info", "gpucollect_job_info"
_ROWS = {row.metric.name: row for row in TABLE}
# Each exporter has its own sources and outputs, and keeps its own account.
_NOT_PASSED_ON = SourceStatus, OutputStatus, DeviceAccount, TenantAccount, Faults
_ADDED_UP_AGAIN = NodeSums, CardSums
NAMES = {n for n, r in _ROWS.items() if r.subjects.record not in _NOT_PASSED_ON + _ADDED_UP_AGAIN}
NAMES |= {_SOURCE_UP, _UNPLACED}
_OF_A_DEVICE = ("node", "vendor", "device_uuid")
# A scrape target can have one of these with the very value that the agent gave it.
_MAY_COINCIDE = {*_OF_A_DEVICE, "namespace", "container", "source"}
_MAY_COINCIDE.update(*(row.info for row in TABLE if row.subjects.record is not Job))


class Target(NamedTuple):
    """The records in one scrape target's series."""

    reading: Reading
    rejected: Sequence[str]
    failing: Sequence[tuple[str, str]]
    """Each source that is down, with its node."""
    is_cluster_exporter: bool


def read_target(points: Sequence[Point], vendors: VendorTable) -> Target:
    cards: dict[tuple[str, str], _DeviceSeries] = {}
    pods, jobs, failing, doubts = [], [], [], {}
    infos = [point for point in points if point.name == EXPORTER_INFO]
    target = infos[0].labels if infos else {}
    for node, labels, values in _as_served(points, target):
        if values.get(_UNPLACED) and (source := labels.get("source")) not in _OF_KUBERNETES:
            doubts[node] = f"its agent's source {source} has a holder that it cannot place"
        if name := labels.get("device_uuid"):
            if (node, name) not in cards:
                cards[node, name] = _DeviceSeries(node, name, labels.get("vendor", "unknown"))
            cards[node, name].add(labels, values, target)
        elif values.get(_SOURCE_UP) == 0:
            failing.append((labels.get("source", "unknown"), node))
        elif _POD_INFO in values and tenant_of(labels).kind == "pod":
            pods.append(_pod(node, labels))
        elif _JOB_INFO in values and (name := labels.get("hpc_job")):
            jobs.append(Job(id=name, node=node, **_info_of(_ROWS[_JOB_INFO], labels)))
    held = [card.allocations() for card in cards.values()]
    devices = (c.device(own, vendors) for c, own in zip(cards.values(), held, strict=True))
    reading = Reading(
        devices=tuple(_with_doubt(one, doubts.get(one.node or "")) for one in devices),
        allocations=tuple(chain.from_iterable(held)),
        usage=tuple(row for card in cards.values() for row in card.usage()),
        pods=tuple(pods),
        jobs=tuple(jobs),
        problems=tuple(problem for card in cards.values() for problem in card.problems),
    )
    return Target(*checked(reading), failing, any(map(is_cluster_exporter, infos)))


def _with_doubt(device: Device, doubt: str | None) -> Device:
    return replace(device, doubt=doubt) if doubt and device.tenants is None else device


def to_reading(targets: Sequence[Target]) -> Checked:
    """Join several scrape targets."""
    parts = _each_device_once([target.reading for target in targets])
    failing: dict[str, set[str]] = defaultdict(set)
    for source, node in chain.from_iterable(target.failing for target in targets):
        failing[source].add(node)
    pods = {(pod.node, pod.namespace, pod.name): pod for part in parts for pod in part.pods}
    jobs = {(job.node, job.id): job for part in parts for job in part.jobs}
    reading = Reading(
        devices=tuple(device for part in parts for device in part.devices),
        allocations=tuple(held for part in parts for held in part.allocations or ()),
        # With no nodes of its own, the ledger keeps the agents' totals unless it knows better.
        nodes=(),
        usage=tuple(row for part in parts for row in part.usage),
        pods=tuple(pods.values()),
        jobs=tuple(jobs.values()),
        problems=tuple(problem for part in parts for problem in part.problems),
        warnings=tuple(
            f"source {source} is down on {some(sorted(nodes))}; the page at / there says why"
            for source, nodes in sorted(failing.items())
        ),
    )
    return Checked(reading, tuple(text for target in targets for text in target.rejected))


def _each_device_once(readings: Sequence[Reading]) -> list[Reading]:
    """The first to read a device speaks for it, or else the first to list it."""
    speakers: dict[tuple[str | None, str], Device] = {}
    for device in chain.from_iterable(reading.devices for reading in readings):
        key = device.node, device.id
        if key not in speakers or (device.up and not speakers[key].up):
            speakers[key] = device

    def own_part(reading: Reading) -> Reading:
        lost = {(d.node, d.id) for d in reading.devices if speakers[d.node, d.id] is not d}
        if not lost:
            return reading
        held = reading.allocations or ()
        return replace(
            reading,
            devices=tuple(one for one in reading.devices if (one.node, one.id) not in lost),
            allocations=tuple(one for one in held if (one.node, one.device_id) not in lost),
            usage=tuple(one for one in reading.usage if (one.node, one.device_id) not in lost),
            problems=tuple(one for one in reading.problems if (one.node, one.subject) not in lost),
        )

    return list(map(own_part, readings))


def _pod(node: str, labels: Labels) -> Pod:
    return Pod(
        namespace=labels["namespace"],
        name=labels["pod"],
        node=node,
        uids=(labels["uid"],) if "uid" in labels else (),
        labels={key.removeprefix("label_"): labels[key] for key in labels if key[:6] == "label_"},
        **_info_of(_ROWS[_POD_INFO], labels),
    )


def _info_of(row: Row, labels: Labels) -> Fields:
    own = {name: labels[name] for name in row.info if name in labels}
    return own | {"sidecars": tuple(own["sidecars"].split(","))} if "sidecars" in own else own


def _as_served(points: Sequence[Point], target: Labels) -> Iterable[tuple[str, Labels, Values]]:
    """Each set of labels without what Prometheus added for its target, after its node.

    `target` has the labels of the exporter's info series, which has next to none of its own.
    """
    values: dict[int, Values] = defaultdict(dict)
    for point in points:
        if math.isfinite(point.value):
            values[id(point.labels)][point.name] = point.value
    # A record's series mostly share one mapping, so one of them can stand for the rest.
    chosen = {id(point.labels): point for point in points}
    added = {name: value for name, value in target.items() if name not in _MAY_COINCIDE}
    added |= {n: value for n in ("job", "instance") if (value := points[0].labels.get(n))}
    if "pod" in added and all(one.labels.get("pod") == added["pod"] for one in chosen.values()):
        # Our labels are not honoured, so these are the exporter's wherever its pod is.
        added |= {name: target[name] for name in ("namespace", "container") if name in target}
    for key, point in zip(chosen, as_exported(list(chosen.values()), added), strict=True):
        node = point.labels.get("node", UNKNOWN_NODE)
        node = target.get("node", node) if node == UNKNOWN_NODE else node
        if key in values:
            yield node, point.labels, values[key]


def _key(record: type, labels: Labels) -> object:
    """What tells a device's records of one type apart."""
    if record is Condition:
        return labels.get("condition", "unknown"), labels.get("partition")
    if record in (Device, Partition):
        return labels.get("partition", "unknown") if record is Partition else None
    return tenant_of(labels), labels.get("partition")


def _sample(name: str, value: float, labels: Labels, target: Labels) -> Sample:
    own = {k: v for k, v in labels.items() if k not in _OF_A_DEVICE and v != target.get(k)}
    return Sample(name=name, value=value, labels=own)


class _DeviceSeries:
    """The fields that one device's series give: its own, its partitions' and its tenants'."""

    def __init__(self, node: str, name: str, vendor: str) -> None:
        self._node, self._name, self._vendor = node, name, vendor
        self._fields: dict[type, dict[Any, Fields]] = defaultdict(lambda: defaultdict(dict))
        self._samples: list[Sample] = []
        self.problems: list[Problem] = []

    def add(self, labels: Labels, values: Values, target: Labels) -> None:
        records: dict[type, Fields] = {}
        for name, value in values.items():
            if (row := _ROWS.get(name)) is None:
                self._samples.append(_sample(name, value, labels, target))
            elif (kind := row.subjects.record) is FailedChecks:
                self.problems.append(self._failed(labels.get("check", "")))
            else:
                if kind not in records:
                    records[kind] = self._fields[kind][_key(kind, labels)]
                if row.field:
                    records[kind][row.field] = int(value) if value.is_integer() else value
                if row.info:
                    records[kind] |= _info_of(row, labels)

    def _failed(self, check: str) -> Problem:
        return Problem(
            code=check,
            message=f"device {self._name} on {self._node} fails the check {check}",
            subject=self._name,
            fix="run `gpucollect explain` on that node",
            severity="advice",
            node=self._node,
        )

    def allocations(self) -> list[Allocation]:
        """They are a scrape old, so they are tentative: the API server's account comes first."""
        return self._records(Allocation, tentative=True)

    def usage(self) -> list[Usage]:
        return self._records(Usage)

    def _records(self, record: type, **more: object) -> list[Any]:
        more |= {"device_id": self._name, "vendor": self._vendor, "node": self._node}
        slots = self._fields[record].items()
        return [
            record(tenant=tenant, partition=part, **own, **more) for (tenant, part), own in slots
        ]

    def device(self, held: Sequence[Allocation], vendors: VendorTable) -> Device:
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
