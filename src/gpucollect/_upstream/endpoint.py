"""Ask one address, within a deadline and a size limit."""

import time
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote, urlencode

import urllib3
from urllib3.exceptions import HTTPError, LocationParseError, ProtocolError

from gpucollect._io import limits
from gpucollect._io.cutoff import cutoff
from gpucollect._io.files import stamp
from gpucollect._io.http import HttpClient, Tls, innermost, read_body
from gpucollect._text import describe, one_line
from gpucollect._upstream.access import Access, authorization
from gpucollect._upstream.records import Reply, UpstreamError

_CODES: dict[type, str] = {TimeoutError: "timed-out", ConnectionRefusedError: "refused"}
_SHORTEST_KEY = 8


class Endpoint:
    """A URL as people type it: scheme, trailing slash and `path` itself are all optional."""

    def __init__(
        self,
        url: str,
        path: str,
        access: Access | None,
        *,
        largest: int | None = None,
        headers: Mapping[str, str] | None = None,
        connections: int = 1,
    ) -> None:
        """Keep `connections` few: npu-exporter resets a client's sixth, idle ones included."""
        text = url.strip()
        try:
            parts = urllib3.util.parse_url(text if "://" in text else f"http://{text}")
        except LocationParseError:
            parts = urllib3.util.Url()
        if parts.scheme not in ("http", "https") or not parts.host:
            # The text may hold a password, so it is not repeated.
            raise ValueError("the URL must look like http://HOST:PORT or https://HOST:PORT/PATH")
        prefix = (parts.path or "").rstrip("/" if path else "").removesuffix(path)
        self.url = f"{parts.scheme}://{parts.netloc}{prefix}{path}"
        self._query = parts.query or ""
        self._access = access or Access()
        self._user_and_password = unquote(parts.auth) if parts.auth else None
        self._secrets: list[str] = []
        self._largest = largest or limits.UPSTREAM_BODY_BYTES
        self._headers = {name.title(): value for name, value in (headers or {}).items()}
        self._client = HttpClient(connections=connections)

    def get(self, deadline: float, parameters: Mapping[str, str] | None = None) -> Reply:
        return self._ask(deadline, urlencode(parameters or {}), None)

    def post(self, deadline: float, body: bytes) -> Reply:
        return self._ask(deadline, "", body)

    def _ask(self, deadline: float, parameters: str, body: bytes | None) -> Reply:
        query = "&".join(filter(None, (self._query, parameters)))
        seconds = max(deadline - time.monotonic(), 0.001)
        try:
            with cutoff(seconds):
                return self._exchange(f"{self.url}?{query}" if query else self.url, seconds, body)
        except (HTTPError, OSError, ValueError) as error:
            inner = innermost(error)
            code = "dropped" if isinstance(error, ProtocolError) else _CODES.get(type(inner))
            fix = f"check that {self.url} can be reached" if code else ""
            text = self.failure(describe(inner))
            raise UpstreamError(text, code=code or "source-down", fix=fix) from None

    def failure(self, text: str) -> str:
        """A line about this address. A server's own words may quote what we sent it."""
        return f"{self.url}: {one_line(self.redacted(text))}"

    def redacted(self, text: str) -> str:
        # Any header may hold a key, but hiding a short value would garble the text.
        own = (v for name, v in self._headers.items() if not name.startswith("Content-"))
        keys = [word for value in own for word in value.split() if len(word) >= _SHORTEST_KEY]
        for secret in filter(None, (*self._secrets, *keys)):
            text = text.replace(secret, "...")
        return text

    def _exchange(self, url: str, seconds: float, body: bytes | None) -> Reply:
        credentials, self._secrets = authorization(self._access, self._user_and_password)
        tls = _tls(self._access) if self.url.startswith("https:") else None
        headers = self._headers | ({"Authorization": credentials} if credentials else {})
        response = self._client.request(url, tls, headers, urllib3.Timeout(total=seconds), body)
        try:
            return Reply(response.status, read_body(response, self._largest), response.headers)
        except BaseException:
            response.close()
            raise
        finally:
            response.release_conn()

    def close(self) -> None:
        self._client.close()


def _tls(access: Access) -> Tls:
    files = tuple(filter(None, (access.cert_file, access.key_file)))
    stamps = tuple(stamp(Path(name)) for name in (access.ca_file, *files) if name)
    return Tls(not access.insecure_skip_verify, access.ca_file, files, stamps)
