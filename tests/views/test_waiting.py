"""Why a pod waits: `allocations -g card`, the largest free piece, and `explain`."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpucollect._kube.contents import Contents
from gpucollect._kube.scheduler.demand import Market, ResourceChoice
from gpucollect._kube.scheduler.waiting import wait_of
from gpucollect._vendors.table import VendorTable
from support import GIB
from support.cli import PROGRAM, rows, run
from support.cluster import (
    GPU,
    container,
    gpu_node,
    gpu_pod,
    offering,
    plain_pod,
    pod,
    save,
)
from support.dra import claim, claiming, offer, resource_slice

MEMORY, CORES = "nvidia.com/gpumem", "nvidia.com/gpucores"
SAYS = "0/2 nodes are available: 2 NodeUnfitPod."


def hami_node(name, *cards, gib=24, **spec):
    item = offering(name, {"nvidia.com/gpu": 10 * len(cards)}, **spec)
    item["metadata"]["annotations"] = gpu_node(*cards, devmem=gib << 10)["metadata"]["annotations"]
    return item


def waiting(*limits, init=(), **spec):
    containers = [container(f"c{n}", own) for n, own in enumerate(limits)]
    item = pod("big", {}, containers, init=init, on="", phase="Pending")
    item["spec"] |= spec
    item["status"]["conditions"] = [{"type": "PodScheduled", "status": "False", "message": SAYS}]
    return item


FRAGMENTED = (
    hami_node("n1", "GPU-a", "GPU-b"),
    hami_node("n2", "GPU-c", "GPU-d"),
    gpu_pod("a", "GPU-a", 14 << 10),
    gpu_pod("b", "GPU-b", 16 << 10),
    gpu_pod("c", "GPU-c", 18 << 10, 40, on="n2"),
    gpu_pod("d", "GPU-d", 1 << 10, 100, on="n2"),
)


@pytest.fixture
def explained(tmp_path):
    def lines(*objects, name="team/big"):
        text = run("explain", name, "-f", save(tmp_path, *objects)).stdout
        found = {}
        for line in text.splitlines()[1:]:
            found.setdefault(line[:15].strip(), []).append(line[15:])
        return found

    return lines


def test_cards_add_up_to_their_node_and_one_without_cores_is_no_piece(tmp_path):
    flags = "allocations", "-f", save(tmp_path, *FRAGMENTED), "-r", "gpumem"
    figures = "requested", "free", "largest_free"
    by_card = {
        r["card"]: (r["node"], *(r[k] / GIB for k in figures)) for r in rows(*flags, "-g", "card")
    }
    assert by_card == {
        "GPU-a": ("n1", 14, 10, 10),
        "GPU-b": ("n1", 16, 8, 8),
        "GPU-c": ("n2", 18, 6, 6),
        "GPU-d": ("n2", 1, 23, 0),
    }
    by_node = {row["node"]: [row[key] / GIB for key in figures] for row in rows(*flags)}
    assert by_node == {"n1": [30, 18, 10], "n2": [19, 29, 6]}
    assert [row["largest_free"] for row in rows(*flags, "-g", "resource")] == [10 * GIB]
    assert "no cores are left" in run(*flags, "-g", "card").stdout


def test_a_cordoned_nodes_room_is_not_the_clusters(tmp_path):
    objects = save(tmp_path, *FRAGMENTED, hami_node("off", "GPU-e", unschedulable=True))
    (row,) = rows("allocations", "-f", objects, "-r", "gpumem", "-g", "resource")
    assert row["largest_free"] == 10 * GIB


def test_a_pod_on_an_unknown_card_leaves_no_card_free(tmp_path):
    objects = hami_node("n1", "GPU-a"), plain_pod("round"), offering("n2", {"nvidia.com/gpu": 4})
    found = rows(
        "allocations", "-f", save(tmp_path, *objects), "-r", "nvidia.com/gpu", "-g", "card"
    )
    keys = "node", "card", "requested", "allocatable", "free", "largest_free"
    assert [tuple(row[key] for key in keys) for row in found] == [
        ("n1", "GPU-a", 0, 10, None, None),
        ("n1", None, 1, None, None, None),
        ("n2", None, 0, 4, 4, 4),
    ]


def test_a_pending_pod_gets_its_need_the_best_card_and_the_schedulers_words(explained):
    page = explained(*FRAGMENTED, waiting(GPU | {MEMORY: 19968}))
    assert page["needs"] == ["nvidia.com/gpu 1, nvidia.com/gpumem 19.5 GiB"]
    assert page["fits on"] == ["no node"]
    assert page["ruled out"] == ["2 nodes: no card has room"]
    assert page["best"] == ["n1: GPU-a has 10 GiB free (too little memory)"]
    assert page["scheduler"] == [SAYS]
    assert "affinity" in page["not weighed"][0]


@pytest.mark.parametrize(
    ("item", "nodes"),
    [
        (waiting(GPU | {MEMORY: 6144}), "n1, n2"),
        (waiting(GPU | {MEMORY: 6144, CORES: 61}), "n1"),
        (waiting(GPU | {MEMORY: 1, CORES: 100}), None),
        (waiting(GPU), None),
        (waiting(GPU | {f"{MEMORY}-percentage": 40}), "n1"),
        (waiting({MEMORY: 10240, "nvidia.com/priority": 1}), "n1"),
        (waiting({"nvidia.com/gpu": 2, MEMORY: 8192}), "n1"),
        (waiting({"nvidia.com/gpu": 2, MEMORY: 8193}), None),
        (waiting({"nvidia.com/gpu": 3, MEMORY: 1}), None),
        (waiting(*[GPU | {MEMORY: 9000}] * 2), None),
        (waiting(GPU | {MEMORY: 9000}, init=[container("warm", GPU | {MEMORY: 9000})]), "n1"),
    ],
)
def test_it_fits_only_where_each_container_finds_its_cards(explained, item, nodes):
    expected = f"{nodes}, by what was weighed" if nodes else "no node"
    assert explained(*FRAGMENTED, item)["fits on"] == [expected]


def test_labels_taints_and_cordons_rule_nodes_out(explained):
    def free(name, count=8, pool="a", **spec):
        return offering(name, {"nvidia.com/gpu": count}, {"pool": pool}, **spec)

    taint = {"key": "team", "value": "x", "effect": "NoSchedule"}
    nodes = free("small", 1), free("other", pool="b"), free("off", unschedulable=True)
    nodes += free("theirs", taints=[taint]), offering("cpu", {"cpu": 8})
    asked = {"nvidia.com/gpu": 2}
    page = explained(*nodes, waiting(asked, nodeSelector={"pool": "a"}))
    assert sorted(page["ruled out"]) == [
        "1 node: cordoned",
        "1 node: tainted team, which the pod does not tolerate",
        "1 node: too little nvidia.com/gpu is free",
        "1 node: what it needs is not on offer",
        "1 node: without the label pool=a",
    ]
    assert page["best"] == ["small: 1 of nvidia.com/gpu free"]
    assert page["barred"] == ["off: 8 of nvidia.com/gpu free, but the node is cordoned"]
    tolerant = waiting(asked, tolerations=[{"key": "team", "value": "x"}])
    assert explained(*nodes, tolerant, name="big")["fits on"] == [
        "other, theirs, by what was weighed"
    ]


def test_room_is_not_promised_beside_a_pod_whose_card_is_not_known(explained):
    page = explained(hami_node("n1", "GPU-a"), plain_pod("round"), waiting(GPU | {MEMORY: 1}))
    assert page["fits on"] == ["no node that is known to have room"]
    assert "n1" in page["unknown"][0]


def test_a_pod_that_asks_for_no_card_or_has_a_node_is_told_so(explained):
    assert explained(*FRAGMENTED, waiting({"cpu": 1}))["needs"] == ["no accelerator"]
    placed = plain_pod("big", on="n2", phase="Pending")
    assert "fits on" not in explained(*FRAGMENTED, placed)


def test_dra_devices_are_cards_and_a_waiting_claim_is_weighed(explained, tmp_path):
    objects = (
        *(offering("n1", {"cpu": 8}), resource_slice("n1", offer("gpu-0"), offer("gpu-1"))),
        *(claim("held", "n1", only="gpu-1"), claiming("a", "held")),
        claim("waits", "n1", first="", second="") | {"status": {}},
        claiming("big", "waits", "") | {"status": {"phase": "Pending"}},
    )
    found = rows("allocations", "-f", save(tmp_path, *objects), "-g", "card")
    assert [(row["card"], row["free"]) for row in found] == [
        ("gpu-0", 1),
        ("gpu-1", 0),
        (None, None),
    ]
    page = explained(*objects)
    assert (page["needs"], page["best"]) == (["gpu.nvidia.com 2"], ["n1: 1 of gpu.nvidia.com free"])
    assert "selectors of its DRA claims" in page["not weighed"][0]


def test_the_objects_can_be_piped(tmp_path):
    text = save(tmp_path, *FRAGMENTED, waiting(GPU)).read_text()
    command = [PROGRAM, "explain", "team/big", "-f", "-", "--node-name=n1"]
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=120)
    assert "one card with all of its memory free" in done.stdout


@given(
    st.lists(st.tuples(st.integers(0, 24), st.sampled_from([0, 30, 100])), min_size=1, max_size=4),
    st.integers(1, 3),
    st.integers(1, 24),
    st.sampled_from([0, 50, 80]),
)
def test_the_verdict_and_the_largest_piece_match_a_count_by_hand(taken, count, gib, cores):
    held = [gpu_pod(f"p{n}", f"GPU-{n}", size << 10, part) for n, (size, part) in enumerate(taken)]
    item = waiting({"nvidia.com/gpu": count, MEMORY: gib << 10, CORES: cores})
    contents, vendors = Contents(), VendorTable()
    contents.add([hami_node("n1", *(f"GPU-{n}" for n in range(len(taken)))), *held, item], "test")
    open_cards = [(24 - size, 100 - part) for size, part in taken if part < 100]
    (chance,) = wait_of(contents.pods["team/big"], contents, vendors).chances
    enough = sum(left >= gib and spare >= cores for left, spare in open_cards) >= count
    assert (chance.shortage is None, chance.is_known) == (enough, True)
    (balance,) = Market(contents, ResourceChoice(vendors, [MEMORY])).balances([], None)
    assert balance.offers["n1"].largest == max((left for left, _ in open_cards), default=0) * GIB
