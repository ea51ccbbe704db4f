"""Where a report gets its lines."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Protocol

from gpucollect._ledger.account import accumulate
from gpucollect._model.lines import Line, Period
from gpucollect._model.snapshot import Snapshot
from gpucollect._report.history import file
from gpucollect._report.prometheus import reader
from gpucollect._report.snapshots import Recorder
from gpucollect._upstream.access import Access
from gpucollect._upstream.prometheus import PastPrometheus


class Past(Protocol):
    """Lines that cover a period, and perhaps a little more. A failure is a `RuntimeError`."""

    problems: list[str]
    """What went wrong without costing the whole answer."""

    def lines(self, period: Period, *, peaks: bool = False) -> Iterable[Line]: ...


class FromHistory:
    def __init__(self, path: str) -> None:
        self._path = Path(path).expanduser()
        self.problems: list[str] = []

    def lines(self, period: Period, *, peaks: bool = False) -> Iterable[Line]:
        return file.read_lines(self._path, period, self.problems)


class FromPrometheus:
    def __init__(
        self, url: str, selector: str, access: Access, progress: Callable[[int, int], None]
    ) -> None:
        self._server = PastPrometheus(url, selector=selector, access=access, whole_cluster=True)
        self._progress = progress
        self.problems = self._server.warnings

    def lines(self, period: Period, *, peaks: bool = False) -> Iterator[Line]:
        with closing(self._server):
            yield from reader.read_lines(self._server, period, self._progress, peaks=peaks)


class FromSimulation:
    """`simulate` gives snapshots from one Unix time to another, which are counted as real ones."""

    def __init__(self, simulate: Callable[[float, float], Iterable[Snapshot]]) -> None:
        self._simulate = simulate
        self.problems: list[str] = []

    def lines(self, period: Period, *, peaks: bool = False) -> Iterator[Line]:
        latest, recorder = None, Recorder()
        for snapshot in self._simulate(period.start.timestamp(), period.end.timestamp()):
            latest = accumulate(latest, snapshot, longest_gap_seconds=period.seconds)
            yield from recorder.lines(latest)
