"""Read an exporter's series from the Prometheus that scrapes it."""

import json
import math
import re
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from itertools import groupby
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from gpucollect._io import limits
from gpucollect._upstream.access import Access
from gpucollect._upstream.records import (
    EXPORTER_INFO,
    Point,
    Reader,
    Reply,
    Scrape,
    UpstreamError,
    is_cluster_exporter,
    target_of,
)

Item = TypeVar("Item")

# Prometheus gives a query this long by default.
_QUERY_SECONDS = 120
PAST_QUERIES_AT_ONCE = 4
_LABEL = r"[a-zA-Z_][a-zA-Z0-9_]*"
_STRING = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`[^`]*`"""
_MATCHER = rf"\s*{_LABEL}\s*(?:=~|!~|!=|=)\s*(?:{_STRING})\s*"
_MATCHERS = re.compile(rf"{_MATCHER}(?:,{_MATCHER})*")


class Series(Struct, gc=False):
    metric: dict[str, str] = {}
    value: tuple[float, str] | None = None
    values: tuple[tuple[float, str], ...] = ()

    @property
    def last(self) -> float:
        return float((self.value or self.values[-1])[1])


class _Target(Struct, frozen=True, gc=False):
    job: str = ""
    instance: str = ""


class _OfTarget(Struct, frozen=True, gc=False):
    metric: _Target = _Target()


_SERIES = msgspec.json.Decoder(Series)
_OF_TARGET = msgspec.json.Decoder(_OfTarget)
_STAMP = re.compile(rb'"value":\[[^,]*,')


class _Data(Struct, rename="camel"):
    result_type: str
    result: list[msgspec.Raw] | None


class _Answer(Struct):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] = []


class Prometheus(Reader):
    """A Prometheus query API. Bad arguments are a `ValueError`.

    `labels` are values that series must have. `selector` adds matchers written in PromQL, such
    as `job=~"npu.*"`. `window_seconds` is how far back to look for each series' newest sample.
    With `whole_cluster` larger replies are accepted, and series that come from a
    `gpucollect serve --cluster` are left out, so that it never reads its own output.
    """

    _QUERIES_AT_ONCE = 1

    def __init__(
        self,
        url: str,
        *,
        labels: Mapping[str, str] | None = None,
        selector: str = "",
        window_seconds: float = 180,
        access: Access | None = None,
        whole_cluster: bool = False,
    ) -> None:
        from gpucollect._upstream.endpoint import Endpoint

        largest = limits.upstream_body_bytes(cluster=whole_cluster)
        self._endpoint = Endpoint(
            url, "/api/v1/query", access, largest=largest, connections=self._QUERIES_AT_ONCE
        )
        self._whole_cluster = whole_cluster
        self._most = limits.series_per_source(cluster=whole_cluster)
        self._window = math.ceil(window_seconds)
        self._labels = dict(labels or {})
        for name in self._labels:
            if not re.fullmatch(_LABEL, name):
                raise ValueError(f"{name!r} is not a Prometheus label name")
        self._matchers = [f"{name}={_quoted(value)}" for name, value in self._labels.items()]
        if matchers := selector.strip().removeprefix("{").removesuffix("}").rstrip(", "):
            if not _MATCHERS.fullmatch(matchers):
                raise ValueError(f'the selector {selector!r} must look like job="npu",zone=~"a|b"')
            self._matchers.append(matchers)

    def fetch(self, names: Collection[str], timeout: float) -> Scrape:
        """The newest sample of every matching series with one of these names."""
        selector = self._selector({*names, EXPORTER_INFO} if self._whole_cluster else names)
        # A range selector returns true sample times. A plain one stamps everything with the time
        # of the query, so a series that ended minutes ago would look alive.
        scrape = self._query(f"{selector}[{self._window}s]", timeout)
        if not self._whole_cluster:
            return scrape
        ours = {target_of(point) for point in scrape.points if is_cluster_exporter(point)}
        kept = (p for p in scrape.points if p.name in names and target_of(p) not in ours)
        return Scrape(points=tuple(kept), warnings=scrape.warnings)

    def _selector(self, names: Collection[str], *more: str) -> str:
        pattern = "|".join(re.escape(name) for name in sorted(names))
        return "{" + ",".join([f"__name__=~{_quoted(pattern)}", *self._matchers, *more]) + "}"

    def _query(self, expression: str, timeout: float) -> Scrape:
        points, warnings = self._ask(expression, timeout, _points)
        wanted = filter(self._is_wanted, points) if self._labels else points
        return Scrape(points=tuple(wanted), warnings=tuple(warnings))

    def _ask(
        self,
        expression: str,
        timeout: float,
        read: Callable[[list[msgspec.Raw]], list[Item]],
        **more: str,
    ) -> tuple[list[Item], list[str]]:
        """What `read` makes of the series, and the server's warnings."""
        query = {"query": expression, "timeout": f"{timeout:.3f}", **more}
        reply = self._endpoint.get(time.monotonic() + timeout, query)
        try:
            found, warnings = self._results(reply)
            return read(found), warnings
        except (ValueError, RecursionError, msgspec.DecodeError):
            problem = reply.problem if reply.status != 200 else "not a Prometheus reply"
            raise UpstreamError(f"{self.url}: {problem}") from None

    def _results(self, reply: Reply) -> tuple[list[msgspec.Raw], list[str]]:
        answer = msgspec.json.decode(reply.body, type=_Answer)
        if reply.status != 200 or answer.status != "success" or answer.data is None:
            raise UpstreamError(self._endpoint.failure(f"{reply.problem}: {answer.error}"))
        if (kind := answer.data.result_type) not in ("matrix", "vector"):
            raise UpstreamError(self._endpoint.failure(f"got a {kind}, not series"))
        found = answer.data.result or []
        if len(found) > self._most:
            raise UpstreamError(f"{self.url}: over {self._most:,} series match")
        return found, [f"Prometheus warns: {self._endpoint.redacted(w)}" for w in answer.warnings]

    def _is_wanted(self, point: Point) -> bool:
        """A proxy that enforces its own value for a label may have replaced our matcher."""
        return all(point.labels.get(name, "") == value for name, value in self._labels.items())


class InstantPrometheus(Prometheus, Generic[Item]):
    """For series without timestamps of their own, which Prometheus ends as soon as they go."""

    def __init__(
        self, url: str, read: Callable[[list[Point]], Item], *, selector: str, access: Access
    ) -> None:
        super().__init__(url, selector=selector, access=access, whole_cluster=True)
        self._read = read
        self._known: dict[int, Item] = {}

    def by_target(
        self, names: Collection[str], timeout: float, unless: str = ""
    ) -> tuple[list[Item], list[str]]:
        """What `read` makes of each scrape target's points, and the server's warnings.

        `unless` selects the targets that are left out.
        """
        but = f" unless on (job, instance) {unless}" if unless else ""
        return self._ask(self._selector(names) + but, timeout, self._read_what_has_changed)

    def _read_what_has_changed(self, found: list[msgspec.Raw]) -> list[Item]:
        targets: dict[_OfTarget, list[msgspec.Raw]] = defaultdict(list)
        for target, run in groupby(found, _OF_TARGET.decode):
            targets[target] += run
        texts = {_fingerprint(own): own for own in targets.values()}
        # What is out of date goes first, or a cluster's records would be in memory twice.
        self._known = {key: item for key, item in self._known.items() if key in texts}
        for key, own in texts.items():
            if key not in self._known and (points := _points(own)):
                self._known[key] = self._read(points)
        return [self._known[key] for key in texts if key in self._known]


def _fingerprint(series: list[msgspec.Raw]) -> int:
    """It leaves out the time of the query, with which every series is stamped."""
    text = b",".join(series)
    stamp = _STAMP.search(text)
    return hash(text.replace(stamp[0], b"") if stamp else text)


class PastPrometheus(Prometheus):
    """Answers any query, as of any time."""

    _QUERIES_AT_ONCE = PAST_QUERIES_AT_ONCE

    @cached_property
    def warnings(self) -> list[str]:
        return []

    def selector(self, names: Collection[str], patterns: Mapping[str, str] | None = None) -> str:
        matchers = (f"{name}=~{_quoted(pattern)}" for name, pattern in (patterns or {}).items())
        return self._selector(names, *matchers)

    def series(self, expression: str, at: float) -> list[Series]:
        found, warnings = self._ask(expression, _QUERY_SECONDS, _decoded, time=f"{at:.3f}")
        self.warnings.extend(warnings)
        return found


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)  # Every JSON escape is also a PromQL escape.


def _decoded(found: list[msgspec.Raw]) -> list[Series]:
    return list(map(_SERIES.decode, found))


def _points(found: list[msgspec.Raw]) -> list[Point]:
    """Each series' newest sample. A card's many series have the same labels, and share them."""
    shared: dict[tuple[str, ...], dict[str, str]] = {}
    points = []
    for series in map(_SERIES.decode, found):
        if sample := max(series.values) if series.values else series.value:
            labels = series.metric
            if not all(labels.values()):
                labels = {name: value for name, value in labels.items() if value}
            point = Point(
                name=sys.intern(labels.pop("__name__", "")),
                labels=shared.setdefault((*labels, *labels.values()), labels),
                value=float(sample[1]),
                time=sample[0] if series.values else None,
            )
            points.append(point)
    return points
