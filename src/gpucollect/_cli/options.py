"""A command whose flags depend on the plugins that are installed."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import click

from gpucollect._cli.config import GROUPS, Tables, build_options, load_config
from gpucollect._cli.setup import Setup, gather, usage_errors
from gpucollect._plugins.discovery import discover, unloaded_names
from gpucollect._plugins.loading import Plugin
from gpucollect._plugins.settings import Setting, settings_of

SHORT_FLAGS = {
    "--agents.url": "--exporter",
    "--agents.prometheus-url": "--prometheus",
    "--demo.enabled": "--demo",
    "--history.file": "--history",
    "--kubernetes.files": "-f",
    "--kubernetes.kubeconfig": "--kubeconfig",
    "--kubernetes.context": "--context",
    "--kubernetes.in-cluster": "--in-cluster",
}
_DOTTED_FLAG = re.compile(r"--(?:no-)?([\w-]+)\.")
_METAVARS = {"url": "URL", "age": "DURATION", "path": "PATH"} | dict.fromkeys(
    ("file", "files", "kubeconfig", "mapping"), "FILE"
)
_CORE = [setting for group in GROUPS for setting in settings_of(group).values()]
_OF_SERVE = {
    *("--web.listen-address", "--web.config-file"),
    *("--cache-seconds", "--interval", "--restart-dir", "--history.file"),
}
_COMMON = {*(setting.flag for setting in _CORE), *SHORT_FLAGS, "--kubelet.socket"}


class CollectingCommand(click.Command):
    """Adds the core's options and every source's, and hands them to its callback as `setup`.

    `serving` also accepts the flags that only `serve` acts on. `--help` shows those in `listed`.
    """

    def __init__(
        self, *, serving: bool = False, listed: Iterable[str] | None = None, **arguments: Any
    ) -> None:
        super().__init__(**arguments)
        self._is_serving = serving
        self._core = [setting for setting in _CORE if serving or setting.flag not in _OF_SERVE]
        usual = _COMMON if self.name == "serve" else _COMMON - _OF_SERVE
        self._listed = usual if listed is None else set(listed)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # --config and --disable decide which plugins are imported, and so which other flags exist.
        with usage_errors():
            paths = _values_of("--config", args)
            config = load_config(paths[-1]) if paths else {}
            disabled = _values_of("--disable", args) or build_options(config)[0].disable
            given = partial(_own_settings, args=args, config=config)
            plugins = discover(disabled, given, is_guarded=True)
        owners = [owner for plugin in plugins for owner in plugin.configurables]
        offered = [setting for owner in owners for setting in settings_of(owner).values()]
        outputs = {output.name for plugin in plugins for output in plugin.outputs}
        acting = [one for one in offered if self._takes(one, outputs)]
        options = _options([*self._core, *acting])
        asked = [s for s in offered if s.source in args or f"--source={s.source}" in args]
        for option, setting in options.items():
            is_listed = setting in asked if asked else setting.flag in self._listed
            option.hidden = not (is_listed or "all" in args)
        names = ", ".join(dict.fromkeys(setting.source for setting in acting))
        self.epilog = f"`--help NAME` lists the options of one of these, or of `all`: {names}."
        text = "A TOML file of these settings. Flags and variables beat it."
        of_config = click.Option(["--config"], metavar="FILE", help=text, expose_value=False)
        ctx.obj = [*options, of_config, *_ignored_options(plugins, args)]
        rest = super().parse_args(ctx, args)
        ctx.params["setup"] = Setup(plugins, offered, _take_typed(options, ctx.params), config)
        return rest

    def _takes(self, setting: Setting, outputs: set[str]) -> bool:
        return self._is_serving or setting.source not in outputs or setting.flag in self._listed

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        own = super().get_params(ctx)
        return [*self.params, *(ctx.obj or ()), *own[len(self.params) :]]


def _own_settings(plugin: Plugin, args: list[str], config: Tables) -> Mapping[str, object]:
    """A plugin's settings decide which sources it has, so they are read before the other flags."""
    options = _options(settings_of(plugin).values())
    found = click.Command(None, params=list(options)).make_context(
        None, list(args), resilient_parsing=True, ignore_unknown_options=True
    )
    return gather(options.values(), _take_typed(options, found.params), config).get(plugin.name, {})


def _options(settings: Iterable[Setting]) -> dict[click.Option, Setting]:
    return {_option(f"setting_{number}", one): one for number, one in enumerate(settings)}


def _option(name: str, setting: Setting) -> click.Option:
    flag = setting.flag.replace("--web.config-file", "--web.config.file")  # As other exporters do.
    kind: dict[str, Any]
    if setting.is_switch:
        flag += f"/--no-{flag.removeprefix('--')}" if setting.source else ""
        kind = {"is_flag": True, "default": None}
    else:
        guess = "|".join(setting.choices) or _METAVARS.get(setting.name.split("_")[-1], "VALUE")
        kind = {"multiple": setting.is_list, "metavar": setting.metavar or guess}
    text = f"{setting.help} Repeatable." if setting.is_list else setting.help
    flags = filter(None, (SHORT_FLAGS.get(setting.flag), flag))
    return click.Option([name, *flags], help=text.strip(), **kind)


def _take_typed(
    options: Mapping[click.Option, Setting], params: dict[str, Any]
) -> list[tuple[Setting, object]]:
    values = [(setting, params.pop(option.name or "", None)) for option, setting in options.items()]
    return [(setting, value) for setting, value in values if value not in (None, ())]


def _values_of(flag: str, args: Sequence[str]) -> list[str]:
    values = []
    for argument, following in zip(args, [*args[1:], None], strict=False):
        if argument == flag and following is not None:
            values.append(following)
        elif argument.startswith(f"{flag}="):
            values.append(argument.partition("=")[2])
    return values


def _ignored_options(plugins: Sequence[Plugin], args: Sequence[str]) -> Iterator[click.Option]:
    """Accept the flags of a plugin that is disabled or broken, so that the rest still starts."""
    mentioned = [match[1] for match in map(_DOTTED_FLAG.match, args) if match]
    names = unloaded_names(plugins, mentioned, warn=True)
    prefixes = tuple(f"--{negation}{name}." for name in names for negation in ("", "no-"))
    flags = {argument.partition("=")[0] for argument in args if argument.startswith(prefixes)}
    flags |= {short for flag, short in SHORT_FLAGS.items() if flag.startswith(prefixes)}
    for flag in flags:
        yield click.Option(
            ["ignored", flag], is_flag=False, flag_value="", hidden=True, expose_value=False
        )
