"""What reading an upstream gives."""

from collections.abc import Mapping

from msgspec import Struct


class UpstreamError(RuntimeError):
    """An upstream could not be read. The text is one line, and holds no credentials."""


class Point(Struct, frozen=True, kw_only=True):
    """The newest sample of one series. Empty labels are left out, as Prometheus leaves them."""

    name: str
    labels: Mapping[str, str]
    value: float
    time: float | None = None
    """When it was measured, in seconds since the Unix epoch, if the upstream says."""


class Scrape(Struct, frozen=True, kw_only=True):
    points: tuple[Point, ...] = ()
    warnings: tuple[str, ...] = ()
