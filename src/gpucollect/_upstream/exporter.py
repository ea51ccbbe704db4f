"""Read an exporter's text page."""

import re
import time
from collections.abc import Collection
from itertools import islice
from typing import Any

import gpucollect._limits as _limits
from gpucollect._upstream.access import Access
from gpucollect._upstream.records import ConnectionDropped, Point, Reply, Scrape, UpstreamError

_LINE = re.compile(r"^[^\S\n]*+([a-zA-Z_:][a-zA-Z0-9_:]*+).*", re.MULTILINE)
# npu-exporter answers 503 to a request that follows another within 50 ms.
_RETRY_PAUSE_SECONDS = 0.15


def parse_text(text: str, names: Collection[str] | None = None) -> Scrape:
    """The samples on a page, or only those with these `names`. A bad line costs only itself."""
    from prometheus_client.parser import text_string_to_metric_families

    names = {names} if isinstance(names, str) else names
    points: list[Point] = []
    warnings: dict[str, None] = {}
    wanted = (
        m for m in _LINE.finditer(text.removeprefix("\ufeff")) if names is None or m[1] in names
    )
    lines = [match.group(0, 1) for match in islice(wanted, _limits.SERIES_PER_SOURCE + 1)]
    if len(lines) > _limits.SERIES_PER_SOURCE:
        raise UpstreamError(
            f"the page has over {_limits.SERIES_PER_SOURCE:,} of the series we read"
        )
    for line, name in lines:
        try:
            if len(line) > _limits.UPSTREAM_LINE_BYTES:
                raise OverflowError
            (family,) = text_string_to_metric_families(line)
            (sample,) = family.samples
            points.append(_as_point(sample))
        except (ValueError, IndexError, OverflowError):
            warnings[f"skipped a line of {name} that is not a Prometheus sample"] = None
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

    def __init__(self, url: str, *, access: Access | None = None) -> None:
        from gpucollect._upstream.http import Endpoint

        self._endpoint = Endpoint(url, "/metrics", access)

    @property
    def url(self) -> str:
        """The address that is read, without credentials."""
        return self._endpoint.url

    def fetch(self, names: Collection[str], timeout: float) -> Scrape:
        """The samples with these names. A 503 or a dropped connection is tried once more."""
        reply = self._get_with_retry(time.monotonic() + timeout)
        if reply.status != 200:
            raise UpstreamError(self._endpoint.failure(reply.problem))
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
