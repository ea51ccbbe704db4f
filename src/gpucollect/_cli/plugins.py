"""`gpucollect plugins`: what is installed, and its state."""

from collections.abc import Collection, Iterator, Mapping

import click

from gpucollect._cli import tables
from gpucollect._cli.options import CollectingCommand
from gpucollect._cli.setup import Setup
from gpucollect._io.log import log
from gpucollect._model.snapshot import SourceStatus
from gpucollect._plugins.loading import Plugin
from gpucollect._text import one_line
from gpucollect._views.table import Column, as_table

_HEADINGS = ("PLUGIN", "PACKAGE", "PROVIDES", "STATE", "DETAIL")


@click.command(cls=CollectingCommand)
def plugins(setup: Setup) -> None:
    """List the installed plugins, and try each source once."""
    log.disabled = True  # The table says all that the log would.
    with setup.collector() as collector:
        statuses = {source.name: source for source in collector.snapshot().sources}
    rows = (
        dict(zip(_HEADINGS, map(one_line, (plugin.name, plugin.package, *cells)), strict=True))
        for plugin in setup.plugins
        for cells in _offers(plugin, statuses, setup.options.disable)
    )
    tables.print_lines(as_table(rows, [Column(heading, heading) for heading in _HEADINGS]))


def _offers(
    plugin: Plugin, statuses: Mapping[str, SourceStatus], disabled: Collection[str]
) -> Iterator[tuple[str, str, str]]:
    if plugin.error or plugin.disabled:
        yield "-", "failed" if plugin.error else "disabled", plugin.error or ""
    elif not (plugin.sources or plugin.schemas or plugin.outputs):
        yield "-", "inactive", "its hooks return nothing"
    for warning in plugin.warnings:
        yield "-", "failed", warning
    for spec in plugin.sources:
        if status := statuses.get(spec.name):
            details = filter(None, (status.error, *status.warnings))
            yield f"source {spec.name}", status.state, "; ".join(details)
        else:
            yield f"source {spec.name}", "disabled", ""
    for schema in plugin.schemas:
        yield f"schema {schema.name}", "available", f"use it with --schema {schema.name}"
    for output in plugin.outputs:
        if output.name in disabled:
            yield f"output {output.name}", "disabled", ""
        else:
            advice = f"see `gpucollect serve --help {output.name}`"
            yield f"output {output.name}", "available", advice
