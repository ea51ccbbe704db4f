"""Tell a new process how to get at a source, without importing the program's main module."""

import io
import pickle
import pkgutil
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from gpucollect._plugins.loading import Plugin, load_one
from gpucollect._plugins.specs import Context, Source, SourceSpec


class _PluginsOpen(NamedTuple):
    """A source's `open` that knows its plugin, whose hook can then make it again."""

    open: Callable[[Any], Source]
    load: Callable[[], SourceSpec]

    def __call__(self, settings: Any) -> Source:
        return self.open(settings)


def with_origins(
    specs: Iterable[SourceSpec], plugins: Sequence[Plugin], settings: Mapping[str, object]
) -> list[SourceSpec]:
    owners = {spec.name: plugin for plugin in plugins for spec in plugin.sources}

    def traced(spec: SourceSpec) -> SourceSpec:
        plugin = owners[spec.name]
        given = _plain(settings.get(plugin.name, {})) if plugin.settings else {}
        load = partial(load_one, plugin.name, plugin.target, spec.name, given)
        return replace(spec, open=_PluginsOpen(spec.open, load))

    return [traced(spec) if spec.isolate else spec for spec in specs]


def recipe_for(spec: SourceSpec, given: object, context: Context) -> bytes:
    """Pickled: a function that gives the spec, the user's settings for it, and the context."""
    buffer = io.BytesIO()
    try:
        _Pickler(buffer).dump((_loader(spec), _plain(given), context))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        fix = "declare it at the top level of a module that can be imported"
        raise ValueError(f"{spec.name} cannot run in a worker: {error}; {fix}") from None
    return buffer.getvalue()


def _loader(spec: SourceSpec) -> Callable[[], SourceSpec]:
    if isinstance(spec.open, _PluginsOpen):
        return spec.open.load
    # A lambda cannot be pickled, but a spec that has one may go by a name in its module.
    module = getattr(spec.open, "__module__", "__main__")
    if module != "__main__" and module in sys.modules:
        for name, value in list(vars(sys.modules[module]).items()):
            if value is spec:
                return partial(pkgutil.resolve_name, f"{module}:{name}")
    return partial(SourceSpec, name=spec.name, open=spec.open, settings=spec.settings)


def _plain(given: object) -> object:
    return dict(given) if isinstance(given, Mapping) else given


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if getattr(value, "__module__", None) == "__main__":
            name = getattr(value, "__qualname__", type(value).__name__)
            raise pickle.PicklingError(f"{name} is in the program's main module")
        return NotImplemented
