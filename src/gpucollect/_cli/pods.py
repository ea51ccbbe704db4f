"""`gpucollect pods`: each pod's use, against what it asked for."""

from typing import TYPE_CHECKING

import click

from gpucollect._cli import tables
from gpucollect._cli.setup import Setup, usage_errors

if TYPE_CHECKING:
    from gpucollect._views.pods import Pods


@click.command(cls=tables.TableCommand)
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
    from gpucollect._kube.selector import parse_selector
    from gpucollect._views import pods as view
    from gpucollect._views.table import as_table, in_order, parse_order

    with usage_errors("--sort"):
        orders = (
            parse_order(sort, view.COLUMNS, view.KEYS, (*view.NUMBERS, "idle"))
            or view.LARGEST_FIRST * idle
        )
    with usage_errors("--selector"):
        selects = parse_selector(selector)
    chosen = tables.split(namespaces)
    found = _gathered(setup, chosen, needs_labels=bool(selector))
    shown = (
        p
        for p in found.pods()
        if selects(p.metadata.labels) and p.namespace in (chosen or [p.namespace])
    )
    rows = [row for row in found.rows(shown, by_container=containers) if row["idle"] or not idle]
    rows = in_order(rows, orders, lambda row: row)
    tables.warn(*found.warnings)
    if output != "table":
        tables.print_rows(output, rows, view.KEYS)
    elif not rows:
        tables.warn(
            "no holder is known to be idle" if idle else "no pod holds or uses an accelerator"
        )
    else:
        tables.print_lines(
            as_table(rows, [c for c in view.COLUMNS if containers or c.key != "container"])
        )
        if any("fallback" in row["method"] for row in rows):
            tables.print_lines(
                [f"{view.FALLBACK_MARK} fallback: the card could not be read, so 0 is no reading"]
            )


def _gathered(setup: Setup, namespaces: list[str], *, needs_labels: bool) -> "Pods":
    from gpucollect._cli.table_data import TableData
    from gpucollect._kube.api.kubeconfig import NoKubeconfig
    from gpucollect._kube.objects import Pod
    from gpucollect._kube.scheduler.requests import concerns
    from gpucollect._views.pods import Pods

    data = TableData(setup)
    use = data.use()
    users = {row.tenant.pod for row in use.usage}

    def is_wanted(pod: Pod) -> bool:
        is_user = pod.metadata.name in users or pod.metadata.uid in users
        return is_user or concerns(pod, data.catalogue.__getitem__)

    try:
        contents = data.objects(namespaces, is_wanted, try_all=False)
    except NoKubeconfig:
        if needs_labels or data.names_a_cluster or not data.is_remote:
            raise
        contents = None
        tables.warn("requests are n/a: there is no kubeconfig, and no -f")
    tables.warn(*use.warnings, *filter(None, [use.error]))
    if not (data.is_remote or data.is_demo):
        tables.warn("use is n/a: give --prometheus URL or --exporter URL")
    return Pods(contents, data.snapshot(use, contents), data.catalogue)
