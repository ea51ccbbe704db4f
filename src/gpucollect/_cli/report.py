"""`gpucollect report`: what each tenant held, used and cost over a period."""

import click

from gpucollect._cli import past, tables
from gpucollect._cli.options import CollectingCommand
from gpucollect._cli.setup import Setup, usage_errors
from gpucollect._report.bill import LEVELS, bill_of
from gpucollect._views import report as view
from gpucollect._views.levels import parse_levels

_USUAL_PERIOD = "30d"


@click.command(cls=CollectingCommand, listed=past.LISTED)
@click.option(
    "--by",
    multiple=True,
    metavar="LEVELS",
    help=f"Any of {', '.join(LEVELS)} and label:KEY. Default: namespace, or account and user.",
)
@past.options(_USUAL_PERIOD)
def report(
    setup: Setup,
    by: tuple[str, ...],
    since: str | None,
    start: str | None,
    end: str | None,
    prices: str | None,
    output: str,
) -> None:
    """Show each tenant's card-hours, energy and cost."""
    with usage_errors("--by"):
        levels = parse_levels(tables.split(by), LEVELS)
    period, source = past.period_of(since, start, end, _USUAL_PERIOD), past.required_source(setup)
    bill = bill_of(source.lines(period), period, levels, past.prices_of(setup, prices))
    tables.warn(*source.problems)
    past.show(
        output,
        "Simulated card-hours" if setup.is_demo else "Card-hours",
        period,
        bill.coverage,
        table=view.table(bill),
        notes=view.notes(bill),
        rows=view.rows_of(bill),
        keys=view.keys_of(bill),
        about=view.about_bill(bill),
    )
