"""What `report` and `waste` share: their period, their prices and where they read."""

import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import click

from gpucollect._cli import tables
from gpucollect._cli.setup import Setup, usage_errors
from gpucollect._model.bill import Coverage
from gpucollect._model.lines import Period
from gpucollect._plugins.settings import build_settings
from gpucollect._plugins.specs import Context
from gpucollect._report.period import parse_moment, parse_period
from gpucollect._report.prices import Prices, load_prices
from gpucollect._report.sources import FromHistory, FromPrometheus, FromSimulation, Past
from gpucollect._sources import agents
from gpucollect._text import one_line
from gpucollect._views.report import heading
from gpucollect._views.table import Row, as_json

LISTED = "--agents.prometheus-url", "--agents.selector", "--history.file", "--demo.enabled"
_PLACES = {"--agents.prometheus-url", "--history.file", "--demo.enabled"}


def options(usual: str) -> Callable[[tables.Command], tables.Command]:
    dates = "such as 2026-11 or '2026-11-01 09:00 Europe/Berlin'. UTC unless it names a zone."
    each = (
        click.option("--since", metavar="DURATION", help=f"The period's length. Default: {usual}."),
        click.option("--from", "start", metavar="DATE", help=f"Its start, {dates}"),
        click.option("--to", "end", metavar="DATE", help="Its end, left out. Default: now."),
        click.option("--prices", metavar="FILE", help="Prices for card-hours and kWh, in TOML."),
        tables.output_option,
    )

    def decorate(command: tables.Command) -> tables.Command:
        for option in reversed(each):
            command = option(command)
        return command

    return decorate


def period_of(since: str | None, start: str | None, end: str | None, usual: str) -> Period:
    now = datetime.now(UTC)
    with usage_errors():
        period = parse_period(since, start, end, now, usual)
    if end is not None and parse_moment(end, now, period.start.tzinfo or UTC) > now:
        tables.warn(f"--to {end} is still to come, so this goes only as far as now")
    return period


def prices_of(setup: Setup, path: str | None) -> Prices | None:
    if path is None:
        return Prices(**_demo(setup).prices) if setup.is_demo else None
    with usage_errors("--prices"):
        return load_prices(path)


def _demo(setup: Setup) -> Any:
    demo = setup.specs["demo"]
    return demo.open(build_settings(demo, setup.given.get("demo", {}), Context()))


def source_of(setup: Setup, progress: Callable[[int, int], None]) -> Past | None:
    """A flag beats a config file, in which the history comes before Prometheus."""
    path = setup.given.get("history", {}).get("file")
    with usage_errors():
        remote = build_settings(agents.SOURCE, setup.given.get("agents", {}), Context())
    if path and ("--history.file" in setup.typed or "--agents.prometheus-url" not in setup.typed):
        return FromHistory(str(path))
    if remote.prometheus_url:
        return FromPrometheus(remote.prometheus_url, remote.selector, remote, progress)
    return None


def source_to_serve(setup: Setup) -> Past:
    """For `serve`, which has checked that it has one. A demo may keep a history of its own."""
    is_simulated = setup.is_demo and not setup.given.get("history", {}).get("file")
    real = None if is_simulated else source_of(setup, lambda done, days: None)
    return real or FromSimulation(_demo(setup).history)


def required_source(setup: Setup) -> Past:
    places = "--prometheus URL, --history FILE or --demo"
    if len(_PLACES & setup.typed.keys()) > 1:
        raise click.UsageError(f"give only one of {places}")
    others = [flag for flag in setup.typed.keys() - _PLACES if not flag.startswith("--agents.")]
    tables.check_flags(setup, refused=("--agents.url", *others), advice=f"it reads {places}")
    if setup.typed.keys() & _PLACES - {"--agents.prometheus-url"}:
        tables.check_flags(setup, refused=["--agents.*"], advice="it is for --prometheus")
    if setup.is_demo and not _PLACES - {"--demo.enabled"} & setup.typed.keys():
        return FromSimulation(_demo(setup).history)
    if source := source_of(setup, _show_progress):
        return source
    raise click.UsageError(f"there is nothing to read: give {places}")


def _show_progress(done: int, days: int) -> None:
    if sys.stderr.isatty():
        text = f"reading day {done + 1} of {days}" if done < days else " " * 30
        # The cursor goes back, so that an error's longer line is written over this one.
        click.echo(f"{text}\r", err=True, nl=False)


def show(
    output: str,
    title: str,
    period: Period,
    coverage: Coverage,
    *,
    table: Iterable[str],
    notes: Iterable[str],
    rows: Iterable[Row],
    keys: Sequence[str],
    about: Row,
) -> None:
    """JSON and CSV have their heading and notes on standard error."""
    title, notes = heading(title, period), [one_line(note) for note in notes]
    if not coverage.cards:
        where = "check the period, and that an exporter (0.4.0 or later) ran for a minute of it"
        raise click.ClickException(f"{heading('no card was seen', period)}; {where}")
    if output == "table":
        tables.print_lines([title, "", *table, "", *notes])
        return
    if output == "json":
        tables.write(as_json(rows, about))
    else:
        tables.print_rows(output, rows, keys)
    tables.warn(title, *notes)
