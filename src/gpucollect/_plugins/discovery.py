"""Load each entry point by itself, so that a broken plugin costs only that plugin."""

import sys
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import redirect_stdout
from difflib import get_close_matches
from functools import partial
from importlib.metadata import EntryPoint, entry_points

from msgspec.structs import replace

from gpucollect._io.log import log
from gpucollect._io.threads import DaemonThreads
from gpucollect._plugins import checks
from gpucollect._plugins.loading import Given, Plugin, UsersMistake, load
from gpucollect._plugins.specs import GROUP, OutputSpec, Schema, SourceSpec
from gpucollect._text import one_line, unknown_name

_LOAD_SECONDS = 7.0
_TURN_SECONDS = 1.0


def discover(
    disable: Collection[str] = (), given: Given = lambda plugin: {}, *, is_guarded: bool = False
) -> list[Plugin]:
    """Every installed plugin. One whose entry point is named in `disable` is not imported.

    Only a mistake in what the user has `given` is raised, as a `ValueError`. If `is_guarded`,
    other packages' plugins are loaded on threads, and fail if they take too long.
    """
    points = sorted(entry_points(group=GROUP), key=_load_order)
    listed = [_listed(point, point.name in disable) for point in points]
    plugins = _loaded_in_time(listed, given) if is_guarded else [_loaded(p, given) for p in listed]
    reserved = {plugin.name for plugin in plugins if plugin.is_built_in and not plugin.gives_way}
    admitted: dict[int, Plugin] = {}
    # A built-in plugin with settings makes sources of a user's files, whose names also stand.
    ranks = [(plugin.gives_way, plugin.gives_way and not plugin.settings) for plugin in plugins]
    for position, plugin in sorted(enumerate(plugins), key=lambda pair: ranks[pair[0]]):
        if plugin.gives_way:
            others = [
                p for p in admitted.values() if not p.is_built_in or (p.gives_way and p.settings)
            ]
            names = {name for p in others for name in (p.name, *(c.name for c in p.configurables))}
            schemas = {schema.name for other in others for schema in other.schemas}
            plugin = replace(
                plugin,
                sources=tuple(s for s in plugin.sources if s.name not in names),
                schemas=tuple(s for s in plugin.schemas if s.name not in schemas),
                outputs=tuple(one for one in plugin.outputs if one.name not in names),
            )
        try:
            admitted[position] = _admit(plugin, [*admitted.values()], reserved - {plugin.name})
        except Exception as error:
            admitted[position] = plugin.failed(error)
    return [admitted[position] for position in sorted(admitted)]


def _listed(point: EntryPoint, disabled: bool) -> Plugin:
    package = " ".join(_distribution(point)).strip()
    siblings = point.dist.entry_points.select(group=f"{GROUP}.sources") if point.dist else ()
    names = tuple(one.name for one in siblings if one.value == point.value)
    plugin = Plugin(name=point.name, package=package, disabled=disabled, source_names=names)
    try:
        return plugin if disabled else replace(plugin, target=f"{point.module}:{point.attr or ''}")
    except Exception as error:
        return plugin.failed(error)


def _loaded(plugin: Plugin, given: Given) -> Plugin:
    try:
        return load(plugin, given) if plugin.target else plugin
    except (UsersMistake, KeyboardInterrupt):
        raise
    except BaseException as error:
        return plugin.failed(error)


def _loaded_in_time(listed: Sequence[Plugin], given: Given) -> list[Plugin]:
    """They take turns, and overlap only when one is slow."""
    deadline = time.monotonic() + _LOAD_SECONDS
    threads = DaemonThreads("gpucollect-import", len(listed))
    calls: dict[int, Future[Plugin]] = {}
    for position, plugin in enumerate(listed):
        if not plugin.is_built_in:
            calls[position] = threads.submit(partial(_loaded, plugin, given))
            wait([calls[position]], min(_TURN_SECONDS, (deadline - time.monotonic()) / 2))
    loaded = [_loaded(plugin, given) if plugin.is_built_in else plugin for plugin in listed]
    wait(calls.values(), deadline - time.monotonic())
    threads.close()
    late = TimeoutError(f"it did not load within {_LOAD_SECONDS:g} s")
    for position, call in calls.items():
        loaded[position] = call.result() if call.done() else listed[position].failed(late)
        # Python lets only the main thread set a signal's handler or get an event loop unasked.
        if "thread" in (loaded[position].error or ""):
            with redirect_stdout(sys.stderr):
                loaded[position] = _loaded(listed[position], given)
    return loaded


def _distribution(point: EntryPoint) -> tuple[str, str]:
    try:
        assert point.dist is not None
        return str(point.dist.name), str(point.dist.version)
    except Exception:  # A half-removed package can keep its entry points and lose its metadata.
        return "unknown", ""


def _load_order(point: EntryPoint) -> tuple[bool, str, str]:
    # The first to claim a name keeps it, so a newly installed package cannot displace a built-in.
    package = _distribution(point)[0]
    return package != GROUP, package, point.name


def _admit(plugin: Plugin, earlier: Sequence[Plugin], reserved: Collection[str]) -> Plugin:
    """The plugin less what is unsound or taken. With nothing left of it, it has failed."""
    problems: list[str] = []
    others = [spec for other in earlier for spec in other.sources]
    taken = {*reserved, *(owner.name for owner in (*earlier, plugin) if owner.settings)}
    taken |= {output.name for other in earlier for output in other.outputs}
    sources: list[SourceSpec] = []
    for offered in plugin.sources:
        families = [checks.family_of(m) for spec in (*others, *sources) for m in spec.metrics]
        try:
            spec = checks.without_bad_metrics(offered, families, problems)
            if spec.name in taken:
                raise ValueError(f"the source name {spec.name!r} is already taken")
            checks.check_sources([*others, *sources, spec])
        except ValueError as error:
            problems.append(str(error))
        else:
            sources.append(spec)
    if plugin.settings and any(spec.name == plugin.name for spec in others):
        raise ValueError(f"its settings would share their flags with source {plugin.name!r}")
    schemas = _sound_schemas(plugin.schemas, earlier, problems)
    taken |= {spec.name for spec in (*others, *sources)}
    outputs = _sound_outputs(plugin.outputs, taken, problems)
    if problems and not (sources or schemas or outputs):
        raise ValueError("; ".join(problems))
    warnings = tuple(map(one_line, problems))
    return replace(
        plugin, sources=tuple(sources), schemas=schemas, outputs=outputs, warnings=warnings
    )


def _sound_outputs(
    offered: Iterable[OutputSpec], taken: Collection[str], problems: list[str]
) -> tuple[OutputSpec, ...]:
    kept: dict[str, OutputSpec] = {}
    for spec in offered:
        try:
            checks.check_output(spec)
            if spec.name in (*taken, *kept):
                raise ValueError(f"the output name {spec.name!r} is already taken")
        except ValueError as error:
            problems.append(str(error))
        else:
            kept[spec.name] = spec
    return tuple(kept.values())


def _sound_schemas(
    offered: Iterable[Schema], earlier: Sequence[Plugin], problems: list[str]
) -> tuple[Schema, ...]:
    taken = {"native", *(schema.name for other in earlier for schema in other.schemas)}
    kept = []
    for schema in offered:
        try:
            checks.check_schema(schema)
            if schema.name in taken:
                raise ValueError(f"the schema name {schema.name!r} is already taken")
        except ValueError as error:
            problems.append(str(error))
        else:
            taken.add(schema.name)
            kept.append(schema)
    return tuple(kept)


def unloaded_names(
    plugins: Collection[Plugin], mentioned: Collection[str], *, warn: bool = False
) -> set[str]:
    """The names of the plugins that are disabled or broken, and of their sources.

    Settings for these are no mistake. Where such a plugin's package declares no source names, any
    `mentioned` name may be one, unless it looks like a slip of a name that is known.
    """
    loaded = {*checks.RESERVED_NAMES, *(o.name for p in plugins for o in p.configurables)}
    absent = [plugin for plugin in plugins if plugin.disabled or plugin.error]
    lacking = absent + [plugin for plugin in plugins if plugin.warnings]
    names = {name for plugin in lacking for name in plugin.source_names}
    if not all(plugin.source_names for plugin in lacking):
        names |= {name for name in mentioned if not get_close_matches(name, loaded, cutoff=0.8)}
    own = {plugin.name for plugin in absent}
    for name in sorted(names.intersection(mentioned) - own - loaded) if warn else ():
        log.warning("settings for %r are ignored: no loaded plugin has that source", name)
    return (names | own) - loaded


def select_sources(
    plugins: Sequence[Plugin], only: Collection[str] | None, disable: Collection[str]
) -> list[SourceSpec]:
    """The sources to run. A name that nothing installed has is a `ValueError`."""
    specs = [spec for plugin in plugins for spec in plugin.sources]
    mentioned = (*(only or ()), *disable)
    failed = any(plugin.error or plugin.warnings for plugin in plugins)
    names = {spec.name for spec in specs} | unloaded_names(plugins, mentioned if failed else ())
    names |= {output.name for p in plugins for output in p.outputs if output.name in disable}
    for name in mentioned:
        if name not in names:
            raise ValueError(unknown_name("source", name, names))
    return [s for s in specs if s.name not in disable and (only is None or s.name in only)]


def settings_in_use(
    settings: Mapping[str, object], plugins: Collection[Plugin], chosen: Iterable[SourceSpec]
) -> dict[str, object]:
    """Leave out the plugins' own settings, and those of installed sources that will not run."""
    idle = {owner.name for plugin in plugins for owner in plugin.configurables}
    idle |= unloaded_names(plugins, settings, warn=True)
    idle -= {spec.name for spec in chosen}
    return {name: values for name, values in settings.items() if name not in idle}


def warn_of_failures(plugins: Iterable[Plugin]) -> None:
    for plugin in plugins:
        if plugin.error:
            log.warning("plugin %s (%s) failed: %s", plugin.name, plugin.package, plugin.error)
        for warning in plugin.warnings:
            log.warning("plugin %s (%s): %s", plugin.name, plugin.package, warning)
