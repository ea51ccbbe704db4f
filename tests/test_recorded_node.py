"""Replay the control groups, objects and replies of the kubelet and Slurm that `make e2e` saw.

The workloads are those of the tests in e2e/, and `PYTEST_FLAGS=--record` records them again.
"""

import json
from pathlib import Path

import pytest

from support import MIB
from support.cli import collect
from support.cluster import save
from support.workloads import CARDS, by_card, cards, held_mib, use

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
        return flags, seen["chosen"]

    return run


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


def test_each_request_of_a_claim_has_one_holder_though_the_kubelet_lists_two(replay):
    series, card = replay("dra-v2")
    assert use(series) == {("dra/a", card["a"]): (6000, 60), ("dra/b", card["b"]): (0, 0)}
    assert by_card(series, "device_tenants") == [0, 0, 0, 0, 0, 0, 1, 1]
