"""Call one plugin's hooks. A worker needs only this, and none of the machinery of discovery."""

from collections.abc import Callable, Iterable
from functools import reduce
from importlib import import_module
from typing import Any

import pluggy
from msgspec import Struct
from msgspec.structs import replace

from gpucollect._plugins import checks
from gpucollect._plugins.settings import Configurable, MissingSettings, build_settings
from gpucollect._plugins.specs import (
    API_VERSION,
    GROUP,
    Context,
    Hooks,
    OutputSpec,
    Schema,
    SourceSpec,
)
from gpucollect._text import describe

_ALWAYS_BUILT_IN = ("ascend", "demo", "kubernetes", "nvidia")


class Plugin(Struct, frozen=True, kw_only=True):
    """One entry point, and what came of loading it."""

    name: str
    package: str
    target: str = ""
    """The entry point's `module:object`, where the object may be empty."""
    settings: type[Struct] | None = None
    """Its own settings, which decide what sources it offers."""
    sources: tuple[SourceSpec, ...] = ()
    schemas: tuple[Schema, ...] = ()
    outputs: tuple[OutputSpec, ...] = ()
    source_names: tuple[str, ...] = ()
    """What its package says that its sources are called, which is known without importing it."""
    disabled: bool = False
    error: str | None = None
    warnings: tuple[str, ...] = ()
    """The parts of it that were refused."""

    @property
    def is_built_in(self) -> bool:
        return self.package.partition(" ")[0] == GROUP

    @property
    def gives_way(self) -> bool:
        """What a release adds must not displace an installed plugin's source or schema."""
        return self.is_built_in and self.name not in _ALWAYS_BUILT_IN

    def failed(self, error: BaseException) -> "Plugin":
        emptied = replace(self, settings=None, sources=(), schemas=(), outputs=(), warnings=())
        return replace(emptied, error=describe(error))

    @property
    def configurables(self) -> list[Configurable]:
        return [*([self] if self.settings else ()), *self.sources, *self.outputs]


Given = Callable[[Plugin], object]
"""What the user gave for a plugin's own settings."""


class UsersMistake(ValueError):
    pass


def load_one(name: str, target: str, source: str, given: object) -> SourceSpec:
    """One source, with no other plugin imported."""
    for spec in load(Plugin(name=name, package="", target=target), lambda plugin: given).sources:
        if getattr(spec, "name", None) == source:
            return checks.without_bad_metrics(spec, (), [])
    raise ValueError(f"plugin {name} does not offer it in a new process")


def load(plugin: Plugin, given: Given) -> Plugin:
    path, _, attributes = plugin.target.partition(":")
    module = reduce(getattr, filter(None, attributes.split(".")), import_module(path))
    wanted = getattr(module, "GPUCOLLECT_API", API_VERSION)
    if not isinstance(wanted, int):
        raise ValueError(f"GPUCOLLECT_API must be a whole number, not {wanted!r}")
    if wanted > API_VERSION:
        raise ValueError(f"it needs plugin API {wanted!r}, and this gpucollect has {API_VERSION}")
    manager = pluggy.PluginManager(GROUP)
    manager.add_hookspecs(Hooks)
    manager.register(module, plugin.name)
    manager.check_pending()
    if not manager.get_hookcallers(module):
        raise ValueError("it has no hook marked with @gpucollect.hookimpl")

    plugin = replace(plugin, settings=getattr(module, "GPUCOLLECT_SETTINGS", None))
    hooks, settings = manager.hook, _own_settings(plugin, given)
    return replace(
        plugin,
        sources=_returned(hooks.gpucollect_sources, plugin_settings=settings),
        schemas=_returned(hooks.gpucollect_schemas),
        outputs=_returned(hooks.gpucollect_outputs),
    )


def _own_settings(plugin: Plugin, given: Given) -> object:
    if plugin.settings is None:
        return None
    checks.check_configurable("plugin", plugin)
    try:
        return build_settings(plugin, given(plugin), Context())
    except MissingSettings:
        raise
    except ValueError as error:
        raise UsersMistake(str(error)) from None


def _returned(hook: pluggy.HookCaller, **arguments: object) -> tuple[Any, ...]:
    results = hook(**arguments)
    for result in results or [None] * len(hook.get_hookimpls()):  # pluggy leaves out a None.
        if isinstance(result, str) or not isinstance(result, Iterable):
            raise ValueError(f"{hook.name} must return a list, not {type(result).__name__}")
    return tuple(item for result in results for item in result)
