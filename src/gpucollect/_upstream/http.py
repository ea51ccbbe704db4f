"""GET one address, within a deadline and a size limit."""

import time
from collections.abc import Mapping
from urllib.parse import unquote, urlencode

import urllib3
from urllib3.exceptions import HTTPError, LocationParseError, ProtocolError, ReadTimeoutError

from gpucollect._text import describe
from gpucollect._upstream.records import ConnectionDropped, Reply, UpstreamError

_LARGEST_BODY = 64 << 20
_CHUNK = 64 << 10


def cause(error: BaseException) -> str:
    """The innermost reason, without urllib3's wrappers and their object addresses."""
    while isinstance(error, HTTPError):
        inner = next((a for a in error.args if isinstance(a, BaseException)), error.__cause__)
        if inner is None:
            break
        error = inner
    return "timed out" if isinstance(error, TimeoutError | ReadTimeoutError) else describe(error)


class Endpoint:
    """A URL as people type it: scheme, trailing slash and `path` itself are all optional."""

    def __init__(self, url: str, path: str) -> None:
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
        self._headers = urllib3.make_headers(
            accept_encoding="gzip",
            user_agent="gpucollect",
            basic_auth=unquote(parts.auth) if parts.auth else None,
        )
        # npu-exporter resets a client's sixth connection, idle ones included.
        self._pool = urllib3.PoolManager(maxsize=1, retries=False)

    def get(self, deadline: float, parameters: Mapping[str, str] | None = None) -> Reply:
        query = "&".join(filter(None, (self._query, urlencode(parameters or {}))))
        try:
            response = self._pool.request(
                "GET",
                f"{self.url}?{query}" if query else self.url,
                headers=self._headers,
                timeout=urllib3.Timeout(total=max(deadline - time.monotonic(), 0.001)),
                redirect=False,
                preload_content=False,
            )
            try:
                return Reply(response.status, self._body(response, deadline))
            except BaseException:
                response.close()
                raise
            finally:
                response.release_conn()
        except ProtocolError as error:
            raise ConnectionDropped(f"{self.url}: {cause(error)}") from None
        except (HTTPError, OSError) as error:
            raise UpstreamError(f"{self.url}: {cause(error)}") from None

    def _body(self, response: urllib3.BaseHTTPResponse, deadline: float) -> bytes:
        body = bytearray()
        while chunk := response.read1(_CHUNK, decode_content=True):
            body += chunk
            if len(body) > _LARGEST_BODY:
                raise UpstreamError(f"{self.url}: the reply is over {_LARGEST_BODY >> 20} MiB")
            if time.monotonic() > deadline:
                raise TimeoutError
        return bytes(body)

    def close(self) -> None:
        self._pool.clear()
