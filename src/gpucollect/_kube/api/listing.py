"""List a resource, page by page."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import msgspec
from msgspec import Raw, Struct, field

from gpucollect._io import limits
from gpucollect._io.cutoff import cutoff
from gpucollect._io.documents import without_nulls
from gpucollect._io.http import read_body
from gpucollect._kube.api.client import ApiError, Client
from gpucollect._kube.objects import Named

Object = TypeVar("Object", bound=Named)
Decoded = TypeVar("Decoded")

CORE = ("/api/v1",)
DRA = tuple(f"/apis/resource.k8s.io/{version}" for version in ("v1", "v1beta2", "v1beta1"))
NOT_FOUND = 404
GONE = 410
_PAGE_SIZE = 500
_LIST_SECONDS = 70


class _Version(Struct, rename="camel"):
    resource_version: str = ""
    next_page: str = field(default="", name="continue")


class Versioned(Struct):
    metadata: _Version


class _Body(Versioned, Generic[Decoded]):
    items: list[Decoded] | None = None


class Page(NamedTuple, Generic[Object]):
    path: str
    items: list[Object]
    version: str
    is_last: bool


def pages(
    client: Client, paths: Sequence[str], kind: type[Object], selectors: Mapping[str, str]
) -> Iterator[Page[Object]]:
    """`paths` are the resource under each API version that may serve it, newest first."""
    query = {**selectors, "limit": str(_PAGE_SIZE)}
    path, *older = paths
    while True:
        try:
            with cutoff(_LIST_SECONDS), client.get(path, query, _LIST_SECONDS) as reply:
                body = decode(read_body(reply, limits.API_PAGE_BYTES), _Body[kind])  # type: ignore[valid-type]
        except ApiError as error:
            if error.code != NOT_FOUND or not older:
                raise
            path = older.pop(0)
            continue
        query["continue"] = body.metadata.next_page
        yield Page(path, body.items or [], body.metadata.resource_version, not query["continue"])
        if not query["continue"]:
            return


def decode(raw: Raw | bytes, kind: type[Decoded]) -> Decoded:
    try:
        return msgspec.json.decode(raw, type=kind)
    except msgspec.ValidationError:  # A proxy that encodes objects again may add nulls.
        return msgspec.convert(without_nulls(msgspec.json.decode(raw)), kind)
