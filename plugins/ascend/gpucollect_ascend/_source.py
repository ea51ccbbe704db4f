"""Where npu-exporter's figures come from."""

import time
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

from gpucollect import Reading, Unavailable
from gpucollect_ascend._names import FAMILIES

if TYPE_CHECKING:
    from gpucollect.upstream import Exporter, Prometheus

_DEVICE_FOLDER = Path("/dev")
_LOCAL_EXPORTER = "http://127.0.0.1:8082"
# Looking back further than we accept lets a chip be called stale before it disappears.
_EXTRA_WINDOW_SECONDS = 30


class Settings(Struct, frozen=True, kw_only=True):
    url: Annotated[str, Meta(description="This node's npu-exporter, such as HOST:8082.")] = ""
    prometheus_url: Annotated[
        str, Meta(description="A Prometheus that scrapes npu-exporter, to read instead.")
    ] = ""
    node_label: Annotated[
        str, Meta(description="The label that holds the node's name in that Prometheus.")
    ] = ""
    selector: Annotated[
        str, Meta(description='More matchers for that Prometheus, such as job="npu-exporter".')
    ] = ""
    # npu-exporter refreshes HBM once a minute; the rest is room for scrapes and clock skew.
    max_age: Annotated[
        timedelta, Meta(description="Older samples count as failed reads. Default: 150s.")
    ] = timedelta(seconds=150)
    node_name: str | None = None

    def __post_init__(self) -> None:
        if self.url and self.prometheus_url:
            raise ValueError("give url or prometheus-url, not both; an empty flag clears one")
        if self.max_age <= timedelta(0):
            raise ValueError("max-age must be above 0")
        if self.url or self.prometheus_url:
            _upstream(self).close()  # It connects to nothing yet, but checks what was typed.


def _upstream(settings: Settings) -> "Exporter | Prometheus":
    # Imported late: a node without Ascend chips need not load an HTTP client.
    from gpucollect.upstream import Exporter, Prometheus

    if not settings.prometheus_url:
        return Exporter(settings.url or _LOCAL_EXPORTER)
    return Prometheus(
        settings.prometheus_url,
        labels={settings.node_label: settings.node_name or ""} if settings.node_label else None,
        selector=settings.selector,
        window_seconds=settings.max_age.total_seconds() + _EXTRA_WINDOW_SECONDS,
    )


def _filters(settings: Settings) -> str:
    """A wrong label finds nothing, just as a dead exporter does, so failures name the filters."""
    if not settings.prometheus_url:
        return ""
    label, selector = settings.node_label, settings.selector
    by_label = f" where {label}={settings.node_name} (--ascend.node-label)" if label else ""
    return by_label + (f" with {selector} (--ascend.selector)" if selector else "")


class Ascend:
    def __init__(self, settings: Settings) -> None:
        has_chips = any(_DEVICE_FOLDER.glob("davinci[0-9]*"))
        if not (settings.url or settings.prometheus_url or has_chips):
            raise Unavailable("no /dev/davinci*; set --ascend.url or --ascend.prometheus-url")
        if settings.prometheus_url and settings.node_label and not settings.node_name:
            raise ValueError("--ascend.node-label needs a node name: set --node-name or NODE_NAME")
        self._upstream = _upstream(settings)
        self._origin = self._upstream.url + _filters(settings)
        self._max_age = settings.max_age.total_seconds()
        self._all_nodes = bool(settings.prometheus_url and not settings.node_label)

    def read(self, timeout: float) -> Reading:
        from gpucollect_ascend._chips import Clock
        from gpucollect_ascend._reading import to_reading

        scrape = self._upstream.fetch(FAMILIES, timeout)
        clock = Clock(now=time.time(), max_age=self._max_age)
        return to_reading(scrape, clock, origin=self._origin, all_nodes=self._all_nodes)

    def close(self) -> None:
        self._upstream.close()
