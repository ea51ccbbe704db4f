"""Apply schemas to a snapshot. A plugin's faulty schema costs only its own series."""

import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any

from msgspec.structs import replace

from gpucollect._io.log import log
from gpucollect._ledger.validate import conform, sound_samples
from gpucollect._model.records import Metric, Sample
from gpucollect._model.snapshot import Snapshot
from gpucollect._outputs.native import IDENTITY, NATIVE, blocks, vendor_samples
from gpucollect._outputs.text import Group, Renderer
from gpucollect._plugins.checks import check_schema, check_schemas_together, family_of
from gpucollect._plugins.specs import Schema
from gpucollect._runtime.collector import DEFAULT_TIMEOUT
from gpucollect._runtime.time_limit import TimeLimited, share_of_time
from gpucollect._text import describe, one_line

_SECONDS_PER_DEVICE = 0.002
_LARGEST = 1e300


class Exposition:
    def __init__(self, schemas: Sequence[Schema], drop: Collection[str] = ()) -> None:
        """`drop` has patterns, with `*`, of the metrics to leave out."""
        for schema in schemas:
            check_schema(schema)
        check_schemas_together(schemas)
        self._drop = drop
        self.metrics = self._kept(metric for schema in schemas for metric in schema.metrics)
        self._schemas = tuple(schemas)
        self._limited = {s.name: TimeLimited(s.samples) for s in schemas if s is not NATIVE}
        self._calling = threading.Lock()
        self._renderer = Renderer()
        self._warned: set[str] = set()

    def metrics_of(self, snapshot: Snapshot) -> list[Metric]:
        declared = (metric for schema in self._schemas_for(snapshot) for metric in schema.metrics)
        return self._kept([*declared, *snapshot.metrics])

    def samples(self, snapshot: Snapshot, deadline: float | None = None) -> Iterator[Sample]:
        yield from NATIVE.samples(snapshot) if NATIVE in self._schemas else ()
        yield from self._of_other_schemas(snapshot, deadline)
        for labels, samples in self._of_vendors(snapshot):
            yield from (replace(one, labels={**labels, **one.labels}) for one in samples)

    def text(
        self, snapshot: Snapshot, deadline: float | None = None, *, openmetrics: bool = False
    ) -> bytes:
        """`deadline` is the scrape's, on the monotonic clock. A plugin's schema must keep it."""
        return self._renderer.render(
            self.metrics_of(snapshot),
            self._of_other_schemas(snapshot, deadline),
            self._of_vendors(snapshot),
            blocks(snapshot) if NATIVE in self._schemas else (),
            openmetrics=openmetrics,
        )

    def _of_vendors(self, snapshot: Snapshot) -> Sequence[Group]:
        return vendor_samples(snapshot) if NATIVE in self._schemas else ()

    def _of_other_schemas(self, snapshot: Snapshot, deadline: float | None) -> Iterator[Sample]:
        seconds = share_of_time(deadline or time.monotonic() + DEFAULT_TIMEOUT, len(self._limited))
        seconds += _SECONDS_PER_DEVICE * len(snapshot.devices)
        return chain.from_iterable(
            s.samples(snapshot) if s is IDENTITY else self._vetted(s, snapshot, seconds)
            for s in self._schemas_for(snapshot)
            if s is not NATIVE
        )

    def _kept(self, metrics: Iterable[Metric]) -> list[Metric]:
        if not self._drop:
            return list(metrics)
        return [
            m
            for m in metrics
            if not any(fnmatchcase(m.name, p) for p in self._drop) or m in IDENTITY.metrics
        ]

    def _schemas_for(self, snapshot: Snapshot) -> Sequence[Schema]:
        """By `IDENTITY` a cluster exporter knows its own output, whatever names that has."""
        needs_identity = snapshot.mode == "cluster" and NATIVE not in self._schemas
        return (*self._schemas, IDENTITY) if needs_identity else self._schemas

    def _call(self, schema: Schema, snapshot: Snapshot, seconds: float) -> list[Sample]:
        limited = self._limited[schema.name]
        with self._calling:
            limited.renew(seconds)
            try:
                return limited(snapshot)
            finally:
                limited.rest()

    def _vetted(self, schema: Schema, snapshot: Snapshot, seconds: float) -> Iterable[Sample]:
        problems: list[str] = []
        try:
            given = self._call(schema, snapshot, seconds)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            given, problems = [], [describe(error)]
        taken = set(map(family_of, snapshot.metrics)) if NATIVE in self._schemas else set()
        declared = {metric.name for metric in schema.metrics if family_of(metric) not in taken}
        typed = (one if _is_plain(one) else conform(one, Sample, problems) for one in given)
        kept = sound_samples(list(filter(None, typed)), declared, (), problems)
        if problems and schema.name not in self._warned:
            self._warned.add(schema.name)
            log.warning("schema %s: %s", schema.name, one_line(problems[0]))
        return kept


def native_samples(snapshot: Snapshot) -> list[tuple[Metric, list[Sample]]]:
    """Each metric that `/metrics` has by default, the sources' own included, with its samples."""
    exposition = Exposition([NATIVE])
    families: dict[str, list[Sample]] = defaultdict(list)
    for sample in exposition.samples(snapshot):
        families[sample.name].append(sample)
    return [(m, families[m.name]) for m in exposition.metrics_of(snapshot) if m.name in families]


def _is_plain(sample: Any) -> bool:
    """Such a sample needs no conversion, and so goes on sharing its labels with others."""
    if type(sample) is not Sample or (type(sample.name), type(sample.labels)) != (str, dict):
        return False
    is_number = type(sample.value) in (int, float) and -_LARGEST <= sample.value <= _LARGEST
    return is_number and {*map(type, chain(sample.labels, sample.labels.values()))} <= {str}
