"""The chart's sums, and the bounds on what the page's reports can cost an exporter."""

import json
import threading
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpucollect import Snapshot
from gpucollect._model.lines import Line, Period, Subject
from gpucollect._outputs.exposition import Exposition
from gpucollect._outputs.web.routes import Accepted, routes
from gpucollect._report import served
from gpucollect._report.chart import Chart
from gpucollect._report.sources import FromHistory, FromPrometheus
from gpucollect._upstream.access import Access
from support import account
from support.programs import eventually

WORKING = {"working": True}


def line(start, end, cards=1, kind="tenant", busy=0):
    subject = Subject(kind=kind, node="n1", vendor="acme", device_id="c0", namespace="team")
    seconds = end - start
    return Line(subject=subject, start=start, end=end, held=cards * seconds, busy=busy * seconds)


def points_of(lines, start, end, **more):
    chart = Chart(Period(*(datetime.fromtimestamp(one, UTC) for one in (start, end))), 100, **more)
    assert list(chart.noting(lines)) == lines
    return chart.points()


def test_a_point_is_the_mean_over_the_time_that_was_seen_and_a_gap_has_none():
    lines = [line(0, 150, busy=0.5), line(150, 200, kind="unheld"), line(380, 500, 2, "unknown")]
    assert [list(point.values()) for point in points_of(lines, 50, 400)] == [
        [50, 100, 1, 0.5, 0, 0],
        [100, 200, 0.5, 0.25, 0.5, 0],
        [380, 400, 0, 0, 0, 2],
    ]


@pytest.mark.parametrize(
    ("start", "end", "ends"), [(0, 109, [100]), (0, 110, [100, 110]), (0, 9, [9])]
)
def test_a_last_point_that_is_too_short_waits_unless_it_is_the_only_one(start, end, ends):
    points = points_of([line(start, end)], 0, 400, shortest_last=10)
    assert [point["end"] for point in points] == ends


@given(st.lists(st.tuples(st.integers(0, 900), st.integers(1, 400)), max_size=8))
def test_the_charts_area_is_the_time_held_in_the_period(spans):
    points = points_of([line(start, start + length) for start, length in spans], 130, 800)
    seconds = sum(130 <= t < 800 for start, length in spans for t in range(start, start + length))
    area = sum(point["held"] * (point["end"] - point["start"]) for point in points)
    assert area == pytest.approx(seconds, abs=0.1)


def test_a_mean_is_the_same_wherever_the_scrapes_fall_around_midnight(tmp_path):
    """Each run has a day to itself, and goes on for one or several scrapes after its end."""
    held = account.reading(account.Holder("lab/a", 0.75, 0.25))
    lengths = [1, 60, 119, 120, 181, 1793, 2 * account.HOUR - 1]
    ends = [2 * (day + 1) * account.DAY + length for day, length in enumerate(lengths)]
    runs = [list(account.exporter(lambda _: held, end - 7200, end, every=120)) for end in ends]
    period = Period(*(datetime.fromtimestamp(account.T0 + t, UTC) for t in (0, ends[-1] + 600)))
    scrapes = account.Scrapes()
    for run in runs:
        scrapes.add(run)
    history = FromHistory(account.write_history(tmp_path / "history.db", *runs))
    with account.prometheus_with(tmp_path, scrapes) as url:
        prometheus = FromPrometheus(url, "", Access(), lambda *_: None)
        for source, step in (prometheus, account.DAY), (history, account.HOUR):
            chart = Chart(period, step)
            assert sum(one.held for one in chart.noting(source.lines(period))) == 7200 * len(ends)
            means = {(one["held"], one["busy"], one["unheld"]) for one in chart.points()}
            assert means == {(0.75, 0.25, 0.25)}


class Endless:
    """A past whose lines go on until it is released."""

    def __init__(self):
        self.problems, self.opened, self.released, self.error = [], 0, threading.Event(), None
        answer = served.Reports(lambda: self).answer
        self.routes = routes("n1", lambda: Snapshot(node="n1", time=0), Exposition([]), 5, answer)

    def lines(self, period):
        self.opened += 1
        if self.error:
            raise self.error
        start = period.start.timestamp()
        while not self.released.wait(0.001):
            yield line(start, start + 1, 0)
        yield line(start, start + 3600)

    def ask(self, query):
        return json.loads(self.routes["/ui/report.json"].respond(Accepted("", "", query)).body)

    def answer(self, query):
        return eventually(lambda: (found := self.ask(query)) != WORKING and found)


@pytest.fixture
def past(monkeypatch):
    monkeypatch.setattr(served, "WAIT_SECONDS", 0.01)
    monkeypatch.setattr(served, "UNWANTED_SECONDS", 600)
    source = Endless()
    yield source
    source.released.set()


def test_one_report_is_made_at_a_time_and_kept_while_scrapes_go_on(past):
    for query in ("period=7d", "period=30d", "period=7d&by=pod", "period=7d"):
        assert past.ask(query) == WORKING
    assert eventually(lambda: past.opened or None) == 1
    assert past.routes["/metrics"].respond(Accepted("", "")).headers["Content-Type"]
    past.released.set()
    assert past.answer("period=7d")["held"]["tenant"] == 1
    assert past.ask("period=7d&unheard-of=1")["rows"][0]["namespace"] == "team"
    assert past.opened == 1


def test_only_the_latest_reports_are_kept_and_not_for_ever(past, monkeypatch):
    past.released.set()
    for key in (*range(9), 8, 0):
        past.answer(f"period=7d&by=label:k{key}")
    assert past.opened == 10
    monkeypatch.setattr(served, "FRESH_SECONDS", 0)
    monkeypatch.setattr(served, "_KEPT_FOR_EACH_SECOND_OF_WORK", 0)
    eventually(lambda: past.ask("period=30d") and past.opened > 11)


def test_a_report_that_nobody_waits_for_gives_way(past, monkeypatch):
    monkeypatch.setattr(served, "UNWANTED_SECONDS", 0)
    assert past.ask("period=30d") == WORKING
    eventually(lambda: past.ask("period=24h") and past.opened == 2)
    past.released.set()
    assert past.answer("period=24h")["held"]["tenant"] == 1


def test_a_report_that_takes_too_long_is_given_up(past, monkeypatch):
    monkeypatch.setattr(served, "LONGEST_SECONDS", 0)
    assert "run `gpucollect report`" in past.answer("period=30d")["error"]


def test_a_failure_is_told_and_is_not_tried_again_at_once(past):
    past.error = RuntimeError("the disk is gone")
    assert past.answer("period=7d") == past.ask("period=7d") == {"error": "the disk is gone"}
    assert past.opened == 1


@pytest.mark.parametrize(
    ("query", "cause"),
    [("period=20y", "unknown period '20y'"), ("period=7d&by=pods", "did you mean 'pod'?")],
)
def test_a_mistake_in_the_address_is_named_and_reads_nothing(past, query, cause):
    assert cause in past.ask(query)["error"]
    assert past.opened == 0
