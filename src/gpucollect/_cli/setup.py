"""From flags, variables and the config file, in that order, to a collector."""

import fnmatch
import io
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from gpucollect._cli.config import (
    GROUPS,
    RESOURCES,
    Options,
    PathOptions,
    Tables,
    WebOptions,
    build_options,
)
from gpucollect._io.files import read_at_most
from gpucollect._io.gc_tuning import search_on_a_timer
from gpucollect._io.limits import OBJECTS_FILE_BYTES
from gpucollect._io.log import log
from gpucollect._model.records import UNKNOWN_NODE
from gpucollect._model.snapshot import SourceStatus
from gpucollect._outputs.exposition import Exposition
from gpucollect._outputs.native import NATIVE
from gpucollect._plugins.checks import RESERVED_NAMES
from gpucollect._plugins.discovery import select_sources
from gpucollect._plugins.loading import Plugin
from gpucollect._plugins.settings import Setting, context_for
from gpucollect._plugins.specs import Schema, SourceSpec
from gpucollect._runtime.collector import DEFAULT_PROCFS, DEFAULT_TIMEOUT, Collector
from gpucollect._runtime.outputs import Outputs
from gpucollect._runtime.worker.collector import CommandCollector
from gpucollect._text import one_line, unknown_name
from gpucollect._vendors.described import described_vendors

_NEAR_MISS = 0.92
# The only options of the core that have a variable. The chart sets both.
_VARIABLES = {"node_name": "NODE_NAME", "restart_dir": "GPUCOLLECT_RESTART_DIR"}
# Just under the 10 s that Prometheus gives a scrape by default.
_CLUSTER_TIMEOUT = 8.0


@contextmanager
def usage_errors(subject: str = "") -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise click.UsageError(f"{subject}: {error}" if subject else str(error)) from None


def explain_if_idle(sources: Sequence[SourceStatus]) -> bool:
    """Say so if no source is active, since the output will be all but empty."""
    idle = all(source.state == "inactive" for source in sources)
    if idle:
        log.info("no source is active: `gpucollect plugins` says why; --demo needs no hardware")
    return idle


def gather(
    offered: Iterable[Setting], typed: Iterable[tuple[Setting, object]], config: Tables
) -> Tables:
    """What was given for each setting. A flag beats a variable, which beats the config file."""
    tables: Tables = defaultdict(dict, {name: dict(own) for name, own in config.items()})
    tables[""] |= {name: os.environ[v] for name, v in _VARIABLES.items() if os.environ.get(v)}
    for setting in offered:
        if text := os.environ.get(setting.variable):
            parts = [part.strip() for part in text.split(",")]
            tables[setting.source][setting.name] = parts if setting.is_list else text
    for setting, value in typed:
        if value != "" or setting.source not in RESERVED_NAMES | {""}:
            tables[setting.source][setting.name] = value
    return dict(tables)


def _warn_of_misspelt_variables(offered: Iterable[Setting]) -> None:
    """Only a near miss is reported: Kubernetes adds GPUCOLLECT_PORT and the like."""
    known = {setting.variable for setting in offered}
    for name in os.environ:
        if name.startswith("GPUCOLLECT_") and name not in known:
            for meant in get_close_matches(name, known, n=1, cutoff=_NEAR_MISS):
                log.warning("%s is ignored; did you mean %s?", one_line(name), meant)


class Setup:
    """All that a command was told. `given` has the settings of the sources and plugins."""

    options: Options
    web: WebOptions
    path: PathOptions

    def __init__(
        self,
        plugins: Sequence[Plugin],
        offered: Sequence[Setting],
        typed: Sequence[tuple[Setting, object]],
        config: Tables,
    ) -> None:
        _warn_of_misspelt_variables(offered)
        self.plugins = plugins
        tables = gather(offered, typed, config)
        names = {p.name for p in plugins} | {s.name for plugin in plugins for s in plugin.sources}
        with usage_errors():  # A plugin that has the table's name keeps it.
            described = {} if RESOURCES in names else tables.pop(RESOURCES, {})
            self._described = described_vendors(described)
        self.specs = {s.name: self._extended(s) for plugin in plugins for s in plugin.sources}
        self.typed: dict[str, Any] = {setting.flag: value for setting, value in typed}
        self.flagged = {setting.source for setting, _ in typed} & self.specs.keys()
        self.given = {name: tables[name] for name in tables.keys() - {g.name for g in GROUPS}}
        with usage_errors():
            self.options, self.web, self.path = build_options(tables)
            switch = next((one for one in offered if one.flag == "--demo.enabled"), None)
            self.is_demo = bool(switch and switch.convert(tables.get("demo", {}).get("enabled", 0)))

    def _extended(self, spec: SourceSpec) -> SourceSpec:
        """A source brings the described resources into its collector's table of vendors."""
        is_reader = self._described and spec.name in ("kubernetes", "kubelet")
        return replace(spec, vendors=(*spec.vendors, *self._described)) if is_reader else spec

    def collector(self, *, cache_seconds: float = 0, unnamed: str | None = None) -> Collector:
        """The collector that `serve` runs. `unnamed` is for a node that was given no name."""
        self._check_mode()
        if self.path.procfs and not Path(self.path.procfs).is_dir():
            raise click.UsageError(f"path.procfs: no such directory: {self.path.procfs}")
        if self.options.cluster:
            search_on_a_timer()
        collector = self.collector_of(
            self._chosen_sources(),
            self.given,
            _CLUSTER_TIMEOUT if self.options.cluster else DEFAULT_TIMEOUT,
            node=self.options.node_name or unnamed,
            cache_seconds=cache_seconds,
            cluster=self.options.cluster,
        )
        files = self.given.get("kubernetes", {}).get("files")
        if isinstance(files, list | tuple) and "-" in files:
            # kubectl can take longer to answer than a collection may, so wait for it here.
            with usage_errors("standard input"):
                data = read_at_most(sys.stdin.buffer.read, OBJECTS_FILE_BYTES)
            sys.stdin = io.TextIOWrapper(io.BytesIO(data))
        return collector

    def collector_of(
        self, specs: Sequence[SourceSpec], given: Tables, usual_timeout: float, **arguments: Any
    ) -> CommandCollector:
        timeout = self.options.timeout
        arguments["timeout"] = usual_timeout if timeout is None else timeout.total_seconds()
        arguments |= {"procfs": self.path.procfs or DEFAULT_PROCFS}
        arguments |= {"rootfs": self.path.rootfs or "/", "host_users": self.options.host_users}
        # A plugin's settings are built on this thread, whose output is otherwise the result.
        with usage_errors(), redirect_stdout(sys.stderr):
            return CommandCollector(specs, self.plugins, given, **arguments)

    def _chosen_sources(self) -> list[SourceSpec]:
        only: set[str] | None = None
        demo = {"demo"} if self.is_demo else set()
        if self.options.source:
            # Whoever types -f, a socket or --demo beside --source means it.
            implied = self.flagged & {"agents", "kubernetes", "kubelet"}
            only = {*self.options.source, *demo, *implied}
        elif demo:
            # Simulated cards are not mixed with real ones unless a flag asks for those too.
            only = demo | self.flagged
        with usage_errors():
            chosen = select_sources(self.plugins, only, self.options.disable)
        return list(map(self._extended, chosen))

    def _check_mode(self) -> None:
        if self.options.cluster:
            if self.typed.get("--node-name"):
                log.warning("--node-name is ignored with --cluster")
            readers = ((p, spec) for p in self.plugins for spec in p.sources if spec.cluster)
            # A third party's source may need no setting.
            if not any(self.given.get(spec.name) or not p.is_built_in for p, spec in readers):
                choices = "--in-cluster, --kubeconfig, -f or --prometheus"
                raise click.UsageError(f"--cluster has nothing to read: give {choices}")
            return
        names_agents = self.typed.keys() & {"--agents.url", "--agents.prometheus-url"}
        if names_agents and self.specs["agents"].role == "relay":  # A plugin may have that name.
            raise click.UsageError("--prometheus and --exporter read node agents: add --cluster")

    def outputs(self, node: str) -> Outputs:
        specs = [s for p in self.plugins for s in p.outputs if s.name not in self.options.disable]
        is_cluster = self.options.cluster
        named = None if node == UNKNOWN_NODE else node
        context = context_for(
            [*self.specs.values()],
            named,
            cluster=is_cluster,
            procfs=self.path.procfs or DEFAULT_PROCFS,
        )
        with usage_errors():
            return Outputs(specs, self.given, context)

    def exposition(self) -> Exposition:
        known = {s.name: s for s in (NATIVE, *(s for p in self.plugins for s in p.schemas))}
        names = dict.fromkeys(self.options.schema or [NATIVE.name])
        patterns = self.options.drop_metrics
        with usage_errors():
            for name in names.keys() - known.keys():
                raise ValueError(unknown_name("schema", name, known))
            exposition = Exposition([known[name] for name in names], patterns)
        for name in names:
            if known[name].needs_cluster and not self.options.cluster:
                reason = "its readers expect all nodes from one target"
                log.warning("schema %s needs --cluster: %s", name, reason)
        owners: list[Schema | SourceSpec] = [*self.specs.values(), *(known[name] for name in names)]
        metrics = [metric.name for owner in owners for metric in owner.metrics]
        for pattern in patterns:
            if not fnmatch.filter(metrics, pattern):
                log.warning("--drop-metrics %r matches no metric; * stands for any text", pattern)
        return exposition
