"""Snapshots as prometheus-client metric families.

prometheus-client is imported late, because importing it fills a process-wide registry.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from gpucollect._ledger.validate import LABEL_NAME, conform, series_key
from gpucollect._model import Metric, Sample, Snapshot
from gpucollect._plugins.checks import check_schema, check_schemas_together, family_of
from gpucollect._plugins.specs import Schema
from gpucollect._runtime.collector import Collector, CollectorClosed
from gpucollect._runtime.guard import Guarded
from gpucollect._runtime.journal import log
from gpucollect._schemas.native import NATIVE
from gpucollect._text import describe, one_line

if TYPE_CHECKING:
    from prometheus_client import Metric as Family

_SCHEMA_SECONDS = 5.0


class Exposition:
    """Applies schemas to snapshots. A plugin's faulty schema costs only its own series."""

    def __init__(self, schemas: Sequence[Schema]) -> None:
        for schema in schemas:
            check_schema(schema)
        check_schemas_together(schemas)
        self.metrics = [metric for schema in schemas for metric in schema.metrics]
        self._schemas = tuple(schemas)
        self._guarded = {
            schema.name: Guarded(schema.samples, _SCHEMA_SECONDS) for schema in schemas
        }
        self._warned: set[str] = set()

    def families(self, snapshot: Snapshot) -> list["Family"]:
        families = {m.name: empty_family(m) for m in (*self.metrics, *snapshot.metrics)}
        for schema in self._schemas:
            samples = schema.samples(snapshot) if schema is NATIVE else self._vet(schema, snapshot)
            for sample in samples:
                families[sample.name].add_sample(sample.name, dict(sample.labels), sample.value)
        return [family for family in families.values() if family.samples]

    def text(self, snapshot: Snapshot) -> bytes:
        from prometheus_client import generate_latest

        return generate_latest(_Collected(self.families(snapshot)))

    def _vet(self, schema: Schema, snapshot: Snapshot) -> Iterable[Sample]:
        problems: list[str] = []
        self._guarded[schema.name].renew()
        try:
            given = [
                conform(sample, Sample, problems) for sample in self._guarded[schema.name](snapshot)
            ]
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            given, problems = [], [describe(error)]
        taken = set(map(family_of, snapshot.metrics)) if NATIVE in self._schemas else set()
        declared = {metric.name for metric in schema.metrics if family_of(metric) not in taken}
        kept: dict[object, Sample] = {}
        for sample in filter(None, given):
            legal = sample.name in declared and all(map(LABEL_NAME.fullmatch, sample.labels))
            if not legal or kept.setdefault(series_key(sample), sample) is not sample:
                problems.append(
                    f"{sample.name} is undeclared, taken, repeated or has an illegal label"
                )
        if problems and schema.name not in self._warned:
            self._warned.add(schema.name)
            log.warning("schema %s: %s", schema.name, one_line(problems[0]))
        return kept.values()


def empty_family(metric: Metric) -> "Family":
    from prometheus_client import Metric as Family

    return Family(family_of(metric), metric.help, metric.type)


class _Collected:
    def __init__(self, families: list["Family"]) -> None:
        self._families = families

    def collect(self) -> list["Family"]:
        return self._families


class PrometheusCollector:
    """Register this with a prometheus-client registry to add a collector's series to it.

    `schemas` defaults to the native one.
    """

    def __init__(self, collector: Collector, *, schemas: Sequence[Schema] | None = None) -> None:
        self._collector = collector
        self._exposition = Exposition((NATIVE,) if schemas is None else schemas)

    def describe(self) -> list["Family"]:
        """Lets a registry check names without reading a device."""
        return [empty_family(metric) for metric in self._exposition.metrics]

    def collect(self) -> list["Family"]:
        """Take a snapshot. Once the collector is closed, there are no series."""
        try:
            return self._exposition.families(self._collector.snapshot())
        except CollectorClosed:  # The host's own metrics must outlive our collector.
            return []
