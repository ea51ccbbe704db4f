"""The share: the part of a card that a tenant keeps from others."""

from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpucollect import Partition, Reading, build_snapshot
from support.cli import collect, rows
from support.cluster import gpu_node, gpu_pod, save
from support.kubelet import holding
from support.nvml import uuid
from support.sources import card, holds

SLICE = Partition(id="1", compute_ratio=0.125, memory_total_bytes=250)


def shares(*held, **changes):
    snapshot = build_snapshot([Reading(devices=(card(**changes),), allocations=held)], node="n1")
    return [one.share_ratio for one in snapshot.allocations]


@pytest.mark.parametrize(
    ("held", "expected"),
    [
        ([holds("a", None, exclusive=True)], [1]),
        ([holds("a", 100, compute_ratio=0.3), holds("b", 500, compute_ratio=0.2)], [0.3, 0.5]),
        ([holds("a", None, memory_ratio=0.4), holds("b", None)], [0.4, None]),
        ([holds(name, None, exclusive=True) for name in "ab"], [0.5, 0.5]),
        ([holds("a", None, partition="1", exclusive=True)], [0.25]),
        ([holds(name, None, partition="1", exclusive=True) for name in "ab"], [0.125, 0.125]),
        ([holds("a", 900), holds("b", 100, compute_ratio=0.6)], [0.6, 0.4]),
    ],
)
def test_each_way_of_holding(held, expected):
    assert shares(*held, partitions=(SLICE,) * any(one.partition for one in held)) == expected


def test_memory_counts_against_what_may_be_handed_out():
    assert shares(holds("a", 500), memory_allocatable_bytes=2000) == [0.25]
    assert shares(holds("a", 500), memory_total_bytes=None) == [None]


def test_a_starting_pod_keeps_its_peak():
    assert sum(shares(holds("a", 600, "warm", init=True), holds("a", 200))) == pytest.approx(0.6)


@given(st.lists(st.tuples(st.integers(1, 1000), st.integers(0, 100)), min_size=1, max_size=6))
def test_a_cards_shares_never_pass_one(sizes):
    own = [max(Fraction(memory, 1000), Fraction(cores, 100)) for memory, cores in sizes]
    held = (holds(f"p{n}", m, compute_ratio=c / 100) for n, (m, c) in enumerate(sizes))
    assert shares(*held) == pytest.approx([float(one / max(sum(own), 1)) for one in own])


def test_the_metric_and_the_table_agree(tmp_path):
    pods = gpu_pod("a", "GPU-a", 8192, 30), gpu_pod("b", "GPU-a", 40960, 10)
    objects = save(tmp_path, gpu_node("GPU-a"), *pods)
    series = collect("--node-name=n1", "--source=kubernetes", "-f", objects)
    listed = {row["pod"]: row["gpu_held"] for row in rows("pods", "-f", objects)}
    assert series.by("pod", "container_share_ratio") == listed == {"a": 0.3, "b": 0.5}


def test_a_replica_is_one_of_those_that_its_card_offers(node):
    replicas = [f"{uuid(0)}::{n}" for n in range(4)]
    node.kubelet.offers = {"nvidia.com/gpu": replicas}
    node.kubelet.pods = [holding("a", replicas[0]), holding("b", *replicas[1:3])]
    assert [held.share_ratio for held in node.snapshot().allocations] == [0.25, 0.5]
