"""`gpucollect waste`: what could be given back."""

import click
from msgspec.structs import asdict

from gpucollect._cli import past, tables
from gpucollect._cli.options import CollectingCommand
from gpucollect._cli.setup import Setup, usage_errors
from gpucollect._report.period import parse_duration
from gpucollect._report.waste import waste_of
from gpucollect._views import waste as view
from gpucollect._views.report import about

_USUAL_PERIOD = "7d"


@click.command(cls=CollectingCommand, listed=past.LISTED)
@click.option(
    "--idle-for", default="1h", metavar="DURATION", help="List holders idle this long. Default: 1h."
)
@click.option(
    "--min-history",
    default="24h",
    metavar="DURATION",
    help="Size only workloads seen over this long. Default: 24h.",
)
@past.options(_USUAL_PERIOD)
def waste(
    setup: Setup,
    idle_for: str,
    min_history: str,
    since: str | None,
    start: str | None,
    end: str | None,
    prices: str | None,
    output: str,
) -> None:
    """Rank idle holders and oversized workloads. It changes nothing."""
    with usage_errors("--idle-for"):
        idle_seconds = parse_duration(idle_for)
    with usage_errors("--min-history"):
        least_seconds = parse_duration(min_history)
    period, source = past.period_of(since, start, end, _USUAL_PERIOD), past.required_source(setup)
    lines = source.lines(period, peaks=True)
    found = waste_of(lines, period, past.prices_of(setup, prices), idle_seconds, least_seconds)
    tables.warn(*source.problems)
    past.show(
        output,
        "Simulated waste" if setup.is_demo else "Waste",
        period,
        found.coverage,
        table=view.table(found),
        notes=view.notes(found),
        rows=map(asdict, found.findings),
        keys=view.KEYS,
        about=about(period, found.coverage, found.currency),
    )
