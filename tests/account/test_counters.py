"""The counters, from `accumulate` alone."""

import random

import pytest
from msgspec.structs import replace

import gpucollect
import gpucollect_ascend
from gpucollect import Allocation, Condition, Device, Partition, Process, Reading, Snapshot, Usage
from gpucollect._outputs.exposition import Exposition
from gpucollect._outputs.native import NATIVE
from support.account import GIB, HOUR, Holder, exporter, reading
from support.series import Series


def served(snapshots):
    return Series(Exposition([NATIVE]).text(list(snapshots)[-1]).decode())


def after(*readings):
    """The series after these readings, which are a minute apart."""
    return served(exporter(lambda second: readings[second // 60], 0, 60 * len(readings) - 60))


def of_pods(series, name):
    return series.by("pod", f"container_{name}_total")


def test_four_quarters_for_an_hour_make_one_card_hour():
    pods = [Holder(f"a/p{number}", 0.25, 0.1) for number in range(4)]
    series = served(exporter(lambda _: reading(*pods), 0, HOUR))
    assert list(of_pods(series, "held_seconds").values()) == [900] * 4
    assert list(of_pods(series, "busy_seconds").values()) == pytest.approx([360] * 4)
    assert series.value("device_observed_seconds_total") == HOUR
    assert series.value("device_unheld_seconds_total") == 0


def test_asking_for_few_cores_does_not_make_memory_cheap():
    pods = Holder("a/sly", 0.9, compute_ratio=0.01), Holder("a/plain", 0.9)
    assert of_pods(after(*[reading(*pods)] * 2), "held_seconds") == {"sly": 30, "plain": 30}


def test_counters_start_at_zero_and_stay_for_five_minutes():
    there, gone = reading(Holder("a/p", pod={"workload": "w"})), reading()
    assert after(there).value("container_held_seconds_total") == 0
    lingering = after(there, there, *[gone] * 5)
    assert lingering.value("container_held_seconds_total") == 120
    assert lingering.labels("pod_info")["workload"] == "w"
    assert not lingering.find("container_share_ratio")
    ended = after(there, there, *[gone] * 6)
    assert not ended.find("container_held_seconds_total") + ended.find("pod_info")
    assert ended.value("device_unheld_seconds_total") == 300


def test_idle_busy_and_unknown_time():
    loads = 0, 0, 0, 0.5, 0.5, None, 0, 0
    series = after(*(reading(Holder("a/p", 0.5, load)) for load in loads))
    figures = [of_pods(series, f"{name}_seconds")["p"] for name in ("idle", "busy", "unknown")]
    assert figures == [3 * 30, 2 * 30, 2 * 30]
    assert series.value("container_idle_duration_seconds") == 60


def test_a_fallback_zero_is_unknown_time_and_an_estimate_is_marked():
    def chip(**device):
        found = reading(Holder("a/p", 0.5), **device)
        spec = gpucollect.SourceSpec(name="s", open=None, estimate=gpucollect_ascend.estimate)
        return gpucollect.build_snapshot({"s": replace(found, usage=())}, node="n", sources=[spec])

    latest = None
    for minute, snapshot in enumerate([chip(utilization_ratio=0.4)] * 3 + [chip(up=False)] * 3):
        latest = gpucollect.accumulate(latest, snapshot, clock=60 * minute)
    series = served([latest])
    assert series.use("p")[1::2] == (0, "fallback")
    names = "estimated", "unknown", "idle"
    assert [of_pods(series, f"{name}_seconds")["p"] for name in names] == [60, 90, 0]
    assert not series.find("container_idle_duration_seconds")


@pytest.mark.parametrize(
    "outage",
    [
        reading(knows_holders=False),
        replace(reading(Holder("a/p", 0.5)), age_seconds=200, error="the API server is down"),
    ],
)
def test_nobody_is_charged_while_the_holders_are_not_known(outage):
    known = reading(Holder("a/p", 0.5))
    series = after(known, known, outage, outage, known)
    assert series.value("container_held_seconds_total") == 60
    assert series.value("device_unheld_seconds_total") == 30
    assert series.value("device_unknown_seconds_total") == 150


def test_a_reused_name_has_a_count_of_its_own():
    first, second = (reading(Holder("a/web-0", uid=uid)) for uid in ("u1", "u2"))
    series = after(first, first, second, second)
    assert series.by("uid", "container_held_seconds_total") == {"u1": 120, "u2": 60}
    assert series.labels("pod_info")["uid"] == "u2"


def test_a_uid_that_comes_late_or_goes_missing_splits_nothing():
    readings = [reading(Holder("a/p", uid=uid)) for uid in ("", "u1", "", "u1", "u2", "u2")]
    counts = after(*readings).find("container_held_seconds_total")
    assert {one.labels.get("uid"): one.value for one in counts} == {None: 240, "u2": 60}


@pytest.mark.parametrize(("clock", "observed"), [(150, 150), (151, 0), (-60, 0), (0, 0)])
def test_a_long_gap_or_a_clock_set_back_is_not_accounted_for(clock, observed):
    snapshot = gpucollect.build_snapshot([reading(Holder("a/p"))], node="n", time=1000)
    later = replace(snapshot, time=1000 + clock)
    (card,) = gpucollect.accumulate(gpucollect.accumulate(None, snapshot), later).account.devices
    assert (card.observed_seconds, card.tenants[0].held_seconds) == (observed, observed)


def test_the_idle_draw_goes_by_share_and_the_rest_by_use():
    def card(joules, watts, a, b):
        pods = Holder("x/a", 0.5, a), Holder("x/b", 0.25, b)
        return reading(*pods, energy_joules=joules, power_watts=watts, utilization_ratio=a + b)

    series = after(card(5000, 100, 0, 0), card(5000 + 60 * 300, 300, 0.1, 0.3))
    assert of_pods(series, "energy_joules") == pytest.approx({"a": 3000 + 3000, "b": 1500 + 9000})
    assert series.value("device_unattributed_energy_joules_total") == pytest.approx(1500)


def test_energy_goes_by_share_where_use_is_unknown_and_never_for_a_strangers_work():
    pods = Holder("x/a", 0.5, None), Holder("x/b", 0.25, 0.9)
    series = after(reading(*pods, power_watts=100), reading(*pods, power_watts=300))
    assert of_pods(series, "energy_joules") == {"a": 6000, "b": 3000}
    stranger = Process(pid=1, utilization_ratio=0.9, cgroup="/")
    series = after(*[reading(Holder("x/a"), power_watts=100, processes=(stranger,))] * 2)
    assert of_pods(series, "energy_joules") == {"a": 1200}


@pytest.mark.parametrize(
    ("readings", "tenant", "nobody"),
    [
        ([{"energy_joules": j} for j in (9e6, 9e6 + 100, 40, 50)], 150, 0),
        ([{"energy_joules": j} for j in (1000, None, None, 1900, 2000)], 100, 900),
        ([{"energy_joules": j, "power_watts": 5} for j in (9e5, 0, 9e5 + 600, 9e5 + 650)], 650, 0),
        ([{"energy_joules": j, "power_watts": 5} for j in (9e8, 2e13, 9e8 + 600)], 600, 0),
        ([{"energy_joules": j} for j in (9e5, 9e5 - 1, 9e5 + 50)], 50, 0),
        ([{"power_watts": 10, "power_scope": "board"}] * 2, 0, 600),
        ([{"power_watts": 10, "power_scope": "module"}] * 2, None, None),
        ([{}] * 2, None, None),
    ],
)
def test_energy_through_resets_outages_and_shared_boards(readings, tenant, nobody):
    series = after(*(reading(Holder("a/p"), **one) for one in readings))
    names = "container_energy_joules_total", "device_unattributed_energy_joules_total"
    assert [next((s.value for s in series.find(n)), None) for n in names] == [tenant, nobody]


def test_a_fault_is_counted_once_for_those_who_were_on_the_card():
    def xid(count):
        return {"conditions": (Condition(code="xid-48", count=count),)}

    victim, successor = Holder("a/victim"), Holder("a/next")
    series = after(
        reading(victim, **xid(1)),
        reading(successor, **xid(3)),
        reading(successor, up=False),
        reading(successor, **xid(3)),
    )
    assert series.by("pod", "container_faults_total", fault="xid-48") == {"victim": 2}


def test_faults_from_before_a_cards_first_good_read_hit_nobody():
    sick = reading(Holder("a/p"), conditions=(Condition(code="uncorrected-ecc", count=5),))
    assert not after(reading(Holder("a/p"), up=False), sick, sick).find("container_faults_total")


def test_an_agents_idle_time_stands_since_it_looks_more_often():
    found = reading(Holder("a/p"))
    relayed = replace(found, usage=(replace(found.usage[0], idle_duration_seconds=7),))
    assert after(*[relayed] * 4).value("container_idle_duration_seconds") == 7


def test_a_saved_snapshot_carries_the_account_on():
    *_, saved = exporter(lambda _: reading(Holder("a/p"), energy_joules=5), 0, 120)
    assert Snapshot.from_json(saved.to_json()).account == saved.account
    later = replace(saved, time=saved.time + 60)
    resumed = gpucollect.accumulate(Snapshot.from_json(saved.to_json()), later)
    assert resumed.account.devices[0].tenants[0].held_seconds == 180


def random_reading(dice, pods, joules):
    is_cut = dice.random() < 0.3
    slices = [Partition(id=n, compute_ratio=3 / 7, memory_total_bytes=20 * GIB) for n in "12"]
    held, usage = [], []
    for name, uid in pods.items():
        tenant = Holder(f"ns/{name}" if dice.random() < 0.9 else uid, uid=uid).tenant
        place = {
            "device_id": "c",
            "tenant": tenant,
            "partition": dice.choice("12") * is_cut or None,
        }
        size = dice.choice([None, 4 * GIB, 10 * GIB, 30 * GIB])
        held.append(Allocation(**place, memory_bytes=size, exclusive=dice.random() < 0.1))
        usage.append(Usage(**place, utilization_ratio=dice.choice([None, 0, 0, 0.2, 0.7])))
    device = Device(
        id="c",
        vendor="v",
        memory_total_bytes=40 * GIB,
        partitions=tuple(slices) * is_cut,
        energy_joules=joules,
        power_watts=dice.choice([None, 50, 200]) if joules else None,
        utilization_ratio=dice.choice([None, 0, 0.9]),
    )
    known = tuple(held) if dice.random() < 0.9 else None
    return Reading(devices=(device,), allocations=known, usage=tuple(usage))


@pytest.mark.parametrize("seed", range(12))
def test_over_random_histories_all_adds_up_and_nothing_falls_or_piles_up(seed):
    dice, pods, latest, before = random.Random(seed), {}, None, {}
    clock = observed = used = 0
    meter, told, totals = 1e6, None, {"held_seconds": 0, "energy_joules": 0}
    for step in range(150):
        if dice.random() < 0.3:
            pods[dice.choice("abcd")] = f"uid-{step}"
        if dice.random() < 0.2:
            pods.pop(dice.choice("abcd"), None)
        seconds = dice.choice([30] * 12 + [1, 140, 4000, -500]) * bool(step)
        clock, observed = clock + seconds, observed + seconds * (0 < seconds <= 150)
        is_read = dice.random() < 0.9
        is_reset = is_read and told == meter and seconds == 30 and dice.random() < 0.05
        rise = dice.randrange(1000, 9000)
        meter = 500.0 if is_reset and meter > 500 else meter + rise
        if is_read:
            used += 0 if told is None else meter - told if meter >= told else meter
            told = meter
        found = random_reading(dice, pods, meter if is_read else None)
        snapshot = gpucollect.build_snapshot([found], node="n", time=1e9 * dice.random())
        latest = gpucollect.accumulate(latest, snapshot, clock=clock)

        (card,) = latest.account.devices
        series = {
            (sample.name, *sample.labels.values()): sample.value
            for sample in served([latest]).samples
            if sample.name.endswith("_total") and "device_energy" not in sample.name
        }
        for key, value in series.items():
            assert value >= before.get(key, 0)
            if (name := key[0].removeprefix("gpucollect_container_")[:-6]) in totals:
                totals[name] += value - before.get(key, 0)
        before = series
        assert card.observed_seconds == observed
        time = totals["held_seconds"] + card.unheld_seconds + card.unknown_seconds
        assert time == pytest.approx(observed)
        energy = totals["energy_joules"] + (card.unattributed_energy_joules or 0)
        assert energy == pytest.approx(used)
        assert all(
            r.idle_seconds + r.unknown_seconds <= r.held_seconds + 1e-6 for r in card.tenants
        )
    for _ in range(7):
        clock += 100
        latest = gpucollect.accumulate(latest, Snapshot(node="n", time=0), clock=clock)
    assert latest.account == gpucollect.Account(clock=clock)
