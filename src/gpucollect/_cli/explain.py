"""`gpucollect explain`: how a figure was reached, or why it is missing."""

import pwd
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import click
from msgspec.structs import replace

from gpucollect._cli.options import CollectingCommand
from gpucollect._cli.setup import Setup
from gpucollect._cli.table_sources import TIMEOUT, TableSources
from gpucollect._cli.tables import warn
from gpucollect._io.log import log
from gpucollect._kube.api.kubeconfig import NoKubeconfig
from gpucollect._kube.objects import Pod
from gpucollect._kube.scheduler.demand import ResourceChoice
from gpucollect._kube.scheduler.requests import concerns
from gpucollect._kube.scheduler.waiting import pending_pods, wait_of
from gpucollect._model.problems import Problem
from gpucollect._model.snapshot import Snapshot
from gpucollect._model.waiting import Wait
from gpucollect._runtime.collector import Collector
from gpucollect._text import describe, one_line
from gpucollect._upstream.records import UpstreamError
from gpucollect._views.explain import BLANK, Line, NotFound, node_page, problems, target_page
from gpucollect._views.waiting import waiting_page

_HEADING_WIDTH = 13
_SECOND_LOOK_SECONDS = 0.7


# It takes the flags of `serve`, so that an exporter's can be pasted as they are.
@click.command(cls=CollectingCommand, serving=True)
@click.argument("target", required=False, metavar="[NAMESPACE/POD | JOB | DEVICE]")
def explain(setup: Setup, target: str | None) -> None:
    """Show how figures were reached, what ails a card, or why a pod is Pending.

    Give it the flags that the exporter has, or --exporter URL to ask the one that is running,
    which also knows of earlier faults. With no argument it checks the whole node.
    """
    log.disabled = True  # The page says all that the log would.
    name = (target or "").strip()
    is_remote = bool(setup.typed.get("--agents.url")) and not setup.options.cluster
    is_one_look = not (is_remote or setup.is_demo or setup.options.cluster)
    if is_one_look and _is_a_user(name):  # `top` shows users without being asked.
        setup.options = replace(setup.options, host_users=True)
    snapshots = _asked(setup) if is_remote else [_collected(setup)]
    page_of = partial(target_page, target=name) if name else node_page
    pages, failures = [], []
    for snapshot in snapshots:
        try:
            pages.append([*page_of(snapshot, is_one_look=is_one_look)])
        except NotFound as error:
            failures.append(str(error))
    if not pages and (wait := _wait_of(setup, name)):
        warn(*wait.warnings)
        pages.append([*waiting_page(wait)])
    if not pages:
        # One of these may be why it is not known.
        if found := [problem for snapshot in snapshots for problem in snapshot.problems]:
            _print(problems(found))
        cause = failures[0] if len(failures) == 1 else f"none of the exporters knows {name!r}"
        raise click.ClickException(cause)
    _print([line for page in pages for line in (BLANK, *page)][1:])


def _is_a_user(name: str) -> bool:
    try:
        return name.startswith("user/") or bool(pwd.getpwnam(name))
    except (KeyError, ValueError):
        return False


def _asked(setup: Setup) -> list[Snapshot]:
    """An exporter that does not answer costs only itself."""
    # This loads the HTTP client, which a look at this node can do without.
    from gpucollect._cli.running_exporter import snapshot_at

    settings, snapshots, failures = TableSources(setup).agents, [], []
    timeout = setup.options.timeout.total_seconds() if setup.options.timeout else TIMEOUT
    for url in filter(None, settings.url):
        try:
            snapshots.append(snapshot_at(url, settings, timeout))
        except UpstreamError as error:
            failures.append(str(error))
    if not snapshots:
        raise click.ClickException("; ".join(failures) or "--exporter needs a URL")
    warn(*failures)
    return snapshots


def _collected(setup: Setup) -> Snapshot:
    with setup.collector(unnamed="demo" if setup.is_demo else None) as collector:
        snapshot = _settled_snapshot(collector)
    failures = (
        Problem(code="plugin-failed", message=f"plugin {p.name} failed: {p.error}", subject=p.name)
        for p in setup.plugins
        if p.error
    )
    return replace(snapshot, problems=(*snapshot.problems, *failures))


def _wait_of(setup: Setup, name: str) -> Wait | None:
    """A pod without a node is in no snapshot, so the cluster is listed as for the tables."""
    sources, (namespace, _, pod_name) = TableSources(setup), name.rpartition("/")
    is_a_pods = namespace not in ("", "job", "card", "user") and "/" not in namespace
    if not (is_a_pods or sources.names_a_cluster or setup.is_demo):
        return None
    choice = ResourceChoice(sources.vendors, ())

    def is_wanted(pod: Pod) -> bool:
        return pod.metadata.name == pod_name or concerns(pod, choice.may_show)

    with suppress(AttributeError, OSError):  # The collection has read what -f - gave.
        sys.stdin.seek(0)
    try:
        contents = sources.objects([namespace] if is_a_pods else [], is_wanted, try_all=True)
    except NoKubeconfig:
        return None
    except (OSError, RuntimeError, ValueError) as error:
        warn(f"cannot tell whether it is a Pending pod: {describe(error)}")
        return None
    pods = pending_pods(contents, name)
    if len(pods) > 1:
        example = pods[0].full_name
        raise click.UsageError(f"several Pending pods have that name; give one as {example}")
    if not pods and name in contents.pods and not setup.options.cluster:
        home = contents.pods[name].spec.node_name
        if home and home != setup.options.node_name:
            warn(f"{name} is on node {home}: give --exporter with its agent, or --cluster")
    return wait_of(pods[0], contents, sources.vendors) if pods else None


def _settled_snapshot(collector: Collector) -> Snapshot:
    """A partition's utilization takes two collections, and a refused watch follows a good list."""
    snapshot = collector.snapshot()
    partitions = (partition for device in snapshot.devices for partition in device.partitions)
    is_watching = any(s.name == "kubernetes" and s.state != "inactive" for s in snapshot.sources)
    if is_watching or any(partition.utilization_ratio is None for partition in partitions):
        time.sleep(_SECOND_LOOK_SECONDS)
        return collector.snapshot()
    return snapshot


def _print(lines: Iterable[Line]) -> None:
    for depth, heading, text in lines:
        width = len(heading) + 1 if heading.endswith(":") else _HEADING_WIDTH if heading else 0
        click.echo(f"{'  ' * depth}{heading:<{width}}{one_line(text, longest=2000)}")
