"""GET one address, within a deadline and a size limit."""

import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urlencode

import urllib3
from urllib3.exceptions import HTTPError, LocationParseError, ProtocolError, ReadTimeoutError

from gpucollect._io import limits
from gpucollect._io.cutoff import cutoff, cuttable
from gpucollect._text import describe, one_line
from gpucollect._upstream.access import Access, authorization, tls_context, tls_stamps
from gpucollect._upstream.records import ConnectionDropped, Reply, UpstreamError

_CHUNK = 64 << 10


def cause(error: BaseException) -> str:
    """The innermost reason, without urllib3's wrappers and their object addresses."""
    while isinstance(error, HTTPError):
        inner = next((a for a in error.args if isinstance(a, BaseException)), error.__cause__)
        if inner is None:
            break
        error = inner
    return "timed out" if isinstance(error, TimeoutError | ReadTimeoutError) else describe(error)


def read_body(response: urllib3.BaseHTTPResponse, limit: int) -> bytearray:
    """The limit is on what it decompresses to."""
    body = bytearray()
    while chunk := response.read1(_CHUNK, decode_content=True):
        body += chunk
        if len(body) > limit:
            raise ValueError(f"the reply is over {limit >> 20} MiB")
    return body


class Endpoint:
    """A URL as people type it: scheme, trailing slash and `path` itself are all optional."""

    def __init__(
        self, url: str, path: str, access: Access | None, *, cluster: bool = False
    ) -> None:
        text = url.strip()
        try:
            parts = urllib3.util.parse_url(text if "://" in text else f"http://{text}")
        except LocationParseError:
            parts = urllib3.util.Url()
        if parts.scheme not in ("http", "https") or not parts.host:
            # The text may hold a password, so it is not repeated.
            raise ValueError("the URL must look like http://HOST:PORT or https://HOST:PORT/PATH")
        prefix = (parts.path or "").rstrip("/").removesuffix(path)
        self.url = f"{parts.scheme}://{parts.netloc}{prefix}{path}"
        self._query = parts.query or ""
        self._is_tls = parts.scheme == "https"
        self._access = access or Access()
        self._user_and_password = unquote(parts.auth) if parts.auth else None
        self._secrets: list[str] = []
        self._largest = limits.UPSTREAM_BODY_BYTES * limits.scale(cluster=cluster)
        self._pool: tuple[object, urllib3.PoolManager] | None = None

    def get(self, deadline: float, parameters: Mapping[str, str] | None = None) -> Reply:
        query = "&".join(filter(None, (self._query, urlencode(parameters or {}))))
        seconds = max(deadline - time.monotonic(), 0.001)
        try:
            with cutoff(seconds):
                reply = self._exchange(f"{self.url}?{query}" if query else self.url, seconds)
        except ProtocolError as error:
            raise ConnectionDropped(self.failure(cause(error))) from None
        except (HTTPError, OSError, ValueError) as error:
            raise UpstreamError(self.failure(cause(error))) from None
        return reply

    def failure(self, text: str) -> str:
        """A line about this address. A server's own words may quote what we sent it."""
        return f"{self.url}: {one_line(self.redacted(text))}"

    def redacted(self, text: str) -> str:
        for secret in filter(None, self._secrets):
            text = text.replace(secret, "...")
        return text

    def _exchange(self, url: str, seconds: float) -> Reply:
        headers = urllib3.make_headers(accept_encoding="gzip", user_agent="gpucollect")
        credentials, self._secrets = authorization(self._access, self._user_and_password)
        response = self._current_pool().request(
            "GET",
            url,
            headers=headers | ({"Authorization": credentials} if credentials else {}),
            timeout=urllib3.Timeout(total=seconds),
            redirect=False,
            preload_content=False,
        )
        try:
            return Reply(response.status, read_body(response, self._largest))
        except BaseException:
            response.close()
            raise
        finally:
            response.release_conn()

    def _current_pool(self) -> urllib3.PoolManager:
        stamps = tls_stamps(self._access)
        if self._pool is None or self._pool[0] != stamps:
            self.close()
            options: dict[str, Any] = (
                {"ssl_context": tls_context(self._access)} if self._is_tls else {}
            )
            if self._is_tls and self._access.insecure_skip_verify:
                options["cert_reqs"] = "CERT_NONE"
            # npu-exporter resets a client's sixth connection, idle ones included.
            self._pool = stamps, cuttable(urllib3.PoolManager(maxsize=1, retries=False, **options))
        return self._pool[1]

    def close(self) -> None:
        if self._pool:
            self._pool[1].clear()
