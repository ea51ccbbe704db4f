"""The one HTTP client. It follows no redirect and repeats no request by itself."""

import gzip
import socket
import ssl
import threading
import zlib
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import unquote

import urllib3
from urllib3.connection import HTTPConnection
from urllib3.exceptions import HTTPError, ReadTimeoutError

from gpucollect._io.cutoff import cuttable
from gpucollect._io.files import read_at_most
from gpucollect._io.tls import load_identity
from gpucollect._version import __version__

# A quiet watch and a dead server look alike, so the kernel probes: 30 s idle, then 3 times 10 s.
_KEEPALIVE = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)] + [
    (socket.IPPROTO_TCP, getattr(socket, name), value)
    for name, value in (("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 10), ("TCP_KEEPCNT", 3))
    if hasattr(socket, name)
]


class Tls(NamedTuple):
    """Whom to trust and what to present. When it changes, the client connects anew."""

    verify: bool
    ca: bytes | str
    """PEM, or a file's name. If it is empty, the system's are trusted."""
    identity: bytes | tuple[str, ...]
    """A certificate and its key: in PEM, or the names of their files."""
    stamps: tuple[object, ...] = ()
    """Of the files, so that a renewal is a change."""
    server_name: str = ""


class HttpClient:
    def __init__(self, *, connections: int, accept: str = "*/*", proxy_url: str = "") -> None:
        self._connections, self._proxy_url = connections, proxy_url
        agent = f"gpucollect/{__version__}"
        self._headers = {"Accept": accept, "Accept-Encoding": "gzip", "User-Agent": agent}
        self._lock = threading.Lock()
        self._pool: tuple[Tls | None, urllib3.PoolManager] | None = None

    def get(
        self, url: str, tls: Tls | None, authorization: str | None, timeout: urllib3.Timeout
    ) -> urllib3.BaseHTTPResponse:
        """The reply, whatever its status, with its body still unread."""
        headers = {"Authorization": authorization} if authorization else {}
        return self.request(url, tls, headers, timeout)

    def request(
        self,
        url: str,
        tls: Tls | None,
        headers: Mapping[str, str],
        timeout: urllib3.Timeout,
        body: bytes | None = None,
    ) -> urllib3.BaseHTTPResponse:
        """As `get`, but a POST if there is a body."""
        with self._lock:
            if self._pool is None or self._pool[0] != tls:
                self.close()
                self._pool = tls, cuttable(self._new_pool(tls))
            pool = self._pool[1]
        return pool.request(
            "GET" if body is None else "POST",
            url,
            body=body,
            headers={**self._headers, **headers},
            timeout=timeout,
            redirect=False,
            preload_content=False,
        )

    def close(self) -> None:
        if self._pool:
            self._pool[1].clear()

    def _new_pool(self, tls: Tls | None) -> urllib3.PoolManager:
        options: dict[str, Any] = {
            "maxsize": self._connections,
            "retries": False,
            "socket_options": [*HTTPConnection.default_socket_options, *_KEEPALIVE],
        }
        if tls:
            options["ssl_context"] = _context(tls)
            options["server_hostname"] = tls.server_name or None
            options["cert_reqs"] = options["ssl_context"].verify_mode
        if not self._proxy_url:
            return urllib3.PoolManager(**options)
        auth = urllib3.util.parse_url(self._proxy_url).auth
        headers = urllib3.make_headers(proxy_basic_auth=auth and unquote(auth))
        return urllib3.ProxyManager(self._proxy_url, proxy_headers=headers, **options)


def _context(tls: Tls) -> ssl.SSLContext:
    # From Python 3.13, create_default_context refuses CAs that Go programs accept.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not tls.verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif tls.ca and isinstance(tls.ca, str):
        context.load_verify_locations(tls.ca)
    elif isinstance(tls.ca, bytes) and tls.ca:
        context.load_verify_locations(cadata=tls.ca.decode("ascii", errors="ignore"))
    else:
        context.load_default_certs()
    if tls.identity:
        load_identity(context, tls.identity)
    return context


def read_body(response: urllib3.BaseHTTPResponse, limit: int) -> bytes:
    """The limit is on what the body decompresses to."""
    if "gzip" not in response.headers.get("Content-Encoding", "").lower():
        return read_at_most(partial(response.read1, decode_content=True), limit, "the reply")
    response.decode_content = False  # urllib3 takes an unfinished stream for a whole one.
    try:
        return read_at_most(gzip.GzipFile(fileobj=response).read1, limit, "the reply")
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise ValueError("the reply's gzip stream is cut off or damaged") from None


def innermost(error: BaseException) -> BaseException:
    """The error without urllib3's wrappers, whose texts hold object addresses."""
    while isinstance(error, HTTPError):
        inner = next((a for a in error.args if isinstance(a, BaseException)), error.__cause__)
        if inner is None:
            break
        error = inner
    is_late = isinstance(error, TimeoutError | ReadTimeoutError)
    return TimeoutError("timed out") if is_late else error
