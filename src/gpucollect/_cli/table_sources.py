"""Where the tables get their Kubernetes objects, and their figures of use."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from msgspec.structs import replace

from gpucollect._cli.setup import Setup, usage_errors
from gpucollect._cli.tables import Progress, warn
from gpucollect._kube.api.kubeconfig import NoKubeconfig
from gpucollect._kube.contents import Contents
from gpucollect._kube.files import Files
from gpucollect._kube.objects import Pod
from gpucollect._ledger.report import Report
from gpucollect._model.records import UNKNOWN_NODE
from gpucollect._plugins.settings import build_settings, context_for
from gpucollect._plugins.specs import SourceSpec
from gpucollect._runtime.readings import to_report
from gpucollect._runtime.worker.collector import CommandCollector
from gpucollect._sources import agents, kubernetes

TIMEOUT = 30.0
_DEMO_NODE = "demo"


class TableSources:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._kubernetes: kubernetes.Settings = self._settings(kubernetes.SOURCE)
        self._reader = kubernetes.reader_of(replace(self._kubernetes, node_name=None))
        self.vendors = self._reader.vendors
        self.names_a_cluster = kubernetes.names_a_cluster(self._kubernetes)
        self.agents: agents.Settings = self._settings(agents.SOURCE)
        names_exporters = self.agents.is_given
        self.is_remote = names_exporters and not setup.is_demo
        if setup.is_demo and (names_exporters or self.names_a_cluster):
            warn("--demo is given, so no cluster or exporter is read")

    def _settings(self, spec: SourceSpec) -> Any:
        setup = self._setup
        context = context_for([*setup.specs.values()], _DEMO_NODE, cluster=setup.options.cluster)
        with usage_errors():
            return build_settings(spec, setup.given.get(spec.name, {}), context)

    def collector(self, *, only_exporters: bool = False) -> CommandCollector:
        """Every source but `kubernetes`. One that reads cards runs only if a flag asks for it."""
        setup = self._setup
        if setup.is_demo:
            specs = [setup.specs["demo"]]
            place = {"node": _DEMO_NODE, "cluster": setup.options.cluster}
        else:
            others = [] if only_exporters else filter(self._is_wanted, setup.specs.values())
            specs = [agents.FOR_TABLES, *others]
            place = {"beside_node": setup.options.node_name or UNKNOWN_NODE, "cluster": True}
        # A node's config file may be reused here, so what does not concern the tables is let pass.
        names = {spec.name for spec in specs} | {one.name for one in setup.plugins if one.settings}
        given = {name: setup.given[name] for name in names & setup.given.keys()}
        return setup.collector_of(specs, given, TIMEOUT, **place)

    def _is_wanted(self, spec: SourceSpec) -> bool:
        options, name = self._setup.options, spec.name
        if name in ("agents", "kubernetes", *options.disable):
            return False
        if name in (*self._setup.flagged, *self._setup.typed.get("--source", ())):
            return True
        # A source that declares no role is taken at the word of its other fields.
        reads_cards = spec.role == "reader" if spec.role else spec.vendor or spec.host_pids
        return not reads_cards and name in (options.source or [name])

    def objects(
        self, namespaces: Sequence[str], is_wanted: Callable[[Pod], bool], *, try_all: bool
    ) -> Contents:
        if self._setup.is_demo:
            demo, contents = self._setup.specs["demo"], Contents()
            simulation: Any = demo.open(self._settings(demo))
            contents.add(simulation.objects(), "demo")
        elif self._kubernetes.files:
            contents = Files(self._kubernetes.files).contents()
            if contents.errors and not (contents.nodes or contents.pods):
                raise RuntimeError("; ".join(contents.errors))
        else:
            # These load the HTTP client, which `top` on a node can do without.
            from gpucollect._kube.api.client import Client
            from gpucollect._kube.api.inventory import Inventory

            try:
                access = kubernetes.access_of(self._kubernetes)
            except NoKubeconfig as error:
                raise NoKubeconfig(f"{error}; give --kubeconfig, -f or --demo") from None
            with closing(Client(access)) as client:
                inventory = Inventory(client, is_wanted, Progress())
                contents = inventory.contents(namespaces, try_all=try_all)
        warn(*contents.errors, *contents.warnings)
        return contents

    def report_of(self, contents: Contents) -> Report:
        """What the `kubernetes` source would say, from objects that were listed just once."""
        nodes = contents.nodes
        reading = self._reader.reading(nodes.values(), contents.pods.values(), contents.dra())
        # Without its node's register a template's share of a chip is not known, but an agent's is.
        held = tuple(
            one if one.compute_ratio or one.node in nodes else replace(one, tentative=True)
            for one in reading.allocations or ()
        )
        return to_report(kubernetes.SOURCE, replace(reading, allocations=held))
