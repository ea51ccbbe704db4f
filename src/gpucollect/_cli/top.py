"""`gpucollect top`: a live view of the cards."""

import os
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import click

from gpucollect._cli import tables
from gpucollect._cli.options import CollectingCommand
from gpucollect._cli.quiet import output_to_stderr
from gpucollect._cli.setup import Setup, seconds
from gpucollect._model.snapshot import Snapshot
from gpucollect._runtime.problem_log import log

_DEFAULT_INTERVAL = 2
_OPEN_SCREEN, _CLOSE_SCREEN = "\x1b[?1049h\x1b[?25l", "\x1b[?25h\x1b[?1049l"
_HOME, _CLEAR_REST = "\x1b[H", "\x1b[J"


@click.command(cls=CollectingCommand)
@tables.output_option
@click.option("--once", is_flag=True, help="Print once, as when the output is piped.")
@click.option(
    "--interval", metavar="SECONDS", help=f"Between refreshes. Default: {_DEFAULT_INTERVAL}."
)
def top(setup: Setup, output: str, once: bool, interval: str | None) -> None:
    """Watch this node's cards, or those behind --exporter or --prometheus. Ctrl-C ends it."""
    from gpucollect._views import top as view
    from gpucollect._views.overview import overview_of

    pause = max(seconds("interval", interval, _DEFAULT_INTERVAL), 0.1)
    is_terminal = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    has_colour = is_terminal and not os.environ.get("NO_COLOR")
    style = view.Style(
        marks="█▒·?" if tables.can_print("█▒·") else "#=.?",
        paint=lambda text, colour: click.style(text, fg=colour) if has_colour and text else text,
    )
    log.disabled = True  # The view says all that the log would.
    with _snapshots(setup) as take:
        if is_terminal and output == "table" and not once:
            _watch(lambda: list(view.lines(overview_of(take()), style)), pause)
            return
        overview = overview_of(take())
    failures = [f"{s.name}: {s.error}" for s in overview.sources if s.state == "down"]
    if failures and not overview.nodes:
        raise click.ClickException("; ".join(failures))
    if output == "table":
        tables.print_lines(view.lines(overview, style))
    else:
        tables.warn(*failures)
        tables.print_rows(output, view.rows(overview), view.KEYS)


@contextmanager
def _snapshots(setup: Setup) -> Iterator[Callable[[], Snapshot]]:
    from gpucollect._cli.table_data import TableData

    data = TableData(setup)
    if data.is_remote and not setup.is_cluster:
        if data.names_a_cluster:
            tables.warn("only the exporters are read; add --cluster to join Kubernetes objects")
        yield lambda: data.snapshot(data.use())
        return
    with setup.collector(unnamed="demo" if data.is_demo else None) as collector:

        def take() -> Snapshot:
            with output_to_stderr():
                return collector.snapshot()

        yield take


def _watch(draw: Callable[[], list[str]], pause: float) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    tables.write(_OPEN_SCREEN)
    try:
        with suppress(KeyboardInterrupt):
            while True:
                lines, height = draw(), max(shutil.get_terminal_size().lines, 2)
                if len(lines) > height:
                    lines[height - 1 :] = [
                        f"{len(lines) - height + 1} more lines; --once shows all"
                    ]
                tables.write(_HOME + _CLEAR_REST + "\n".join(lines))
                time.sleep(pause)
    finally:
        tables.write(_CLOSE_SCREEN)
