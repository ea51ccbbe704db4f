"""`gpucollect collect`: one collection."""

import time
from pathlib import Path

import click
import msgspec
from msgspec.structs import replace

from gpucollect._cli.options import CollectingCommand
from gpucollect._cli.setup import Setup, explain_if_idle
from gpucollect._io.files import write_atomically
from gpucollect._plugins.discovery import warn_of_failures


@click.command(cls=CollectingCommand)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["prometheus", "json"]),
    default="prometheus",
    help="Default: prometheus.",
)
@click.option("--output", metavar="FILE", default="-", help="Replace this file atomically.")
@click.option("--strict", is_flag=True, help="Exit 1 if a source is down or a plugin is broken.")
def collect(setup: Setup, output_format: str, output: str, strict: bool) -> None:
    """Collect once, to standard output or a file."""
    exposition = setup.exposition()
    with setup.collector() as collector:
        warn_of_failures(setup.plugins)
        deadline = time.monotonic() + collector.timeout
        # Counters that began anew with each run would only ever say 0.
        snapshot = replace(collector.snapshot(), account=None)
        explain_if_idle(snapshot.sources)
        if output_format == "json":
            data = msgspec.json.format(snapshot.to_json()) + b"\n"
        else:
            data = exposition.text(snapshot, deadline)

    if output == "-":
        click.echo(data, nl=False)
    else:
        try:
            write_atomically(Path(output), data)
        except OSError as error:
            raise click.ClickException(f"cannot write {output}: {error.strerror}") from None

    failed = [source.name for source in snapshot.sources if source.state == "down"]
    failed += [plugin.name for plugin in setup.plugins if plugin.error or plugin.warnings]
    if strict and failed:
        raise click.ClickException(f"--strict: not working: {', '.join(failed)}")
