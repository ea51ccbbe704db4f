"""Write the files that are generated from the code. A test fails when one is stale."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import click
import griffe
import msgspec
import yaml

import api
import dashboards
import gpucollect
import rules
from gpucollect._cli import _gpucollect
from gpucollect._outputs.exposition import Exposition
from gpucollect._outputs.native import NATIVE
from gpucollect._outputs.web.routes import routes
from gpucollect._plugins.discovery import discover
from gpucollect._plugins.loading import Plugin
from gpucollect._plugins.settings import by_field_name, settings_of
from gpucollect._plugins.specs import API_VERSION, GROUP

_METRIC_TABLE = "| Metric | Type | Meaning |\n|---|---|---|\n"
_RULES_HEADING = "# `make reference` writes this file from tools/rules.py.\n"
_API_INTRODUCTION = """# API reference

`make reference` writes this page from the code. [Embedding](python.md) and
[Plugins](plugins.md) show it in use.

Records are frozen [msgspec](https://jcristharif.com/msgspec/) Structs, built with keywords.
`None` means unknown.
"""


def generated() -> dict[Path, str]:
    metrics_page = api.ROOT / "docs/metrics.md"
    rows = "".join(f"| `{m.name}` | {m.type} | {m.help} |\n" for m in _metrics())
    return {
        api.ROOT / "docs/api.md": "\n".join(_api_page()).rstrip() + "\n",
        metrics_page: metrics_page.read_text().partition(_METRIC_TABLE)[0] + _METRIC_TABLE + rows,
        api.ROOT / "public-surface.txt": "\n".join(_surface()) + "\n",
        api.ROOT / "src/gpucollect/snapshot.schema.json": _snapshot_schema(),
        **_deployment_files(),
    }


def _deployment_files() -> dict[Path, str]:
    """Helm reads nothing outside a chart's folder, so the chart gets copies."""
    deploy = api.ROOT / "deploy"
    text = _RULES_HEADING + yaml.safe_dump({"groups": rules.groups()}, sort_keys=False, width=100)
    files = dict.fromkeys(
        (deploy / "prometheus/rules.yaml", deploy / "helm/files/rules.yaml"), text
    )
    for page in dashboards.all_pages():
        files[deploy / f"grafana/{page['uid']}.json"] = json.dumps(page, indent=1) + "\n"
        files[deploy / f"helm/files/{page['uid']}.json"] = json.dumps(page) + "\n"
    return files


def _built_in() -> list[Plugin]:
    return [plugin for plugin in discover() if plugin.is_built_in]


def _metrics() -> list[gpucollect.Metric]:
    own = (metric for plugin in _built_in() for spec in plugin.sources for metric in spec.metrics)
    return [*NATIVE.metrics, *own]


def _api_page() -> Iterator[str]:
    yield _API_INTRODUCTION
    yield "| Type | Is |\n|---|---|"
    model = (api.ROOT / "src/gpucollect/_model/records.py").read_text()
    for name, meaning in re.findall(r"^(\w+) = ((?:Annotated|Literal).*)$", model, re.MULTILINE):
        yield f"| `{name}` | `{meaning}` |"
    for module, members in api.exported():
        yield f"\n## `{module.path}`\n\n{api.text_of(module)}"
        for name, item in members.items():
            yield f"\n### `{module.path}.{name}`"
            yield from _described(name, item)


def _described(name: str, item: griffe.Object) -> Iterator[str]:
    if (signature := api.signature(name, item)) != name:
        yield f"\n```text\n{signature}\n```"
    if text := api.text_of(item):
        yield f"\n{text}"
    fields, methods = api.members_of(item)
    if fields:
        yield "\n| Field | Type | Default | Meaning |\n|---|---|---|---|"
    for field in fields:
        (kind, description), default = api.type_of(field), api.default_of(field)
        cells = (f"`{field.name}`", f"`{kind}`", f"`{default}`" if default else "")
        meaning = " ".join((api.text_of(field) or description).split())
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in (*cells, meaning)) + " |"
    for method in methods:
        if not method.name.startswith("_"):
            yield f"\n`{api.signature(method.name, method)}`\n\n{api.text_of(method)}".rstrip()


# What these come to in a `SourceSpec` that is written with no type of settings.
_UNPARAMETERIZED = {
    "Callable[[Settings], Source]": "Callable[[Any], Source]",
    "type[Settings] | None": "type[Struct] | None",
}


def _surface() -> Iterator[str]:
    yield "# Everything that programs may rely on. `make reference` writes this file."
    yield "# A line that changes or goes away is a break, unless it only gains an optional part."
    for module, members in api.exported():
        for name, item in members.items():
            path = f"{module.path}.{name}"
            yield f"python {api.signature(path, item)}"
            fields, methods = api.members_of(item)
            for field in fields:
                default = f" = {value}" if (value := api.default_of(field)) else ""
                kind = api.type_of(field)[0]
                yield f"python {path}.{field.name}: {_UNPARAMETERIZED.get(kind, kind)}{default}"
            yield from (f"python {api.signature(f'{path}.{m.name}', m)}" for m in methods)
    yield f"plugin GPUCOLLECT_API = {API_VERSION}"
    hooks = griffe.load("gpucollect._plugins.specs.Hooks", search_paths=[api.ROOT / "src"])
    yield from (f"hook {api.signature(name, hook)}" for name, hook in hooks.functions.items())
    yield "plugin GPUCOLLECT_SETTINGS"
    yield f"plugin entry-point-group {GROUP}"
    yield f"plugin entry-point-group {GROUP}.sources"
    yield from (f"plugin settings-field {name}" for name in by_field_name(gpucollect.Context()))
    yield from _command_line()
    yield from _routes()
    yield from (f"metric {metric.name} {metric.type}" for metric in _metrics())
    for schema in (schema for plugin in _built_in() for schema in plugin.schemas):
        yield from (f"schema {schema.name} {m.name} {m.type}" for m in schema.metrics)


def _command_line() -> Iterator[str]:
    owners = (owner for plugin in _built_in() for owner in plugin.configurables)
    settings = {s.flag: s for owner in owners for s in settings_of(owner).values()}
    group = click.Context(_gpucollect, **_gpucollect.context_settings)
    for name in sorted(_gpucollect.list_commands(group)):
        command = _gpucollect.get_command(group, name)
        assert command is not None
        context = command.make_context(name, [], group, resilient_parsing=True)
        for parameter in command.get_params(context):
            flags = [*sorted(parameter.opts, key=len), *parameter.secondary_opts]
            # The sources' flags are listed once, below, unless they have a short form.
            if flags[0] not in settings:
                kind = parameter.type
                choices = f" {'|'.join(kind.choices)}" if isinstance(kind, click.Choice) else ""
                yield f"command {name} {' '.join(flags)}{choices}"
    yield from (f"setting {flag} {setting.variable}" for flag, setting in settings.items())


def _routes() -> Iterator[str]:
    served = routes("any", lambda: gpucollect.Snapshot(node="any", time=0), Exposition([]), 1)
    public = {path: route for path, route in served.items() if not path.startswith("/ui/")}
    yield from (f"route {path} {route.content_type}" for path, route in public.items())


def _snapshot_schema() -> str:
    schema = msgspec.json.schema(gpucollect.Snapshot)
    schema["$defs"]["Snapshot"]["required"].insert(0, "version")
    described = next(api.exported())[1]
    for name, definition in schema["$defs"].items():
        for field in api.members_of(described[name])[0]:
            if field.docstring and field.name in definition["properties"]:
                definition["properties"][field.name]["description"] = api.text_of(field)
    heading = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(heading | schema, indent=1, sort_keys=True) + "\n"


if __name__ == "__main__":
    for file, contents in generated().items():
        file.write_text(contents)
