"""`gpucollect jobs`: each batch job's use, against what it holds."""

import re

import click
from msgspec.structs import asdict

from gpucollect._cli import tables
from gpucollect._cli.card_source import CardSource
from gpucollect._cli.options import CollectingCommand
from gpucollect._cli.setup import Setup, usage_errors
from gpucollect._io.log import log
from gpucollect._ledger.job_use import job_uses
from gpucollect._text import some
from gpucollect._views import jobs as view
from gpucollect._views.table import Row, as_table, in_order, parse_order

_LISTED = "--agents.url", "--agents.prometheus-url", "--agents.selector", "--node-name"
_IDS = "job", "hpc_job"


@click.command(cls=CollectingCommand, listed=_LISTED)
@tables.output_option
@tables.sort_option
@click.option("--idle", is_flag=True, help="Only holders known to use no compute, largest first.")
@click.option("-u", "--user", "users", multiple=True, metavar="NAME", help="Only this user's.")
@click.option("--account", "accounts", multiple=True, metavar="NAME", help="Only this account's.")
def jobs(
    setup: Setup,
    output: str,
    sort: str,
    idle: bool,
    users: tuple[str, ...],
    accounts: tuple[str, ...],
) -> None:
    """Show each batch job's use of accelerators, against what it holds.

    It reads this node, or every node behind --prometheus or --exporter.
    """
    with usage_errors("--sort"):
        orders = parse_order(sort, view.IDLE_COLUMNS, view.KEYS, ["idle", "unseen_nodes"])
    log.disabled = True  # The warnings below say all that the log would.
    with CardSource(setup) as source:
        tables.check_flags(setup, refused=(*source.idle_flags, "--host-users"))
        snapshot = source.snapshot()
    warnings = (f"{one.name}: {text}" for one in snapshot.sources for text in one.warnings)
    tables.warn(*tables.failures_of(snapshot), *warnings)
    wanted = {"user": tables.split(users), "account": tables.split(accounts)}
    uses = [
        use
        for use in job_uses(snapshot)
        if all(not own or getattr(use, key) in own for key, own in wanted.items())
    ]
    if partly_seen := [use.job for use in uses if use.unseen_nodes]:
        result = "its figures are a part, and it is not called idle"
        tables.warn(f"not all nodes of job {some(partly_seen)} are seen, so {result}")
    rows = [source.named(asdict(use), "nodes") for use in uses if use.idle or not idle]
    rows = in_order(rows, orders or (view.LARGEST_FIRST if idle else []), _with_ids_as_numbers)
    if output != "table":
        tables.print_rows(output, rows, view.KEYS)
    elif rows:
        tables.print_lines(as_table(rows, view.IDLE_COLUMNS if idle else view.COLUMNS))
    else:
        none = "no such job" if users or accounts else "no job"
        tables.warn(f"{none} is known to be idle" if idle else f"{none} holds or uses a device")


def _with_ids_as_numbers(row: Row) -> Row:
    """So job 9 comes before job 10, and task 4_2 before 4_10."""
    padded = {key: re.sub(r"\d+", lambda found: found[0].zfill(20), row[key]) for key in _IDS}
    return {**row, **padded}
