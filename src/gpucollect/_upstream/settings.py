"""The settings that every source which reads an exporter has."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from itertools import chain
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from gpucollect._model.records import Reading
from gpucollect._upstream.access import Access
from gpucollect._upstream.exporter import Exporter
from gpucollect._upstream.prometheus import Prometheus
from gpucollect._upstream.records import Point, Scrape

# Looking back further than we accept lets a card be called stale before it disappears.
_EXTRA_WINDOW_SECONDS = 30
# What relabelling commonly calls the node.
_NODE_LABELS = ("node", "node_name", "nodename", "kubernetes_node")


class Settings(Access, frozen=True, kw_only=True):
    """Use or extend this as a source's settings. A mistake in them is a `ValueError`."""

    url: Annotated[str, Meta(description="This node's exporter, as HOST:PORT or a URL.")] = ""
    prometheus_url: Annotated[
        str, Meta(description="A Prometheus that scrapes the exporter, to read instead.")
    ] = ""
    node_label: Annotated[
        str, Meta(description="The label that holds the node's name in that Prometheus.")
    ] = ""
    selector: Annotated[
        str, Meta(description='More matchers for that Prometheus, such as job="exporter".')
    ] = ""
    # Exporters refresh as rarely as once a minute; the rest is room for scrapes and clock skew.
    max_age: Annotated[
        timedelta, Meta(description="Older samples count as failed reads. Default: 150s.")
    ] = timedelta(seconds=150)
    node_name: str | None = None
    """A collector fills this in."""
    whole_cluster: bool = False
    """And this."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.url and self.prometheus_url:
            raise ValueError("give url or prometheus-url, not both; an empty flag clears one")
        if not (isinstance(self.max_age, timedelta) and self.max_age > timedelta(0)):
            raise ValueError("max-age must be above 0, and in Python a timedelta")
        if self.url or self.prometheus_url:
            self._reader().close()  # It connects to nothing yet, but checks what was typed.

    def connect(self, source: str) -> tuple[Exporter | Prometheus, str]:
        """The reader, and a description of it for messages that names `source`'s flags."""
        if self.whole_cluster and not self.prometheus_url:
            raise ValueError(f"--{source}.url is one node's; give --{source}.prometheus-url")
        if self._is_filtered and not self.node_name:
            advice = "set --node-name or NODE_NAME"
            raise ValueError(f"--{source}.node-label needs a node name: {advice}")
        reader = self._reader()
        origin = reader.url
        # A wrong label finds nothing, just as a dead exporter does, so failures name the filters.
        if self._is_filtered:
            origin += f" where {self.node_label}={self.node_name} (--{source}.node-label)"
        if self.prometheus_url and self.selector:
            origin += f" with {self.selector} (--{source}.selector)"
        return reader, origin

    def across_nodes(
        self,
        scrape: Scrape,
        read: Callable[[Scrape, str | None], Reading],
        hosts: Sequence[str] = (),
    ) -> Reading:
        """The devices and usage in a whole cluster's scrape.

        `read` gets each node's samples with its name, and then with `None` those that name no
        node. Without `node_label`, the name is a guess from `hosts` or a label such as `node`.
        """
        groups: dict[str | None, list[Point]] = defaultdict(list)
        for point in scrape.points:
            groups[next(filter(None, self._nodes_of(point, hosts)), None)].append(point)
        parts = {n: read(Scrape(points=tuple(own)), n) for n, own in (groups or {None: []}).items()}
        errors = [part.error for part in parts.values()]
        warnings = [text for part in parts.values() for text in part.warnings]
        if not all(errors):  # A part that has devices shows its error on them.
            warnings += (part.error for part in parts.values() if part.error and not part.devices)
        return Reading(
            devices=tuple(replace(d, node=n) for n, part in parts.items() for d in part.devices),
            usage=tuple(replace(row, node=n) for n, part in parts.items() for row in part.usage),
            unplaced=not self.node_label or None in parts,
            error=errors[0] if all(errors) else None,
            cause=next(iter(parts.values())).cause if all(errors) else None,
            warnings=tuple(dict.fromkeys((*scrape.warnings, *warnings))),
        )

    def of_this_node(self, scrape: Scrape, hosts: Sequence[str] = ()) -> Sequence[Point] | None:
        """The samples that are known to be this node's. `None`: none of them names it."""
        if not self.prometheus_url or self.node_label:
            return scrape.points
        node = self.node_name or None
        return [p for p in scrape.points if node and node in self._nodes_of(p, hosts)] or None

    def _nodes_of(self, point: Point, hosts: Sequence[str]) -> Iterator[str | None]:
        """The values that may name a sample's node, the likeliest first."""
        if self.node_label:
            return map(point.labels.get, [self.node_label])
        names = (*_NODE_LABELS, *hosts)
        return chain(map(point.labels.get, names), map(point.label, names))

    @property
    def _is_filtered(self) -> bool:
        return bool(self.prometheus_url and self.node_label) and not self.whole_cluster

    def _reader(self) -> Exporter | Prometheus:
        if not self.prometheus_url:
            return Exporter(self.url, access=self)
        return Prometheus(
            self.prometheus_url,
            labels={self.node_label: self.node_name or ""} if self._is_filtered else None,
            selector=self.selector,
            window_seconds=self.max_age.total_seconds() + _EXTRA_WINDOW_SECONDS,
            access=self,
            whole_cluster=self.whole_cluster,
        )
