"""Keep the possible part of a reading, and name the rest."""

import re
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from operator import attrgetter
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import fields, replace

from gpucollect._model.problems import Problem
from gpucollect._model.records import (
    Allocation,
    Device,
    Partition,
    Pod,
    Process,
    Reading,
    Sample,
    Usage,
    as_builtin,
)

Record = TypeVar("Record", bound=Struct)
WithMemory = TypeVar("WithMemory", Device, Partition)

LABEL_NAME = re.compile(r"(?!__)[a-zA-Z_][a-zA-Z0-9_]*")
_DEVICE_LABELS = {"node", "vendor", "device_uuid"}
_MEMBERS: dict[str, type[Struct]] = {
    "devices": Device,
    "allocations": Allocation,
    "usage": Usage,
    "partitions": Partition,
    "processes": Process,
    "pods": Pod,
    "problems": Problem,
    "samples": Sample,
}
_SERIES = attrgetter("name", "labels")
_UNFIT = (TypeError, ValueError, OverflowError, msgspec.MsgspecError)


def require_reading(answer: object) -> Reading:
    if not isinstance(answer, Reading):
        raise ValueError(f"read() must return a Reading, not {type(answer).__name__}")
    return answer


def conformed(given: Reading, rejected: list[str]) -> Reading:
    """The reading without the values that its annotations forbid. Each adds a line."""
    given = given if given.error is None else replace(given, error=str(given.error))
    reading = conform(given, Reading, rejected) or Reading()
    if given.devices and not reading.devices and reading.error is None:
        return replace(reading, error="none of its devices is a valid Device")
    return reading


def consistent(reading: Reading, metric_names: Collection[str], rejected: list[str]) -> Reading:
    """A conformed reading without repeats, undeclared metrics and figures that contradict."""
    devices = _unique(reading.devices, lambda d: (d.node, d.id), "device", rejected)
    samples = _SampleCheck(metric_names, rejected)
    return replace(reading, devices=tuple(_check_device(d, samples, rejected) for d in devices))


def conform(record: object, kind: type[Record], rejected: list[str]) -> Record | None:
    """Hold a record to its annotations. A bad field is reset, or costs the record if required."""
    try:
        whole: Record = _as_type(record, kind)
    except _UNFIT:
        if isinstance(record, kind):
            return _salvage(record, rejected)
        rejected.append(f"expected a {kind.__name__}, got {type(record).__name__}")
        return None
    return whole


def _as_type(value: object, annotation: Any) -> Any:
    # Building a Struct checks nothing; decoding one checks everything, at C speed.
    packed = msgspec.msgpack.encode(value, enc_hook=as_builtin)
    return msgspec.msgpack.decode(packed, type=annotation, strict=False)


def _salvage(record: Record, rejected: list[str]) -> Record | None:
    subject = type(record).__name__ + (f" {record.id!r}" if hasattr(record, "id") else "")
    kept: dict[str, Any] = {}
    for field in fields(record):
        value = getattr(record, field.name)
        if field.name in _MEMBERS and isinstance(value, tuple | list):
            members = (conform(item, _MEMBERS[field.name], rejected) for item in value)
            kept[field.name] = tuple(member for member in members if member is not None)
            continue
        try:
            kept[field.name] = _as_type(value, field.type)
        except _UNFIT as error:
            rejected.append(f"{subject} has an impossible {field.name} ({error})")
            if field.required:
                return None
    if isinstance(record, Device) and _lost_a_process(record, kept.get("processes", ())):
        kept["processes_complete"] = False
    return type(record)(**kept)


def _lost_a_process(device: Device, kept: tuple[Process, ...] | None) -> bool:
    given = device.processes
    return not isinstance(given, tuple | list) or len(given) != len(kept or ())


class _SampleCheck:
    """Cards tend to have the same series, so those of a sound one need no second check."""

    def __init__(self, metric_names: Collection[str], rejected: list[str]) -> None:
        self._names, self._rejected = metric_names, rejected
        self._sound: list[tuple[str, Mapping[str, str]]] = []

    def __call__(self, samples: tuple[Sample, ...]) -> tuple[Sample, ...]:
        if list(map(_SERIES, samples)) != self._sound:
            legal = [s for s in samples if _is_legal(s, self._names, self._rejected)]
            samples = _unique(legal, series_key, "sample", self._rejected)
            self._sound = list(map(_SERIES, samples))
        return samples


def _check_device(device: Device, check_samples: _SampleCheck, rejected: list[str]) -> Device:
    device = _check_memory(device, rejected)
    if not (device.partitions or device.samples):
        return device
    partitions = _unique(device.partitions, lambda p: p.id, "partition", rejected)
    return replace(
        device,
        partitions=tuple(_check_memory(partition, rejected) for partition in partitions),
        samples=check_samples(device.samples),
    )


def _check_memory(record: WithMemory, rejected: list[str]) -> WithMemory:
    total, used = record.memory_total_bytes, record.memory_used_bytes
    subject = f"{type(record).__name__} {record.id!r}"
    if total == 0:
        rejected.append(f"{subject} has a memory total of 0")
        return replace(record, memory_total_bytes=None, memory_used_bytes=None)
    if total is not None and used is not None and used > total:
        rejected.append(f"{subject} uses more memory than it has")
        return replace(record, memory_used_bytes=None)
    return record


def _is_legal(sample: Sample, metric_names: Collection[str], rejected: list[str]) -> bool:
    if sample.name not in metric_names:
        rejected.append(
            f"metric {sample.name!r} is not declared; add it to SourceSpec(metrics=...)"
        )
        return False
    for label in sample.labels:
        if label in _DEVICE_LABELS or not LABEL_NAME.fullmatch(label):
            rejected.append(f"metric {sample.name!r} cannot have the label {label!r}")
            return False
    return True


def series_key(sample: Sample) -> Hashable:
    """What Prometheus tells series apart by: to it, an empty label is no label."""
    return (sample.name, *sorted(pair for pair in sample.labels.items() if pair[1]))


def _unique(
    records: Iterable[Record], key: Callable[[Record], Hashable], kind: str, rejected: list[str]
) -> tuple[Record, ...]:
    first: dict[Hashable, Record] = {}
    for record in records:
        name = key(record)
        if name in first:
            advice = "a duplicate is dropped, so give each its own ID or labels"
            rejected.append(f"{kind} {getattr(record, 'id', name)!r} is reported twice; {advice}")
        first.setdefault(name, record)
    return tuple(first.values())
