"""What each path serves."""

import html
import threading
from collections.abc import Callable
from typing import NamedTuple

from gpucollect._model import Snapshot
from gpucollect._sinks.registry import Exposition
from gpucollect._version import __version__

TEXT = "text/plain; charset=utf-8"
_METRICS = "text/plain; version=0.0.4; charset=utf-8"
# The links are relative, so the page works behind a proxy's path prefix.
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>gpucollect</title>
<h1>gpucollect {version}</h1>
<p>Accelerator metrics of node {node}.</p>
<ul>
<li><a href="metrics">Metrics</a></li>
<li><a href="api/v1/snapshot">Snapshot (JSON)</a></li>
</ul>
</html>
"""


class Route(NamedTuple):
    content_type: str
    body: Callable[[], bytes]
    needs_password: bool = True


def routes(node: str, take: Callable[[], Snapshot], exposition: Exposition) -> dict[str, Route]:
    page = _PAGE.format(version=__version__, node=html.escape(node)).encode()
    return {
        "/": Route("text/html; charset=utf-8", lambda: page),
        "/metrics": Route(_METRICS, _Rendered(take, exposition.text)),
        "/api/v1/snapshot": Route("application/json", _Rendered(take, Snapshot.to_json)),
        # Neither probe reads a device: a restart cures no card, and would hide the evidence.
        "/-/healthy": Route(TEXT, lambda: b"healthy\n", needs_password=False),
        "/-/ready": Route(TEXT, lambda: b"ready\n", needs_password=False),
    }


class _Rendered:
    """Scrapers that share a snapshot share its text too."""

    def __init__(self, take: Callable[[], Snapshot], render: Callable[[Snapshot], bytes]) -> None:
        self._take, self._render = take, render
        self._lock = threading.Lock()
        self._snapshot: Snapshot | None = None
        self._text = b""

    def __call__(self) -> bytes:
        snapshot = self._take()
        with self._lock:
            if snapshot is not self._snapshot:
                self._text, self._snapshot = self._render(snapshot), snapshot
            return self._text
