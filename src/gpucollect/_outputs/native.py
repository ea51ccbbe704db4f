"""The native schema. Each row names a metric, the records it describes and their field."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from gpucollect._model.records import Allocation, Device, Metric, Sample, Usage
from gpucollect._model.snapshot import Snapshot
from gpucollect._plugins.specs import Schema
from gpucollect._text import pod_label_name
from gpucollect._version import __version__

Labels = dict[str, str]
Subjects = Callable[[Snapshot], Iterable[tuple[Labels, Any]]]


class Row(NamedTuple):
    metric: Metric
    subjects: Subjects
    field: str | None
    """The subject's attribute that gives the value. An info metric has none, and is always 1."""
    info: tuple[str, ...]
    """The subject's attributes that become extra labels."""


def _device_labels(device: Device) -> Labels:
    return {"node": device.node or "", "vendor": device.vendor, "device_uuid": device.id}


def _tenant_labels(row: Allocation | Usage) -> Labels:
    labels = {
        "node": row.node or "",
        "vendor": row.vendor or "",
        "device_uuid": row.device_id or "",
        "namespace": row.tenant.namespace,
        "pod": row.tenant.pod,
        "container": row.tenant.container,
    }
    if row.partition:
        labels["partition"] = row.partition
    if row.tenant.hpc_job:
        labels["hpc_job"] = row.tenant.hpc_job
    return labels


def _devices(snapshot: Snapshot) -> Iterator[tuple[Labels, Any]]:
    return ((_device_labels(device), device) for device in snapshot.devices)


def _partitions(snapshot: Snapshot) -> Iterator[tuple[Labels, Any]]:
    for device in snapshot.devices:
        for partition in device.partitions:
            yield _device_labels(device) | {"partition": partition.id}, partition


def _allocations(snapshot: Snapshot) -> Iterator[tuple[Labels, Any]]:
    return ((_tenant_labels(row), row) for row in snapshot.allocations if row.device_id)


def _usage(snapshot: Snapshot) -> Iterator[tuple[Labels, Any]]:
    return ((_tenant_labels(row), row) for row in snapshot.usage)


def _pods(snapshot: Snapshot) -> Iterator[tuple[Labels, Any]]:
    for pod in snapshot.pods:
        if pod.labels:
            chosen = {pod_label_name(key): value for key, value in pod.labels.items()}
            yield (
                {"node": pod.node or "", "namespace": pod.namespace, "pod": pod.name} | chosen,
                pod,
            )


def _sources(snapshot: Snapshot) -> Iterator[tuple[Labels, Any]]:
    for source in snapshot.sources:
        if source.state != "inactive":
            yield {"node": snapshot.node, "source": source.name}, source


def _exporter(snapshot: Snapshot) -> Iterator[tuple[Labels, Any]]:
    yield {"node": snapshot.node, "version": __version__, "mode": snapshot.mode}, snapshot


def _group(prefix: str, subjects: Subjects, helps: Mapping[str, str]) -> Iterator[Row]:
    """Rows whose metric names end in the name of the field they show."""
    for ending, text in helps.items():
        name = f"gpucollect_{prefix}_{ending}"
        counter = ending.endswith("_total")
        metric = Metric(name=name, help=text, type="counter" if counter else "gauge")
        yield Row(metric, subjects, ending.removesuffix("_total"), ())


def _row(name: str, subjects: Subjects, field: str, text: str) -> Row:
    return Row(Metric(name=f"gpucollect_{name}", help=text), subjects, field, ())


def _info(prefix: str, subjects: Subjects, text: str, *labels: str) -> Row:
    return Row(Metric(name=f"gpucollect_{prefix}_info", help=text), subjects, None, labels)


TABLE = (
    _info(
        "device",
        _devices,
        "What the device is. Always 1.",
        *("model", "index", "driver_version", "pci_bus_id", "power_scope"),
    ),
    *_group(
        "device",
        _devices,
        {
            "up": "1 if the device could be read, 0 if not.",
            "healthy": "1 if the device is well, 0 if its driver or scheduler says it is not.",
            "memory_total_bytes": "Physical memory.",
            "memory_used_bytes": "Physical memory in use.",
            "memory_allocatable_bytes": "Memory the scheduler may hand out. Can exceed physical.",
            "memory_allocated_bytes": "Memory the scheduler has handed out.",
            "memory_unattributed_bytes": "Memory in use by no known tenant.",
            "tenants": "Containers or jobs that hold part of the device.",
            "utilization_ratio": "Fraction of time the device was busy, from 0 to 1.",
            "temperature_celsius": "Temperature of the chip.",
            "power_watts": "Power draw.",
            "energy_joules_total": "Energy used since the driver was loaded.",
        },
    ),
    _info("partition", _partitions, "A hardware slice of a device. Always 1.", "profile"),
    *_group(
        "partition",
        _partitions,
        {
            "compute_ratio": "The partition's share of its device's compute, from 0 to 1.",
            "memory_total_bytes": "Memory of the partition.",
            "memory_used_bytes": "Memory in use in the partition.",
            "utilization_ratio": "Busy fraction of the partition, from 0 to 1.",
        },
    ),
    _info(
        "container",
        _usage,
        "A tenant of a device, and how its figures were reached. Always 1.",
        *("memory_method", "utilization_method"),
    ),
    _row(
        "container_shares",
        _allocations,
        "shares",
        "The scheduler's slots that the tenant holds on the device. Absent if it holds none.",
    ),
    _row(
        "container_compute_allocated_ratio",
        _allocations,
        "compute_ratio",
        "Fraction of the whole device's compute that the tenant is entitled to.",
    ),
    _row(
        "container_memory_allocated_bytes",
        _allocations,
        "memory_bytes",
        "Memory the tenant holds on the device.",
    ),
    _row(
        "container_memory_used_bytes",
        _usage,
        "memory_bytes",
        "Memory the tenant uses on the device.",
    ),
    _row(
        "container_utilization_ratio",
        _usage,
        "utilization_ratio",
        "Fraction of the whole device that the tenant keeps busy, from 0 to 1.",
    ),
    _row(
        "container_memory_limit_bytes",
        _usage,
        "memory_limit_bytes",
        "Memory that HAMi-core holds the tenant to.",
    ),
    _row(
        "container_utilization_limit_ratio",
        _usage,
        "utilization_limit_ratio",
        "Fraction of the device that HAMi-core holds the tenant to.",
    ),
    _info("pod", _pods, "The chosen labels of a pod that holds or uses a device. Always 1."),
    *_group(
        "source",
        _sources,
        {
            "up": "1 if the source could be read, 0 if not.",
            "duration_seconds": "Time the source took to answer.",
            "rejected_values": "Impossible values dropped from the latest reading.",
            "unreadable_allocations": "Pods that hold a device which cannot be identified.",
            "age_seconds": "Age of the allocations that are served through an outage; else 0.",
            "restarts_total": "Times that the source's worker process was replaced.",
        },
    ),
    _info("exporter", _exporter, "Version and mode of the exporter. Always 1."),
)


def _samples(table: Sequence[Row], snapshot: Snapshot) -> Iterator[Sample]:
    """Samples share their subject's labels where they can, which makes them cheap to render."""
    subjects = {kind: list(kind(snapshot)) for kind in {row.subjects for row in table}}
    for metric, kind, field, info in table:
        name = metric.name
        for labels, subject in subjects[kind]:
            if field is None:
                yield Sample(name=name, value=1, labels=labels | _info_labels(subject, info))
            elif (value := getattr(subject, field)) is not None:
                yield Sample(name=name, value=value, labels=labels)


def vendor_samples(snapshot: Snapshot) -> list[tuple[Labels, Sequence[Sample]]]:
    """What is served beside the table: each device's labels, and the samples that get them."""
    return [(_device_labels(d), d.samples) for d in snapshot.devices if d.samples]


def _info_labels(subject: object, names: Iterable[str]) -> Labels:
    return {name: str(value) for name in names if (value := getattr(subject, name)) is not None}


def _schema(name: str, table: Sequence[Row]) -> Schema:
    metrics = tuple(row.metric for row in table)
    return Schema(name=name, metrics=metrics, samples=partial(_samples, table))


NATIVE = _schema("native", TABLE)
IDENTITY = _schema("identity", [row for row in TABLE if row.subjects is _exporter])
