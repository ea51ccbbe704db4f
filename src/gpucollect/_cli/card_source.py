"""Where a command gets its cards: from this node, or from behind --exporter or --prometheus."""

import socket
from typing import Self

import click
from msgspec.structs import replace

from gpucollect._cli.setup import Setup
from gpucollect._cli.table_sources import TableSources
from gpucollect._cli.tables import OF_METRICS, flags_of_sources, warn
from gpucollect._model.records import UNKNOWN_NODE
from gpucollect._model.snapshot import Snapshot
from gpucollect._runtime.collector import Collector
from gpucollect._text import unknown_name
from gpucollect._views.table import Row


class CardSource:
    def __init__(self, setup: Setup, *, host_users: bool = False) -> None:
        sources = TableSources(setup)
        self.is_elsewhere = sources.is_remote or setup.options.cluster
        self.names = {} if self.is_elsewhere else {UNKNOWN_NODE: socket.gethostname()}
        # A variable or a config file names the node that we are on, which is not what is asked for.
        self._only_node = setup.typed.get("--node-name") if self.is_elsewhere else None
        self.idle_flags = [*OF_METRICS, "--kubernetes.pod-labels"]
        if self.is_elsewhere:
            self.idle_flags += "--host-users", "--path.*"
        if sources.is_remote and not setup.options.cluster:
            self.idle_flags += "--source", *flags_of_sources(setup, but=("agents", "kubernetes"))
            if sources.names_a_cluster:
                warn("only the exporters are read; add --cluster to join Kubernetes objects")
            self._collector: Collector = sources.collector(only_exporters=True)
        else:
            setup.typed.pop("--node-name", None)  # With --cluster it would be called ignored.
            setup.options = replace(
                setup.options, host_users=host_users or setup.options.host_users
            )
            self._collector = setup.collector(unnamed="demo" if setup.is_demo else None)

    def snapshot(self) -> Snapshot:
        snapshot = self._collector.snapshot()
        if not (self._only_node and snapshot.devices):
            return snapshot
        own = tuple(device for device in snapshot.devices if device.node == self._only_node)
        if not own:
            known = {device.node or "" for device in snapshot.devices}
            raise click.ClickException(unknown_name("node", self._only_node, known))
        problems = tuple(one for one in snapshot.problems if one.node in (None, self._only_node))
        held = tuple(one for one in snapshot.allocations if one.node == self._only_node)
        return replace(snapshot, devices=own, allocations=held, problems=problems, unread_nodes=())

    def named(self, row: Row, key: str) -> Row:
        """The row, with the host's name under `key` if this node has been given no other."""
        return {**row, key: self.names.get(row[key], row[key])}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._collector.close()
