"""The command line's collector."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from gpucollect._ledger.report import Report
from gpucollect._model.snapshot import Snapshot
from gpucollect._plugins.discovery import settings_in_use
from gpucollect._plugins.loading import Plugin
from gpucollect._plugins.specs import Context, SourceSpec
from gpucollect._runtime.collector import Collector
from gpucollect._runtime.worker.supervisor import Supervisor
from gpucollect._runtime.worker.wire import Start


class CommandCollector(Collector):
    """Runs a source that asks for it in a worker.

    With `beside_node`, a cluster's collector also reads the sources that know only that node.
    """

    def __init__(
        self,
        sources: Sequence[SourceSpec],
        plugins: Sequence[Plugin],
        all_settings: Mapping[str, object],
        beside_node: str | None = None,
        **arguments: Any,
    ) -> None:
        self._owners = {spec.name: plugin for plugin in plugins for spec in plugin.sources}
        self._all_settings, self._beside_node = all_settings, beside_node
        in_use = settings_in_use(all_settings, plugins, sources)
        super().__init__(sources, settings=in_use, **arguments)
        self._node = beside_node or self._node

    def snapshot_with(self, later: Callable[[list[Report]], list[Report]]) -> Snapshot:
        """`later` gets the sources' reports, and adds any that depend on them."""
        reports = self._reports()
        return self._snapshot_of(reports + later(reports))

    def _opener(self, spec: SourceSpec, given: object, context: Context) -> Callable[[], Any]:
        if self._beside_node and not spec.cluster:
            context = replace(context, whole_cluster=False, node_name=self._beside_node)
        return super()._opener(spec, given, context)

    def _in_worker(self, spec: SourceSpec, given: object, context: Context) -> Any:
        if not spec.isolate:
            return None
        plugin = self._owners[spec.name]
        of_plugin = self._all_settings.get(plugin.name, {}) if plugin.settings else {}
        settings = pickle.dumps((of_plugin, given, context))
        # There is one for good, so that its counts outlive a time in which the source is inactive.
        supervisor = Supervisor(Start(plugin.name, plugin.target, spec.name, settings, {}))
        return lambda: supervisor
