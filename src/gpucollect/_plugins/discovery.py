"""Load each entry point by itself, so that a broken plugin costs only that plugin."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import pluggy
from importlib_metadata import EntryPoint, entry_points
from msgspec import Struct
from msgspec.structs import replace

from gpucollect._plugins.checks import check_schema, check_sources
from gpucollect._plugins.specs import API_VERSION, GROUP, Hooks, Schema, SourceSpec
from gpucollect._text import describe, unknown_name


class Plugin(Struct, frozen=True, kw_only=True):
    """One entry point, and what came of loading it."""

    name: str
    package: str
    sources: tuple[SourceSpec, ...] = ()
    schemas: tuple[Schema, ...] = ()
    disabled: bool = False
    error: str | None = None


def discover(disable: Collection[str] = ()) -> list[Plugin]:
    """Every installed plugin. One whose entry point is named in `disable` is not imported."""
    plugins: list[Plugin] = []
    for point in sorted(entry_points(group=GROUP), key=_load_order):
        package = f"{point.dist.name} {point.dist.version}" if point.dist else "unknown"
        plugin = Plugin(name=point.name, package=package, disabled=point.name in disable)
        if not plugin.disabled:
            try:
                plugin = _load(point, plugin, plugins)
            except (Exception, SystemExit) as error:
                plugin = replace(plugin, error=describe(error))
        plugins.append(plugin)
    return plugins


def _load_order(point: EntryPoint) -> tuple[bool, str, str]:
    # The first to claim a name keeps it, so a newly installed package cannot displace a built-in.
    package = point.dist.name if point.dist else ""
    return package != GROUP, package, point.name


def _load(point: EntryPoint, plugin: Plugin, earlier: Sequence[Plugin]) -> Plugin:
    module = point.load()
    wanted = getattr(module, "GPUCOLLECT_API", API_VERSION)
    if not isinstance(wanted, int) or wanted > API_VERSION:
        raise ValueError(f"it needs plugin API {wanted!r}, and this gpucollect has {API_VERSION}")
    manager = pluggy.PluginManager(GROUP)
    manager.add_hookspecs(Hooks)
    manager.register(module, plugin.name)
    manager.check_pending()
    if not manager.get_hookcallers(module):
        raise ValueError("it has no hook marked with @gpucollect.hookimpl")

    sources = _returned(manager.hook.gpucollect_sources)
    schemas = _returned(manager.hook.gpucollect_schemas)
    check_sources([*(spec for other in earlier for spec in other.sources), *sources])
    taken = {"native", *(schema.name for other in earlier for schema in other.schemas)}
    for schema in schemas:
        check_schema(schema)
        if schema.name in taken:
            raise ValueError(f"the schema name {schema.name!r} is already taken")
        taken.add(schema.name)
    return replace(plugin, sources=sources, schemas=schemas)


def _returned(hook: pluggy.HookCaller) -> tuple[Any, ...]:
    results = hook()
    for result in results:
        if not isinstance(result, Iterable):
            raise ValueError(f"{hook.name} must return a list, not {type(result).__name__}")
    return tuple(item for result in results for item in result)


def silent_names(plugins: Iterable[Plugin]) -> set[str]:
    """Plugins that are installed but not loaded. Settings meant for them are no mistake."""
    return {plugin.name for plugin in plugins if plugin.disabled or plugin.error}


def select_sources(
    plugins: Sequence[Plugin], only: Collection[str] | None, disable: Collection[str]
) -> list[SourceSpec]:
    """The sources to run. A name that nothing installed has is a `ValueError`."""
    specs = [spec for plugin in plugins for spec in plugin.sources]
    names = {spec.name for spec in specs} | silent_names(plugins)
    for name in (*(only or ()), *disable):
        if name not in names:
            raise ValueError(unknown_name("source", name, names))
    return [s for s in specs if s.name not in disable and (only is None or s.name in only)]
