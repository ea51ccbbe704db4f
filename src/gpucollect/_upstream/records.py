"""What reading an upstream gives."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gpucollect._model.problems import Problem, ProblemError

if TYPE_CHECKING:
    from gpucollect._upstream.endpoint import Endpoint

EXPORTER_INFO = "gpucollect_exporter_info"
RENAMED = "exported_"


class UpstreamError(ProblemError):
    """An upstream could not be read. The text is one line, and holds no credentials.

    Its problem's code is `timed-out`, `refused` or `dropped` if the connection is at fault.
    """


class Reply(NamedTuple):
    """A server's answer."""

    status: int
    body: bytes
    headers: Mapping[str, str]
    """Their names match in any case."""

    @property
    def problem(self) -> str:
        """The status in words, for one that is a failure."""
        if 300 <= self.status < 400:
            return f"HTTP {self.status}; redirects are not followed, so give the final URL"
        return f"HTTP {self.status}"


class Reader:
    _endpoint: "Endpoint"

    @property
    def url(self) -> str:
        """The address that is read, without credentials."""
        return self._endpoint.url

    def close(self) -> None:
        """Drop the connection."""
        self._endpoint.close()


class Point(Struct, frozen=True, kw_only=True):
    """The newest sample of one series. Empty labels are left out, as Prometheus leaves them."""

    name: str
    labels: Mapping[str, str]
    """Other points may have the same mapping, so copy it to change it."""
    value: float
    time: float | None = None
    """When it was measured, in seconds since the Unix epoch, if the upstream says."""

    def label(self, name: str) -> str:
        """The exporter's own value, even if Prometheus has renamed the label. Empty if absent."""
        name = name.removeprefix(RENAMED)
        return self.labels.get(RENAMED + name) or self.labels.get(name, "")


class Scrape(Struct, frozen=True, kw_only=True):
    """What one request gave, and a line for each thing that was skipped."""

    points: tuple[Point, ...] = ()
    warnings: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()
    """A `skipped-line` for each metric, its subject, that lost a line."""


def target_of(point: Point) -> tuple[str, str]:
    """What Prometheus scraped it from."""
    return point.labels.get("job", ""), point.labels.get("instance", "")


def is_cluster_exporter(point: Point) -> bool:
    return point.name == EXPORTER_INFO and point.label("mode") == "cluster"


def as_exported(points: Sequence[Point], added: Mapping[str, str] | None = None) -> list[Point]:
    """One target's points with the labels that its exporter gave them.

    Prometheus adds the target's labels to each series, and puts `exported_` before a name that
    clashes. Once one series has `exported_pod`, a plain `pod` on the others is the target's.
    `added` are labels that are known to be the target's, which are then taken off too.
    """
    added = added or {}
    shared = {id(point.labels): point.labels for point in points}
    names = set[str]().union(*shared.values())
    clashing = {name for name in names if RENAMED + name in names}
    if not (clashing or added):
        return list(points)
    renamed = sorted((name for name in names if name.startswith(RENAMED)), key=len)
    suspects = clashing.union(added).difference(renamed)
    own = {key: dict(labels) for key, labels in shared.items()}
    for labels in own.values():
        for name in suspects:
            if name in clashing or labels.get(name) == added[name]:
                labels.pop(name, None)
        for name in filter(labels.__contains__, renamed):
            labels[name.removeprefix(RENAMED)] = labels.pop(name)
    return [replace(point, labels=own[id(point.labels)]) for point in points]
