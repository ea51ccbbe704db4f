"""The history file: what it keeps, and what it survives."""

import resource
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from gpucollect._report.history import writer
from gpucollect._report.history.file import HistoryError
from support.account import (
    DAY,
    HOUR,
    MINUTE,
    Holder,
    between,
    column,
    document,
    exporter,
    reading,
    write_history,
)
from support.cli import run
from support.programs import eventually

STORED = Path(__file__).parents[1] / "data/history-v1.sqlite"


def half(second):
    return reading(Holder("a/p", 0.5, 0.1), power_watts=100)


def held(path, start=0, stop=DAY):
    return column(document("report", "--history", path, "--by=pod", *between(start, stop)), "pod")


def test_runs_add_up_and_a_period_takes_its_part(tmp_path):
    path = write_history(tmp_path / "h", exporter(half, 30, 5430), exporter(half, 6000, 9000))
    assert held(path) == {"p": 4200, "unheld": 4200}
    assert held(path, 0, HOUR)["p"] == (HOUR - 30) / 2
    assert held(path, 15 * MINUTE, 45 * MINUTE)["p"] == 900


@pytest.mark.parametrize(
    ("minutes", "expected"),
    [
        ((10, 50), {"p": 2400}),
        ((0, 10), {"unheld": 600}),
        ((40, 60), {"p": 600, "unheld": 600}),
    ],
)
def test_a_period_that_cuts_an_hour_adds_up_to_its_length(tmp_path, minutes, expected):
    def world(second):
        return reading(*[Holder("a/p")] * (600 <= second < 3000))

    path = write_history(tmp_path / "h", exporter(world, 0, HOUR))
    assert held(path, *(MINUTE * one for one in minutes)) == expected


def test_snapshots_that_it_misses_lose_nothing(tmp_path):
    def world(second):
        return reading(*[Holder("a/brief")] * (60 <= second < 120))

    assert held(write_history(tmp_path / "h", list(exporter(world, 0, 480))[::4]))["brief"] == 60


def test_a_wall_clock_that_is_set_does_not_change_the_hours(tmp_path):
    snapshots = list(exporter(half, 0, 600))
    snapshots[5:] = [replace(one, time=one.time + 5 * HOUR) for one in snapshots[5:]]
    path = write_history(tmp_path / "h", snapshots)
    assert (held(path, 0, HOUR)["p"], held(path, 4 * HOUR)["p"]) == (120, 180)


def test_a_late_name_takes_in_the_time_before_it(tmp_path):
    def world(second):
        return reading(Holder("uid-1" if second < HOUR else "a/late", uid="uid-1"))

    assert held(write_history(tmp_path / "h", exporter(world, 3000, 4200))) == {"late": 1200}


def test_the_first_format_opens_and_can_be_added_to(tmp_path):
    path = shutil.copy(STORED, tmp_path)
    found = document("report", "--history", path, "--by=workload,label:team", *between(0, DAY))
    assert column(found, "workload") == {"train": HOUR, "unheld": HOUR}
    assert (found["rows"][0]["label:team"], found["rows"][0]["energy_kwh"]) == ("vision", 0.18)
    (finding,) = document("waste", "--history", path, *between(0, 2 * HOUR), "--min-history=1h")[
        "rows"
    ]
    assert finding["peak_memory_bytes"] == 1 << 30
    assert held(write_history(Path(path), exporter(half, 3 * HOUR, 4 * HOUR)))["p"] == HOUR / 2


def test_the_oldest_hours_go_when_it_is_full(tmp_path, timers):
    timers({"gpucollect._report.history.writer._FLUSH_SECONDS": 0})

    def crowd(hour):
        pods = [Holder(f"a/job-{hour}-{number}", 0.025) for number in range(40)]
        return exporter(lambda _: reading(*pods), hour * HOUR, hour * HOUR + 60)

    path = write_history(tmp_path / "h", *map(crowd, range(20)), most_bytes=100_000)
    hours = {int(name.split("-")[1]) for name in held(path)}
    assert hours == set(range(min(hours), 20))
    assert 3 < len(hours) < 15
    assert path.stat().st_size < 130_000


def test_what_a_full_disk_refused_is_written_later(tmp_path, timers):
    timers({"gpucollect._report.history.writer._FLUSH_SECONDS": 0})
    output = writer.Writer(tmp_path / "h", 1 << 30)
    first, second, third = exporter(half, 0, 120)
    output.send(first)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        with pytest.raises(HistoryError, match="disk"):
            output.send(second)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    output.send(third)
    output.close()
    assert held(tmp_path / "h")["p"] == 60


def database(*statements):
    def make(path):
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(";".join(statements))

    return make


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.write_text("my notes\n" * 100), "file is not a database"),
        (lambda path: path.write_bytes(STORED.read_bytes()[:5000]), "malformed"),
        (database("CREATE TABLE mine (x)"), "not a gpucollect history"),
        (database("PRAGMA application_id = 1735423331", "PRAGMA user_version = 2"), "upgrade"),
    ],
)
def test_a_file_that_is_not_ours_to_write_is_left_as_it_is(tmp_path, make, cause):
    make(path := tmp_path / "h")
    before = path.read_bytes()
    with pytest.raises(HistoryError, match=cause), closing(writer.Writer(path, 1 << 30)) as output:
        output.send(next(exporter(half, 0, 0)))
    assert cause in run("report", "--history", path, *between(0, DAY), status=1).stderr
    assert path.read_bytes() == before


def test_a_damaged_page_costs_only_its_hours(tmp_path):
    def crowd(hour):
        pods = [Holder(f"a/p{number}", 0.025) for number in range(40)]
        return exporter(lambda _: reading(*pods), hour * HOUR, hour * HOUR + 60)

    path = write_history(tmp_path / "h", *map(crowd, range(12)))
    path.write_bytes(path.read_bytes()[:-4096] + b"\xff" * 4096)
    result = run("report", "--history", path, *between(0, DAY))
    assert "some hours are left out" in result.stderr
    assert "PARTIAL" in result.stdout


@pytest.mark.parametrize("damage", ["held = NULL", "held = -1e9", "end = 0", "joules = 'x'"])
def test_a_damaged_row_costs_only_itself(tmp_path, damage):
    path = write_history(tmp_path / "h", exporter(half, 0, 2 * HOUR))
    first_of_pod = "hour = (SELECT min(hour) FROM lines) AND busy"
    database(f"UPDATE lines SET {damage} WHERE {first_of_pod}")(path)
    assert held(path) == {"p": HOUR / 2, "unheld": HOUR}
    assert run("report", "--history", path, *between(0, DAY)).stderr.count("rows are damaged") == 1


def test_a_file_that_is_cut_short_is_called_so(tmp_path):
    path = write_history(tmp_path / "h", exporter(half, 0, HOUR))
    path.write_bytes(path.read_bytes()[:-3000])
    assert "cut short" in run("report", "--history", path, *between(0, DAY), status=1).stderr


def test_a_flag_of_prometheus_does_not_seem_to_narrow_a_history(tmp_path):
    result = run("report", "--history", STORED, '--agents.selector=cluster="a"', status=2)
    assert "it is for --prometheus" in result.stderr


def test_a_missing_file_is_named_and_not_made(tmp_path):
    result = run("report", "--history", tmp_path / "h", status=1)
    assert result.stderr == f"gpucollect: {tmp_path}/h: No such file or directory\n"
    assert not list(tmp_path.iterdir())


def test_serve_counts_unasked_and_a_kill_loses_only_the_last_moments(tmp_path, serve, timers):
    timers(
        {
            "gpucollect._runtime.schedule._UNASKED_SECONDS": 0.1,
            "gpucollect._report.history.writer._FLUSH_SECONDS": 0.1,
        }
    )
    path = tmp_path / "a b?#.db"
    server = serve("--demo", "--history", path)
    series = server.scrape_until(lambda s: s.find("output_up", output="history"))
    assert series.value("output_up") == 1
    second = serve("--demo", "--history", path)
    second.scrape_until(lambda s: [one.value for one in s.find("output_up")] == [0])
    assert "another gpucollect is writing it" in second.log
    second.stop()

    counted = server.scrape().by("device_uuid", "device_observed_seconds_total")

    def seen():
        with closing(sqlite3.connect(path)) as connection:
            return connection.execute("SELECT total(held) FROM lines").fetchone()[0]

    eventually(lambda: seen() > sum(counted.values()) + 2 * len(counted))
    server.process.send_signal(signal.SIGKILL)
    coverage = document("report", "--history", path, "--since=1h")["coverage"]
    assert coverage["cards"] == len(counted)
    assert coverage["observed_card_hours"] * HOUR > sum(counted.values())


def test_a_file_that_cannot_be_written_costs_no_metric(tmp_path, serve):
    server = serve("--demo", "--history", tmp_path / "later/h")
    series = server.scrape_until(lambda s: s.find("output_up"))
    assert series.value("output_up") == 0
    assert series.find("container_held_seconds_total")
    assert "Problem: output history: " in run("explain", "--exporter", server.url).stdout
    (tmp_path / "later").mkdir()
    server.scrape_until(lambda s: s.value("output_up"))
    assert server.log.count("output history is down") == 1
