"""GET from the API server.

This is urllib3 and not a Kubernetes client library because of cost: listing 10,000 pods takes
0.8 CPU seconds this way and 13.5 with the official client.
"""

from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlencode

import msgspec
import urllib3
from msgspec import Struct

from gpucollect._io.http import HttpClient, Tls
from gpucollect._kube.api.credentials import Credentials
from gpucollect._kube.api.kubeconfig import Access

_CONNECT_SECONDS = 10
_LARGEST_ERROR_BODY = 64 << 10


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
        proxy = access.proxy_url
        self._client = HttpClient(connections=4, accept="application/json", proxy_url=proxy)

    def sign_in(self) -> None:
        """A person may need longer for that than a request is given."""
        self._credentials.current()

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
        self._client.close()

    def _request(self, url: str, read_seconds: float) -> urllib3.BaseHTTPResponse:
        (token, certificate), cluster = self._credentials.current(), self._cluster
        tls = None
        if self.server.startswith("https:"):
            verify = not cluster.insecure_skip_tls_verify
            ca = cluster.authority() if verify else b""
            tls = Tls(verify, ca, certificate, server_name=cluster.tls_server_name)
        timeout = urllib3.Timeout(connect=_CONNECT_SECONDS, read=read_seconds)
        return self._client.get(url, tls, token and f"Bearer {token}", timeout)


def _error(response: urllib3.BaseHTTPResponse, token: str) -> ApiError:
    message = ""
    with response, suppress(ValueError, msgspec.DecodeError):  # A proxy's page is not a Status.
        message = msgspec.json.decode(response.read(_LARGEST_ERROR_BODY), type=Status).message
    message = message.replace(token, "...") if token else message  # A proxy may quote it.
    pause = response.headers.get("Retry-After", "")
    return ApiError(Status(response.status, message), float(pause) if pause.isdecimal() else 0)
