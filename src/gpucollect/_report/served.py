"""The reports that the page asks for. An exporter has other work, so their cost is bounded."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from gpucollect._model.lines import Line, Period
from gpucollect._report.bill import LEVELS, bill_of
from gpucollect._report.chart import Chart
from gpucollect._report.sources import FromPrometheus, FromSimulation, Past
from gpucollect._text import describe, unknown_name
from gpucollect._views.levels import parse_levels
from gpucollect._views.page import report as view

LONGEST_SECONDS = 300.0
WAIT_SECONDS = 1.0
FRESH_SECONDS = 60.0
# The page asks every second while it waits, so a longer silence means that its reader has left.
UNWANTED_SECONDS = 5.0
_FAILED_SECONDS = 10.0
_KEPT_FOR_EACH_SECOND_OF_WORK = 10
_MOST_KEPT = 8
_TURN_SECONDS = 0.02
_HOUR, _DAY = 3600, 86400
_LONGEST_BY_THE_HOUR = 7 * _DAY


class _Question(NamedTuple):
    period: str
    levels: tuple[str, ...]


class _Answer(NamedTuple):
    body: bytes
    expires_at: float


class _UnwantedError(Exception):
    pass


class Reports:
    """Makes one at a time, on a thread of its own. A caller never waits long, but asks again."""

    def __init__(self, open_source: Callable[[], Past]) -> None:
        self._open_source = open_source
        self._changed = threading.Condition()
        self._answers: dict[_Question, _Answer] = {}
        self._current: _Question | None = None
        self._wanted_at = self._other_wanted_at = 0.0

    def answer(self, period: str, by: str) -> bytes:
        try:
            _period(period)
            question = _Question(period, tuple(parse_levels([by] if by else [], LEVELS)))
        except ValueError as error:
            return view.failure(describe(error))
        with self._changed:
            now = time.monotonic()
            self._answers = {q: one for q, one in self._answers.items() if one.expires_at > now}
            if question not in self._answers:
                self._ask(question, now)
                self._changed.wait_for(lambda: self._current is None, WAIT_SECONDS)
            found = self._answers.get(question)
        return found.body if found else view.WORKING

    def _ask(self, question: _Question, now: float) -> None:
        if self._current is None:
            threading.Thread(target=self._work, args=[question], daemon=True).start()
            self._current = question
        if question == self._current:
            self._wanted_at = now
        else:
            self._other_wanted_at = now

    def _work(self, question: _Question) -> None:
        started, body, kept = time.monotonic(), None, _FAILED_SECONDS
        try:
            body, kept = self._report(question, started), FRESH_SECONDS
        except _UnwantedError:
            pass
        except Exception as error:
            body = view.failure(describe(error))
        finally:
            now = time.monotonic()
            kept = max(kept, _KEPT_FOR_EACH_SECOND_OF_WORK * (now - started))
            with self._changed:
                if body:
                    self._answers[question] = _Answer(body, now + kept)
                    self._answers = dict(list(self._answers.items())[-_MOST_KEPT:])
                self._current = None
                self._changed.notify_all()

    def _report(self, question: _Question, started: float) -> bytes:
        period, source = _period(question.period), self._open_source()
        if isinstance(source, FromPrometheus):
            # What it gives is exact for each day, and says nothing of its hours. Its targets are
            # scraped at different times, which would spoil a mean over the day's first minutes.
            chart = Chart(period, _DAY, shortest_last=_HOUR)
        else:
            chart = Chart(period, _DAY if period.seconds > _LONGEST_BY_THE_HOUR else _HOUR)
        lines = chart.noting(self._paced(source.lines(period), started))
        bill = bill_of(lines, period, question.levels, None)
        is_simulated = isinstance(source, FromSimulation)
        return view.report(bill, chart.points(), source.problems, is_simulated=is_simulated)

    def _paced(self, lines: Iterable[Line], started: float) -> Iterator[Line]:
        """Work and rest take turns, which leaves the interpreter to the scrapes half the time."""
        turn_ends_at = 0.0
        for line in lines:
            if (now := time.monotonic()) > turn_ends_at:
                if self._other_wanted_at > self._wanted_at + UNWANTED_SECONDS:
                    raise _UnwantedError
                if now > started + LONGEST_SECONDS:
                    other = "choose a shorter period, or run `gpucollect report`"
                    raise RuntimeError(f"it takes over {LONGEST_SECONDS:g} s here; {other}")
                time.sleep(_TURN_SECONDS)
                turn_ends_at = time.monotonic() + _TURN_SECONDS
            yield line


def _period(name: str) -> Period:
    now = datetime.now(UTC).replace(microsecond=0)
    month = now.replace(day=1, hour=0, minute=0, second=0)
    periods = {
        "24h": Period(now - timedelta(days=1), now),
        "7d": Period(now - timedelta(days=7), now),
        "30d": Period(now - timedelta(days=30), now),
        "this-month": Period(month, now),
        "last-month": Period((month - timedelta(days=1)).replace(day=1), month),
    }
    if name not in periods:
        raise ValueError(unknown_name("period", name, periods))
    return periods[name]
