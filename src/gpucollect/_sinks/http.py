"""The exporter's HTTP server."""

import html
import socket
import sys
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from gpucollect._runtime.collector import Collector
from gpucollect._runtime.journal import log
from gpucollect._sinks.registry import Exposition
from gpucollect._text import describe
from gpucollect._version import __version__

_TEXT = "text/plain; charset=utf-8"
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


class Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 512

    def __init__(self, host: str, port: int, collector: Collector, exposition: Exposition) -> None:
        page = _PAGE.format(version=__version__, node=html.escape(collector.node)).encode()
        self.routes: dict[str, tuple[str, Callable[[], bytes]]] = {
            "/": ("text/html; charset=utf-8", lambda: page),
            "/metrics": (_METRICS, lambda: exposition.text(collector.snapshot())),
            "/api/v1/snapshot": ("application/json", lambda: collector.snapshot().to_json()),
            # Neither probe reads a device: a restart cures no card, and would hide the evidence.
            "/-/healthy": (_TEXT, lambda: b"healthy\n"),
            "/-/ready": (_TEXT, lambda: b"ready\n"),
        }
        dual_stack = not host and socket.has_dualstack_ipv6()
        if dual_stack or ":" in host:
            self.address_family = socket.AF_INET6
        super().__init__((host, port), _Handler)

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
        super().server_bind()

    def handle_error(self, request: Any, client_address: Any) -> None:
        error = sys.exception()
        if error and not isinstance(error, OSError):  # A client that hangs up is not our fault.
            log.error("a request failed: %s", describe(error))


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 30

    def do_GET(self) -> None:
        route = self.server.routes.get(self.path.partition("?")[0])
        if route is None:
            self._send(HTTPStatus.NOT_FOUND, _TEXT, b"not found; the metrics are at /metrics\n")
        else:
            content_type, body = route
            self._send(HTTPStatus.OK, content_type, body())

    def do_HEAD(self) -> None:
        self.do_GET()

    def _send(self, status: HTTPStatus, content_type: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def version_string(self) -> str:
        return "gpucollect"

    def log_message(self, format: str, *args: Any) -> None:
        """A line per scrape would drown the lines that matter."""
