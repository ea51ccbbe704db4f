"""The collector: sources in, snapshots out."""

import os
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any, NoReturn, Self

from gpucollect._io.log import log
from gpucollect._ledger.account import LONGEST_GAP_SECONDS, accumulate
from gpucollect._ledger.nodes import ByNode
from gpucollect._ledger.report import Report
from gpucollect._ledger.snapshot import Settled, snapshot_from_reports
from gpucollect._model.records import UNKNOWN_NODE
from gpucollect._model.snapshot import Snapshot
from gpucollect._plugins import discovery
from gpucollect._plugins.checks import check_sources
from gpucollect._plugins.settings import (
    BrokenSettings,
    MissingSettings,
    build_settings,
    context_for,
    is_relay,
)
from gpucollect._plugins.specs import Context, SourceSpec, Unavailable
from gpucollect._runtime.problem_log import ProblemLog
from gpucollect._runtime.processes.procfs import Procfs
from gpucollect._runtime.runner import Runner
from gpucollect._runtime.time_limit import share_of_time
from gpucollect._runtime.worker.recipe import recipe_for, with_origins
from gpucollect._text import unknown_name
from gpucollect._vendors.table import VendorTable

DEFAULT_TIMEOUT = 5.0
DEFAULT_PROCFS = "/proc"
_CLOSE_SECONDS = 1.0
_ESTIMATE_SECONDS = 0.8


class CollectorClosed(RuntimeError):
    pass


class Collector:
    """Reads its sources concurrently, under one deadline, and builds the ledger from them.

    `node` defaults to the variable `NODE_NAME`. `settings` maps a source's name to its settings,
    as a mapping or as the source's own Struct; a mistake in them is a `ValueError`. A snapshot
    is reused for `cache_seconds`. `procfs` is where the host's `/proc` is, and `rootfs` its `/`.
    With `host_users`, the users of processes outside any container or job are tenants. With
    `cluster` it has no node of its own, and reads only the sources that can read every node. With
    `isolate`, a source that declares it runs in a worker process, so that its driver cannot crash
    this one. No source is opened before the first `snapshot()`.
    """

    longest_gap_seconds: float = LONGEST_GAP_SECONDS
    """The account leaves out a longer time between two snapshots. Raise it to collect rarely."""

    def __init__(
        self,
        sources: Iterable[SourceSpec],
        *,
        node: str | None = None,
        settings: Mapping[str, object] | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        cache_seconds: float = 0.0,
        procfs: str | os.PathLike[str] = DEFAULT_PROCFS,
        cluster: bool = False,
        host_users: bool = False,
        rootfs: str | os.PathLike[str] = "/",
        isolate: bool = False,
    ) -> None:
        specs, settings = list(sources), settings or {}
        check_sources(specs)
        names = [spec.name for spec in specs]
        for name in settings.keys() - names:
            raise ValueError(unknown_name("source", name, names))
        if not 0 < timeout <= threading.TIMEOUT_MAX:
            raise ValueError(f"timeout must be a number of seconds above 0, got {timeout}")

        named = (node or "").strip() or os.environ.get("NODE_NAME", "").strip() or None
        context = context_for(specs, None if cluster else named, cluster=cluster, procfs=procfs)
        entries = VendorTable(context.vendors).entries
        self._isolate = isolate
        self._runners = [
            Runner(
                spec,
                self._opener(spec, settings.get(spec.name, {}), context),
                Procfs(procfs, entries, rootfs=rootfs, host_users=host_users),
                context.declared_metrics if is_relay(spec) else (),
            )
            for spec in specs
        ]
        self._node = context.node_name or UNKNOWN_NODE
        self._cluster = ByNode[Settled]() if cluster else None
        self._timeout = timeout
        self._cache_seconds = cache_seconds
        self._problem_log = ProblemLog()
        self._lock = threading.Lock()
        self._joining = threading.Lock()
        self._flight: Future[Snapshot] | None = None
        self._latest: tuple[float, Snapshot] | None = None
        self._closed = False
        if named is None and not cluster:
            log.warning("the node is called 'unknown': set --node-name or NODE_NAME")

    @classmethod
    def from_plugins(
        cls,
        *,
        node: str | None = None,
        settings: Mapping[str, object] | None = None,
        only: Collection[str] | None = None,
        disable: Collection[str] = (),
        timeout: float = DEFAULT_TIMEOUT,
        cache_seconds: float = 0.0,
        procfs: str | os.PathLike[str] = DEFAULT_PROCFS,
        cluster: bool = False,
        host_users: bool = False,
        rootfs: str | os.PathLike[str] = "/",
        isolate: bool = False,
    ) -> Self:
        """A collector over the installed plugins' sources: all of them, or `only` those named."""
        if isinstance(only, str) or isinstance(disable, str):
            raise TypeError("only and disable take a list of names, not one string")
        plugins = discovery.discover(disable, lambda plugin: (settings or {}).get(plugin.name, {}))
        discovery.warn_of_failures(plugins)
        specs = discovery.select_sources(plugins, only, disable)
        # A subclass that was written for an earlier release does not know these.
        newer = {
            "host_users": (host_users, False),
            "rootfs": (rootfs, "/"),
            "isolate": (isolate, False),
        }
        given: dict[str, Any] = {key: own for key, (own, usual) in newer.items() if own != usual}
        return cls(
            with_origins(specs, plugins, settings or {}),
            node=node,
            settings=discovery.settings_in_use(settings or {}, plugins, specs),
            timeout=timeout,
            cache_seconds=cache_seconds,
            procfs=procfs,
            cluster=cluster,
            **given,
        )

    @property
    def node(self) -> str:
        """The name that its snapshots carry."""
        return self._node

    @property
    def timeout(self) -> float:
        """The seconds that one collection may take."""
        return self._timeout

    def snapshot(self) -> Snapshot:
        """Collect now. Callers that arrive during a collection share its result."""
        # Not a plain lock: a caller could lose it to a later one, and wait for two collections.
        with self._joining:
            flight, is_ours = self._flight or Future(), self._flight is None
            self._flight = flight
        if is_ours:
            try:
                snapshot = self._cached_or_new()
            except BaseException as error:
                self._flight = None
                flight.set_exception(error)
                raise
            self._flight = None
            flight.set_result(snapshot)
        return flight.result()

    def _cached_or_new(self) -> Snapshot:
        with self._lock:
            if self._closed:
                raise CollectorClosed("the collector is closed")
            if self._latest is None or self._latest[0] + self._cache_seconds <= time.monotonic():
                reports = self._reports()
                snapshot = accumulate(
                    self._latest and self._latest[1],
                    clock=time.monotonic(),
                    snapshot=self._snapshot_of(reports),
                    longest_gap_seconds=self.longest_gap_seconds,
                )
                self._problem_log.record(snapshot)
                self._latest = time.monotonic(), snapshot
            return self._latest[1]

    def _reports(self) -> list[Report]:
        deadline = time.monotonic() + self._timeout
        for runner in self._runners:
            runner.start(self._timeout)
        reports = [runner.finish(deadline) for runner in self._runners]
        active = (r for r, report in zip(self._runners, reports, strict=True) if report.active)
        estimates = [runner.estimate for runner in active if runner.estimate]
        for estimate in estimates:
            estimate.renew(min(share_of_time(deadline, len(estimates)), _ESTIMATE_SECONDS))
        return reports

    def _snapshot_of(self, reports: list[Report]) -> Snapshot:
        now = time.time()
        return snapshot_from_reports(reports, node=self._node, time=now, cluster=self._cluster)

    def close(self) -> None:
        """Close every source. One that is stuck in a call is closed when that call returns."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
            for runner in self._runners:
                runner.close()
            deadline = time.monotonic() + _CLOSE_SECONDS
            for runner in self._runners:
                runner.join(deadline)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _opener(self, spec: SourceSpec, given: object, context: Context) -> Callable[[], Any]:
        if context.whole_cluster and not spec.cluster:
            return partial(_refuse, Unavailable, "it reads one node, not a cluster")
        try:
            settings = build_settings(spec, given, context)
        except MissingSettings as missing:
            if given:
                raise ValueError(f"{spec.name} {missing}") from None
            return partial(_refuse, Unavailable, str(missing))
        except BrokenSettings as broken:
            return partial(_refuse, RuntimeError, str(broken))
        if self._isolate and spec.isolate:
            return _in_worker(spec.name, recipe_for(spec, given, context))
        return lambda: spec.open(settings)


def _in_worker(name: str, recipe: bytes) -> Callable[[], Any]:
    # These register a hook for forks, which a host that wants no worker is spared.
    from gpucollect._runtime.worker.supervisor import Supervisor
    from gpucollect._runtime.worker.wire import Start

    # There is one for good, so that its counts outlive a time in which the source is inactive.
    supervisor = Supervisor(Start(name, recipe, {}))
    return lambda: supervisor


def _refuse(kind: type[Exception], reason: str) -> NoReturn:
    raise kind(reason)
