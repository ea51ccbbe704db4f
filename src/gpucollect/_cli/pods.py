"""`gpucollect pods`: each pod's use, against what it asked for."""

import click
from msgspec.structs import asdict

from gpucollect._cli import tables
from gpucollect._cli.options import CollectingCommand
from gpucollect._cli.setup import Setup, usage_errors
from gpucollect._cli.table_sources import TableSources
from gpucollect._kube.api.kubeconfig import NoKubeconfig
from gpucollect._kube.objects import Pod
from gpucollect._kube.scheduler.demand import ResourceChoice
from gpucollect._kube.scheduler.pod_use import PodAccounts
from gpucollect._kube.scheduler.requests import concerns
from gpucollect._kube.selector import parse_selector
from gpucollect._ledger.report import Report
from gpucollect._plugins.discovery import warn_of_failures
from gpucollect._views import pods as view
from gpucollect._views.table import as_table, in_order, parse_order


@click.command(cls=CollectingCommand, listed=tables.LISTED)
@tables.table_options
@click.option("--containers", is_flag=True, help="A row for each container.")
@click.option("--idle", is_flag=True, help="Only holders known to use no compute, largest first.")
@click.option(
    "-l", "--selector", default="", metavar="SELECTOR", help="Only pods with these labels."
)
def pods(
    setup: Setup,
    output: str,
    namespaces: tuple[str, ...],
    sort: str,
    containers: bool,
    idle: bool,
    selector: str,
) -> None:
    """Show each pod's use of accelerators, against what it holds.

    Use comes from --prometheus or --exporter. Without them it is n/a.
    """
    with usage_errors("--sort"):
        orders = parse_order(sort, view.COLUMNS, view.KEYS, (*view.NUMBERS, "idle"))
    with usage_errors("--selector"):
        selects = parse_selector(selector)
    chosen = tables.split(namespaces)
    found = _gathered(setup, chosen, needs_labels=bool(selector))
    shown = (p for p in found.pods if selects(p.metadata.labels))
    uses = found.rows((p for p in shown if not chosen or p.namespace in chosen), containers)
    rows = [asdict(use) for use in uses if use.idle or not idle]
    rows = in_order(rows, orders or (view.LARGEST_FIRST if idle else []), lambda row: row)
    tables.warn(*found.warnings)
    if output != "table":
        tables.print_rows(output, rows, view.KEYS)
    elif not rows:
        tables.warn(
            "no holder is known to be idle" if idle else "no pod holds or uses an accelerator"
        )
    else:
        columns = [column for column in view.COLUMNS if containers or column.key != "container"]
        tables.print_lines(as_table(rows, columns))
        if any("fallback" in row["method"] for row in rows):
            tables.print_lines([view.FOOTNOTE])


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
