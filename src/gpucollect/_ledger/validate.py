"""Keep the possible part of a reading, and name the rest."""

import re
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar, cast

import msgspec
from msgspec import Struct
from msgspec.structs import fields, replace

from gpucollect._ledger.conditions import distinct
from gpucollect._model.problems import PROCESSES_HIDDEN, Problem
from gpucollect._model.records import (
    Allocation,
    Condition,
    Device,
    Job,
    Partition,
    Pod,
    Process,
    Reading,
    Sample,
    Supply,
    Tenant,
    Usage,
    as_builtin,
)
from gpucollect._text import one_line

Record = TypeVar("Record", bound=Struct)
WithCause = TypeVar("WithCause", Device, Reading)
WithMemory = TypeVar("WithMemory", Device, Partition)

_LABEL_NAME = re.compile(r"(?!__)[a-zA-Z_][a-zA-Z0-9_]*")
_DEVICE_LABELS = {"node", "vendor", "device_uuid"}
_MEMBERS: dict[str, type[Struct]] = {
    "devices": Device,
    "allocations": Allocation,
    "unrecognized": Allocation,
    "supplies": Supply,
    "usage": Usage,
    "partitions": Partition,
    "processes": Process,
    "pods": Pod,
    "jobs": Job,
    "problems": Problem,
    "samples": Sample,
    "conditions": Condition,
}
_SERIES = attrgetter("name", "labels")
_TWICE = "is reported twice; a duplicate is dropped, so give each its own ID or labels"
_UNREADABLE_HOLDER = Allocation(device_id=None, tenant=Tenant())
_PROCESS_LOST = Problem(
    code=PROCESSES_HIDDEN,
    message="a process was left out, so no holder is taken to have none",
    severity="advice",
)
_UNFIT = (TypeError, ValueError, OverflowError, msgspec.MsgspecError)


class Checked(NamedTuple):
    reading: Reading
    rejected: tuple[str, ...] = ()


def checked(given: object) -> Checked:
    """The reading without the values that its annotations forbid, and a line for each of those."""
    if not isinstance(given, Reading):
        raise ValueError(f"read() must return a Reading, not {type(given).__name__}")
    rejected: list[str] = []
    given = given if given.error is None else replace(given, error=str(given.error))
    reading = conform(given, Reading, rejected) or Reading()
    if given.devices and not reading.devices and reading.error is None:
        reading = replace(reading, error="none of its devices is a valid Device")
    if rejected and _count_of_processes(reading) < _count_of_processes(given):
        reading = replace(reading, problems=(*reading.problems, _PROCESS_LOST))
    return Checked(reading, tuple(map(one_line, rejected)))


def _count_of_processes(reading: Reading) -> int:
    devices = reading.devices if isinstance(reading.devices, Iterable) else ()
    lists = (getattr(device, "processes", None) for device in devices)
    return sum(len(one) for one in lists if isinstance(one, tuple | list))


def consistent(reading: Reading, metric_names: Collection[str], rejected: list[str]) -> Reading:
    """A checked reading without repeats, undeclared metrics and figures that contradict."""
    devices = _unique(reading.devices, lambda d: (d.node, d.id), "device", rejected)
    kept: list[Device] = []
    sound: list[object] = []
    for device in devices:
        # Cards tend to have the same series, so those of a sound one need no second check.
        if list(map(_SERIES, samples := device.samples)) != sound:
            samples = sound_samples(samples, metric_names, _DEVICE_LABELS, rejected)
            sound = list(map(_SERIES, samples))
            device = replace(device, samples=samples)
        kept.append(_check_device(device, rejected))
    return _with_error(replace(reading, devices=tuple(kept)))


def conform(record: object, kind: type[Record], rejected: list[str]) -> Record | None:
    """Hold a record to its annotations. A bad field is reset, or costs the record if required."""
    try:
        return cast(Record, _as_type(record, kind))
    except _UNFIT:
        if isinstance(record, kind):
            return _salvage(record, rejected)
        rejected.append(f"expected a {kind.__name__}, got {type(record).__name__}")
        return None


def _as_type(value: object, annotation: Any) -> Any:
    # Building a Struct checks nothing; decoding one checks everything, at C speed.
    packed = msgspec.msgpack.encode(value, enc_hook=as_builtin)
    return msgspec.msgpack.decode(packed, type=annotation, strict=False)


def _subject(record: Struct) -> str:
    return type(record).__name__ + (f" {record.id!r}" if hasattr(record, "id") else "")


def _salvage(record: Record, rejected: list[str]) -> Record | None:
    kept: dict[str, Any] = {}
    for field in fields(record):
        value = getattr(record, field.name)
        if field.name in _MEMBERS and isinstance(value, tuple | list):
            members = (conform(item, _MEMBERS[field.name], rejected) for item in value)
            # A holder that cannot be read still holds something.
            lost = _UNREADABLE_HOLDER if _MEMBERS[field.name] is Allocation else None
            kept[field.name] = tuple(filter(None, (member or lost for member in members)))
            continue
        try:
            kept[field.name] = _as_type(value, field.type)
        except _UNFIT as error:
            rejected.append(f"{_subject(record)} has an impossible {field.name} ({error})")
            if field.required:
                return None
    listed = getattr(record, "processes", ())
    if not isinstance(listed, tuple | list) or len(listed) != len(kept.get("processes") or ()):
        kept["processes_complete"] = False  # A process has been lost.
    return type(record)(**kept)


def _check_device(device: Device, rejected: list[str]) -> Device:
    if device.partitions or device.conditions:
        partitions = _unique(device.partitions, lambda p: p.id, "partition", rejected)
        sound = tuple(_check_memory(partition, rejected) for partition in partitions)
        device = replace(device, partitions=sound, conditions=distinct(device.conditions))
    return _with_error(_check_memory(device, rejected))


def _with_error(record: WithCause) -> WithCause:
    """A `cause` that comes without an `error` speaks for itself."""
    cause = None if record.error else record.cause
    return replace(record, error=cause.message or cause.code) if cause else record


def _check_memory(record: WithMemory, rejected: list[str]) -> WithMemory:
    total, used = record.memory_total_bytes, record.memory_used_bytes
    if total == 0:
        rejected.append(f"{_subject(record)} has a memory total of 0")
        return replace(record, memory_total_bytes=None, memory_used_bytes=None)
    if total is not None and used is not None and used > total:
        rejected.append(f"{_subject(record)} uses more memory than it has")
        return replace(record, memory_used_bytes=None)
    return record


def sound_samples(
    samples: Sequence[Sample],
    declared: Collection[str],
    taken: Collection[str],
    rejected: list[str],
) -> tuple[Sample, ...]:
    """The first sample of each declared series whose labels are legal, and not `taken`."""
    keys: dict[int, Hashable] = {}  # Samples tend to share their labels, which are checked once.
    kept: dict[Hashable, Sample] = {}
    for sample in samples:
        if (key := keys.get(id(sample.labels))) is None:
            illegal = (n for n in sample.labels if n in taken or not _LABEL_NAME.fullmatch(n))
            key = keys[id(sample.labels)] = next(illegal, series_key(sample.labels))
        if sample.name not in declared:
            rejected.append(f"metric {sample.name!r} is not declared; add it to the `metrics`")
        elif isinstance(key, str):
            rejected.append(f"metric {sample.name!r} cannot have the label {key!r}")
        elif (sample.name, key) in kept:
            rejected.append(f"a sample of {sample.name!r} {_TWICE}")
        else:
            kept[sample.name, key] = sample
    return tuple(kept.values())


def series_key(labels: Mapping[str, str]) -> Hashable:
    """What Prometheus tells a metric's series apart by: to it, an empty label is no label."""
    return frozenset(pair for pair in labels.items() if pair[1])


def _unique(
    records: Iterable[Record], key: Callable[[Record], Hashable], kind: str, rejected: list[str]
) -> tuple[Record, ...]:
    first: dict[Hashable, Record] = {}
    for record in records:
        name = key(record)
        if name in first:
            rejected.append(f"{kind} {getattr(record, 'id', name)!r} {_TWICE}")
        first.setdefault(name, record)
    return tuple(first.values())
