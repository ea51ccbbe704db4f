"""From readings to a snapshot, with no collector."""

import time as clock
from collections.abc import Iterable, Mapping, Sized
from typing import NamedTuple

from msgspec.structs import replace

from gpucollect._io import limits
from gpucollect._ledger.report import Report
from gpucollect._ledger.snapshot import snapshot_from_reports
from gpucollect._ledger.validate import conformed, consistent, require_reading
from gpucollect._model.records import Reading
from gpucollect._model.snapshot import Snapshot
from gpucollect._plugins.checks import check_sources
from gpucollect._plugins.specs import SourceSpec
from gpucollect._text import unknown_name


def build_snapshot(
    readings: Mapping[str, Reading] | Iterable[Reading],
    *,
    node: str,
    sources: Iterable[SourceSpec] = (),
    time: float | None = None,
) -> Snapshot:
    """Validate, join and attribute readings as a collector does, with no I/O and no thread.

    `readings` maps each source's name to its reading; those in a plain list are named
    `source-0` and so on. A spec in `sources` lends its `vendor`, `role`, `estimate` and
    `metrics` to the reading of its name, and is not opened. `time` defaults to now.
    """
    if not isinstance(readings, Mapping):
        readings = {f"source-{number}": reading for number, reading in enumerate(readings)}
    if not (isinstance(node, str) and node):
        raise ValueError(f"node must be the node's name, got {node!r}")
    listed = list(sources)
    check_sources(listed)
    specs = {spec.name: spec for spec in listed}
    for name in specs.keys() - readings.keys():
        raise ValueError(f"a spec needs a reading: {unknown_name('reading', name, readings)}")
    reports = [to_report(name, reading, specs.get(name)) for name, reading in readings.items()]
    return snapshot_from_reports(reports, node=node, time=clock.time() if time is None else time)


class Conformed(NamedTuple):
    """A reading that has been held to its annotations already, as a worker's is on its way."""

    reading: Reading
    rejected: tuple[str, ...]


def to_report(
    name: str, answer: object, spec: SourceSpec | None, relayed: Iterable[str] = ()
) -> Report:
    """What the ledger may trust of a source's answer."""
    reading, rejected = answer if isinstance(answer, Conformed) else (require_reading(answer), None)
    most = limits.SERIES_PER_SOURCE * limits.scale(cluster=bool(spec and spec.cluster))
    if _size(reading) > most:
        raise ValueError(f"its reading has over {most:,} records")
    problems = list(rejected or ())
    if rejected is None:
        reading = conformed(reading, problems)
    metrics = tuple(spec.metrics) if spec else ()
    kept = consistent(reading, {*relayed, *(metric.name for metric in metrics)}, problems)
    report = Report(name=name, reading=kept, rejected=tuple(problems), metrics=metrics)
    if spec is None:
        return report
    return replace(
        report,
        vendor=spec.vendor,
        estimate=spec.estimate,
        second_hand=bool(spec.second_hand),
        is_scheduler=spec.role == "scheduler",
    )


def _size(reading: Reading) -> int:
    """Its lists have not been validated yet, so they may be anything."""

    def members(record: object, *names: str) -> list[Sized]:
        lists = (getattr(record, name, None) for name in names)
        return [one for one in lists if isinstance(one, tuple | list)]

    lists = members(reading, "devices", "allocations", "usage", "pods")
    for device in reading.devices if isinstance(reading.devices, tuple | list) else ():
        lists += members(device, "partitions", "processes", "samples")
    return sum(map(len, lists))
