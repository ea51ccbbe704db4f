"""Post to a server, with the TLS, credentials and limits that reading one has."""

import re
import time
from collections.abc import Mapping

from gpucollect._io.limits import RECEIVER_REPLY_BYTES
from gpucollect._upstream.access import Access
from gpucollect._upstream.records import Reply

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class Receiver:
    """An address for an output to post to. `path` is added to `url` unless that ends in it.

    A bad URL or header is a `ValueError`. Nothing is connected before the first `post`.
    """

    def __init__(
        self,
        url: str,
        path: str = "",
        *,
        access: Access | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        from gpucollect._upstream.endpoint import Endpoint

        for name, value in (headers or {}).items():
            if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
                # Either part may be a secret, so neither is repeated.
                raise ValueError("a header's name or value has a character that HTTP forbids")
        self._endpoint = Endpoint(url, path, access, largest=RECEIVER_REPLY_BYTES, headers=headers)

    def post(self, body: bytes, timeout: float) -> Reply:
        """The reply, whatever its status. None within `timeout` seconds is an `UpstreamError`."""
        return self._endpoint.post(time.monotonic() + timeout, body)

    def failure(self, text: str) -> str:
        """One line with the address and `text`, less any credentials that a server has quoted."""
        return self._endpoint.failure(text)

    def close(self) -> None:
        """Drop the connection."""
        self._endpoint.close()
