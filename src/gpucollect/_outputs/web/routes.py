"""What each path serves."""

import re
import threading
import time
import zlib
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import NamedTuple
from urllib.parse import parse_qsl

from gpucollect._model.snapshot import Snapshot
from gpucollect._outputs.exposition import Exposition

TEXT = "text/plain; charset=utf-8"
_JSON = "application/json"
_METRICS = "text/plain; version=0.0.4; charset=utf-8"
_OPENMETRICS = "application/openmetrics-text; version=1.0.0; charset=utf-8"
_QUALITY = re.compile(r";\s*q=([01](?:\.\d{0,3})?)")
_GZIP_WINDOW = 31
_FASTEST = 1

_Format = Callable[[Snapshot, float], bytes]
"""It renders a snapshot by a deadline."""


class Accepted(NamedTuple):
    """A request's `Accept` and `Accept-Encoding` headers, and what follows its `?`."""

    types: str
    encodings: str
    query: str = ""


class Response(NamedTuple):
    body: bytes
    headers: Mapping[str, str] = {}


class Route(NamedTuple):
    content_type: str
    respond: Callable[[Accepted], Response]
    needs_password: bool = True


def routes(
    node: str,
    take: Callable[[], Snapshot],
    exposition: Exposition,
    timeout: float,
    report: Callable[[str, str], bytes] | None = None,
) -> dict[str, Route]:
    """`report` takes the name of a period, and the level to go by."""

    def as_json(render: Callable[[Snapshot], bytes]) -> Route:
        return Route(_JSON, _Rendered(take, {_JSON: lambda snapshot, _: render(snapshot)}, timeout))

    metrics: dict[str, _Format] = {
        _METRICS: exposition.text,
        _OPENMETRICS: partial(exposition.text, openmetrics=True),
    }
    return {
        "/": Route("text/html; charset=utf-8", lambda _: _page(node)),
        "/ui/overview.json": as_json(_overview),
        "/ui/report.json": Route(_JSON, partial(_report, report)),
        "/metrics": Route(_METRICS, _Rendered(take, metrics, timeout)),
        "/api/v1/snapshot": as_json(Snapshot.to_json),
        # Neither probe reads a device: a restart cures no card, and would hide the evidence.
        "/-/healthy": Route(TEXT, lambda _: Response(b"healthy\n"), needs_password=False),
        "/-/ready": Route(TEXT, lambda _: Response(b"ready\n"), needs_password=False),
    }


def _page(node: str) -> Response:
    """Nobody looks at most agents' pages, so the page's code is imported when it is asked for."""
    from gpucollect._views.page import document

    return Response(*document(node))


def _overview(snapshot: Snapshot) -> bytes:
    from gpucollect._views.page.data import overview

    return overview(snapshot)


def _report(answer: Callable[[str, str], bytes] | None, accepted: Accepted) -> Response:
    from gpucollect._views.page.report import no_report

    asked = dict(parse_qsl(accepted.query))
    return Response((answer or no_report)(asked.get("period", ""), asked.get("by", "")))


class _Rendered:
    """Scrapers that share a snapshot share its text too, and the work of compressing it."""

    def __init__(
        self, take: Callable[[], Snapshot], formats: Mapping[str, _Format], timeout: float
    ) -> None:
        self._take, self._formats, self._timeout = take, formats, timeout
        self._lock = threading.Lock()
        self._snapshot: Snapshot | None = None
        self._bodies: dict[tuple[str, bool], bytes] = {}

    def __call__(self, accepted: Accepted) -> Response:
        wants_openmetrics, wants_gzip = _negotiated(accepted)
        is_offered = wants_openmetrics and _OPENMETRICS in self._formats
        kind = _OPENMETRICS if is_offered else next(iter(self._formats))
        deadline = time.monotonic() + self._timeout
        snapshot = self._take()
        with self._lock:
            if snapshot is not self._snapshot:
                self._snapshot, self._bodies = snapshot, {}
            if (kind, wants_gzip) not in self._bodies:
                body = self._bodies.get((kind, False)) or self._formats[kind](snapshot, deadline)
                packed = zlib.compress(body, _FASTEST, _GZIP_WINDOW) if wants_gzip else body
                self._bodies[kind, wants_gzip] = packed
            body = self._bodies[kind, wants_gzip]
        headers = {"Content-Type": kind, "Vary": "Accept, Accept-Encoding"}
        return Response(body, headers | {"Content-Encoding": "gzip"} if wants_gzip else headers)


@lru_cache(maxsize=8)
def _negotiated(accepted: Accepted) -> tuple[bool, bool]:
    """Whether OpenMetrics is preferred, and whether gzip is accepted."""
    openmetrics = _quality(accepted.types, "application/openmetrics-text")
    is_preferred = openmetrics > 0 and openmetrics >= _quality(accepted.types, "text/plain")
    return is_preferred, _quality(accepted.encodings, "gzip") > 0


def _quality(header: str, name: str) -> float:
    items = (item for item in header.lower().split(",") if item.partition(";")[0].strip() == name)
    return max((float(q[1]) if (q := _QUALITY.search(item)) else 1 for item in items), default=0)
