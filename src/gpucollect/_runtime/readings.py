"""From readings to a snapshot, with no collector."""

import time as clock
from collections.abc import Iterable, Mapping, Sized

from msgspec.structs import replace

from gpucollect._io import limits
from gpucollect._ledger.report import Report
from gpucollect._ledger.snapshot import snapshot_from_reports
from gpucollect._ledger.validate import Checked, checked, consistent
from gpucollect._model.records import Device, Reading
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
    reports = [
        to_report(specs.get(name) or SourceSpec(name=name, open=lambda settings: settings), reading)
        for name, reading in readings.items()
    ]
    return snapshot_from_reports(reports, node=node, time=clock.time() if time is None else time)


def to_report(spec: SourceSpec, answer: object, relayed: Iterable[str] = ()) -> Report:
    """What the ledger may trust of a source's answer. Some of our own come `checked` already."""
    reading, rejected = answer if isinstance(answer, Checked) else checked(answer)
    most = limits.series_per_source(cluster=spec.cluster)
    lists: list[Sized] = [reading.devices, reading.allocations or (), reading.usage, reading.pods]
    lists.append(reading.jobs)
    size = sum(len(d.partitions) + len(d.processes or ()) + len(d.samples) for d in reading.devices)
    if size + sum(map(len, lists)) > most:
        raise ValueError(f"its reading has over {most:,} records")
    if spec.role == "scheduler":
        reading = replace(reading, devices=tuple(map(_only_listed, reading.devices)))
    problems = list(rejected)
    kept = consistent(reading, {*relayed, *(metric.name for metric in spec.metrics)}, problems)
    return Report(spec=spec, reading=kept, rejected=tuple(problems))


def _only_listed(device: Device) -> Device:
    """A device is up by default, which a scheduler that gives no figure of it cannot know."""
    has_figure = device.memory_used_bytes is not None or device.utilization_ratio is not None
    return replace(device, up=None) if device.up and not has_figure else device
