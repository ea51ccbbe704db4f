"""The command line's collector. A library must not start processes behind its host's back."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gpucollect._plugins.loading import Plugin
from gpucollect._plugins.settings import Context
from gpucollect._plugins.specs import SourceSpec
from gpucollect._runtime.collector import Collector
from gpucollect._runtime.worker.supervisor import Supervisor
from gpucollect._runtime.worker.wire import Start


class IsolatingCollector(Collector):
    def __init__(
        self,
        sources: Sequence[SourceSpec],
        plugins: Sequence[Plugin],
        all_settings: Mapping[str, object],
        **arguments: Any,
    ) -> None:
        self._owners = {spec.name: plugin for plugin in plugins for spec in plugin.sources}
        self._all_settings = all_settings
        super().__init__(sources, **arguments)

    def _starter(
        self, spec: SourceSpec, given: object, context: Context, settings: object
    ) -> Callable[[], Any]:
        if not spec.isolate:
            return super()._starter(spec, given, context, settings)
        plugin = self._owners[spec.name]
        of_plugin = self._all_settings.get(plugin.name, {}) if plugin.settings else {}
        start = Start(
            plugin.name, plugin.target, spec.name, pickle.dumps((of_plugin, given, context)), {}
        )
        return lambda: Supervisor(start)
