"""The HTTP server: the standard library's, with limits on what a client can cost."""

import io
import socket
import ssl
import sys
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import TYPE_CHECKING, Any

from gpucollect._runtime.collector import CollectorClosed
from gpucollect._runtime.journal import log
from gpucollect._text import describe
from gpucollect._web.connections import HEAD_SECONDS, Connections, HeadTooLarge, RequestReader
from gpucollect._web.routes import TEXT, Response, Route, Wishes

if TYPE_CHECKING:
    from gpucollect._web.gate import Gate

_SEND_SECONDS = 30.0


class Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1024

    def __init__(
        self, host: str, port: int, routes: Mapping[str, Route], gate: "Gate | None" = None
    ) -> None:
        self.routes, self.gate = routes, gate
        self.connections = Connections()
        dual_stack = not host and socket.has_dualstack_ipv6()
        if dual_stack or ":" in host:
            self.address_family = socket.AF_INET6
        super().__init__((host, port), _Handler)

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        scheme = "https" if self.gate and self.gate.policy().context else "http"
        return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
        super().server_bind()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self.connections.admit(request, request)

    def finish_request(self, request: Any, client_address: Any) -> None:
        """This runs on the client's own thread, so a slow handshake holds nobody else up."""
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        context = self.gate.policy().context if self.gate else None
        if context is None:
            _Handler(request, request, self)
            return
        request.settimeout(HEAD_SECONDS)
        with context.wrap_socket(request, True, do_handshake_on_connect=False) as connection:
            self.connections.replace(request, connection)
            connection.do_handshake()
            _Handler(connection, request, self)

    def shutdown_request(self, request: Any) -> None:
        self.connections.forget(request)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        error = sys.exception()
        # A client that hangs up or fails its handshake is not our fault.
        if error and not isinstance(error, OSError | CollectorClosed):
            log.error("a request failed: %s", describe(error))


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"

    def __init__(self, connection: socket.socket, key: object, server: Server) -> None:
        self._key = key
        super().__init__(connection, ("", 0), server)

    def setup(self) -> None:
        super().setup()
        self.rfile.close()
        self._reader = RequestReader(self.connection)
        self.rfile = io.BufferedReader(self._reader)

    def handle_one_request(self) -> None:
        try:
            super().handle_one_request()
        except HeadTooLarge:
            self.close_connection = True
            with suppress(OSError):
                self.wfile.write(b"HTTP/1.1 431 Request Header Fields Too Large\r\n\r\n")
        self._reader.expect_another()

    def do_GET(self) -> None:
        self.server.connections.set_waiting(self._key, False)
        # A body that we do not read would be taken for the next request.
        if self.headers.get("Content-Length", "0") != "0" or "Transfer-Encoding" in self.headers:
            self.close_connection = True
        route = self.server.routes.get(self.path.partition("?")[0])
        if refusal := self._refusal(route):
            self._send(refusal, TEXT, Response(f"{refusal.phrase}\n".encode()))
        elif route is None:
            self._send(
                HTTPStatus.NOT_FOUND, TEXT, Response(b"not found; the metrics are at /metrics\n")
            )
        else:
            wishes = Wishes(self.headers.get("Accept", ""), self.headers.get("Accept-Encoding", ""))
            self._send(HTTPStatus.OK, route.content_type, route.respond(wishes))

    def do_HEAD(self) -> None:
        self.do_GET()

    def _refusal(self, route: Route | None) -> HTTPStatus | None:
        if self.server.gate is None:
            return None
        policy, connection = self.server.gate.policy(), self.connection
        is_tls = isinstance(connection, ssl.SSLSocket)
        certificate = connection.getpeercert() if is_tls else None
        # A connection can be older than the setting that would have kept it out.
        lacks = {"TLS"} if not is_tls else set() if certificate else {"client certificates"}
        if lacks & policy.protections or not policy.admits_certificate(certificate):
            self.close_connection = True
            return HTTPStatus.FORBIDDEN
        is_open = route is not None and not route.needs_password
        if is_open or policy.admits(self.headers.get("Authorization", "")):
            return None
        return HTTPStatus.UNAUTHORIZED

    def _send(self, status: HTTPStatus, content_type: str, response: Response) -> None:
        self.server.connections.set_waiting(self._key, True)
        self.connection.settimeout(_SEND_SECONDS)
        headers = {"Content-Type": content_type, "X-Content-Type-Options": "nosniff"}
        headers |= self.server.gate.policy().headers if self.server.gate else {}
        headers |= response.headers
        if status == HTTPStatus.UNAUTHORIZED:
            headers["WWW-Authenticate"] = 'Basic realm="gpucollect"'
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(response.body))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)

    def version_string(self) -> str:
        return "gpucollect"

    def log_message(self, format: str, *args: Any) -> None:
        """A line per scrape would drown the lines that matter."""
