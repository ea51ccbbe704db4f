"""A Slurm node in this process: its folders, its `scontrol` and a scripted driver."""

import threading
from contextlib import ExitStack

import pytest

import gpucollect_slurm
from gpucollect import Collector, Partition, Process, Reading
from gpucollect_slurm import _source
from support import GIB
from support.cli import render
from support.node import codes, gpu, holders, tenants
from support.nvml import uuid
from support.programs import eventually
from support.slurm import Slurm, record
from support.sources import spec


class SlurmNode:
    def __init__(self, folder, procfs, stack):
        self.slurm, self._folder, self._procfs, self._stack = Slurm(folder), folder, procfs, stack
        self.cards = [gpu(n) for n in range(3)]

    def run(self, job, pid):
        self._procfs.add(pid, self.slurm.cgroup(job))

    def collector(self, **settings):
        settings |= {"scontrol": f"{self._folder}/scontrol", "cgroup_path": self._folder / "cgroup"}
        driver = spec(lambda: Reading(devices=self.cards), "nvidia", host_pids=True)
        sources, root = (driver, gpucollect_slurm.SOURCE), self._procfs.root
        given = {"node": "n1", "settings": {"slurm": settings}, "timeout": 30, "cache_seconds": 0}
        return self._stack.enter_context(Collector(sources, procfs=root, **given))

    def snapshot(self, **settings):
        return self.collector(**settings).snapshot()


@pytest.fixture
def node(tmp_path, procfs, monkeypatch):
    for timer in ("_LOOK_SECONDS", "_RETRY_SECONDS", "_RECHECK_SECONDS"):
        monkeypatch.setattr(_source, timer, 0.02)
    with ExitStack() as stack:
        yield SlurmNode(tmp_path, procfs, stack)


def start(node, job, gres, **more):
    node.slurm.start(job, record(job, gres, **more))


def status(snapshot):
    return snapshot.sources[1]


def shares(snapshot):
    return {held.tenant.hpc_job: held.share_ratio for held in snapshot.allocations}


def test_an_idle_holder_a_busy_one_and_a_job_without_a_card(node):
    start(node, 1, "gpu:1(IDX:0)")
    start(node, 2, "gpu:1(IDX:2)", user="bob", account="biology")
    start(node, 3, "")
    node.run(1, 100)
    node.cards[0] = gpu(0, (100, 10, 0.7), busy=0.7)
    series = render(node.collector())
    assert series.by("hpc_job", "container_utilization_ratio") == {"1": 0.7, "2": 0}
    assert series.by("hpc_job", "container_memory_allocated_bytes") == dict.fromkeys("12", 40 * GIB)
    assert series.by("device_uuid", "device_tenants") == {uuid(0): 1, uuid(1): 0, uuid(2): 1}
    assert [one.labels for one in series.find("job_info")] == [
        {"node": "n1", "hpc_job": "1", "user": "alice", "account": "physics", "queue": "main"},
        {"node": "n1", "hpc_job": "2", "user": "bob", "account": "biology", "queue": "main"},
    ]


@pytest.mark.parametrize(
    "home",
    ["freezer/slurm/uid_1000", "cpu,cpuacct/slurm_n2/uid_7", "system.slice/n2_slurmstepd.scope"],
)
def test_each_layout_of_folders(node, home, tmp_path):
    (tmp_path / "job-5").write_text(record(5, {"n1": "gpu:1(IDX:1)", "n2": "gpu:1(IDX:2)"}))
    (tmp_path / "cgroup" / home / "job_5").mkdir(parents=True)
    assert holders(node.snapshot()) == [("job 5", 2 if "n2" in home else 1, 40)]


def test_shards_are_parts_of_a_card_with_no_memory_of_their_own(node):
    start(node, 1, "shard:1(0/4,1/4,0/4)")
    start(node, 2, "shard:2(0/4,2/4,0/4)")
    snapshot = node.snapshot()
    assert holders(snapshot) == [("job 1", 1, None), ("job 2", 1, None)]
    assert (shares(snapshot), tenants(snapshot)) == ({"1": 0.25, "2": 0.5}, [0, 2, 0])


def test_each_mig_instance_has_a_number_of_its_own(node):
    parts = tuple(
        Partition(id=name, compute_ratio=part, memory_total_bytes=gib * GIB, memory_used_bytes=0)
        for name, part, gib in (("1", 0.4, 20), ("5", 0.3, 10))
    )
    process = Process(pid=100, partition="5", memory_bytes=GIB)
    node.cards[1] = gpu(1, partitions=parts, processes=(process,), memory_used_bytes=GIB, busy=None)
    node.run(2, 100)
    for job in (1, 2, 3):
        start(node, job, f"gpu:1(IDX:{job})")
    snapshot = node.snapshot()
    assert holders(snapshot) == [("job 1", 1, 20), ("job 2", 1, 10), ("job 3", 2, 40)]
    assert (shares(snapshot), codes(snapshot)) == ({"1": 0.5, "2": 0.3, "3": 1}, [])


@pytest.fixture
def crossed(node):
    """The first and last cards' device files are swapped, and Slurm counts by those."""
    node.cards = [
        gpu(n, *[(100, 1, 0.5)] * (n == 2), pci_bus_id=f"0:0{n}", aliases=(f"nvidia{2 - n}",))
        for n in range(3)
    ]
    node.run(1, 100)
    for job in (1, 2, 3):
        start(node, job, f"gpu:1(IDX:{job - 1})")
    return node


def test_the_wrong_order_is_a_problem_and_names_no_wrong_holder(crossed):
    snapshot = crossed.snapshot()
    assert (holders(snapshot), tenants(snapshot)) == ([("job 2", 1, 40)], [None, 1, None])
    (problem,) = snapshot.problems
    assert (problem.code, problem.source) == ("device-numbers", "slurm")
    assert "--slurm.order minor" in problem.fix


@pytest.mark.parametrize("given", [{"order": "minor"}, {"devices": [f"nvidia0,{uuid(1)},nvidia2"]}])
def test_the_right_order_mends_it(crossed, given):
    snapshot = crossed.snapshot(**given)
    assert holders(snapshot) == [("job 1", 2, 40), ("job 2", 1, 40), ("job 3", 0, 40)]
    assert codes(snapshot) == []


def test_pci_order_is_not_the_drivers_index(node):
    node.cards = [gpu(0, pci_bus_id="0000:3b:00.0"), gpu(1, pci_bus_id="0000:1a:00.0")]
    start(node, 1, "gpu:1(IDX:0)")
    assert holders(node.snapshot()) == [("job 1", 1, 40)]


def test_a_job_that_runs_only_elsewhere_is_not_called_idle_on_its_own_card(node):
    start(node, 1, "gpu:1(IDX:0)")
    node.run(1, 100)
    node.cards[1] = gpu(1, (100, 1, 0.5), busy=0.5)
    snapshot = node.snapshot()
    assert (holders(snapshot), codes(snapshot)) == ([], ["device-numbers"])
    assert [(row.device_id, row.utilization_ratio) for row in snapshot.usage] == [(uuid(1), 0.5)]


def test_a_job_that_takes_more_than_it_holds_keeps_what_it_holds(node):
    start(node, 1, "gpu:1(IDX:0)")
    node.run(1, 100)
    node.cards[:2] = (gpu(n, (100, 1, 0.5), busy=0.5) for n in (0, 1))
    snapshot = node.snapshot()
    assert (holders(snapshot), codes(snapshot)) == ([("job 1", 0, 40)], ["use-without-allocation"])


def test_a_number_beyond_the_cards_leaves_none_free(node):
    start(node, 1, "gpu:1(IDX:3)")
    snapshot = node.snapshot()
    assert (tenants(snapshot), codes(snapshot)) == ([None] * 3, ["device-numbers"])


def test_two_vendors_need_a_choice(node):
    node.cards.insert(0, gpu(9, vendor="intel", pci_bus_id="0000:00:02.0"))
    start(node, 1, "gpu:1(IDX:0)")
    assert holders(node.snapshot()) == []
    assert holders(node.snapshot(vendor="nvidia")) == [("job 1", 0, 40)]


def test_a_job_is_asked_about_once_and_never_by_a_scrape(node, monkeypatch):
    askers, run_command = set(), _source.run_command
    monkeypatch.setattr(
        _source,
        "run_command",
        lambda *given: askers.add(threading.current_thread()) or run_command(*given),
    )
    start(node, 1, "gpu:1(IDX:0)")
    collector = node.collector()
    assert tenants(collector.snapshot()) == [1, 0, 0]
    start(node, 2, "gpu:1(IDX:1)")
    eventually(lambda: tenants(collector.snapshot()) == [1, 1, 0])
    node.slurm.end(1)
    assert [tenants(collector.snapshot()) for _ in range(5)] == [[0, 1, 0]] * 5
    assert node.slurm.calls == ["-d show job 1", "-d show job 2"]
    assert [thread._target.__name__ for thread in askers] == ["_follow"]


def test_a_controller_that_hangs_holds_up_no_scrape(node, monkeypatch):
    collector, released = node.collector(), threading.Event()
    collector.snapshot()
    answer = record(1, "gpu:1(IDX:0)")
    monkeypatch.setattr(_source, "run_command", lambda *_: released.wait(60) and answer)
    node.slurm.start(1)
    snapshot = collector.snapshot()
    assert (status(snapshot).state, tenants(snapshot)) == ("up", [None] * 3)
    released.set()
    eventually(lambda: tenants(collector.snapshot()) == [1, 0, 0])


def test_a_single_collection_waits_for_a_slow_controller_within_its_timeout(node, monkeypatch):
    answer = record(1, "gpu:1(IDX:0)")
    monkeypatch.setattr(_source, "run_command", lambda *_: threading.Event().wait(3.5) or answer)
    node.slurm.start(1)
    assert tenants(node.collector().snapshot()) == [1, 0, 0]


def test_an_outage_costs_only_the_jobs_that_are_new(node):
    start(node, 1, "gpu:1(IDX:0)")
    collector = node.collector()
    collector.snapshot()
    node.slurm.set_down(True)
    assert (status(now := collector.snapshot()).state, tenants(now)) == ("up", [1, 0, 0])

    start(node, 2, "gpu:1(IDX:1)")
    eventually(lambda: not status(collector.snapshot()).up)
    snapshot = collector.snapshot()
    assert (holders(snapshot), tenants(snapshot)) == ([("job 1", 0, 40)], [1, None, None])
    assert "Unable to contact slurm controller" in status(snapshot).error
    assert codes(snapshot) == ["slurm-controller"]

    node.slurm.set_down(False)
    eventually(lambda: tenants(collector.snapshot()) == [1, 1, 0])
    assert codes(collector.snapshot()) == []


def test_a_requeued_job_is_a_new_tenant(node, tmp_path):
    start(node, 1, "gpu:1(IDX:0)")
    collector = node.collector()
    (before,) = collector.snapshot().allocations
    node.slurm.folder_of(1).rename(tmp_path / "kept, so that its inode is not used again")
    node.slurm.start(1, record(1, "gpu:1(IDX:2)").replace("T10:", "T11:"))
    eventually(lambda: tenants(collector.snapshot()) == [0, 0, 1])
    (after,) = collector.snapshot().allocations
    assert (after.tenant.hpc_job, after.tenant.identity != before.tenant.identity) == ("1", True)


def test_private_data_leaves_no_card_free_and_the_user_known(node):
    node.slurm.start(1)
    node.run(1, 100)
    node.cards[0] = gpu(0, (100, 1, 0.5), busy=0.5)
    snapshot = node.snapshot()
    assert (status(snapshot).state, tenants(snapshot)) == ("up", [None] * 3)
    assert "PrivateData" in status(snapshot).warnings[0]
    assert [(job.id, job.user, job.account) for job in snapshot.jobs] == [("1", "root", None)]


@pytest.mark.parametrize("state", ["COMPLETED", None])
def test_a_folder_that_an_ended_job_left_behind_holds_nothing(node, tmp_path, state):
    start(node, 1, "gpu:1(IDX:0)")
    processes = node.slurm.folder_of(1) / "cgroup.procs"
    processes.write_text("100\n")
    collector = node.collector()
    assert tenants(collector.snapshot()) == [1, 0, 0]
    answer = tmp_path / "job-1"
    answer.write_text(answer.read_text().replace("RUNNING", state)) if state else answer.unlink()
    processes.write_text("")
    eventually(lambda: tenants(collector.snapshot()) == [0, 0, 0])
    assert codes(collector.snapshot()) == []


def test_slurms_absence_is_an_error_only_for_one_who_expects_it(tmp_path, monkeypatch):
    def state(**settings):
        with Collector([gpucollect_slurm.SOURCE], settings={"slurm": settings}) as collector:
            return collector.snapshot().sources[0]

    assert state(cgroup_path=tmp_path).state == "down"
    Slurm(tmp_path)
    assert "--slurm.scontrol" in state(cgroup_path=tmp_path / "cgroup", scontrol="/absent").error
    monkeypatch.setattr(_source, "homes", lambda root: [])
    assert state().state == "inactive"


def test_a_card_that_is_left_out_moves_no_job_to_the_next(node):
    del node.cards[1]
    start(node, 1, "gpu:1(IDX:0)")
    start(node, 2, "gpu:1(IDX:1)")
    snapshot = node.snapshot()
    assert (holders(snapshot), codes(snapshot)) == ([("job 1", 0, 40)], ["device-numbers"])


@pytest.mark.parametrize(("own", "placed"), [(2, []), (0, [("job 1", 0, 40)])])
def test_from_inside_a_job_nobody_else_is_put_on_its_card(node, own, placed):
    """The driver shows only the job's card, as the first."""
    node.cards = [gpu(0, (100, 10, 0.7), busy=0.7)]
    node.run(1, 100)
    start(node, 1, f"gpu:1(IDX:{own})")
    start(node, 2, f"gpu:1(IDX:{2 - own})")
    snapshot = node.snapshot()
    assert (holders(snapshot), codes(snapshot)) == (placed, ["device-numbers"])
    assert [row.tenant.hpc_job for row in snapshot.usage] == ["1"]


@pytest.mark.parametrize("cgroup", ["user.slice/session-4.scope", f"docker-{'ab' * 32}.scope"])
@pytest.mark.parametrize(("load", "of_the_job"), [(0.9, None), (0, 0)])
def test_a_job_may_work_through_ssh_or_a_container_engine(node, procfs, cgroup, load, of_the_job):
    start(node, 1, "gpu:1(IDX:0)")
    procfs.add(100, f"0::/{cgroup}")
    node.cards[0] = gpu(0, (100, 10, load), busy=load)
    (row,) = (row for row in node.snapshot().usage if row.tenant.hpc_job)
    assert row.utilization_ratio == of_the_job
