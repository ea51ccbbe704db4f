"""Keep a copy of some of the API server's objects: list once, then follow the changes."""

import random
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Generic, NamedTuple

import msgspec
import urllib3
from msgspec import Raw, Struct
from urllib3.exceptions import ReadTimeoutError

from gpucollect._io import limits
from gpucollect._io.cutoff import cutoff
from gpucollect._io.http import innermost
from gpucollect._kube.api.client import ApiError, Client, Status
from gpucollect._kube.api.listing import CORE, GONE, Object, Versioned, decode, pages
from gpucollect._kube.objects import Named
from gpucollect._model.problems import Problem
from gpucollect._text import describe

_EVENT_SECONDS = 15.0
_WATCH_SECONDS = (300, 600)
# The server sends a bookmark every minute. Without one, a new watch shows whether it is there.
_QUIET_SECONDS = 70.0
_SILENT_SECONDS = 85.0
# A watch from a version in the future is silent for ever, so list again now and then.
_RELIST_SECONDS = (1800, 3600)
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 20.0
_LONGEST_RETRY_AFTER_SECONDS = 300.0
_UNREACHABLE = "unreachable", "check that the API server can be reached"
_REFUSALS = {
    401: ("unauthorized", "renew the token or certificate; the API server refuses it"),
    403: ("forbidden", "add the verb `{verb}` on `{resource}` to gpucollect's ClusterRole (RBAC)"),
    404: ("not-served", "turn on the API that serves {resource}, which for DRA is resource.k8s.io"),
}


class _Event(Struct):
    type: str
    object: Raw


class State(NamedTuple, Generic[Object]):
    objects: Mapping[str, Object] | None = None
    """By UID. `None` until a list has succeeded."""
    problem: Problem | None = None
    stale_since: float | None = None
    """With a problem, when the server last showed that these objects were current."""


class Watch(Generic[Object]):
    def __init__(
        self,
        client: Client,
        resource: str,
        kind: type[Object],
        selectors: Mapping[str, str],
        prefixes: Sequence[str] = CORE,
    ) -> None:
        """`prefixes` are the API versions that may serve the resource, newest first."""
        self._state: State[Object] = State()
        self._changes: dict[str, Object | None] = {}
        self._lock = threading.Lock()
        self.answered = threading.Event()
        """Set once the first list has succeeded or failed."""
        self._client = client
        self._resource = resource
        self._paths = [f"{prefix}/{resource}" for prefix in prefixes]
        self._path = self._paths[0]
        self._kind: type[Object] = kind
        self._selectors = dict(selectors)
        self._pause = _FIRST_PAUSE_SECONDS
        self._was_settled = False
        self._alive_at = time.monotonic()
        self._stopping = threading.Event()
        self._stream: urllib3.BaseHTTPResponse | None = None
        self._thread = threading.Thread(target=self._run, name="gpucollect-watch", daemon=True)
        self._thread.start()

    @property
    def state(self) -> State[Object]:
        """The objects now, as a copy that never changes. Making it here keeps events cheap."""
        with self._lock:
            if self._changes:
                merged = {**(self._state.objects or {}), **self._changes}
                objects = {key: item for key, item in merged.items() if item is not None}
                self._state, self._changes = self._state._replace(objects=objects), {}
            state = self._state
        if state.problem or time.monotonic() - self._alive_at < _SILENT_SECONDS:
            return state
        return state._replace(
            problem=self._problem("watch", 0, "no sign of life"), stale_since=self._alive_at
        )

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
                version = self._list()
                verb = "watch"
                relist_at = time.monotonic() + random.uniform(*_RELIST_SECONDS)
                while time.monotonic() < relist_at and not self._stopping.is_set():
                    version = self._follow(version)
            except Exception as error:
                self._fail(verb, error)

    def _fail(self, verb: str, error: Exception) -> None:
        status, asked = (error.code, error.retry_after) if isinstance(error, ApiError) else (0, 0)
        if status != GONE:  # An expired version is routine: the next list mends it.
            problem = self._problem(verb, status, describe(innermost(error)))
            with self._lock:
                since = self._state.stale_since or self._alive_at
                self._state = self._state._replace(problem=problem, stale_since=since)
            self.answered.set()
        # What ends a settled watch ends every agent's, and they must not all list at once.
        spread = random.uniform(0, _LONGEST_PAUSE_SECONDS) if self._was_settled else 0
        self._was_settled = False
        self._back_off(min(asked, _LONGEST_RETRY_AFTER_SECONDS) + spread)

    def _problem(self, verb: str, status: int, reason: str) -> Problem:
        text = f"cannot {verb} {self._resource} at {self._client.server}: {reason}"
        code, fix = _REFUSALS.get(status, _UNREACHABLE)
        fix = fix.format(verb=verb, resource=self._resource)
        return Problem(code=code, message=text, subject=self._resource, fix=fix)

    def _back_off(self, at_least: float = 0) -> None:
        # Every node's agent fails at the same moment, so each picks its own time to come back.
        self._stopping.wait(at_least + self._pause * random.uniform(0.5, 1))
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)

    def _list(self) -> str:
        objects: dict[str, Object] = {}
        for page in pages(self._client, self._paths, self._kind, self._selectors):
            objects |= {_key(item): item for item in page.items}
            self._alive_at = time.monotonic()
        self._path = page.path
        # The copy is replaced, or objects deleted in the gap would stay for ever. An error
        # stands until the watch works too, so that a missing right to watch does not flap.
        with self._lock:
            self._state, self._changes = State(objects, self._state.problem), {}
        self.answered.set()
        return page.version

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
            stream = self._client.get(self._path, query, _QUIET_SECONDS)
        with stream:
            self._stream = stream
            if self._stopping.is_set():
                return version
            with self._lock:
                self._state, self._alive_at = State(self._state.objects), time.monotonic()
            try:
                for line in _lines(stream):
                    version = self._apply(msgspec.json.decode(line, type=_Event)) or version
                    self._alive_at = time.monotonic()
            except ReadTimeoutError:
                pass
            finally:
                if lasted := time.monotonic() - started > _LONGEST_PAUSE_SECONDS:
                    self._pause, self._was_settled = _FIRST_PAUSE_SECONDS, True
        if not lasted:  # A server that hangs up at once must not be asked again at once.
            self._back_off()
        return version

    def _apply(self, event: _Event) -> str:
        if event.type == "ERROR":
            raise ApiError(msgspec.json.decode(event.object, type=Status))
        if event.type != "BOOKMARK":
            item = decode(event.object, self._kind)
            with self._lock:
                self._changes[_key(item)] = None if event.type == "DELETED" else item
        return msgspec.json.decode(event.object, type=Versioned).metadata.resource_version


def _key(item: Named) -> str:
    return item.metadata.uid or item.full_name


def _lines(stream: urllib3.BaseHTTPResponse) -> Iterator[bytes]:
    pending, began = bytearray(), 0.0
    while chunk := stream.read1(1 << 16, decode_content=True):
        began = began if pending else time.monotonic()
        pending += chunk
        if b"\n" in chunk:
            *lines, pending = pending.split(b"\n")
            began = time.monotonic()
            yield from (bytes(line) for line in lines if line.strip())
        if len(pending) > limits.API_EVENT_BYTES:
            raise ValueError(f"an event is over {limits.API_EVENT_BYTES >> 20} MiB")
        if time.monotonic() - began > _EVENT_SECONDS:  # It drips, and only looks alive.
            raise TimeoutError
    if pending.strip():  # Half an event, or a proxy's page: decoding it fails, as it should.
        yield bytes(pending)
