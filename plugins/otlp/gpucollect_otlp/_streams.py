"""What a push must remember between snapshots: when each counter began, and what has ended."""

from collections.abc import Iterable
from typing import NamedTuple

from gpucollect_otlp._families import Series

# After this long Prometheus drops a silent series by itself, so its end need not be kept.
_LOOK_BACK_SECONDS = 300.0


class Point(NamedTuple):
    value: float
    start: float
    time: float
    has_ended: bool = False
    """An end keeps the last value, lest a receiver that ignores the flag should store a 0."""


class Streams:
    def __init__(self) -> None:
        self.points: dict[Series, Point] = {}
        """What the next push has to say."""
        self._time: float | None = None

    def advance(self, values: Iterable[tuple[Series, float]], time: float) -> None:
        earlier = self.points
        points = {s: Point(v, self._start(s, v, time), time) for s, v in values}
        for series, last in earlier.items():
            if series not in points:
                if not last.has_ended:
                    points[series] = Point(last.value, min(last.start, time), time, has_ended=True)
                elif abs(time - last.time) < _LOOK_BACK_SECONDS:
                    points[series] = last
        self.points, self._time = points, time

    def delivered(self, sent: Iterable[Series]) -> None:
        for series in sent:
            if self.points[series].has_ended:
                del self.points[series]

    def _start(self, series: Series, value: float, time: float) -> float:
        """A start before `time` claims that the value was 0 then; `time` itself claims nothing."""
        family, last = series[0], self.points.get(series)
        if last is None:
            return min(self._time or time, time) if family.starts_at_zero else time
        if last.has_ended or (family.kind == "counter" and value < last.value):
            return time
        return min(last.start, time)
