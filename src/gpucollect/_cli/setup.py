"""From flags, variables and the config file, in that order, to a collector."""

import fnmatch
import io
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click

from gpucollect._cli.config import Config
from gpucollect._io.files import read_at_most
from gpucollect._io.gc_tuning import search_on_a_timer
from gpucollect._io.limits import OBJECTS_FILE_BYTES
from gpucollect._model.snapshot import SourceStatus
from gpucollect._outputs.exposition import Exposition
from gpucollect._outputs.native import NATIVE
from gpucollect._plugins.discovery import select_sources
from gpucollect._plugins.loading import Plugin
from gpucollect._plugins.settings import Setting, parse_seconds, settings_of
from gpucollect._plugins.specs import SourceSpec
from gpucollect._runtime.collector import (
    DEFAULT_PROCFS,
    DEFAULT_TIMEOUT,
    Collector,
    settings_in_use,
)
from gpucollect._runtime.problem_log import log
from gpucollect._runtime.worker.collector import IsolatingCollector
from gpucollect._text import one_line, unknown_name

_NEAR_MISS = 0.92
# Just under the 10 s that Prometheus gives a scrape by default.
CLUSTER_TIMEOUT = 8.0


@contextmanager
def usage_errors(subject: str = "") -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise click.UsageError(f"{subject}: {error}" if subject else str(error)) from None


def seconds(name: str, *choices: object) -> float:
    """The first of `choices` that was given, as a duration."""
    with usage_errors(name):
        return parse_seconds(next(choice for choice in choices if choice is not None))


def explain_if_idle(sources: Sequence[SourceStatus]) -> bool:
    """Say so if no source is active, since the output will be all but empty."""
    idle = all(source.state == "inactive" for source in sources)
    if idle:
        log.info("no source is active: `gpucollect plugins` says why; --demo needs no hardware")
    return idle


def settings_offered(plugins: Iterable[Plugin]) -> list[Setting]:
    owners = (owner for plugin in plugins for owner in plugin.configurables)
    return [setting for owner in owners for setting in settings_of(owner).values()]


def gather_settings(
    offered: Iterable[Setting], flags: Iterable[tuple[Setting, object]], config: Config
) -> dict[str, dict[str, object]]:
    """A table of values for each source."""
    settings: dict[str, dict[str, object]] = defaultdict(dict)
    if config.demo:
        settings["demo"]["enabled"] = True
    for source, table in config.tables.items():
        settings[source] |= {key.replace("-", "_"): value for key, value in table.items()}
    for setting in offered:
        if text := os.environ.get(setting.variable):
            parts = [part.strip() for part in text.split(",")]
            settings[setting.source][setting.name] = parts if setting.is_list else text
    for setting, given in flags:
        settings[setting.source][setting.name] = given
    return dict(settings)


def _warn_of_misspelt_variables(offered: Iterable[Setting]) -> None:
    """Only a near miss is reported: Kubernetes adds GPUCOLLECT_PORT and the like."""
    known = {setting.variable for setting in offered}
    for name in os.environ:
        if name.startswith("GPUCOLLECT_") and name not in known:
            for meant in get_close_matches(name, known, n=1, cutoff=_NEAR_MISS):
                log.warning("%s is ignored; did you mean %s?", one_line(name), meant)


@dataclass(frozen=True)
class Setup:
    plugins: Sequence[Plugin]
    flags: Mapping[str, Any]
    """The shared options."""
    given: Sequence[tuple[Setting, object]]
    """The sources' settings that were given as flags."""
    config: Config

    def collector(self, *, cache_seconds: float = 0, unnamed: str | None = None) -> Collector:
        node = self.flags["node_name"] or os.environ.get("NODE_NAME") or self.config.node_name
        settings = self.settings()
        self._check_mode(settings)
        if self.is_cluster:
            search_on_a_timer()
        with usage_errors():
            specs = select_sources(self.plugins, self._only(settings), self._names("disable"))
            collector = IsolatingCollector(
                specs,
                self.plugins,
                settings,
                node=node or unnamed,
                settings=settings_in_use(settings, self.plugins, specs),
                timeout=self.timeout(CLUSTER_TIMEOUT if self.is_cluster else DEFAULT_TIMEOUT),
                cache_seconds=cache_seconds,
                procfs=self.procfs(),
                cluster=self.is_cluster,
            )
        files = settings.get("kubernetes", {}).get("files")
        if isinstance(files, list | tuple) and "-" in files:
            # kubectl can take longer to answer than a collection may, so wait for it here.
            with usage_errors("standard input"):
                data = read_at_most(sys.stdin.buffer.read, OBJECTS_FILE_BYTES)
            sys.stdin = io.TextIOWrapper(io.BytesIO(data))
        return collector

    @property
    def is_cluster(self) -> bool:
        return bool(self.flags["cluster"] or self.config.cluster)

    def settings(self) -> dict[str, dict[str, object]]:
        offered = settings_offered(self.plugins)
        _warn_of_misspelt_variables(offered)
        return gather_settings(offered, self.given, self.config)

    def timeout(self, default: float) -> float:
        return seconds("timeout", self.flags["timeout"], self.config.timeout, default)

    def _check_mode(self, settings: Mapping[str, Mapping[str, object]]) -> None:
        typed = {setting.flag for setting, _ in self.given}
        if not self.is_cluster:
            is_ours = any(p.is_built_in and p.name == "agents" and p.sources for p in self.plugins)
            if is_ours and typed & {"--agents.url", "--agents.prometheus-url"}:
                raise click.UsageError(
                    "--prometheus and --exporter read node agents: add --cluster"
                )
            return
        if self.flags["node_name"]:
            log.warning("--node-name is ignored with --cluster")
        readers = (name for name, spec in self.specs().items() if spec.cluster)
        if not any(settings.get(name) for name in readers):
            choices = "--in-cluster, --kubeconfig, -f or --prometheus"
            raise click.UsageError(f"--cluster has nothing to read: give {choices}")

    def procfs(self) -> str:
        given: str | None = self.flags["procfs"] or self.config.procfs
        if given and not Path(given).is_dir():
            raise click.UsageError(f"path.procfs: no such directory: {given}")
        return given or DEFAULT_PROCFS

    def exposition(self) -> Exposition:
        offered = (schema for plugin in self.plugins for schema in plugin.schemas)
        known = {schema.name: schema for schema in (NATIVE, *offered)}
        names = dict.fromkeys(self._names("schema") or [NATIVE.name])
        with usage_errors():
            for name in names.keys() - known.keys():
                raise ValueError(unknown_name("schema", name, known))
            exposition = Exposition([known[name] for name in names], self._names("drop_metrics"))
        for name in (name for name in names if known[name].needs_cluster and not self.is_cluster):
            log.warning(
                "schema %s needs --cluster: its readers expect all nodes from one target", name
            )
        own = [metric for spec in self.specs().values() for metric in spec.metrics]
        offered_names = [
            metric.name for metric in (*own, *(m for n in names for m in known[n].metrics))
        ]
        for pattern in self._names("drop_metrics"):
            if not fnmatch.filter(offered_names, pattern):
                log.warning("--drop-metrics %r matches no metric; * stands for any text", pattern)
        return exposition

    def _names(self, option: str) -> list[str]:
        return list(self.flags[option]) or self.config.names(option)

    def specs(self) -> dict[str, SourceSpec]:
        return {spec.name: spec for plugin in self.plugins for spec in plugin.sources}

    def _only(self, settings: Mapping[str, Mapping[str, object]]) -> set[str] | None:
        """The sources that were asked for, or `None` for all."""
        flagged = {setting.source for setting, _ in self.given} & self.specs().keys()
        demo = {"demo"} if self.demo_is_on(settings) else set()
        if named := self._names("source"):
            # Whoever types -f, a socket or --demo beside --source means it.
            return {*named, *demo, *(flagged & {"agents", "kubernetes", "kubelet"})}
        # Simulated cards are not mixed with real ones unless a flag asks for those too.
        return demo | flagged if demo else None

    def demo_is_on(self, settings: Mapping[str, Mapping[str, object]]) -> bool:
        spec, value = self.specs().get("demo"), settings.get("demo", {}).get("enabled", False)
        return spec is not None and bool(settings_of(spec)["enabled"].convert(value))
