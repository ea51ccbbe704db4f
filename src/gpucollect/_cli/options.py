"""A command whose flags depend on the plugins that are installed."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import click

from gpucollect._cli.config import Config, load_config
from gpucollect._cli.quiet import output_to_stderr
from gpucollect._cli.setup import (
    CLUSTER_TIMEOUT,
    Setup,
    gather_settings,
    settings_offered,
    usage_errors,
)
from gpucollect._plugins.discovery import discover, silent_names
from gpucollect._plugins.loading import Plugin
from gpucollect._plugins.settings import Setting, settings_of
from gpucollect._runtime.collector import DEFAULT_TIMEOUT, ignored_sources

_SHORT_FLAGS = {
    "--agents.url": ["--exporter"],
    "--agents.prometheus-url": ["--prometheus"],
    "--demo.enabled": ["--demo"],
    "--kubernetes.files": ["-f"],
    "--kubernetes.kubeconfig": ["--kubeconfig"],
    "--kubernetes.context": ["--context"],
    "--kubernetes.in-cluster": ["--in-cluster"],
}
_DOTTED_FLAG = re.compile(r"--(?:no-)?([\w-]+)\.")
_METAVARS = {"url": "URL", "age": "DURATION", "path": "PATH"} | dict.fromkeys(
    ("file", "files", "kubeconfig", "mapping"), "FILE"
)


def _shared_options() -> list[click.Option]:
    def option(flag: str, metavar: str, text: str, *, multiple: bool = False) -> click.Option:
        return click.Option([flag], metavar=metavar, help=text, multiple=multiple)

    return [
        option("--node-name", "NAME", "This node's name. Default: $NODE_NAME, else unknown."),
        click.Option(
            ["--cluster"], is_flag=True, help="Read every node through Kubernetes and Prometheus."
        ),
        option("--source", "NAME", "Use only this source. Repeatable.", multiple=True),
        option("--disable", "NAME", "Leave out a source or plugin. Repeatable.", multiple=True),
        option(
            "--schema", "NAME", "Metric names to use. Repeatable. Default: native.", multiple=True
        ),
        option(
            "--timeout",
            "SECONDS",
            f"Deadline of a collection. Default: {DEFAULT_TIMEOUT:g}; "
            f"{CLUSTER_TIMEOUT:g} with --cluster.",
        ),
        option(
            "--drop-metrics",
            "PATTERN",
            "Leave out these, as in gpucollect_nvidia_*. Repeatable.",
            multiple=True,
        ),
        click.Option(
            ["procfs", "--path.procfs"], metavar="DIR", help="The host's /proc. Default: /proc."
        ),
        option("--config", "FILE", "A TOML file of these settings. Flags and variables beat it."),
    ]


class CollectingCommand(click.Command):
    """Adds the shared options and every source's, and hands them to its callback as `setup`."""

    flags_in_help: tuple[str, ...] = ("--",)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # These two decide which plugins are imported, and so which other flags exist.
        paths = _values_of("--config", args)
        try:
            config = load_config(paths[-1]) if paths else Config()
        except ValueError as error:
            raise click.UsageError(str(error)) from None
        with output_to_stderr():
            plugins = _discover(args, config)
        settings = _numbered(settings_offered(plugins))
        shared, ignored = _shared_options(), list(_ignored_options(plugins, args))
        ctx.obj = [*shared, *(_option(*item) for item in settings.items()), *ignored]

        for option in ctx.obj:
            option.hidden = option.hidden or not option.opts[-1].startswith(self.flags_in_help)

        rest = super().parse_args(ctx, args)
        for option in ignored:
            ctx.params.pop(option.name or "", None)
        flags = {option.name or "": ctx.params.pop(option.name or "") for option in shared}
        ctx.params["setup"] = Setup(plugins, flags, _take_given(settings, ctx.params), config)
        return rest

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        own = super().get_params(ctx)
        return [*self.params, *(ctx.obj or ()), *own[len(self.params) :]]


def _discover(args: list[str], config: Config) -> list[Plugin]:
    def own_settings(plugin: Plugin) -> Mapping[str, object]:
        """They decide which sources it has, so they are read before the sources' flags exist."""
        settings = _numbered(settings_of(plugin).values())
        parser = click.Command(None, params=[_option(*item) for item in settings.items()])
        found = parser.make_context(
            None, list(args), resilient_parsing=True, ignore_unknown_options=True
        )
        given = _take_given(settings, found.params)
        return gather_settings(settings.values(), given, config).get(plugin.name, {})

    with usage_errors():
        return discover(_values_of("--disable", args) or config.names("disable"), own_settings)


def _numbered(settings: Iterable[Setting]) -> dict[str, Setting]:
    return {f"setting_{number}": setting for number, setting in enumerate(settings)}


def _take_given(
    settings: Mapping[str, Setting], params: dict[str, Any]
) -> list[tuple[Setting, object]]:
    values = [(setting, params.pop(name, None)) for name, setting in settings.items()]
    return [(setting, value) for setting, value in values if value not in (None, ())]


def _values_of(flag: str, args: Sequence[str]) -> list[str]:
    values = []
    for argument, following in zip(args, [*args[1:], None], strict=False):
        if argument == flag and following is not None:
            values.append(following)
        elif argument.startswith(f"{flag}="):
            values.append(argument.partition("=")[2])
    return values


def _option(name: str, setting: Setting) -> click.Option:
    flags = [*_SHORT_FLAGS.get(setting.flag, ()), setting.flag]
    kind: dict[str, Any]
    if setting.is_switch:
        flags[-1] += f"/--no-{setting.flag.removeprefix('--')}"
        kind = {"is_flag": True, "default": None}
    else:
        metavar = "|".join(setting.choices) or _METAVARS.get(setting.name.split("_")[-1], "VALUE")
        kind = {"multiple": setting.is_list, "metavar": metavar}
    text = f"{setting.help} Repeatable." if setting.is_list else setting.help
    return click.Option([name, *flags], help=text.strip(), **kind)


def _ignored_options(plugins: Sequence[Plugin], args: Sequence[str]) -> Iterator[click.Option]:
    """Accept the flags of a plugin that is disabled or broken, so that the rest still starts."""
    mentioned = [match[1] for match in map(_DOTTED_FLAG.match, args) if match]
    loaded = {owner.name for plugin in plugins for owner in plugin.configurables}
    names = (silent_names(plugins, ()) | ignored_sources(plugins, mentioned)) - loaded
    prefixes = tuple(f"--{negation}{name}." for name in names for negation in ("", "no-"))
    flags = {argument.partition("=")[0] for argument in args if argument.startswith(prefixes)}
    for flag, short in _SHORT_FLAGS.items():
        if flag.startswith(prefixes):
            flags.update(short)
    for number, flag in enumerate(flags):
        yield click.Option([f"ignored_{number}", flag], is_flag=False, flag_value="", hidden=True)
