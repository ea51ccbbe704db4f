"""`gpucollect explain`: how a figure was reached, or why it is missing."""

import time
from collections.abc import Iterable

import click
from msgspec.structs import replace

from gpucollect._cli.options import CollectingCommand
from gpucollect._cli.setup import Setup
from gpucollect._io.log import log
from gpucollect._model.problems import Problem
from gpucollect._model.snapshot import Snapshot
from gpucollect._runtime.collector import Collector
from gpucollect._text import one_line
from gpucollect._views.explain import Line, NotFound, node_page, problems, target_page

_HEADING_WIDTH = 13
_SECOND_LOOK_SECONDS = 0.7


# It takes the flags of `serve`, so that an exporter's can be pasted as they are.
@click.command(cls=CollectingCommand, serving=True)
@click.argument("target", required=False, metavar="[NAMESPACE/POD | DEVICE]")
def explain(setup: Setup, target: str | None) -> None:
    """Show how figures were reached, or why they are missing and what to do.

    Give it the flags that the exporter has. With no argument it checks the whole node.
    """
    log.disabled = True  # The page says all that the log would.
    with setup.collector() as collector:
        snapshot = _settled_snapshot(collector)
    failures = (
        Problem(code="plugin-failed", message=f"plugin {p.name} failed: {p.error}", subject=p.name)
        for p in setup.plugins
        if p.error
    )
    snapshot = replace(snapshot, problems=(*snapshot.problems, *failures))
    try:
        name = (target or "").strip()
        _print(target_page(snapshot, name) if name else node_page(snapshot))
    except NotFound as error:
        if snapshot.problems:  # One of these may be why it is not known.
            _print(problems(snapshot.problems))
        raise click.ClickException(str(error)) from None


def _settled_snapshot(collector: Collector) -> Snapshot:
    """A partition's utilization takes two collections, and a refused watch follows a good list."""
    snapshot = collector.snapshot()
    partitions = (partition for device in snapshot.devices for partition in device.partitions)
    is_watching = any(s.name == "kubernetes" and s.state != "inactive" for s in snapshot.sources)
    if is_watching or any(partition.utilization_ratio is None for partition in partitions):
        time.sleep(_SECOND_LOOK_SECONDS)
        return collector.snapshot()
    return snapshot


def _print(lines: Iterable[Line]) -> None:
    for depth, heading, text in lines:
        width = len(heading) + 1 if heading.endswith(":") else _HEADING_WIDTH if heading else 0
        click.echo(f"{'  ' * depth}{heading:<{width}}{one_line(text, longest=2000)}")
