"""Replay the control groups, objects and replies of the kubelet and Slurm that `make e2e` saw.

The workloads are those of the tests in e2e/, and `PYTEST_FLAGS=--record` records them again.
"""

import json
import shutil
from pathlib import Path

import pytest

from support import MIB
from support.cli import collect, rows
from support.cluster import save
from support.slurm import Slurm
from support.workloads import CARDS, by_card, cards, held_mib, owners, shares, use

CARD_MIB = 81920


@pytest.fixture
def node(driver, procfs, kubelet, tmp_path):
    """Gives the flags that read a recording, and the names or cards that the node chose."""

    def run(name):
        seen = json.loads((Path(__file__).parent / f"data/node/{name}.json").read_text())
        driver.set(*cards(seen["processes"]))
        for process in seen["processes"]:
            procfs.add(process["pid"], process["cgroup"].strip())
        flags = ["--node-name=node1", "--source=nvidia", "--path.procfs", procfs.root]
        if "kubelet" in seen:
            kubelet.recorded = {call: bytes.fromhex(one) for call, one in seen["kubelet"].items()}
            flags += ["--kubelet.socket", kubelet.socket, "-f", save(tmp_path, *seen["objects"])]
        if "jobs" in seen:
            flags += ["--source=slurm", *slurm_with(seen["jobs"], tmp_path).flags]
        return flags, seen["chosen"]

    return run


def slurm_with(jobs, folder):
    slurm = Slurm(folder)
    shutil.rmtree(folder / "cgroup")
    for number, job in jobs.items():
        (folder / "cgroup" / job["folder"]).mkdir(parents=True)
        (folder / f"job-{number}").write_text(job["scontrol"])
    return slurm


@pytest.fixture
def replay(node):
    """As `node`, with a scrape in place of the flags."""

    def run(name):
        flags, chosen = node(name)
        series = collect(*flags)
        assert set(series.by("source", "source_up").values()) == {1}
        return series, chosen

    return run


def test_containers_under_cgroup_v2(replay):
    series, ids = replay("containers-v2")
    assert use(series) == {
        (ids["plain"], 0): (100, 1),
        (ids["cgroupfs"], 0): (200, 2),
        (ids["in_pod"], 0): (300, 3),
        (ids["docker"], 1): (400, 4),
        (ids["split"], 1): (500, 5),
    }
    assert by_card(series, "device_memory_unattributed_bytes", MIB)[:2] == [0, 600]


def test_slurm_under_cgroup_v2(replay):
    series, jobs = replay("slurm-v2")
    assert use(series) == {
        (jobs["batch"], 0): (10000, 70),
        (jobs["parallel"], 1): (2300, 25),
        (jobs["stray"], 2): (50, 1),
    }


def test_containers_and_slurm_under_cgroup_v1(replay):
    series, ids = replay("containers-v1")
    assert use(series) == {
        (ids["podman"], 2): (100, 1),
        (ids["docker"], 2): (200, 2),
        (ids["job"], 0): (10000, 70),
        (ids["idle"], 1): (0, 0),
    }
    assert shares(series) == {(ids["job"], 0): 1, (ids["idle"], 1): 1}


def test_an_idle_slurm_job_and_two_accounts(node):
    flags, jobs = node("holders-v2")
    busy, idle, series = jobs["busy"], jobs["idle"], collect(*flags)
    assert use(series) == {(busy, 0): (10000, 70), (idle, 1): (0, 0), (idle, 2): (0, 0)}
    assert by_card(series, "device_tenants") == [1, 1, 1, 0, 0, 0, 0, 0]
    assert owners(series) == {busy: ("alice", "physics", "main"), idle: ("bob", "biology", "main")}
    assert [(row["job"], row["gpu_held"]) for row in rows("jobs", "--idle", *flags)] == [(idle, 2)]


def test_a_slurm_array_on_shards(replay):
    series, jobs = replay("shards-v2")
    tasks = {task: tuple(place) for task, place in jobs["tasks"].items()}
    quarters = dict.fromkeys(tasks.values(), 0.25)
    assert shares(series) == quarters | {(jobs["whole"], 0): 1, tuple(jobs["half"]): 0.5}
    for task in "789":
        name = series.labels("job_info", hpc_job=tasks[task][0])["known_as"]
        assert name == f"{jobs['array']}_{task}"


def test_whole_cards(replay):
    series, card = replay("whole-v2")
    busy, idle = ("busy/main", card["busy"]), ("idle/main", card["idle"])
    assert use(series) == {busy: (10000, 70), idle: (0, 0)}
    assert held_mib(series) == {busy: CARD_MIB, idle: CARD_MIB}
    assert by_card(series, "device_tenants") == [int(one in card.values()) for one in CARDS]


def test_a_time_sliced_card(replay):
    series, _ = replay("time-sliced-v2")
    assert use(series) == {
        ("pair/a", 5): (1000, 10),
        ("pair/b", 5): (2000, 20),
        ("with-sidecar/side", 5): (3000, 6),
        ("in-init/prepare", 5): (4000, 5),
        ("idle/main", 5): (0, 0),
        ("no-request/main", 5): (500, 3),
        ("static-node1/main", 5): (700, 7),
    }


def test_pods_under_cgroup_v1_and_the_cgroupfs_driver(replay):
    series, card = replay("classes-v1")
    assert use(series) == {
        ("guaranteed/main", card["guaranteed"]): (10000, 70),
        ("burstable/main", 5): (2000, 20),
        ("best-effort/main", 5): (1000, 10),
        ("idle/main", 5): (0, 0),
        ("static-node1/main", 5): (700, 7),
    }


def test_each_request_of_a_claim_has_one_holder_though_the_kubelet_lists_two(replay):
    series, card = replay("dra-v2")
    assert use(series) == {("dra/a", card["a"]): (6000, 60), ("dra/b", card["b"]): (0, 0)}
    assert by_card(series, "device_tenants") == [0, 0, 0, 0, 0, 0, 1, 1]


def test_a_finished_init_containers_card_is_not_free_though_the_kubelet_omits_it(replay):
    series, card = replay("init-only-v2")
    assert use(series)["later/main", 5] == (900, 9)
    assert by_card(series, "device_tenants")[card["held"]] is None
    assert by_card(series, "device_memory_allocated_bytes")[card["held"]] is None
