"""The command line's collector."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from gpucollect._ledger.report import Report
from gpucollect._model.snapshot import Snapshot
from gpucollect._plugins.discovery import settings_in_use
from gpucollect._plugins.loading import Plugin
from gpucollect._plugins.specs import Context, SourceSpec
from gpucollect._runtime.collector import Collector
from gpucollect._runtime.worker.recipe import with_origins


class CommandCollector(Collector):
    """With `beside_node`, a cluster's collector also reads the sources that know only that node."""

    def __init__(
        self,
        sources: Sequence[SourceSpec],
        plugins: Sequence[Plugin],
        all_settings: Mapping[str, object],
        beside_node: str | None = None,
        **arguments: Any,
    ) -> None:
        self._beside_node = beside_node
        in_use = settings_in_use(all_settings, plugins, sources)
        specs = with_origins(sources, plugins, all_settings)
        super().__init__(specs, settings=in_use, isolate=True, **arguments)
        self._node = beside_node or self._node

    def snapshot_with(self, later: Callable[[list[Report]], list[Report]]) -> Snapshot:
        """`later` gets the sources' reports, and adds any that depend on them."""
        reports = self._reports()
        return self._snapshot_of(reports + later(reports))

    def _opener(self, spec: SourceSpec, given: object, context: Context) -> Callable[[], Any]:
        if self._beside_node and not spec.cluster:
            context = replace(context, whole_cluster=False, node_name=self._beside_node)
        return super()._opener(spec, given, context)
