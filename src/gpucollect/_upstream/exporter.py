"""Read an exporter's text page."""

import re
import time
from collections.abc import Collection
from typing import Any

from gpucollect._upstream.records import ConnectionDropped, Point, Reply, Scrape, UpstreamError

_NAME = re.compile(r"[a-zA-Z_:][a-zA-Z0-9_:]*")
# npu-exporter answers 503 to a request that follows another within 50 ms.
_RETRY_PAUSE_SECONDS = 0.15


def parse_text(text: str, names: Collection[str] | None = None) -> Scrape:
    """The samples on a page, or only those with these `names`. A bad line costs only itself."""
    from prometheus_client.parser import text_string_to_metric_families

    names = {names} if isinstance(names, str) else names
    points: list[Point] = []
    warnings: dict[str, None] = {}
    for line in text.removeprefix("\ufeff").split("\n"):
        name = _NAME.match(line.lstrip())
        if name and (names is None or name[0] in names):
            try:
                (family,) = text_string_to_metric_families(line)
                (sample,) = family.samples
                points.append(_as_point(sample))
            except (ValueError, IndexError, OverflowError):
                warnings[f"skipped a line of {name[0]} that is not a Prometheus sample"] = None
    return Scrape(points=tuple(points), warnings=tuple(warnings))


def _as_point(sample: Any) -> Point:
    return Point(
        name=sample.name,
        labels={name: value for name, value in sample.labels.items() if value},
        value=float(sample.value),
        time=None if sample.timestamp is None else float(sample.timestamp),
    )


class Exporter:
    """An exporter's `/metrics` page. A URL that cannot be right is a `ValueError`."""

    def __init__(self, url: str) -> None:
        from gpucollect._upstream.http import Endpoint

        self._endpoint = Endpoint(url, "/metrics")

    @property
    def url(self) -> str:
        """The address that is read, without credentials."""
        return self._endpoint.url

    def fetch(self, names: Collection[str], timeout: float) -> Scrape:
        """The samples with these names. A 503 or a dropped connection is tried once more."""
        reply = self._get_with_retry(time.monotonic() + timeout)
        if reply.status != 200:
            raise UpstreamError(f"{self.url}: HTTP {reply.status}")
        text = reply.body.decode("utf-8-sig", errors="replace")
        if text.lstrip().startswith("<"):
            raise UpstreamError(f"{self.url}: got an HTML page, not metrics; check the URL's path")
        return parse_text(text, names)

    def _get_with_retry(self, deadline: float) -> Reply:
        def time_for_another() -> bool:
            return deadline - time.monotonic() > 2 * _RETRY_PAUSE_SECONDS

        try:
            reply = self._endpoint.get(deadline)
            if reply.status != 503 or not time_for_another():
                return reply
        except ConnectionDropped:
            if not time_for_another():
                raise
        time.sleep(_RETRY_PAUSE_SECONDS)
        return self._endpoint.get(deadline)

    def close(self) -> None:
        """Drop the connection."""
        self._endpoint.close()
