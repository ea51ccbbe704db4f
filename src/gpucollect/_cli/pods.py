"""`gpucollect pods`: each pod's use, against what it asked for."""

from collections import defaultdict
from collections.abc import Sequence

import click
from msgspec.structs import asdict

from gpucollect._cli import tables
from gpucollect._cli.options import CollectingCommand
from gpucollect._cli.setup import Setup, usage_errors
from gpucollect._cli.table_sources import TableSources
from gpucollect._kube.api.kubeconfig import NoKubeconfig
from gpucollect._kube.objects import Pod
from gpucollect._kube.scheduler.demand import ResourceChoice
from gpucollect._kube.scheduler.pod_use import PodAccounts, total_of
from gpucollect._kube.scheduler.requests import concerns
from gpucollect._kube.selector import parse_selector
from gpucollect._ledger.report import Report
from gpucollect._model.tables import PodUse
from gpucollect._plugins.discovery import warn_of_failures
from gpucollect._views import pods as view
from gpucollect._views.levels import column_of, keys_of, label_cells, parse_levels
from gpucollect._views.table import Row, as_table, in_order, parse_order


@click.command(cls=CollectingCommand, listed=tables.LISTED)
@tables.table_options
@click.option("--containers", is_flag=True, help="A row for each container.")
@click.option("--idle", is_flag=True, help="Only holders known to use no compute, largest first.")
@click.option(
    "-l", "--selector", default="", metavar="SELECTOR", help="Only pods with these labels."
)
@click.option(
    "-g",
    "--group-by",
    multiple=True,
    metavar="LEVELS",
    help="Add the pods up by any of namespace, workload, node and label:KEY.",
)
def pods(
    setup: Setup,
    output: str,
    namespaces: tuple[str, ...],
    label_columns: tuple[str, ...],
    sort: str,
    containers: bool,
    idle: bool,
    selector: str,
    group_by: tuple[str, ...],
) -> None:
    """Show each pod's use of accelerators, against what it holds.

    Use comes from --prometheus or --exporter. Without them it is n/a.
    """
    tables.check_flags(setup, refused=["--host-users"], ignored=tables.OF_METRICS)
    with usage_errors("--group-by"):
        levels = parse_levels(tables.split(group_by), view.LEVELS)
        if levels and containers:
            raise ValueError("it adds up pods, so leave out --containers")
    labels = tables.label_levels(setup, label_columns)
    names = list(dict.fromkeys(k for level in (*levels, *labels) for k in keys_of(level)))
    held, idle_for = ([view.HELD], [view.IDLE]) if idle else ([], [])
    if levels:
        columns = [*map(column_of, names), view.COUNT, view.HELD, *idle_for, *view.FIGURES]
        keys = [*names, "pods", *(key for key in view.KEYS if key not in view.NAMES)]
    else:
        shown = (key for key in view.NAMES[:4] if containers or key != "container")
        columns = [*map(column_of, shown), *held, *idle_for, *view.FIGURES, *map(column_of, labels)]
        keys = [*view.KEYS, *labels]
    with usage_errors("--sort"):
        orders = parse_order(sort, [*columns, view.HELD, view.IDLE], keys, (*view.NUMBERS, "idle"))
    with usage_errors("--selector"):
        selects = parse_selector(selector)
    chosen, node = tables.split(namespaces), setup.typed.get("--node-name")
    found = _gathered(setup, chosen, needs_labels=bool(selector))
    kept = (p for p in found.pods if selects(p.metadata.labels))
    all_uses = found.rows((p for p in kept if not chosen or p.namespace in chosen), containers)
    uses = [use for use in all_uses if (use.idle or not idle) and node in (None, use.node)]
    rows = _totals(uses, names) if levels else [_row(use, names) for use in uses]
    rows = in_order(rows, orders or (view.LARGEST_FIRST if idle else []), lambda row: row)
    tables.warn(*found.warnings)
    if output != "table":
        tables.print_rows(output, rows, keys)
    elif not rows:
        none = "no holder is known to be idle" if idle else "no pod holds or uses an accelerator"
        filters = {"on node": node, "in namespace": ", ".join(chosen), "with the labels": selector}
        tables.warn(" ".join([none, *(f"{words} {own}" for words, own in filters.items() if own)]))
    else:
        tables.print_lines(as_table(rows, columns))
        if any("fallback" in row["method"] for row in rows):
            tables.print_lines([view.FOOTNOTE])


def _row(use: PodUse, names: Sequence[str]) -> Row:
    return asdict(use) | label_cells(use.labels, names)


def _totals(uses: Sequence[PodUse], names: Sequence[str]) -> list[Row]:
    groups: dict[tuple[str, ...], list[PodUse]] = defaultdict(list)
    for use in uses:
        row = _row(use, names)
        groups[tuple(row[name] or "" for name in names)].append(use)
    return [{**_row(total_of(own), names), "pods": len(own)} for _, own in sorted(groups.items())]


def _gathered(setup: Setup, namespaces: list[str], *, needs_labels: bool) -> PodAccounts:
    sources, contents = TableSources(setup), None

    def list_objects(reports: list[Report]) -> list[Report]:
        """Of the pods that ask for no device, only those that a source names are kept."""
        nonlocal contents
        named = {row.tenant.pod for one in reports for row in one.reading.usage}
        named |= {held.tenant.pod for one in reports for held in one.reading.allocations or ()}

        def is_wanted(pod: Pod) -> bool:
            is_named = pod.metadata.name in named or pod.metadata.uid in named
            return is_named or concerns(pod, ResourceChoice(sources.vendors, ()).may_show)

        try:
            contents = sources.objects(namespaces, is_wanted, try_all=False)
        except NoKubeconfig:
            if needs_labels or sources.names_a_cluster or not (sources.is_remote or named):
                raise
            tables.warn("requests are n/a: there is no kubeconfig, and no -f")
        listed = [sources.report_of(contents)] if contents and not setup.is_demo else []
        for report in (*reports, *listed):
            tables.warn(*report.reading.warnings)
            if report.active and report.reading.error:
                tables.warn(f"source {report.spec.name} is down: {report.reading.error}")
            if report.reading.devices and not (report.spec.cluster or setup.options.node_name):
                tables.warn(f"source {report.spec.name} reads one node: give --node-name")
        if not (sources.is_remote or any(r.reading.devices or r.reading.usage for r in reports)):
            tables.warn("use is n/a: give --prometheus URL or --exporter URL")
        return listed

    warn_of_failures(setup.plugins)
    with sources.collector() as collector:
        snapshot = collector.snapshot_with(list_objects)
    return PodAccounts(contents, snapshot, sources.vendors)
