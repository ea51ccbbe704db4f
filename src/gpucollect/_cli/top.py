"""`gpucollect top`: a live view of the cards."""

import os
import shutil
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import click

from gpucollect._cli import tables
from gpucollect._cli.options import CollectingCommand
from gpucollect._cli.setup import Setup, usage_errors
from gpucollect._cli.table_sources import TableSources
from gpucollect._io.log import log
from gpucollect._plugins.settings import parse_seconds
from gpucollect._runtime.collector import Collector
from gpucollect._views import top as view

_OPEN_SCREEN, _CLOSE_SCREEN = "\x1b[?1049h\x1b[?25l", "\x1b[?25h\x1b[?1049l"
_HOME, _CLEAR_REST = "\x1b[H", "\x1b[J"


@click.command(cls=CollectingCommand)
@tables.output_option
@click.option("--once", is_flag=True, help="Print once, as when the output is piped.")
@click.option("--interval", metavar="SECONDS", default="2", help="Between refreshes. Default: 2.")
def top(setup: Setup, output: str, once: bool, interval: str) -> None:
    """Watch this node's cards, or those behind --exporter or --prometheus. Ctrl-C ends it."""
    with usage_errors("interval"):
        pause = max(parse_seconds(interval), 0.1)
    is_terminal = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    has_colour = is_terminal and not os.environ.get("NO_COLOR")
    style = view.Style(
        marks="█▒·?" if tables.can_print("█▒·") else "#=.?",
        paint=lambda text, colour: click.style(text, fg=colour) if has_colour and text else text,
    )
    log.disabled = True  # The view says all that the log would.
    with _collector(setup) as collector:
        if is_terminal and output == "table" and not once:
            _watch(lambda: list(view.lines(collector.snapshot(), style)), pause)
            return
        snapshot = collector.snapshot()
    failures = [f"{s.name}: {s.error}" for s in snapshot.sources if s.state == "down"]
    if failures and not snapshot.devices:
        raise click.ClickException("; ".join(failures))
    if output == "table":
        tables.print_lines(view.lines(snapshot, style))
    else:
        tables.warn(*failures)
        tables.print_rows(output, view.rows(snapshot), view.KEYS)


def _collector(setup: Setup) -> Collector:
    sources = TableSources(setup)
    if sources.is_remote and not setup.options.cluster:
        if sources.names_a_cluster:
            tables.warn("only the exporters are read; add --cluster to join Kubernetes objects")
        return sources.collector(only_exporters=True)
    return setup.collector(unnamed="demo" if setup.is_demo else None)


def _watch(draw: Callable[[], list[str]], pause: float) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    tables.write(_OPEN_SCREEN)
    try:
        with suppress(KeyboardInterrupt):
            while True:
                lines, height = draw(), max(shutil.get_terminal_size().lines, 2)
                if len(lines) > height:
                    hidden = len(lines) - height + 1
                    lines[height - 1 :] = [f"{hidden} more lines; --once shows all"]
                tables.write(_HOME + _CLEAR_REST + "\n".join(lines))
                time.sleep(pause)
    finally:
        tables.write(_CLOSE_SCREEN)
