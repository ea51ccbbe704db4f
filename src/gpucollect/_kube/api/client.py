"""GET from the API server.

This is urllib3 and not a Kubernetes client library because of cost: listing 10,000 pods takes
0.8 CPU seconds this way and 13.5 with the official client.
"""

import socket
import ssl
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlencode

import msgspec
import urllib3
from msgspec import Struct
from urllib3.connection import HTTPConnection

from gpucollect._io.cutoff import cuttable
from gpucollect._io.tls import client_context, load_identity
from gpucollect._kube.api.credentials import Credentials, inline_or_file
from gpucollect._kube.api.kubeconfig import Access, Cluster
from gpucollect._version import __version__

_CONNECT_SECONDS = 10
_LARGEST_ERROR_BODY = 64 << 10
# A quiet watch and a dead server look alike, so the kernel probes: 30 s idle, then 3 times 10 s.
_KEEPALIVE = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)] + [
    (socket.IPPROTO_TCP, getattr(socket, name), value)
    for name, value in (("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 10), ("TCP_KEEPCNT", 3))
    if hasattr(socket, name)
]


class Status(Struct):
    code: int = 0
    message: str = ""


class ApiError(RuntimeError):
    def __init__(self, status: Status, retry_after: float = 0) -> None:
        super().__init__(f"HTTP {status.code}: {status.message}".removesuffix(": "))
        self.code = status.code
        self.retry_after = retry_after


class Client:
    def __init__(self, access: Access) -> None:
        self._cluster = access.cluster
        server = access.cluster.server.rstrip("/")
        url = urllib3.util.parse_url(server if "://" in server else f"https://{server}")
        self.server = f"{url.scheme}://{url.netloc}{url.path or ''}"
        self._credentials = Credentials(access)
        self._lock = threading.Lock()
        self._pool: tuple[bytes, urllib3.PoolManager] | None = None

    def get(
        self, path: str, query: Mapping[str, str], read_seconds: float
    ) -> urllib3.BaseHTTPResponse:
        """A reply of 200 whose body is still unread. Any other is an `ApiError`."""
        url = f"{self.server}{path}?{urlencode(query)}"
        response = self._request(url, read_seconds)
        if response.status == 401:
            response.close()
            self._credentials.forget()
            response = self._request(url, read_seconds)
        if response.status != 200:
            raise _error(response, self._credentials.current().token)
        return response

    def close(self) -> None:
        with self._lock:
            if self._pool:
                self._pool[1].clear()

    def _request(self, url: str, read_seconds: float) -> urllib3.BaseHTTPResponse:
        identity = self._credentials.current()
        headers = {
            "Accept": "application/json",
            "Accept-Encoding": "gzip",
            "User-Agent": f"gpucollect/{__version__}",
        }
        if identity.token:
            headers["Authorization"] = f"Bearer {identity.token}"
        return self._pool_for(identity.certificate).request(
            "GET",
            url,
            headers=headers,
            timeout=urllib3.Timeout(connect=_CONNECT_SECONDS, read=read_seconds),
            redirect=False,
            preload_content=False,
        )

    def _pool_for(self, certificate: bytes) -> urllib3.PoolManager:
        with self._lock:
            if self._pool is None or self._pool[0] != certificate:
                self._pool = certificate, cuttable(_new_pool(self._cluster, certificate))
            return self._pool[1]


def _error(response: urllib3.BaseHTTPResponse, token: str) -> ApiError:
    message = ""
    with response, suppress(ValueError, msgspec.DecodeError):  # A proxy's page is not a Status.
        message = msgspec.json.decode(response.read(_LARGEST_ERROR_BODY), type=Status).message
    message = message.replace(token, "...") if token else message  # A proxy may quote it.
    pause = response.headers.get("Retry-After", "")
    return ApiError(Status(response.status, message), float(pause) if pause.isdecimal() else 0)


def _new_pool(cluster: Cluster, certificate: bytes) -> urllib3.PoolManager:
    options: dict[str, Any] = {
        "maxsize": 4,
        "retries": False,
        "socket_options": [*HTTPConnection.default_socket_options, *_KEEPALIVE],
    }
    if not cluster.server.startswith("http://"):
        options["ssl_context"] = _tls(cluster, certificate)
        options["server_hostname"] = cluster.tls_server_name or None
        if cluster.insecure_skip_tls_verify:
            options["cert_reqs"] = "CERT_NONE"
    if not cluster.proxy_url:
        return urllib3.PoolManager(**options)
    auth = urllib3.util.parse_url(cluster.proxy_url).auth
    headers = urllib3.make_headers(proxy_basic_auth=auth and unquote(auth))
    return urllib3.ProxyManager(cluster.proxy_url, proxy_headers=headers, **options)


def _tls(cluster: Cluster, certificate: bytes) -> ssl.SSLContext:
    context = client_context(verify=not cluster.insecure_skip_tls_verify)
    if not cluster.insecure_skip_tls_verify:
        if ca := inline_or_file(cluster.certificate_authority_data, cluster.certificate_authority):
            context.load_verify_locations(cadata=ca.decode("ascii", errors="ignore"))
        else:
            context.load_default_certs()
    if certificate:
        load_identity(context, certificate)
    return context
