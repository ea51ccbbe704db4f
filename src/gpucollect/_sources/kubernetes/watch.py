"""Keep a copy of some of the API server's objects: list once, then follow the changes."""

import random
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Generic, NamedTuple, TypeVar

import msgspec
import urllib3
from msgspec import Raw, Struct, field

import gpucollect._limits as _limits
from gpucollect._documents import without_nulls
from gpucollect._sources.kubernetes.client import ApiError, Client, Status
from gpucollect._sources.kubernetes.objects import Node, Pod, ResourceClaim, ResourceSlice
from gpucollect._upstream.cutoff import cutoff
from gpucollect._upstream.http import cause, read_body

Object = TypeVar("Object", Node, Pod, ResourceClaim, ResourceSlice)

_NOT_FOUND = 404
_GONE = 410
_PAGE_SIZE = 500
_LIST_SECONDS = 70
_EVENT_SECONDS = 15.0
_WATCH_SECONDS = (300, 600)
# A watch from a version in the future is silent for ever, so list again now and then.
_RELIST_SECONDS = (1800, 3600)
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 20.0
_LONGEST_RETRY_AFTER_SECONDS = 300.0


class _Version(Struct, rename="camel"):
    resource_version: str = ""
    next_page: str = field(default="", name="continue")


class _Versioned(Struct):
    metadata: _Version


class _Page(_Versioned):
    items: list[Raw] | None = None


class _Event(Struct):
    type: str
    object: Raw


class State(NamedTuple, Generic[Object]):
    objects: Mapping[str, Object] | None = None
    """By UID. `None` until a list has succeeded."""
    error: str | None = None
    stale_since: float | None = None


class Watch(Generic[Object]):
    """`state` is replaced whole on every change, so other threads read it without a lock."""

    def __init__(
        self,
        client: Client,
        resource: str,
        kind: type[Object],
        selectors: Mapping[str, str],
        prefixes: Sequence[str] = ("/api/v1",),
    ) -> None:
        """`prefixes` are the API versions that may serve the resource, newest first."""
        self.state: State[Object] = State()
        self.answered = threading.Event()
        """Set once the first list has succeeded or failed."""
        self._client = client
        self._resource = resource
        self._paths = [f"{prefix}/{resource}" for prefix in prefixes]
        self._path = self._paths[0]
        self._kind: type[Object] = kind
        self._selectors = dict(selectors)
        self._pause = _FIRST_PAUSE_SECONDS
        self._stopping = threading.Event()
        self._stream: urllib3.BaseHTTPResponse | None = None
        self._thread = threading.Thread(target=self._run, name="gpucollect-watch", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if stream := self._stream:
            with suppress(OSError, RuntimeError, ValueError):  # It has just ended by itself.
                stream.shutdown()

    def join(self, seconds: float) -> None:
        self._thread.join(seconds)

    def _run(self) -> None:
        while not self._stopping.is_set():
            verb = "list"
            try:
                version = self._list_any_version()
                verb = "watch"
                relist_at = time.monotonic() + random.uniform(*_RELIST_SECONDS)
                while time.monotonic() < relist_at and not self._stopping.is_set():
                    version = self._follow(version)
            except Exception as error:
                self._fail(verb, error)

    def _fail(self, verb: str, error: Exception) -> None:
        # An expired version is routine: the next list mends it.
        if not (isinstance(error, ApiError) and error.code == _GONE):
            self.state = self.state._replace(
                error=f"cannot {verb} {self._resource} at {self._client.server}: {cause(error)}",
                stale_since=self.state.stale_since or time.monotonic(),
            )
            self.answered.set()
        asked = error.retry_after if isinstance(error, ApiError) else 0
        self._back_off(min(asked, _LONGEST_RETRY_AFTER_SECONDS))

    def _back_off(self, at_least: float = 0) -> None:
        # Every node's agent fails at the same moment, so each picks its own time to come back.
        self._stopping.wait(at_least + self._pause * random.uniform(0.5, 1))
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)

    def _list_any_version(self) -> str:
        for path in self._paths[:-1]:
            self._path = path
            try:
                return self._list()
            except ApiError as error:
                if error.code != _NOT_FOUND:
                    raise
        self._path = self._paths[-1]
        return self._list()

    def _list(self) -> str:
        objects: dict[str, Object] = {}
        query = self._selectors | {"limit": str(_PAGE_SIZE)}
        while True:
            with cutoff(_LIST_SECONDS), self._client.get(self._path, query, _LIST_SECONDS) as reply:
                body = read_body(reply, _limits.API_PAGE_BYTES)
            page = msgspec.json.decode(body, type=_Page)
            objects |= {_key(item): item for item in map(self._decode, page.items or ())}
            if not page.metadata.next_page:
                break
            query["continue"] = page.metadata.next_page
        # The copy is replaced, or objects deleted in the gap would stay for ever. An error
        # stands until the watch works too, so that a missing right to watch does not flap.
        self.state = State(objects, self.state.error)
        self.answered.set()
        return page.metadata.resource_version

    def _follow(self, version: str) -> str:
        seconds = random.randint(*_WATCH_SECONDS)
        query = self._selectors | {
            "watch": "1",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        started = time.monotonic()
        with cutoff(_EVENT_SECONDS):
            stream = self._client.get(self._path, query, seconds + 30)
        with stream:
            self._stream = stream
            if self._stopping.is_set():
                return version
            self.state = State(self.state.objects)
            try:
                for line in _lines(stream):
                    version = self._apply(msgspec.json.decode(line, type=_Event)) or version
            finally:
                if lasted := time.monotonic() - started > _LONGEST_PAUSE_SECONDS:
                    self._pause = _FIRST_PAUSE_SECONDS
        if not lasted:  # A server that hangs up at once must not be asked again at once.
            self._back_off()
        return version

    def _decode(self, raw: Raw) -> Object:
        try:
            return msgspec.json.decode(raw, type=self._kind)
        except msgspec.ValidationError:  # A proxy that encodes objects again may add nulls.
            return msgspec.convert(without_nulls(msgspec.json.decode(raw)), self._kind)

    def _apply(self, event: _Event) -> str:
        if event.type == "ERROR":
            raise ApiError(msgspec.json.decode(event.object, type=Status))
        if event.type != "BOOKMARK":
            item = self._decode(event.object)
            objects = {**(self.state.objects or {}), _key(item): item}
            if event.type == "DELETED":
                del objects[_key(item)]
            self.state = State(objects)
        return msgspec.json.decode(event.object, type=_Versioned).metadata.resource_version


def _key(item: Node | Pod | ResourceClaim | ResourceSlice) -> str:
    return item.metadata.uid or f"{item.metadata.namespace}/{item.metadata.name}"


def _lines(stream: urllib3.BaseHTTPResponse) -> Iterator[bytes]:
    pending, began = bytearray(), 0.0
    while chunk := stream.read1(1 << 16, decode_content=True):
        began = began if pending else time.monotonic()
        pending += chunk
        if b"\n" in chunk:
            *lines, pending = pending.split(b"\n")
            began = time.monotonic()
            yield from (bytes(line) for line in lines if line.strip())
        if len(pending) > _limits.API_EVENT_BYTES:
            raise ValueError(f"an event is over {_limits.API_EVENT_BYTES >> 20} MiB")
        if time.monotonic() - began > _EVENT_SECONDS:  # It drips, and only looks alive.
            raise TimeoutError
    if pending.strip():  # Half an event, or a proxy's page: decoding it fails, as it should.
        yield bytes(pending)
