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
from gpucollect._cli.card_source import CardSource
from gpucollect._cli.options import CollectingCommand
from gpucollect._cli.setup import Setup, usage_errors
from gpucollect._io.log import log
from gpucollect._model.snapshot import Snapshot
from gpucollect._plugins.settings import parse_seconds
from gpucollect._runtime.collector import DEFAULT_PROCFS
from gpucollect._runtime.processes.procfs import Procfs
from gpucollect._views import top as view

_OPEN_SCREEN, _CLOSE_SCREEN = "\x1b[?1049h\x1b[?25l", "\x1b[?25h\x1b[?1049l"
_HOME, _CLEAR_REST = "\x1b[H", "\x1b[J"
_WIDEST = 140


@click.command(cls=CollectingCommand)
@tables.output_option
@click.option("--once", is_flag=True, help="Print once, as when the output is piped.")
@click.option("--interval", metavar="SECONDS", help="Between refreshes. Default: 2.")
def top(setup: Setup, output: str, once: bool, interval: str | None) -> None:
    """Watch this node's cards, or those behind --exporter or --prometheus. Ctrl-C ends it."""
    with usage_errors("interval"):
        pause = max(parse_seconds("2" if interval is None else interval), 0.1)
    is_terminal = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    has_colour = is_terminal and not os.environ.get("NO_COLOR")
    style = view.Style(
        marks="█▒·?" if tables.can_print("█▒·") else "#=.?",
        paint=lambda text, colour: click.style(text, fg=colour) if has_colour and text else text,
    )
    log.disabled = True  # The view says all that the log would.
    source = CardSource(setup, host_users=True)
    tables.check_flags(setup, ignored=source.idle_flags)
    is_live = is_terminal and output == "table" and not once
    if interval and not is_live:
        tables.warn("--interval is ignored: it is for the live view in a terminal")
    procfs = Procfs(setup.path.procfs or DEFAULT_PROCFS, rootfs=setup.path.rootfs or "/")

    def lines(snapshot: Snapshot) -> list[str]:
        found = (p.pid for device in snapshot.devices for p in device.processes or () if p.cgroup)
        columns = shutil.get_terminal_size().columns if is_terminal else 0
        fitted = style._replace(width=min(max(columns, view.WIDTH), _WIDEST))
        return list(view.Screen(fitted, source.names, procfs.descriptions(found)).lines(snapshot))

    with source:
        if is_live:
            _watch(lambda: lines(source.snapshot()), pause)
            return
        snapshot = source.snapshot()
    failures = tables.failures_of(snapshot)
    if output == "table":
        tables.print_lines(lines(snapshot))
    else:
        tables.warn(*failures)
        tables.print_rows(output, (source.named(r, "node") for r in view.rows(snapshot)), view.KEYS)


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
