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
from gpucollect._views.levels import column_of, parse_levels
from gpucollect._views.table import as_table, in_order, parse_order


@click.command(cls=CollectingCommand, listed=[f for f in tables.LISTED if "agents" not in f])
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
    help="Of node, card, namespace, workload, label:KEY, pod. Default: node, and in a table pod.",
)
@click.option("-l", "--selector", metavar="SELECTOR", help="Only nodes with these labels.")
def allocations(
    setup: Setup,
    output: str,
    namespaces: tuple[str, ...],
    label_columns: tuple[str, ...],
    sort: str,
    resources: tuple[str, ...],
    group_by: tuple[str, ...],
    selector: str | None,
) -> None:
    """Show what is requested, allocatable and free, by resource, node and pod."""
    # It reads only Kubernetes objects, so no other source's flag can act.
    others = tables.flags_of_sources(setup, but=("kubernetes", "demo"))
    idle = *others, *tables.OF_METRICS, "--path.*", "--source", "--timeout"
    tables.check_flags(setup, refused=["--host-users"], ignored=idle)
    with usage_errors("--group-by"):
        default = ["node,pod" if output == "table" else "node"]
        # Amounts of different resources cannot be added, so the resource always comes first.
        levels = parse_levels(["resource", *tables.split(group_by or default)], view.LEVELS)
        levels = view.with_nodes(levels)
    labels = tables.label_levels(setup, label_columns)
    columns, keys = [*view.COLUMNS, *map(column_of, labels)], view.keys_for((*levels, *labels))
    with usage_errors("--sort"):
        orders = parse_order(sort, columns[1:], (*keys, "name"))
    with usage_errors("--selector"):
        selects = parse_selector(selector) if selector else None
    sources, chosen = TableSources(setup), tables.split(namespaces)
    node = setup.typed.get("--node-name")
    choice = ResourceChoice(sources.vendors, tables.split(resources))

    def is_wanted(pod: Pod) -> bool:
        return choice.may_show("pods") or concerns(pod, choice.may_show)

    market = Market(sources.objects(chosen, is_wanted, try_all=True), choice)
    tree = view.tree(market.balances(chosen, selects, node), levels, labels, orders)
    tables.warn(*market.warnings)
    if not (tree or resources or market.warnings):
        tables.warn("no accelerator resources found")
    if output != "table":
        rows = in_order(view.leaves(tree, len(levels)), orders, lambda row: row)
        tables.print_rows(output, rows, keys)
    elif tree:
        is_unicode = tables.can_print("├")
        marks = ("├─ ", "└─ ", "│  ", "   ") if is_unicode else ("|- ", "`- ", "|  ", "   ")
        tables.print_lines(as_table(view.drawn(tree, marks), columns))
