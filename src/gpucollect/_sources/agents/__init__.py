"""What other gpucollect exporters have worked out, read from their pages or from Prometheus."""

from functools import partial
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from gpucollect._plugins.specs import Context, SourceSpec, Unavailable, hookimpl
from gpucollect._upstream.access import Access
from gpucollect._upstream.exporter import Exporter
from gpucollect._upstream.prometheus import Prometheus

GPUCOLLECT_API = 1


class Settings(Access, frozen=True, kw_only=True):
    url: Annotated[
        tuple[str, ...], Meta(description="A gpucollect exporter, as HOST:PORT or a URL.")
    ] = ()
    prometheus_url: Annotated[str, Meta(description="A Prometheus that scrapes gpucollect.")] = ""
    selector: Annotated[
        str, Meta(description='More matchers for that Prometheus, such as cluster="a".')
    ] = ""
    vendor_metrics: Annotated[
        bool, Meta(description="Pass on clocks, errors and other vendor metrics. Default: on.")
    ] = True
    collector: Context = Context()

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(self.url) and self.prometheus_url:
            raise ValueError("give --exporter or --prometheus, not both")
        # Nothing connects yet, but what was typed is checked.
        for url in filter(None, self.url):
            Exporter(url)
        if self.prometheus_url:
            Prometheus(self.prometheus_url, selector=self.selector)

    @property
    def is_given(self) -> bool:
        return any(self.url) or bool(self.prometheus_url)


def _open(settings: Settings, *, for_tables: bool = False) -> Any:
    if not (settings.collector.whole_cluster and settings.is_given):
        mode = "" if settings.collector.whole_cluster else "--cluster with "
        raise Unavailable(f"give {mode}--prometheus or --exporter to read node agents")
    from gpucollect._sources.agents.source import Agents

    return Agents(settings, for_tables=for_tables)


SOURCE = SourceSpec(
    name="agents", open=_open, settings=Settings, second_hand=True, cluster=True, role="relay"
)
FOR_TABLES = replace(SOURCE, open=partial(_open, for_tables=True), second_hand=False)
"""The tables trust it above their own listing, since it has seen nodes that they may not."""


@hookimpl
def gpucollect_sources() -> list[SourceSpec]:
    return [SOURCE]
