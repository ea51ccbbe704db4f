"""Snapshots as prometheus-client metric families.

prometheus-client is imported late, because importing it fills a process-wide registry.
"""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpucollect._model.records import Metric
from gpucollect._outputs.exposition import Exposition
from gpucollect._outputs.native import NATIVE
from gpucollect._plugins.checks import family_of
from gpucollect._plugins.specs import Schema
from gpucollect._runtime.collector import Collector, CollectorClosed

if TYPE_CHECKING:
    from prometheus_client import Metric as Family


class PrometheusCollector:
    """Register this with a prometheus-client registry to add a collector's series to it.

    `schemas` defaults to the native one.
    """

    def __init__(self, collector: Collector, *, schemas: Sequence[Schema] | None = None) -> None:
        self._collector = collector
        self._exposition = Exposition((NATIVE,) if schemas is None else schemas)

    def describe(self) -> list["Family"]:
        """Lets a registry check names without reading a device."""
        return [_empty_family(metric) for metric in self._exposition.metrics]

    def collect(self) -> list["Family"]:
        """Take a snapshot. Once the collector is closed, there are no series."""
        deadline = time.monotonic() + self._collector.timeout
        try:
            snapshot = self._collector.snapshot()
        except CollectorClosed:  # The host's own metrics must outlive our collector.
            return []
        families = {m.name: _empty_family(m) for m in self._exposition.metrics_of(snapshot)}
        for sample in self._exposition.samples(snapshot, deadline):
            families[sample.name].add_sample(sample.name, dict(sample.labels), sample.value)
        return [family for family in families.values() if family.samples]


def _empty_family(metric: Metric) -> "Family":
    from prometheus_client import Metric as Family

    # prometheus-client would rename a counter that does not end in _total.
    is_odd = metric.type == "counter" and not metric.name.endswith("_total")
    return Family(family_of(metric), metric.help, "unknown" if is_odd else metric.type)
