"""Slurm's jobs, read by the systemd service. Slurm gives each job the first cards that are free."""

import json
import time

import pytest

from harness.guest import until
from support import MIB
from support.workloads import by_card, held_mib, owners, shares, use

pytestmark = pytest.mark.usefixtures("service")

CARD_MIB = 81920
SOURCES = {"nvidia": 1, "slurm": 1}


def shows(host, expected):
    """The first scrape in which both sources are up, `use` is as expected and no holder is new."""

    def check():
        series = host.scrape()
        assert series.by("source", "source_up") == SOURCES
        assert use(series) == expected
        assert None not in by_card(series, "device_tenants")
        return series

    return until(check)


def test_a_job_is_the_sum_of_its_steps_and_tasks(host, slurm):
    batch = slurm.submit("alice", "--gres=gpu:1", "USE=10000:70 sleep 9999")
    host.use_cards(1)
    steps = "USE=1000:10 srun --overlap -n2 sleep 9999 & USE=300:5 srun --overlap -n1 sleep 9999"
    parallel = slurm.submit("bob", "--gres=gpu:1 -n2", steps)
    stray = slurm.submit("bob", "", "USE=50:1:2 sleep 9999")
    host.use_cards(5)

    def check():
        series = host.scrape()
        assert use(series) == {
            (batch, 0): (10000, 70),
            (parallel, 1): (2300, 25),
            (stray, 2): (50, 1),
        }
        assert by_card(series, "device_memory_unattributed_bytes", MIB) == [0] * 8

    until(check)
    host.record("slurm", batch=batch, parallel=parallel, stray=stray)


def test_a_job_on_two_cards_has_a_figure_on_each_until_it_ends(host, slurm):
    job = slurm.submit("alice", "--gres=gpu:2", "USE=4000:40 sleep 9999")
    host.use_cards(2)

    def check(expected):
        series = host.scrape()
        assert (use(series), series.value("source_up", source="nvidia")) == (expected, 1)

    until(lambda: check({(job, 0): (4000, 40), (job, 1): (4000, 40)}))
    slurm.clear()
    host.use_cards(0)
    until(lambda: check({}))


def test_an_idle_holder_and_two_accounts(host, slurm):
    busy = slurm.start("alice", "--gres=gpu:1 --account=physics", "USE=10000:70 sleep 9999")
    idle = slurm.start("bob", "--gres=gpu:2 --account=biology")
    no_card = slurm.start("bob", "--account=physics")
    waiting = slurm.submit("alice", "--gres=gpu:8", "sleep 9999")
    host.use_cards(1)
    slurm.record("holders", busy=busy, idle=idle)

    series = shows(host, {(busy, 0): (10000, 70), (idle, 1): (0, 0), (idle, 2): (0, 0)})
    assert held_mib(series) == {(busy, 0): CARD_MIB, (idle, 1): CARD_MIB, (idle, 2): CARD_MIB}
    assert by_card(series, "device_tenants") == [1, 1, 1, 0, 0, 0, 0, 0]
    # Earlier tests' jobs are still described, for as long as their counters stay.
    described = [owners(series).get(job) for job in (busy, idle, no_card, waiting)]
    assert described == [("alice", "physics", "main"), ("bob", "biology", "main"), None, None]
    assert set(slurm.numbers()) == {busy, idle, no_card}, f"job {waiting} must wait"

    for where in ("", "--exporter 127.0.0.1:19400"):
        (row,) = host.rows(f"jobs --idle {where}", "alice")
        assert (row["job"], row["user"], row["account"]) == (idle, "bob", "biology")
        assert (row["gpu_held"], row["gpu_used"], row["nodes"]) == (2, 0, "node1")
    (row,) = host.rows("jobs --account physics", "alice")
    assert (row["job"], row["gpu_held"], row["gpu_used"]) == (busy, 1, 0.7)

    host.run(f"scancel {waiting} {idle}")
    series = shows(host, {(busy, 0): (10000, 70)})
    assert by_card(series, "device_tenants") == [1, 0, 0, 0, 0, 0, 0, 0]


def test_an_array_on_shards(host, slurm):
    """The last task has the array's own number, for which scontrol prints every task."""
    whole = slurm.start("bob", "--gres=gpu:1")
    script = "USE=${SLURM_ARRAY_TASK_ID}00:$SLURM_ARRAY_TASK_ID sleep 9999"
    array = slurm.start("alice", "--gres=shard:1 --array=7-9", script)
    half = slurm.start("bob", "--gres=shard:2", "USE=2000:20 sleep 9999")
    card = {process["percent"]: process["card"] for process in host.use_cards(4)}
    numbers = slurm.numbers()
    tasks = {task: (numbers[f"{array}_{task}"], card[task]) for task in (7, 8, 9)}
    assert tasks[9][0] == array
    slurm.record("shards", whole=whole, array=array, tasks=tasks, half=(half, card[20]))

    others = {(whole, 0): (0, 0), (half, card[20]): (2000, 20)}
    series = shows(host, others | {tasks[7]: (700, 7), tasks[8]: (800, 8), tasks[9]: (900, 9)})
    quarters = dict.fromkeys(tasks.values(), 0.25)
    assert shares(series) == quarters | {(whole, 0): 1, (half, card[20]): 0.5}
    assert held_mib(series) == {(whole, 0): CARD_MIB}, "a shard has no memory of its own"
    for task, (number, _) in tasks.items():
        assert series.labels("job_info", hpc_job=number)["known_as"] == f"{array}_{task}"

    listed = {row["job"]: row["gpu_held"] for row in host.rows("jobs --user alice", "alice")}
    assert listed == {f"{array}_7": 0.25, f"{array}_8": 0.25, f"{array}_9": 0.25}
    assert f"job {array}_7 on " in host.run(f"gpucollect explain --timeout 60 {array}_7")


def test_the_controller_is_asked_once_about_a_job(host, slurm):
    shows(host, {})
    before = slurm.questions()
    job = slurm.submit("alice", "--gres=gpu:1", "sleep 9999")
    shows(host, {(job, 0): (0, 0)})
    for _ in range(5):
        time.sleep(2)
        host.scrape()
    assert slurm.questions() == before + 1


def test_a_controller_outage(host, slurm):
    busy = slurm.start("alice", "--gres=gpu:1", "USE=10000:70 sleep 9999")
    idle = slurm.start("bob", "--gres=gpu:1")
    host.use_cards(1)
    expected = {(busy, 0): (10000, 70), (idle, 1): (0, 0)}
    shows(host, expected)

    host.run("systemctl stop slurmctld")
    time.sleep(10)
    assert by_card(shows(host, expected), "device_tenants") == [1, 1, 0, 0, 0, 0, 0, 0]

    def calls_no_card_free():
        series = host.scrape()
        assert series.by("source", "source_up") == {"nvidia": 1, "slurm": 0}
        assert use(series) == {(busy, 0): (10000, 70)}
        assert by_card(series, "device_tenants") == [None] * 8

    # A new process has lost the answers, and cannot ask for them.
    host.run("systemctl restart gpucollect")
    until(calls_no_card_free)

    host.run("systemctl start slurmctld")
    assert by_card(shows(host, expected), "device_tenants") == [1, 1, 0, 0, 0, 0, 0, 0]


def test_the_services_history_bills_a_job_through_a_restart(host, slurm, service_with):
    history = "--history=/var/lib/gpucollect/history.db"
    job = slurm.start("alice", "--gres=gpu:1 --account=physics", "USE=10000:70 sleep 9999")
    host.use_cards(1)

    def held_for(seconds):
        held = host.scrape().value("container_held_seconds_total", hpc_job=job)
        assert held > seconds
        return held

    started, seen = time.monotonic(), 0
    for _ in range(2):
        service_with(history)
        seen += until(lambda: held_for(20))
    service_with("")
    report = host.run(f"gpucollect report {history} --by account,user --since 2h --output json")
    (row,) = (row for row in json.loads(report)["rows"] if row["kind"] == "tenant")
    assert (row["account"], row["user"]) == ("physics", "alice")
    assert seen - 0.1 <= row["held_card_hours"] * 3600 <= time.monotonic() - started
    # Under emulation, the driver misses the first collection after each start.
    measured = row["held_card_hours"] - row["unknown_card_hours"]
    assert row["busy_card_hours"] == pytest.approx(0.7 * measured, rel=1e-3)
    assert measured > 0
