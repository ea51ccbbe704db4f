"""`report` and `waste` over series written by hand from the documented names, and nothing else."""

import math

import pytest

from support.account import DAY, GIB, HOUR, MINUTE, T0, between, column, document, prometheus_with
from support.cli import run

END = 4 * HOUR
NAN = math.nan


class Written:
    """One card of one target in each case. There is no `uid`, and no info series unless added."""

    def __init__(self):
        self._lines = []

    def add(self, case, name, samples, **labels):
        labels |= {"case": case, "node": "n1", "vendor": "nvidia", "device_uuid": "GPU-a"}
        labels |= {"namespace": "a", "container": "main"} if "pod" in labels else {}
        inside = ",".join(f'{key}="{value}"' for key, value in labels.items())
        self._lines += (f"gpucollect_{name}{{{inside}}} {v} {T0 + t}\n" for t, v in samples.items())

    def card(self, case, observed, held):
        """`held` is the time of all its tenants together."""
        self.add(case, "device_observed_seconds_total", observed)
        unheld = {time: seconds - held(time) for time, seconds in observed.items()}
        self.add(case, "device_unheld_seconds_total", unheld)
        self.add(case, "device_unknown_seconds_total", dict.fromkeys(observed, 0))

    def run(self, case, times, began, lives, share=0.25):
        """An exporter that `began` then, and pods that hold `share` between two times."""

        def held(life, time):
            return share * max(min(time, life[1]) - max(life[0], began), 0)

        observed = {time: time - began for time in times}
        self.card(case, observed, lambda time: sum(held(life, time) for life in lives.values()))
        for pod, life in lives.items():
            own = {time: held(life, time) for time in times if life[0] <= time <= life[1] + 300}
            self.add(case, "container_held_seconds_total", own, pod=pod)

    def text(self):
        return "".join(self._lines) + "# EOF\n"


LIVES = {"long": (-9 * DAY, 9 * DAY), "short": (HOUR + 10, HOUR + 130)}
# Samples a minute apart, of a card that one pod has to itself, and the true total.
SEQUENCES = {
    "one": ([60], 60),
    "late": ([600, 660, 720, 780, 840], 840),
    "plain": ([0, 60, 120, 180, 240, 300], 300),
    "reset": ([0, 60, 120, 180, 240, 300] * 2, 600),
    "unseen-reset": ([0, 60, *[None] * 5, 120, 180], 240),
}
# What becomes of a pod's counter at some scrapes, just after its exporter has started.
FLAWS = {
    "nan": {300: NAN},
    "inf": {300: math.inf, 360: math.inf},
    "last-nan": {END: NAN},
    "hole": {300: None},
}


def for_waste(written):
    """Each pod holds a quarter of the card and uses a tenth of that."""
    lives = {"brief": (HOUR, HOUR + 600), "web-1": (-HOUR, 2 * HOUR), "web-2": (2 * HOUR, END + 60)}
    times = range(-HOUR, END + 1, MINUTE)
    written.run("waste", times, -DAY, lives)
    written.add("waste", "device_memory_total_bytes", dict.fromkeys(times, 40 * GIB))
    gauges = {"share_ratio": 0.25, "utilization_ratio": 0.1}
    gauges |= {"memory_allocated_bytes": 10 * GIB, "memory_used_bytes": GIB}
    for pod, (start, stop) in lives.items():
        there = [time for time in times if start <= time < stop]
        written.add("waste", "pod_info", dict.fromkeys(there, 1), pod=pod, workload=pod[:3])
        for name, value in gauges.items():
            written.add("waste", f"container_{name}", dict.fromkeys(there, value), pod=pod)

    lives = {"old": (-HOUR, HOUR), "new": (HOUR, END + 60)}
    written.card("sleeper", {time: time + DAY for time in times}, lambda time: time + HOUR)
    for uid, (start, stop) in lives.items():
        held = {t: min(t, stop) - start for t in times if start <= t <= stop + 300}
        written.add("sleeper", "container_held_seconds_total", held, pod="web-0", uid=uid)
    written.add("sleeper", "container_share_ratio", dict.fromkeys(times, 1), pod="web-0")
    idle = {time: max(time - 2 * HOUR, 0) for time in times}
    written.add("sleeper", "container_idle_duration_seconds", idle, pod="web-0")


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    written = Written()
    for every in 15, 300:
        written.run(f"before-{every}", range(-HOUR + 7, END + HOUR, every), -DAY, LIVES)
        written.run(f"inside-{every}", range(1807, END + HOUR, every), 1800, LIVES)
    for case, (values, _) in SEQUENCES.items():
        samples = {1800 + 60 * n: value for n, value in enumerate(values) if value is not None}
        written.card(case, samples, samples.get)
        written.add(case, "container_held_seconds_total", samples, pod="p")
    times = range(0, END + 1, MINUTE)
    for case, flaws in FLAWS.items():
        written.card(case, {time: time for time in times}, lambda time: time)
        own = {time: value for time in times if (value := flaws.get(time, time)) is not None}
        written.add(case, "container_held_seconds_total", own, pod="p")
    written.run("rounded", times, 0, {"p": (0, END)})
    joules = {0: 0, 60: 1000, 120: 999.9} | dict.fromkeys(times[3:], 1001)
    written.add("rounded", "container_energy_joules_total", joules, pod="p")
    written.add("rounded", "container_busy_seconds_total", dict.fromkeys(times, NAN), pod="p")
    written.run("forgotten", range(2 * HOUR, END + 1, MINUTE), 0, {"gone": (0, HOUR)}, share=1)
    joules = {time: 100 * (time - HOUR) for time in range(2 * HOUR, END + 1, MINUTE)}
    written.add("forgotten", "device_unattributed_energy_joules_total", joules)
    for_waste(written)
    with prometheus_with(tmp_path_factory.mktemp("prometheus"), written) as address:
        yield address


def reading(url, case):
    return "--prometheus", url, f'--agents.selector=case="{case}"', *between(0, END)


def report(url, case):
    return document("report", *reading(url, case), "--by=pod")


@pytest.mark.parametrize("every", [15, 300])
@pytest.mark.parametrize(("start", "seconds"), [("before", END), ("inside", END - 1800)])
def test_any_scrape_interval_is_right_to_one_interval(url, every, start, seconds):
    found = report(url, f"{start}-{every}")
    held = column(found, "pod")
    assert held["long"] == pytest.approx(seconds / 4, abs=every / 4)
    assert held["short"] == pytest.approx(30, abs=1)
    assert sum(held.values()) == pytest.approx(seconds, abs=every)


@pytest.mark.parametrize("case", SEQUENCES)
def test_sequences_that_increase_gets_wrong(url, case):
    assert column(report(url, case), "pod") == {"p": SEQUENCES[case][1]}


def test_a_fall_by_rounding_is_no_new_start(url):
    found = report(url, "rounded")
    assert column(found, "pod")["p"] == END / 4
    assert column(found, "pod", "energy_kwh", 3.6e6)["p"] == pytest.approx(1001, abs=0.2)


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("nan", {"p": END}),
        ("inf", {"p": END}),
        ("last-nan", {"p": END - 60}),
        ("hole", {"p": END - 120, "unknown": 120}),
    ],
)
def test_a_sample_that_is_missing_or_no_number_is_never_billed_twice(url, case, expected):
    assert column(report(url, case), "pod") == expected


def test_pods_that_ended_before_the_first_sample_are_owned_up_to(url):
    found = report(url, "forgotten")
    assert column(found, "pod") == {"unheld": 3 * HOUR, "unknown": HOUR}
    assert column(found, "pod", "energy_kwh", 1) == {"unheld": 0.3, "unknown": None}
    text = run("report", *reading(url, "forgotten")).stdout
    assert "The holders are not known for 25 % of the hours seen." in text
    assert ">=0.30" in text


def test_waste_knows_when_each_pod_ran(url):
    rows = document("waste", *reading(url, "waste"), "--min-history=3h")["rows"]
    assert [(row["name"], row["cards_held"], row["request"] or row["reason"]) for row in rows] == [
        ("a/web/main", 0.25, "nvidia.com/gpumem=1280"),
        ("a/bri/main", 0.25, "there is too little history"),
    ]


def test_a_reused_name_is_idle_once(url):
    (row,) = document("waste", *reading(url, "sleeper"))["rows"]
    assert (row["cards_held"], row["card_hours"]) == (1, 2)
