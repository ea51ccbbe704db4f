"""`gpucollect allocations`: what is requested and what is free."""

import click

from gpucollect._cli import tables
from gpucollect._cli.options import CollectingCommand
from gpucollect._cli.setup import Setup, usage_errors
from gpucollect._cli.table_sources import TableSources
from gpucollect._kube.objects import Pod
from gpucollect._kube.scheduler.demand import Market, ResourceChoice
from gpucollect._kube.scheduler.requests import concerns
from gpucollect._kube.selector import parse_selector
from gpucollect._views import allocations as view
from gpucollect._views.table import as_table, in_order, parse_order


@click.command(cls=CollectingCommand, listed=tables.LISTED)
@tables.table_options
@click.option(
    "-r",
    "--resource",
    "resources",
    multiple=True,
    metavar="NAME",
    help="Narrow to the accelerator resources that contain NAME, or add another, such as cpu.",
)
@click.option(
    "-g",
    "--group-by",
    multiple=True,
    metavar="LEVELS",
    help="Of resource, node, namespace, pod. Default: resource,node, and in a table also pod.",
)
@click.option("-l", "--selector", metavar="SELECTOR", help="Only nodes with these labels.")
def allocations(
    setup: Setup,
    output: str,
    namespaces: tuple[str, ...],
    sort: str,
    resources: tuple[str, ...],
    group_by: tuple[str, ...],
    selector: str | None,
) -> None:
    """Show what is requested, allocatable and free, by resource, node and pod."""
    with usage_errors("--group-by"):
        default = ["node,pod" if output == "table" else "node"]
        levels = view.parse_levels(tables.split(group_by or default))
    with usage_errors("--sort"):
        orders = parse_order(sort, view.COLUMNS[1:], (*view.KEYS, "name"))
    with usage_errors("--selector"):
        selects = parse_selector(selector) if selector else None
    sources, chosen = TableSources(setup), tables.split(namespaces)
    choice = ResourceChoice(sources.vendors, tables.split(resources))

    def is_wanted(pod: Pod) -> bool:
        return choice.may_show("pods") or concerns(pod, choice.may_show)

    market = Market(sources.objects(chosen, is_wanted, try_all=True), choice)
    tree = view.tree(market.balances(chosen, selects), levels, orders)
    tables.warn(*market.warnings)
    if not (tree or resources or market.warnings):
        tables.warn("no accelerator resources found")
    if output != "table":
        rows = in_order(view.leaves(tree, len(levels)), orders, lambda row: row)
        tables.print_rows(output, rows, view.KEYS)
    elif tree:
        is_unicode = tables.can_print("├")
        marks = ("├─ ", "└─ ", "│  ", "   ") if is_unicode else ("|- ", "`- ", "|  ", "   ")
        tables.print_lines(as_table(view.drawn(tree, marks), view.COLUMNS))
