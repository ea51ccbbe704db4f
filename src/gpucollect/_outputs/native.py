"""The native schema. Each row names a metric, the records it describes and their field.

The `agents` source reads the same table backwards, so a new row reaches a cluster exporter too.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from gpucollect._model.account import DeviceAccount, TenantAccount
from gpucollect._model.problems import CHECKS
from gpucollect._model.records import (
    UNKNOWN_NODE,
    Allocation,
    Condition,
    Device,
    Job,
    Metric,
    Partition,
    Pod,
    Sample,
    Tenant,
    Usage,
)
from gpucollect._model.snapshot import OutputStatus, Snapshot, SourceStatus
from gpucollect._outputs.sums import CardSums, NodeSums, card_sums, node_sums
from gpucollect._outputs.text import Block
from gpucollect._plugins.specs import Schema
from gpucollect._text import pod_label_name
from gpucollect._version import __version__

Labels = dict[str, str]


class Subjects(NamedTuple):
    """The records of one type in a snapshot, each with the labels that tell it from the others."""

    record: type
    find: Callable[[Snapshot], Iterable[tuple[Labels, Any]]]


class Row(NamedTuple):
    metric: Metric
    subjects: Subjects
    field: str | None
    """The subject's attribute that gives the value. Without one, the value is 1."""
    info: tuple[str, ...]
    """The subject's attributes that become extra labels."""


class FailedChecks(NamedTuple):
    """How many of one device's problems have one code."""

    failed_checks: int


class Faults(NamedTuple):
    """How often one fault has hit one tenant."""

    faults: int


def _device_labels(device: Device | DeviceAccount) -> Labels:
    return {"node": device.node or "", "vendor": device.vendor, "device_uuid": device.id}


def _tenant_labels(row: Allocation | Usage | TenantAccount) -> Labels:
    tenant = row.tenant
    labels = {
        "node": row.node or "",
        "vendor": row.vendor or "",
        "device_uuid": row.device_id or "",
        "namespace": tenant.namespace,
        "pod": tenant.pod,
        "container": tenant.container,
    }
    if row.partition:
        labels["partition"] = row.partition
    if tenant.hpc_job:
        labels["hpc_job"] = tenant.hpc_job
    if tenant.user:
        labels["user"] = tenant.user
    return labels


def tenant_of(labels: Mapping[str, str]) -> Tenant:
    """The reverse of `_tenant_labels`. Only a pod has a namespace."""
    return Tenant(
        namespace=labels.get("namespace", "") if labels.get("pod") else "",
        pod=labels.get("pod", ""),
        container=labels.get("container", ""),
        hpc_job=labels.get("hpc_job", ""),
        user=labels.get("user", ""),
    )


def _partitions(snapshot: Snapshot) -> Iterator[tuple[Labels, Any]]:
    for device in snapshot.devices:
        for partition in device.partitions:
            yield _device_labels(device) | {"partition": partition.id}, partition


def _conditions(snapshot: Snapshot) -> Iterator[tuple[Labels, Any]]:
    for device in snapshot.devices:
        for one in device.conditions:
            where = {"partition": one.partition} if one.partition else {}
            yield _device_labels(device) | {"condition": one.code} | where, one


def _pods(snapshot: Snapshot) -> Iterator[tuple[Labels, Any]]:
    gone = snapshot.account.pods if snapshot.account else ()
    pods = {(pod.node, pod.namespace, pod.name): pod for pod in (*gone, *snapshot.pods)}
    for row in snapshot.usage:  # The kubelet names pods, but tells nothing else of them.
        key = row.node, row.tenant.namespace, row.tenant.pod
        if key not in pods and row.tenant.kind == "pod":
            pods[key] = Pod(node=key[0], namespace=key[1], name=key[2])
    for pod in pods.values():
        chosen = {pod_label_name(key): value for key, value in pod.labels.items()}
        chosen |= {"uid": pod.uid} if pod.uid else {}
        yield dict(chosen, node=pod.node or "", namespace=pod.namespace, pod=pod.name), pod


def _jobs(snapshot: Snapshot) -> Iterator[tuple[Labels, Any]]:
    gone = snapshot.account.jobs if snapshot.account else ()
    for job in {(job.node, job.id): job for job in (*gone, *snapshot.jobs)}.values():
        yield {"node": job.node or "", "hpc_job": job.id}, job


def _device_accounts(snapshot: Snapshot) -> Iterator[tuple[Labels, Any]]:
    devices = snapshot.account.devices if snapshot.account else ()
    return ((_device_labels(device), device) for device in devices)


def _account_labels(row: TenantAccount) -> Labels:
    return _tenant_labels(row) | {"uid": row.uid} if row.uid else _tenant_labels(row)


def _account_rows(snapshot: Snapshot) -> Iterator[TenantAccount]:
    devices = snapshot.account.devices if snapshot.account else ()
    return (row for device in devices for row in device.tenants)


def _faults(snapshot: Snapshot) -> Iterator[tuple[Labels, Any]]:
    for row in _account_rows(snapshot):
        for code, count in row.faults.items():
            yield _account_labels(row) | {"fault": code}, Faults(count)


def _node_sums(snapshot: Snapshot) -> Iterator[tuple[Labels, Any]]:
    for one in node_sums(snapshot):
        # Hosts that were given no name must not be taken for one host that is scraped twice.
        nameless = {"device_uuid": one.first_device} if one.node == UNKNOWN_NODE else {}
        yield {"node": one.node, "vendor": one.vendor} | nameless, one


def _outputs(snapshot: Snapshot) -> Iterator[tuple[Labels, Any]]:
    return (({"node": snapshot.node, "output": one.name}, one) for one in snapshot.outputs)


def _failed_checks(snapshot: Snapshot) -> Iterator[tuple[Labels, Any]]:
    failed = Counter((p.node, p.subject, p.code) for p in snapshot.problems if p.code in CHECKS)
    devices = {(device.node, device.id): device for device in snapshot.devices} if failed else {}
    for (node, name, code), count in failed.items():
        if device := devices.get((node, name)):
            yield _device_labels(device) | {"check": code}, FailedChecks(count)


def _sources(snapshot: Snapshot) -> Iterator[tuple[Labels, Any]]:
    active = (source for source in snapshot.sources if source.state != "inactive")
    return (({"node": snapshot.node, "source": source.name}, source) for source in active)


def _tenants(rows: Iterable[Allocation | Usage]) -> Iterator[tuple[Labels, Any]]:
    return ((_tenant_labels(row), row) for row in rows if row.device_id)


_DEVICES = Subjects(Device, lambda s: ((_device_labels(device), device) for device in s.devices))
_CLOSED = Subjects(Device, lambda s: ((_device_labels(d), d) for d in s.devices if d.closed))
_PARTITIONS = Subjects(Partition, _partitions)
_ALLOCATIONS = Subjects(Allocation, lambda s: _tenants(s.allocations))
_INIT_CONTAINERS = Subjects(Allocation, lambda s: _tenants(a for a in s.allocations if a.init))
_USAGE = Subjects(Usage, lambda s: _tenants(s.usage))
_PODS = Subjects(Pod, _pods)
_JOBS = Subjects(Job, _jobs)
_EXPORTER = Subjects(Snapshot, lambda s: [({"node": s.node, "version": __version__}, s)])
_FIELDS = {
    "gpucollect_container_compute_allocated_ratio": "compute_ratio",
    "gpucollect_container_memory_allocated_bytes": "memory_bytes",
    "gpucollect_container_memory_used_bytes": "memory_bytes",
}


def _group(prefix: str, subjects: Subjects, **helps: str) -> Iterator[Row]:
    """Rows whose metric names end in the name of their field, but for those in `_FIELDS`."""
    for ending, text in helps.items():
        name = f"gpucollect_{prefix}_{ending}"
        counter = ending.endswith("_total")
        metric = Metric(name=name, help=text, type="counter" if counter else "gauge")
        yield Row(metric, subjects, _FIELDS.get(name) or ending.removesuffix("_total"), ())


def _info(prefix: str, subjects: Subjects, text: str, *labels: str) -> Row:
    return Row(Metric(name=f"gpucollect_{prefix}_info", help=text), subjects, None, labels)


TABLE = (
    _info(
        "device",
        _DEVICES,
        "What the device is. Always 1.",
        *("model", "index", "driver_version", "pci_bus_id", "power_scope"),
    ),
    *_group(
        "device",
        _DEVICES,
        up="1 if the device could be read, 0 if not.",
        healthy="1 if the device is well, 0 if its driver or scheduler says it is not.",
        memory_total_bytes="Physical memory.",
        memory_used_bytes="Physical memory in use.",
        memory_allocatable_bytes="Memory the scheduler may hand out. Can exceed physical.",
        memory_allocated_bytes="Memory the scheduler has handed out.",
        memory_unattributed_bytes="Memory in use by no known tenant.",
        tenants="Containers or jobs that hold part of the device.",
        utilization_ratio="Fraction of time the device was busy, from 0 to 1.",
        temperature_celsius="Temperature of the chip.",
        power_watts="Power draw.",
        energy_joules_total="Energy used since the driver was loaded.",
    ),
    _info("device_closed", _CLOSED, "Why no scheduler hands out more of it. Always 1.", "closed"),
    _info(
        "device_condition",
        Subjects(Condition, _conditions),
        "A `condition` that ails the device, and its `severity`: info, warning or critical. "
        "Always 1.",
        "severity",
    ),
    *_group(
        "device",
        Subjects(FailedChecks, _failed_checks),
        failed_checks="Contradictions that this `check` finds. Absent while it passes.",
    ),
    *_group(
        "device",
        Subjects(DeviceAccount, _device_accounts),
        observed_seconds_total="Time accounted for: the tenants' held time, unheld and unknown.",
        unheld_seconds_total="Card-seconds that nobody held.",
        unknown_seconds_total="Card-seconds whose holders were not known.",
        unattributed_energy_joules_total="Energy that went to no tenant.",
    ),
    *_group(
        "device",
        Subjects(CardSums, lambda s: ((_device_labels(c.device), c) for c in card_sums(s))),
        capacity_bytes="Physical memory, or the scheduler's figure for a device that nothing "
        "reads. Absent for a made-up ID beside devices that are read.",
        partitions_memory_used_bytes="Memory in use in all of the device's partitions.",
        partitions_utilization_ratio="Fraction of the whole device that its partitions keep busy.",
    ),
    _info("partition", _PARTITIONS, "A hardware slice of a device. Always 1.", "profile"),
    *_group(
        "partition",
        _PARTITIONS,
        compute_ratio="The partition's share of its device's compute, from 0 to 1.",
        memory_total_bytes="Memory of the partition.",
        memory_used_bytes="Memory in use in the partition.",
        utilization_ratio="Busy fraction of the partition, from 0 to 1.",
    ),
    _info(
        "container",
        _USAGE,
        "A tenant of a device, and how its figures were reached. Always 1.",
        *("memory_method", "utilization_method", "container_name"),
    ),
    *_group(
        "container",
        _ALLOCATIONS,
        shares="The scheduler's slots that the tenant holds on the device. "
        "Absent if it holds none.",
        share_ratio="Part of the device that the tenant keeps from others: the larger of its "
        "compute and its memory.",
        compute_allocated_ratio="Fraction of the whole device's compute that the tenant "
        "is entitled to.",
        memory_allocated_bytes="Memory the tenant holds on the device.",
    ),
    *_group(
        "container",
        _USAGE,
        memory_used_bytes="Memory the tenant uses on the device.",
        utilization_ratio="Fraction of the whole device that the tenant keeps busy, from 0 to 1.",
        memory_limit_bytes="Memory that HAMi-core holds the tenant to.",
        utilization_limit_ratio="Fraction of the device that HAMi-core holds the tenant to.",
        idle_duration_seconds="How long the tenant has been seen idle without a break; else 0.",
    ),
    *_group(
        "container",
        Subjects(TenantAccount, lambda s: ((_account_labels(r), r) for r in _account_rows(s))),
        held_seconds_total="Card-seconds held: the tenant's share, times time.",
        busy_seconds_total="Card-seconds used: the tenant's utilization, times time.",
        idle_seconds_total="Card-seconds held while its use was known to be 0.",
        unknown_seconds_total="Card-seconds held while its use was not known.",
        estimated_seconds_total="Card-seconds held while its use was an estimate. "
        "Absent if it never was.",
        energy_joules_total="The tenant's part of the device's energy. On a shared device, "
        "an estimate.",
    ),
    *_group(
        "container",
        Subjects(Faults, _faults),
        faults_total="Times that this `fault` hit the device while the tenant was on it.",
    ),
    _info(
        "container_init",
        _INIT_CONTAINERS,
        "A holder that is an init container, and the sidecars that run beside it. Always 1.",
        "sidecars",
    )._replace(field="init"),
    _info(
        "pod",
        _PODS,
        "The workload and the chosen labels of a pod that holds or uses a device. Always 1.",
        *("workload", "workload_kind"),
    ),
    _info(
        "job",
        _JOBS,
        "Whose batch job holds or uses a device. Always 1.",
        *("user", "account", "queue", "known_as", "node_count"),
    ),
    *_group(
        "node",
        Subjects(NodeSums, _node_sums),
        rank="Where several exporters report this vendor's devices on the node, believe the "
        "highest: 1, plus 1 for an agent, plus 2 if a device could be read.",
        devices="Devices of this vendor on the node.",
        devices_held="Those that have a holder. Absent if nothing is known of holders.",
        capacity_bytes="Sum of the capacities that are known.",
        memory_allocated_bytes="Sum of the memory known to be handed out. Absent if that is 0 "
        "and some device's is unknown.",
        memory_used_bytes="Sum of the memory known to be in use.",
    ),
    *_group(
        "source",
        Subjects(SourceStatus, _sources),
        up="1 if the source could be read, 0 if not.",
        duration_seconds="Time the source took to answer.",
        rejected_values="Impossible values dropped from the latest reading.",
        unreadable_allocations="Pods that hold a device which cannot be identified.",
        age_seconds="Age of the allocations that are served through an outage; else 0.",
        restarts_total="Times that the source's worker process was replaced.",
    ),
    *_group(
        "output",
        Subjects(OutputStatus, _outputs),
        up="1 if the output took the latest snapshot that it was given, 0 if not.",
    ),
    _info("exporter", _EXPORTER, "Version and mode of the exporter. Always 1.", "mode"),
)


def blocks(snapshot: Snapshot, table: Sequence[Row] = TABLE) -> Iterator[Block]:
    """The table's series, a kind of subject at a time, so that its labels are made only once."""
    kinds: dict[Subjects, list[Row]] = defaultdict(list)
    for row in table:
        kinds[row.subjects].append(row)
    for kind, rows in kinds.items():
        if found := list(kind.find(snapshot)):
            labels, subjects = zip(*found, strict=True)
            yield labels, {row.metric.name: _values(row, subjects) for row in rows if not row.info}
            for row in (row for row in rows if row.info):
                extended = [_with_info(own, subject, row.info) for own, subject in found]
                yield extended, {row.metric.name: _values(row, subjects)}


def _values(row: Row, subjects: Sequence[object]) -> list[float | None]:
    return list(map(attrgetter(row.field), subjects)) if row.field else [1] * len(subjects)


def _samples(table: Sequence[Row], snapshot: Snapshot) -> Iterator[Sample]:
    for labels, columns in blocks(snapshot, table):
        for name, values in columns.items():
            pairs = zip(labels, values, strict=True)
            yield from (Sample(name=name, value=v, labels=own) for own, v in pairs if v is not None)


def vendor_samples(snapshot: Snapshot) -> list[tuple[Labels, Sequence[Sample]]]:
    """What is served beside the table: each device's labels, and the samples that get them."""
    return [(_device_labels(d), d.samples) for d in snapshot.devices if d.samples]


def _with_info(labels: Labels, subject: object, names: Iterable[str]) -> Labels:
    labels = labels.copy()
    for name in names:
        if (value := getattr(subject, name)) is not None:
            labels[name] = ",".join(value) if isinstance(value, tuple) else str(value)
    return labels


def _schema(name: str, table: Sequence[Row]) -> Schema:
    metrics = tuple(row.metric for row in table)
    return Schema(name=name, metrics=metrics, samples=partial(_samples, table))


NATIVE = _schema("native", TABLE)
IDENTITY = _schema("identity", [row for row in TABLE if row.subjects is _EXPORTER])
