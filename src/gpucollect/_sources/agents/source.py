"""Fetch our own series: one query to Prometheus, or one request to each exporter."""

import time
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from gpucollect._io.threads import DaemonThreads
from gpucollect._ledger.validate import Checked
from gpucollect._model.records import UNKNOWN_NODE
from gpucollect._sources.agents import Settings
from gpucollect._sources.agents.series import NAMES, Target, read_target, to_reading
from gpucollect._upstream.exporter import Exporter
from gpucollect._upstream.prometheus import InstantPrometheus
from gpucollect._upstream.records import (
    EXPORTER_INFO,
    Scrape,
    UpstreamError,
)
from gpucollect._vendors.table import VendorTable

_CLUSTER_EXPORTERS = f'{EXPORTER_INFO}{{mode="cluster"}}'
_REQUESTS_AT_ONCE = 32
_NOTHING = "no gpucollect series; check the address, and that the native schema is served"
_ONLY_CLUSTER_EXPORTERS = "a cluster exporter reads no other; give --exporter for each node's agent"
_NAMELESS = (
    "an agent has no node name, so its cards may count twice or hide another's; "
    "give it --node-name or NODE_NAME"
)


class Agents:
    """Nobody scrapes a table, so `for_tables` it can safely read cluster exporters too.

    Their series then fill in for the devices that no node agent has.
    """

    def __init__(self, settings: Settings, *, for_tables: bool) -> None:
        self._for_tables, passes_on = for_tables, settings.vendor_metrics and not for_tables
        self._names = {*NAMES, *(settings.collector.declared_metrics if passes_on else ())}
        self._exporters = [Exporter(url, access=settings) for url in settings.url if url]
        self._threads = DaemonThreads("gpucollect-agents", _REQUESTS_AT_ONCE)
        self._read = partial(read_target, vendors=VendorTable())
        self._prometheus = None
        if url := settings.prometheus_url:
            self._prometheus = InstantPrometheus(
                url, self._read, selector=settings.selector, access=settings
            )

    def read(self, timeout: float) -> Checked:
        if self._prometheus is None:
            return self._from_exporters(time.monotonic() + timeout)
        unless = "" if self._for_tables else _CLUSTER_EXPORTERS
        targets, warnings = self._prometheus.by_target(self._names, timeout, unless)
        errors = [] if targets else [f"{self._prometheus.url}: {_NOTHING}"]
        return self._reading(targets, warnings, errors)

    def _from_exporters(self, deadline: float) -> Checked:
        def fetch(exporter: Exporter) -> Scrape | str:
            try:
                scrape = exporter.fetch(self._names, deadline - time.monotonic())
            except UpstreamError as error:
                return str(error)
            return scrape if scrape.points else f"{exporter.url}: {_NOTHING}"

        calls = [self._threads.submit(partial(fetch, one)) for one in self._exporters]
        answers = [call.result() for call in calls]
        scrapes = [answer for answer in answers if isinstance(answer, Scrape)]
        return self._reading(
            [self._read(scrape.points) for scrape in scrapes],
            [warning for scrape in scrapes for warning in scrape.warnings],
            [answer for answer in answers if isinstance(answer, str)],
        )

    def _reading(
        self, targets: Sequence[Target], warnings: Sequence[str], errors: Sequence[str]
    ) -> Checked:
        chosen = [target for target in targets if not target.is_cluster_exporter]
        if self._for_tables:
            chosen += [target for target in targets if target.is_cluster_exporter]
        reading, rejected = to_reading(chosen)
        if targets and not chosen:
            errors = [*errors, _ONLY_CLUSTER_EXPORTERS]
        nameless = any(device.node == UNKNOWN_NODE for device in reading.devices)
        if nameless and (len(chosen) > 1 or not self._for_tables):
            warnings = [*warnings, _NAMELESS]
        error, warnings = "; ".join(errors) or None, (*warnings, *reading.warnings)
        return Checked(replace(reading, error=error, warnings=warnings), rejected)

    def close(self) -> None:
        for reader in filter(None, (self._prometheus, *self._exporters)):
            reader.close()
        self._threads.close(wait_seconds=1)
