"""Add lines up over time, for the page's chart."""

from collections.abc import Iterable, Iterator
from math import inf

from gpucollect._model.lines import Line, Period

_FIGURES = "held", "busy", "unheld", "unknown"


class Chart:
    """Each point is a whole `step` of UTC, cut down to the part in which anything was seen."""

    def __init__(self, period: Period, step: int, shortest_last: float = 0) -> None:
        self._shortest_last = shortest_last
        self._start, self._end = period.start.timestamp(), period.end.timestamp()
        self._step = step
        self._sums: dict[int, dict[str, float]] = {}

    def noting(self, lines: Iterable[Line]) -> Iterator[Line]:
        for line in lines:
            first, last = max(line.start, self._start), min(line.end, self._end)
            for number in range(int(first // self._step), int(last // self._step) + 1):
                start, end = number * self._step, (number + 1) * self._step
                if part := line.between(max(start, self._start), min(end, self._end)):
                    self._add(number, part)
            yield line

    def _add(self, number: int, line: Line) -> None:
        if (sums := self._sums.get(number)) is None:
            sums = self._sums[number] = {"start": inf, "end": -inf} | dict.fromkeys(_FIGURES, 0)
        sums["start"], sums["end"] = min(sums["start"], line.start), max(sums["end"], line.end)
        # Time from before the point would make a mean of more cards than there are.
        lead = line.lead_seconds
        part = 1 - lead / (line.end - line.start + lead) if lead else 1
        sums["held" if line.subject.kind == "tenant" else line.subject.kind] += part * line.held
        sums["busy"] += part * line.busy

    def points(self) -> list[dict[str, float]]:
        """The figures are mean numbers of cards."""
        points = [
            sums | {name: round(sums[name] / seconds, 4) for name in _FIGURES}
            for _, sums in sorted(self._sums.items())
            if (seconds := sums["end"] - sums["start"]) > 0
        ]
        is_too_short = points[1:] and points[-1]["end"] - points[-1]["start"] < self._shortest_last
        return points[:-1] if is_too_short else points
