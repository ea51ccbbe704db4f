"""What reading an upstream gives."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

EXPORTER_INFO = "gpucollect_exporter_info"


class UpstreamError(RuntimeError):
    """An upstream could not be read. The text is one line, and holds no credentials."""


class ConnectionDropped(UpstreamError):
    """The server accepted the connection, then reset or closed it."""


class Reply(NamedTuple):
    status: int
    body: bytes

    @property
    def problem(self) -> str:
        if 300 <= self.status < 400:
            return f"HTTP {self.status}; redirects are not followed, so give the final URL"
        return f"HTTP {self.status}"


class Point(Struct, frozen=True, kw_only=True):
    """The newest sample of one series. Empty labels are left out, as Prometheus leaves them."""

    name: str
    labels: Mapping[str, str]
    """Other points may have the same mapping, so copy it to change it."""
    value: float
    time: float | None = None
    """When it was measured, in seconds since the Unix epoch, if the upstream says."""


class Scrape(Struct, frozen=True, kw_only=True):
    """What one request gave, and a line for each thing that was skipped."""

    points: tuple[Point, ...] = ()
    warnings: tuple[str, ...] = ()


def target_of(point: Point) -> tuple[str, str]:
    """What Prometheus scraped it from."""
    return point.labels.get("job", ""), point.labels.get("instance", "")


def is_cluster_exporter(point: Point) -> bool:
    get = point.labels.get
    return point.name == EXPORTER_INFO and get("exported_mode", get("mode")) == "cluster"
