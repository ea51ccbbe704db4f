"""The HTTP server: a thread for each connection, with limits on what a client can cost."""

import errno
import io
import socket
import ssl
import sys
import time
from collections.abc import Mapping
from email.errors import MissingHeaderBodySeparatorDefect
from http import HTTPStatus
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import TYPE_CHECKING, Any

from gpucollect._io.forks import kept_from_forks
from gpucollect._io.log import log
from gpucollect._outputs.web.connections import HEAD_SECONDS, Connections, RequestReader
from gpucollect._outputs.web.routes import TEXT, Accepted, Response, Route
from gpucollect._runtime.collector import CollectorClosed
from gpucollect._text import describe

if TYPE_CHECKING:
    from gpucollect._outputs.web.policy import PolicyFile

_SEND_SECONDS = 30.0
_OUT_OF_FILES_SECONDS = 0.02


class Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1024

    def __init__(
        self,
        host: str,
        port: int,
        routes: Mapping[str, Route],
        policy_file: "PolicyFile | None" = None,
    ) -> None:
        self.routes, self.policy_file = routes, policy_file
        self.connections = Connections()
        dual_stack = not host and socket.has_dualstack_ipv6()
        if dual_stack or ":" in host:
            self.address_family = socket.AF_INET6
        super().__init__((host, port), _Handler)

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        scheme = "https" if self.policy_file and self.policy_file.policy().context else "http"
        return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
        super().server_bind()
        kept_from_forks.add(self.fileno())

    def server_close(self) -> None:
        kept_from_forks.discard(self.fileno())
        super().server_close()

    def get_request(self) -> Any:
        try:
            return super().get_request()
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):  # Trying again at once would spin.
                self.connections.make_room()
                time.sleep(_OUT_OF_FILES_SECONDS)
            raise

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self.connections.admit(request, request)

    def finish_request(self, request: Any, client_address: Any) -> None:
        """This runs on the client's own thread, so a slow handshake holds nobody else up."""
        context = self.policy_file.policy().context if self.policy_file else None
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
    """Answers the requests of one connection."""

    server: Server
    rfile: io.BufferedReader
    protocol_version = "HTTP/1.1"
    default_request_version = "HTTP/1.0"  # Or a refusal would have no status line.
    wbufsize = 64 << 10
    disable_nagle_algorithm = True

    def __init__(self, connection: socket.socket, key: object, server: Server) -> None:
        self._key = key
        super().__init__(connection, None, server)

    def setup(self) -> None:
        super().setup()
        self.rfile.close()
        self._reader = RequestReader(self.connection)
        self.rfile = io.BufferedReader(self._reader)

    def handle_one_request(self) -> None:
        self.request_version, self.command, self.requestline = self.protocol_version, "", ""
        try:
            while self.rfile.peek(1)[:1] in (b"\r", b"\n"):  # Some clients send an extra line end.
                self.rfile.read(1)
            super().handle_one_request()
        except HTTPException:  # The limit was passed in the first line.
            self.send_error(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)

    def do_GET(self) -> None:
        self.server.connections.set_waiting(self._key, False)
        path, _, query = self.path.partition("?")
        route = self.server.routes.get("/" + path.lstrip("/"))
        # A body that we do not read would be taken for the next request.
        has_body = self._header("Content-Length").strip("0") or "Transfer-Encoding" in self.headers
        is_last = "close" in self._header("Connection").lower()
        self.close_connection = bool(has_body) or is_last or self.request_version != "HTTP/1.1"
        if refusal := self._refusal(route):
            self.close_connection |= refusal != HTTPStatus.UNAUTHORIZED
            self._send(refusal, _plain(refusal.phrase))
        elif route is None:
            self._send(HTTPStatus.NOT_FOUND, _plain("not found; the metrics are at /metrics"))
        else:
            accepted = Accepted(self._header("Accept"), self._header("Accept-Encoding"), query)
            body, own = route.respond(accepted)
            self._send(HTTPStatus.OK, Response(body, {"Content-Type": route.content_type, **own}))
        self._reader.expect_another()

    do_HEAD = do_GET  # noqa: N815

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        """Refuse in plain text, without repeating what the client sent."""
        self.close_connection = True
        self._send(HTTPStatus(code), _plain(HTTPStatus(code).phrase))

    def log_message(self, format: str, *arguments: object) -> None:
        """Requests are not logged."""

    def version_string(self) -> str:
        return "gpucollect"

    def _header(self, name: str) -> str:
        return ", ".join(self.headers.get_all(name, ()))

    def _refusal(self, route: Route | None) -> HTTPStatus | None:
        # The headers after a malformed one have not been read.
        if any(isinstance(one, MissingHeaderBodySeparatorDefect) for one in self.headers.defects):
            return HTTPStatus.BAD_REQUEST
        if self.server.policy_file is None:
            return None
        policy = self.server.policy_file.policy()
        is_tls = isinstance(self.connection, ssl.SSLSocket)
        certificate = self.connection.getpeercert() if is_tls else None
        # A connection can be older than the setting that would have kept it out.
        lacks = {"TLS"} if not is_tls else set() if certificate else {"client certificates"}
        if lacks & policy.protections or not policy.admits_certificate(certificate):
            return HTTPStatus.FORBIDDEN
        is_open = route is not None and not route.needs_password
        is_admitted = is_open or policy.admits(self._header("Authorization"))
        return None if is_admitted else HTTPStatus.UNAUTHORIZED

    def _send(self, status: HTTPStatus, response: Response) -> None:
        self.server.connections.set_waiting(self._key, True)
        self.connection.settimeout(_SEND_SECONDS)
        headers = {"X-Content-Type-Options": "nosniff"}
        headers |= self.server.policy_file.policy().headers if self.server.policy_file else {}
        headers |= {**response.headers, "Content-Length": str(len(response.body))}
        if status == HTTPStatus.UNAUTHORIZED:
            headers["WWW-Authenticate"] = 'Basic realm="gpucollect"'
        if self.close_connection:
            headers["Connection"] = "close"
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)


def _plain(text: str) -> Response:
    return Response(f"{text}\n".encode(), {"Content-Type": TEXT})
