"""`report` over a real Prometheus. Each case is its own set of targets, scraped once a minute."""

import random

import pytest
from msgspec.structs import replace
from urllib3.connection import HTTPConnection

from gpucollect._report.prometheus import reader
from support.account import (
    DAY,
    GIB,
    HOUR,
    MINUTE,
    Holder,
    Scrapes,
    between,
    column,
    document,
    exporter,
    prometheus_with,
    reading,
)
from support.cli import run
from support.prometheus import EXPORTERS_POD

END = 4 * HOUR


def steady(second):
    """Half the card all along, and a quarter for two minutes in the second hour."""
    pods = [Holder("a/long", 0.5, 0.25, uid="u1", pod={"workload": "train", "labels": {"t": "x"}})]
    if 100 * MINUTE <= second < 102 * MINUTE:
        pods.append(Holder("monitoring/short", 0.25, uid="u2"))
    return reading(*pods, power_watts=200)


STEADY = {"long": END / 2, "short": 30, "unheld": END / 2 - 30}


def reused(uids):
    def world(second):
        life, into = divmod(second + HOUR, HOUR)
        return reading(*[Holder("a/web-0", uid=f"u{life}" * uids)] * (into < (10 + 5 * life) * 60))

    return world


def late_name(second):
    name = "uid-9" if second < 10 * MINUTE else "a/late"
    return reading(*[Holder(name, uid="uid-9")] * (0 <= second < HOUR))


def visitor(second):
    """It holds nothing, and comes back for longer each hour."""
    life, into = divmod(second, HOUR)
    return reading(*[Holder("a/guest", 0, 0.5)] * (life >= 0 and into < (life + 1) * 600))


def night_owl(second):
    """Its first visit's counters are last served at midnight."""
    return reading(*[Holder("a/guest", 0, 1)] * (second < -240 or HOUR <= second < 3 * HOUR))


def oversized(second):
    used = (6 if second == 2 * HOUR else 2) * GIB
    big = Holder("a/big", 0.5, 0.1, used=used, compute_ratio=0.5)
    return reading(big, Holder("a/asleep", 0.25, 0.2 * (second < HOUR)))


def busy_world(seed):
    dice = random.Random(seed)
    lives = [
        (start := dice.randrange(-30, 240) * 60, start + dice.choice([2, 7, 50]) * 60, slot)
        for slot in range(4)
        for _ in range(3)
    ]

    def world(second):
        slots = {slot for start, stop, slot in lives if start <= second < stop}
        return reading(*(Holder(f"a/p{slot}", 0.25, 0.1) for slot in sorted(slots)))

    cuts = sorted(dice.sample(range(-20, 240, 3), 2))
    runs = zip([-60, *(cut + 1 for cut in cuts)], [*cuts, 250], strict=True)
    return world, [(first * 60, last * 60) for first, last in runs]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    scrapes = Scrapes()

    def whole(world):
        return list(exporter(world, -HOUR, END + 10 * MINUTE))

    plain = whole(steady)
    scrapes.add(plain, case="plain")
    for start, stop in (-HOUR, HOUR), (HOUR + 120, HOUR + 300), (HOUR + 360, END):
        scrapes.add(exporter(steady, start, stop), case="restarts")
    scrapes.add(whole(reused(True)), case="reused")
    scrapes.add(whole(reused(False)), case="reused-no-uid")
    scrapes.add(whole(late_name), case="late")
    scrapes.add(whole(visitor), case="visitor")
    scrapes.add(whole(oversized), case="waste")
    scrapes.add(whole(oversized), case="blind", outage=range(HOUR, 3 * HOUR))
    for start, stop, name in (-HOUR, HOUR, "old"), (HOUR + 60, END, "new"):
        target = EXPORTERS_POD | {"pod": name, "instance": name}
        scrapes.add(exporter(oversized, start, stop), case="rollout", **target)
        scrapes.add(whole(oversized), case="blind-twins", outage=range(HOUR, 3 * HOUR), **target)
    scrapes.add(whole(night_owl), case="night-owl", lag=-7)
    for card, job, stop in ("GPU-a", "agent", -1800), ("n1-0", "cluster", HOUR):
        held = reading(Holder("a/p"), card=card)
        run = exporter(lambda _, held=held: held, -3 * HOUR, stop)
        mode = "cluster" if job == "cluster" else "node"
        scrapes.add((replace(one, mode=mode) for one in run), case="two-ids", job=job)
    scrapes.add(plain, case="outage", outage=range(2 * HOUR, 3 * HOUR))
    scrapes.add(plain, case="missed", outage=range(HOUR, 3 * HOUR))
    for start, stop in (0, 600), (HOUR, END):
        scrapes.add(exporter(steady, start, stop), case="unseen-restart", outage=range(601, 5400))
    scrapes.add(plain, case="pair", replica="a", outage=range(HOUR, 2 * HOUR))
    scrapes.add(plain, case="pair", replica="b", outage=range(3 * HOUR, 4 * HOUR), lag=-17)
    scrapes.add(plain, case="double")
    scrapes.add(plain, case="double", job="pods", lag=-31, **EXPORTERS_POD)
    scrapes.add(plain, case="renamed", node="n1", **EXPORTERS_POD)
    scrapes.add(plain, case="honored", honor=True, **EXPORTERS_POD)
    for start, stop in (-HOUR, HOUR), (2 * HOUR, END):
        scrapes.add(exporter(steady, start, stop), case="cluster")
    of_cluster = [replace(one, mode="cluster", node="unknown") for one in plain]
    scrapes.add(of_cluster, case="cluster", job="a-cluster", instance="c:19400", lag=-5)
    scrapes.add(plain, case="retention", outage=range(-HOUR, 3 * HOUR))
    for start, stop, pod in (-HOUR, HOUR, "old"), (HOUR + 60, END, "new"):
        scrapes.add(exporter(steady, start, stop), case="new-pod", **EXPORTERS_POD | {"pod": pod})
    scrapes.add(exporter(steady, -DAY, -DAY + HOUR), case="days")
    scrapes.add(plain, case="days")
    for seed in range(6):
        world, runs = busy_world(seed)
        for start, stop in runs:
            scrapes.add(exporter(world, start, stop), case=f"random-{seed}")
    with prometheus_with(tmp_path_factory.mktemp("prometheus"), scrapes) as address:
        yield address


def report(url, case, *more, period=(0, END), command="report"):
    selector = f'--agents.selector=case="{case}"'
    return document(command, "--prometheus", url, selector, *between(*period), *more)


def held(url, case, **more):
    return column(report(url, case, "--by=pod", **more), "pod")


@pytest.mark.parametrize("case", ["plain", "outage", "double", "renamed", "honored"])
def test_every_second_is_counted_once(url, case):
    found = report(url, case, "--by=pod,workload,label:t,model")
    assert column(found, "pod") == STEADY
    assert found["coverage"]["ratio"] == 1
    long, short, _ = found["rows"]
    assert (long["workload"], long["label:t"], long["model"]) == ("train", "x", "A100")
    assert (long["busy_card_hours"], short["namespace"]) == (1, "monitoring")
    assert sum(row["energy_kwh"] for row in found["rows"]) == pytest.approx(0.8)


def test_an_ordinary_day_needs_no_raw_samples(url, monkeypatch):
    monkeypatch.delattr(reader.Counters, "frames")
    assert held(url, "plain") == held(url, "double") == STEADY


def test_restarts_cost_only_the_time_without_an_exporter(url):
    found = report(url, "restarts", "--by=pod")
    assert column(found, "pod") == {"long": END / 2 - 90, "short": 30, "unheld": END / 2 - 120}
    assert found["coverage"]["ratio"] == pytest.approx(1 - 180 / END)
    assert held(url, "new-pod")["long"] == END / 2 - 30


@pytest.mark.parametrize("case", ["reused", "reused-no-uid"])
def test_a_reused_name_gets_the_sum_of_its_lives(url, case):
    assert held(url, case)["web-0"] == (15 + 20 + 25 + 30) * MINUTE


def test_the_time_before_a_pod_had_its_name_is_its_own(url):
    assert held(url, "late") == {"late": HOUR, "unheld": 3 * HOUR}


def test_a_user_that_holds_nothing_keeps_the_work_of_each_visit(url):
    found = column(report(url, "visitor", "--by=pod"), "pod", "busy_card_hours")
    assert found["guest"] == (10 + 20 + 30 + 40) * MINUTE / 2


def test_a_visit_that_ends_just_before_midnight_is_kept(url):
    found = report(url, "night-owl", "--by=pod", period=(-HOUR, END))
    assert column(found, "pod", "busy_card_hours")["guest"] == pytest.approx(3 * HOUR - 240, abs=60)


def test_a_card_under_two_ids_is_not_billed_twice_once_its_agent_has_gone(url):
    assert held(url, "two-ids", period=(-2 * HOUR, HOUR))["p"] == 2 * HOUR - 1800 + HOUR


@pytest.mark.parametrize(
    ("case", "reason"),
    [("blind", "its use is not known"), ("blind-twins", "its use is not known"), ("rollout", None)],
)
def test_waste_sizes_nothing_from_time_that_has_no_samples(url, case, reason):
    rows = report(url, case, "--min-history=3h", command="waste")["rows"]
    assert {row["name"]: row["reason"] for row in rows}["a/big/main"] == reason


def test_a_pod_that_came_and_went_in_an_outage_is_unknown_time(url):
    assert held(url, "missed") == {"long": END / 2, "unheld": END / 2 - 30, "unknown": 30}


def test_a_restart_in_an_outage_is_seen_though_no_counter_fell(url):
    assert held(url, "unseen-restart")["long"] == (600 + 3 * HOUR) / 2


@pytest.mark.parametrize("case", ["pair", "cluster"])
def test_another_target_fills_a_gap_and_doubles_nothing(url, case):
    found = held(url, case)
    assert found == pytest.approx(STEADY, abs=MINUTE / 2)
    assert found["short"] == 30


def test_a_part_is_never_passed_for_the_whole(url):
    found = report(url, "retention", "--by=pod")
    assert column(found, "pod") == {"long": HOUR / 2, "unheld": HOUR / 2}
    assert found["coverage"]["ratio"] == 0.25
    text = run(
        "report", "--prometheus", url, '--agents.selector=case="retention"', *between(0, END)
    )
    assert "PARTIAL: Saw 25 % of the period on 1 card, between 2025-03-01 03:00 and" in text.stdout


def test_a_period_may_begin_and_end_anywhere(url):
    found = held(url, "plain", period=(101 * MINUTE, 200 * MINUTE))
    assert found == {"long": 99 * 30, "short": 15, "unheld": 99 * 30 - 15}


def test_days_are_those_of_the_zone_that_was_typed(url):
    dates = "--from=2025-02-27 00:00-02:00", "--to=2025-03-01 02:00"
    found = document(
        "report", "--prometheus", url, '--agents.selector=case="days"', *dates, "--by=day"
    )
    days = {row["day"]: row["held_card_hours"] for row in found["rows"] if row["kind"] == "tenant"}
    assert days == pytest.approx(
        {"2025-02-27": 0.5, "2025-02-28": 1.5 + 30 / HOUR, "2025-03-01": 1}
    )


@pytest.mark.parametrize("seed", range(6))
def test_random_lives_and_restarts_are_exact(url, seed):
    world, runs = busy_world(seed)
    expected = {}
    for start, stop in runs:
        for second in range(max(start, 0), min(stop, END), MINUTE):
            for one in world(second).allocations:
                expected[one.tenant.pod] = expected.get(one.tenant.pod, 0) + 15
    found = held(url, f"random-{seed}")
    del found["unheld"]
    assert found == expected


def test_waste_finds_the_peak_and_the_idle_spell(url):
    rows = report(url, "waste", "--min-history=3h", command="waste")["rows"]
    assert [(row["name"], row["request"], row["card_hours"]) for row in rows] == [
        ("a/big/main", "nvidia.com/gpumem=7424 nvidia.com/gpucores=15", 4 * (0.5 - 7424 / 40960)),
        ("a/asleep/main", "no card", 0.75),
    ]


def test_a_month_keeps_its_few_connections(url, monkeypatch):
    opened, connect = [], HTTPConnection.connect
    monkeypatch.setattr(HTTPConnection, "connect", lambda own: opened.append(connect(own)))
    assert held(url, "plain", period=(-30 * DAY, END))["short"] == 30
    assert 1 <= len(opened) <= 4


def test_a_period_with_nothing_in_it_is_an_error(url):
    result = run("report", "--prometheus", url, "--from=2024-01", "--to=2024-01-03", status=1)
    assert "no card was seen from 2024-01-01 00:00 to 2024-01-03 00:00 UTC" in result.stderr
    assert not result.stdout
