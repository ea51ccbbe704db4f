"""The HTTP server: a thread for each connection, with limits on what a client can cost."""

import io
import socket
import sys
import time
from collections.abc import Mapping
from http import HTTPStatus
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import TYPE_CHECKING, Any
from wsgiref.handlers import format_date_time

from gpucollect._outputs.web.connections import HEAD_SECONDS, Connections, RequestReader
from gpucollect._outputs.web.request import Refused, Request, read_request
from gpucollect._outputs.web.routes import TEXT, Accepted, Response, Route
from gpucollect._runtime.collector import CollectorClosed
from gpucollect._runtime.problem_log import log
from gpucollect._text import describe

if TYPE_CHECKING:
    from gpucollect._outputs.web.gate import Gate

_SEND_SECONDS = 30.0
_ONE_WRITE_BYTES = 1 << 20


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
        super().__init__((host, port), BaseRequestHandler)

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
            _Conversation(request, request, self).hold()
            return
        request.settimeout(HEAD_SECONDS)
        with context.wrap_socket(request, True, do_handshake_on_connect=False) as connection:
            self.connections.replace(request, connection)
            connection.do_handshake()
            _Conversation(connection, request, self).hold()

    def shutdown_request(self, request: Any) -> None:
        self.connections.forget(request)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        error = sys.exception()
        # A client that hangs up or fails its handshake is not our fault.
        if error and not isinstance(error, OSError | CollectorClosed):
            log.error("a request failed: %s", describe(error))


class _Conversation:
    """The requests of one connection."""

    def __init__(self, connection: socket.socket, key: object, server: Server) -> None:
        self._connection, self._key, self._server = connection, key, server

    def hold(self) -> None:
        reader = RequestReader(self._connection)
        stream = io.BufferedReader(reader)
        try:
            while (request := read_request(stream)) and self._answer(request):
                reader.expect_another()
        except Refused as refusal:
            self._send(refusal.status, _plain(refusal.status.phrase), is_last=True)

    def _answer(self, request: Request) -> bool:
        """Whether another may follow."""
        self._server.connections.set_waiting(self._key, False)
        route, headers = self._server.routes.get(request.path), request.headers
        status = self._refusal(route, headers.get("authorization", "")) or HTTPStatus.OK
        if status != HTTPStatus.OK:
            response = _plain(status.phrase)
        elif route is None:
            status, response = (
                HTTPStatus.NOT_FOUND,
                _plain("not found; the metrics are at /metrics"),
            )
        else:
            accepted = Accepted(headers.get("accept", ""), headers.get("accept-encoding", ""))
            body, own = route.respond(accepted)
            response = Response(body, {"Content-Type": route.content_type, **own})
        is_last = request.is_last or status == HTTPStatus.FORBIDDEN
        self._send(status, response, is_last=is_last, with_body=request.method != "HEAD")
        return not is_last

    def _refusal(self, route: Route | None, authorization: str) -> HTTPStatus | None:
        if self._server.gate is None:
            return None
        import ssl

        policy, connection = self._server.gate.policy(), self._connection
        certificate = connection.getpeercert() if isinstance(connection, ssl.SSLSocket) else None
        # A connection can be older than the setting that would have kept it out.
        is_tls = isinstance(connection, ssl.SSLSocket)
        lacks = {"TLS"} if not is_tls else set() if certificate else {"client certificates"}
        if lacks & policy.protections or not policy.admits_certificate(certificate):
            return HTTPStatus.FORBIDDEN
        is_open = route is not None and not route.needs_password
        return None if is_open or policy.admits(authorization) else HTTPStatus.UNAUTHORIZED

    def _send(
        self, status: HTTPStatus, response: Response, *, is_last: bool, with_body: bool = True
    ) -> None:
        self._server.connections.set_waiting(self._key, True)
        self._connection.settimeout(_SEND_SECONDS)
        date = format_date_time(time.time())
        headers = {"Server": "gpucollect", "Date": date, "X-Content-Type-Options": "nosniff"}
        headers |= self._server.gate.policy().headers if self._server.gate else {}
        headers |= {**response.headers, "Content-Length": str(len(response.body))}
        if status == HTTPStatus.UNAUTHORIZED:
            headers["WWW-Authenticate"] = 'Basic realm="gpucollect"'
        if is_last:
            headers["Connection"] = "close"
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        head = f"HTTP/1.1 {status.value} {status.phrase}\r\n{lines}\r\n".encode("latin-1")
        body = response.body if with_body else b""
        for part in (head + body,) if len(body) < _ONE_WRITE_BYTES else (head, body):
            self._connection.sendall(part)


def _plain(text: str) -> Response:
    return Response(f"{text}\n".encode(), {"Content-Type": TEXT})
