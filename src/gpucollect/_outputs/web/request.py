"""Read the head of an HTTP/1 request.

`http.server` would do, but importing it loads OpenSSL and the e-mail package, which is a sixth of
an exporter's memory. We take no request bodies, so there is little to parse.
"""

import re
from http import HTTPStatus
from typing import BinaryIO, NamedTuple

_REQUEST_LINE = re.compile(r"([A-Z]+) (\S+) HTTP/1\.([0-9])\r?\n")
_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+):(.*)\n", re.ASCII)


class Refused(Exception):
    def __init__(self, status: HTTPStatus) -> None:
        self.status = status


class Request(NamedTuple):
    method: str
    path: str
    headers: dict[str, str]
    """By lower-case name."""
    is_last: bool
    """The connection is closed after the reply."""


def read_request(stream: BinaryIO) -> Request | None:
    """`None` once the client has hung up."""
    line = stream.readline()
    while line in (b"\r\n", b"\n"):
        line = stream.readline()
    if not line:
        return None
    start = _REQUEST_LINE.fullmatch(line.decode("latin-1"))
    if start is None:
        raise Refused(HTTPStatus.BAD_REQUEST)
    method, target, minor_version = start.groups()
    headers = _headers(stream)
    if method not in ("GET", "HEAD"):
        raise Refused(HTTPStatus.NOT_IMPLEMENTED)
    # A body that we do not read would be taken for the next request.
    has_body = headers.get("content-length", "0") != "0" or "transfer-encoding" in headers
    is_last = has_body or minor_version == "0" or "close" in headers.get("connection", "").lower()
    return Request(method, "/" + target.partition("?")[0].lstrip("/"), headers, is_last)


def _headers(stream: BinaryIO) -> dict[str, str]:
    headers: dict[str, str] = {}
    while (line := stream.readline()) not in (b"\r\n", b"\n"):
        header = _HEADER.fullmatch(line.decode("latin-1"))
        if header is None:
            raise Refused(HTTPStatus.BAD_REQUEST)
        name, value = header[1].lower(), header[2].strip()
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers
