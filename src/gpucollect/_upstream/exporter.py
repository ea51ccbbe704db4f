"""Fetch an exporter's page."""

import time
from collections.abc import Collection

from gpucollect._upstream.access import Access
from gpucollect._upstream.records import Reader, Reply, Scrape, UpstreamError
from gpucollect._upstream.text import parse_text

# npu-exporter answers 503 to a request that follows another within 50 ms.
_RETRY_PAUSE_SECONDS = 0.15


class Exporter(Reader):
    """An exporter's `/metrics` page. A URL that cannot be right is a `ValueError`."""

    def __init__(self, url: str, *, access: Access | None = None) -> None:
        from gpucollect._upstream.endpoint import Endpoint

        self._endpoint = Endpoint(url, "/metrics", access)

    def fetch(self, names: Collection[str], timeout: float) -> Scrape:
        """The samples with these names. A 503 or a dropped connection is tried once more."""
        reply = self._get_with_retry(time.monotonic() + timeout)
        if reply.status != 200:
            raise UpstreamError(self._endpoint.failure(reply.problem))
        text = reply.body.decode("utf-8-sig", errors="replace")
        if text.lstrip().startswith("<"):
            raise UpstreamError(f"{self.url}: got an HTML page, not metrics; check the URL's path")
        # The format ends every line, so without that the last value may have lost digits.
        if text.rpartition("\n")[2].strip() not in ("", "# EOF"):
            raise UpstreamError(f"{self.url}: the page is cut off: its last line has no end")
        return parse_text(text, names)

    def _get_with_retry(self, deadline: float) -> Reply:
        def time_for_another() -> bool:
            return deadline - time.monotonic() > 2 * _RETRY_PAUSE_SECONDS

        try:
            reply = self._endpoint.get(deadline)
            if reply.status != 503 or not time_for_another():
                return reply
        except UpstreamError as error:
            if error.problem.code != "dropped" or not time_for_another():
                raise
        time.sleep(_RETRY_PAUSE_SECONDS)
        return self._endpoint.get(deadline)
