"""Look things up in what Prometheus would scrape."""

from collections import Counter
from collections.abc import Mapping, Sequence

from gpucollect._ledger.validate import series_key
from gpucollect._model.records import Sample
from gpucollect._model.snapshot import Snapshot
from gpucollect._outputs.exposition import Exposition
from gpucollect._outputs.native import NATIVE
from gpucollect._plugins.specs import Schema, SourceSpec
from gpucollect._runtime.collector import Collector
from gpucollect._testing.builders import NODE
from gpucollect._text import unknown_name

TIMEOUT_SECONDS = 30.0
_MOST_LISTED = 10


class Series:
    """The samples in a page of Prometheus text. Two that collide are an `AssertionError`."""

    def __init__(self, text: str) -> None:
        from prometheus_client.parser import text_string_to_metric_families

        self.text: str = text
        self._remarks = ""
        self.samples: list[Sample] = [
            Sample(name=sample.name, value=sample.value, labels=sample.labels)
            for family in text_string_to_metric_families(text)
            for sample in family.samples
        ]
        for key, count in Counter((s.name, series_key(s.labels)) for s in self.samples).items():
            if count > 1:
                raise AssertionError(f"the series {key} appears {count} times")

    def find(self, name: str, /, **labels: str) -> list[Sample]:
        """The samples of this name that have these labels. An empty value matches no label."""
        return [
            sample
            for sample in self.samples
            if sample.name == name
            and all(sample.labels.get(label, "") == value for label, value in labels.items())
        ]

    def value(self, name: str, /, **labels: str) -> float:
        """The value of the one matching series. None, or several, is an `AssertionError`."""
        return self._one(name, labels).value

    def labels(self, name: str, /, **labels: str) -> Mapping[str, str]:
        """Every label of the one matching series."""
        return self._one(name, labels).labels

    def _one(self, name: str, labels: Mapping[str, str]) -> Sample:
        found, named = self.find(name, **labels), self.find(name)
        if len(found) == 1:
            return found[0]
        if not named:
            if name in (metric.name for metric in NATIVE.metrics):
                raise AssertionError(f"{name} has no series: its value is unknown{self._remarks}")
            known = {sample.name for sample in self.samples}
            raise AssertionError(unknown_name("series", name, known) + self._remarks)
        listed = "".join(f"\n  {sample.labels}" for sample in (found or named)[:_MOST_LISTED])
        raise AssertionError(f"{len(found)} series of {name} match {labels}; there are:{listed}")


def render(
    *subjects: SourceSpec | Snapshot,
    settings: Mapping[str, object] | None = None,
    node: str = NODE,
    schemas: Sequence[Schema] | None = None,
) -> Series:
    """The series of one collection from these sources, or of one `Snapshot`.

    `settings` are by source name, as for a `Collector`. `schemas` defaults to the native one.
    """
    exposition = Exposition((NATIVE,) if schemas is None else schemas)
    if len(subjects) == 1 and isinstance(subjects[0], Snapshot):
        return _rendered(subjects[0], exposition)
    specs = [subject for subject in subjects if isinstance(subject, SourceSpec)]
    if len(specs) != len(subjects):
        raise TypeError("give SourceSpecs or one Snapshot; fixed_source() wraps a Reading")
    with Collector(specs, node=node, settings=settings, timeout=TIMEOUT_SECONDS) as collector:
        return _rendered(collector.snapshot(), exposition)


def _rendered(snapshot: Snapshot, exposition: Exposition) -> Series:
    series = Series(exposition.text(snapshot).decode())
    series._remarks = "".join(
        f"\n  source {source.name} is {source.state}: {remark}"
        for source in snapshot.sources
        for remark in filter(None, (source.error, *source.warnings))
    )
    return series
