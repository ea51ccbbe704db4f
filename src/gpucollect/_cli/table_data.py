"""Where the tables get their objects, and their figures of use."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from msgspec.structs import replace

from gpucollect._cli.setup import Setup, usage_errors
from gpucollect._cli.tables import Progress, warn
from gpucollect._kube.contents import Contents
from gpucollect._kube.objects import Pod
from gpucollect._kube.scheduler.reading import ClusterReader
from gpucollect._kube.scheduler.resources import Catalogue
from gpucollect._model.records import UNKNOWN_NODE, Reading
from gpucollect._model.snapshot import Snapshot
from gpucollect._plugins.settings import build_settings, context_for
from gpucollect._plugins.specs import SourceSpec
from gpucollect._runtime.readings import build_snapshot
from gpucollect._sources import agents, kubernetes
from gpucollect._sources.agents.source import Agents
from gpucollect._upstream.records import UpstreamError

_TIMEOUT = 30.0
_DEMO_NODE = "demo"


class TableData:
    def __init__(self, setup: Setup) -> None:
        self._setup, self._given = setup, setup.settings()
        self._specs = setup.specs()
        self._kubernetes: kubernetes.Settings = self._settings(kubernetes.SOURCE)
        self._agents: agents.Settings = replace(self._settings(agents.SOURCE), vendor_metrics=False)
        self._options = kubernetes.options_of(self._kubernetes)
        self._timeout = setup.timeout(_TIMEOUT)
        with usage_errors():
            self.is_demo = setup.demo_is_on(self._given)
        self.is_remote = self._agents.is_given and not self.is_demo
        if self.is_demo and (self._agents.is_given or self.names_a_cluster):
            warn("--demo is given, so no cluster or exporter is read")
        self.catalogue = Catalogue(self._options.taught, self._options.volcano_memory_factor)

    def _settings(self, spec: SourceSpec) -> Any:
        context = context_for(
            list(self._specs.values()), _DEMO_NODE, cluster=self._setup.is_cluster
        )
        with usage_errors():
            return build_settings(spec, self._given.get(spec.name, {}), context)

    def _demo(self) -> Any:
        return self._specs["demo"].open(self._settings(self._specs["demo"]))

    @property
    def names_a_cluster(self) -> bool:
        return kubernetes.names_a_cluster(self._kubernetes)

    def objects(
        self, namespaces: Sequence[str], is_wanted: Callable[[Pod], bool], *, try_all: bool
    ) -> Contents:
        if self.is_demo:
            contents = Contents()
            contents.add(self._demo().objects(), "demo")
        elif self._kubernetes.files:
            contents = self._from_files()
        else:
            from gpucollect._kube.api.client import Client
            from gpucollect._kube.api.inventory import Inventory
            from gpucollect._kube.api.kubeconfig import NoKubeconfig

            try:
                access = kubernetes.access_of(self._kubernetes)
            except NoKubeconfig as error:
                raise NoKubeconfig(f"{error}; give --kubeconfig, -f or --demo") from None
            with closing(Client(access)) as client:
                contents = Inventory(client, is_wanted, Progress()).contents(
                    namespaces, try_all=try_all
                )
        warn(*contents.errors, *contents.warnings)
        return contents

    def _from_files(self) -> Contents:
        from gpucollect._sources.kubernetes.files import NO_PODS, Files

        contents = Files(self._kubernetes.files).contents()
        if contents.errors and not (contents.nodes or contents.pods):
            raise RuntimeError("; ".join(contents.errors))
        contents.warnings += [NO_PODS] * (not (contents.pods or contents.errors))
        # What was lost may have held a card.
        contents.has_all_pods = not (contents.errors or contents.skipped_pods)
        return contents

    def use(self) -> Reading:
        """What the exporters have worked out. A failure is the reading's `error`."""
        if self.is_demo:
            reading: Reading = self._demo().read(self._timeout)
            return reading
        if not self.is_remote:
            return Reading()
        try:
            with closing(Agents(self._agents, cluster_exporters=True)) as source:
                return source.read(self._timeout)
        except UpstreamError as error:
            return Reading(error=str(error))

    def snapshot(self, use: Reading, contents: Contents | None = None) -> Snapshot:
        if self.is_demo:
            return build_snapshot({"demo": use}, node=_DEMO_NODE, sources=[self._specs["demo"]])
        readings = {"agents": use}
        if contents:
            readings["kubernetes"] = self._allocations(contents)
        sources = [spec for spec in (agents.SOURCE, kubernetes.SOURCE) if spec.name in readings]
        # The order decides between equals, and the agents have seen the nodes that we may not.
        sources = [replace(spec, second_hand=False) for spec in sources]
        return build_snapshot(readings, node=UNKNOWN_NODE, sources=sources)

    def _allocations(self, contents: Contents) -> Reading:
        reader = ClusterReader(self._options)
        reading = reader.reading(contents.nodes.values(), contents.pods.values(), contents.dra())
        warn(*reading.warnings)
        # Without its node's register, an Ascend template's share of the chip is not known.
        held = (
            one if one.compute_ratio or one.node in contents.nodes else replace(one, tentative=True)
            for one in reading.allocations or ()
        )
        return replace(reading, allocations=tuple(held))
