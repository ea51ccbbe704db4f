"""Where npu-exporter's figures come from."""

import time
from functools import partial
from pathlib import Path
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from gpucollect import Reading, Unavailable, upstream
from gpucollect_ascend._chips import Clock
from gpucollect_ascend._names import FAMILIES, VENDOR
from gpucollect_ascend._reading import to_reading
from gpucollect_ascend._soft_slices import with_soft_slices

_DEVICE_FOLDER = Path("/dev")
_LOCAL_EXPORTER = "http://127.0.0.1:8082"
_FIXES = {
    "timed-out": "npu-exporter's NetworkPolicy admits only pods labelled `app: prometheus`: give "
    "gpucollect's pod that label, or read it through --ascend.prometheus-url",
    "refused": "give --ascend.url the IP of this node's npu-exporter pod",
}


class Settings(upstream.Settings, frozen=True, kw_only=True):
    """With neither URL, npu-exporter is read on loopback if the node has Ascend chips."""

    monitor_url: Annotated[
        str, Meta(description="HAMi's soft-slice monitor on this node, such as HOST:9395.")
    ] = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.monitor_url:
            upstream.Exporter(self.monitor_url).close()


class Ascend:
    def __init__(self, settings: Settings) -> None:
        if not (settings.url or settings.prometheus_url):
            if settings.whole_cluster:
                raise Unavailable("set --ascend.prometheus-url")
            if not any(_DEVICE_FOLDER.glob("davinci[0-9]*")):
                raise Unavailable("no /dev/davinci*; set --ascend.url or --ascend.prometheus-url")
            settings = replace(settings, url=_LOCAL_EXPORTER)
        self._upstream, self._origin = settings.connect(VENDOR)
        self._monitor = upstream.Exporter(settings.monitor_url) if settings.monitor_url else None
        self._max_age = settings.max_age.total_seconds()
        self._settings = settings
        self._all_nodes = bool(settings.prometheus_url and not settings.node_label)

    def read(self, timeout: float) -> Reading:
        deadline = time.monotonic() + timeout
        try:
            scrape = self._upstream.fetch(FAMILIES, timeout)
        except upstream.UpstreamError as error:
            if self._settings.url and (fix := _FIXES.get(error.problem.code)):
                error.problem = replace(error.problem, fix=fix)
            raise
        clock = Clock(now=time.time(), max_age=self._max_age)
        read = partial(to_reading, clock=clock, origin=self._origin)
        if self._settings.whole_cluster:
            return self._settings.across_nodes(
                scrape, lambda part, node: read(part, all_nodes=not node)
            )
        reading = read(scrape, all_nodes=self._all_nodes)
        if self._monitor is None:
            return reading
        return with_soft_slices(reading, self._monitor, deadline - time.monotonic())

    def close(self) -> None:
        self._upstream.close()
        if self._monitor:
            self._monitor.close()


def parse_text(text: str, *, now: float | None = None) -> Reading:
    """The chips on one node's npu-exporter page, in bytes and ratios.

    Samples more than 150 s away from `now`, in seconds since the Unix epoch, are failed reads.
    It defaults to the page's newest timestamp, so that a saved page reads as it did then.
    """
    scrape = upstream.parse_text(text, FAMILIES)
    if now is None:
        now = max((point.time for point in scrape.points if point.time is not None), default=0)
    clock = Clock(now=now, max_age=Settings().max_age.total_seconds())
    return to_reading(scrape, clock, origin="the page", all_nodes=False)
