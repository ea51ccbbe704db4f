import csv
import io
import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gpucollect._kube.selector import parse_selector
from gpucollect._views.table import as_csv
from support import GIB, MIB
from support.cli import rows, run
from support.cluster import (
    GPU,
    gpu_node,
    gpu_pod,
    in_namespace,
    npu_node,
    npu_pod,
    offering,
    plain_pod,
    save,
)
from support.dra import claim, claiming, offer, resource_slice

MIG = "nvidia.com/mig-"
FIGURES = ("requested", "limit", "allocatable", "free")


@pytest.fixture
def table(tmp_path):
    def figures(*objects, flags=()):
        found = rows("allocations", "-f", save(tmp_path, *objects), *flags)
        by_place = {(r["resource"], r["node"]): tuple(r[key] for key in FIGURES) for r in found}
        assert len(by_place) == len(found)
        return by_place

    return figures


def test_a_node_with_no_whole_card_lists_every_mig_profile(table):
    amounts = {"nvidia.com/gpu": 0, f"{MIG}1g.12gb": 2, f"{MIG}2g.24gb": 1, f"{MIG}3g.47gb": 1}
    objects = offering("n1", amounts | {"cpu": 8}), plain_pod("a", {f"{MIG}1g.12gb": "1"})
    expected = {
        ("nvidia.com/gpu", "n1"): (0, 0, 0, 0),
        (f"{MIG}1g.12gb", "n1"): (1, 1, 2, 1),
        (f"{MIG}2g.24gb", "n1"): (0, 0, 1, 1),
        (f"{MIG}3g.47gb", "n1"): (0, 0, 1, 1),
    }
    assert table(*objects) == table(*objects, flags=["-r", "gpu"]) == expected


def test_every_vendors_resources_are_found_and_nothing_else(table):
    accelerators = (
        *("nvidia.com/gpu.shared", "nvidia.com/A100-SXM4-40GB", "huawei.com/Ascend910"),
        *("huawei.com/Ascend310P-2c", "amd.com/gpu", "amd.com/cpx_nps4", "gpu.intel.com/i915"),
        *("habana.ai/gaudi", "google.com/tpu", "aws.amazon.com/neuroncore", "cambricon.com/mlu370"),
        *("hygon.com/dcu", "example.com/gpu"),
    )
    others = (
        "cpu",
        "hugepages-2Mi",
        "rdma/hca",
        "nvidia.com/mlnxnics",
        "nvidia.com/ib0",
        "example.com/input",
    )
    found = table(offering("n1", dict.fromkeys((*accelerators, *others), 2)))
    assert {resource for resource, _ in found} == set(accelerators)


def test_resource_adds_or_narrows(table):
    node = offering("n1", {"nvidia.com/gpu": 2, "amd.com/gpu": 1, "cpu": "1500m", "memory": "2Gi"})
    objects = node, plain_pod("a", {"cpu": "250m", "memory": "1Gi"})
    added = table(*objects, flags=["--resource", "cpu,memory"])
    assert added[("cpu", "n1")] == (0.25, 0.25, 1.5, 1.25)
    assert added[("memory", "n1")] == (GIB, GIB, 2 * GIB, GIB)
    assert len(added) == 4
    assert len(table(*objects, flags=["--resource", "hugepages-2Mi"])) == 2
    assert [*table(*objects, flags=["--resource", "amd"])] == [("amd.com/gpu", "n1")]


def test_pod_level_resources_overhead_and_a_resize_count(table):
    whole, resized = plain_pod("whole", {"cpu": "1"}), plain_pod("resized", {"cpu": "1"}, on="n2")
    whole["spec"] |= {"resources": {"requests": {"cpu": "3"}}, "overhead": {"cpu": "250m"}}
    enacted = {"requests": {"cpu": "2"}, "limits": {"cpu": "2"}}
    resized["status"]["containerStatuses"] = [{"name": "main", "resources": enacted}]
    assert table(whole, resized, flags=["-r", "cpu"]) == {
        ("cpu", "n1"): (3.25, 1.25, None, None),
        ("cpu", "n2"): (2, 2, None, None),
    }


def test_hamis_memory_and_cores_have_their_units_and_the_registers_capacity(table):
    limits = {"nvidia.com/gpu": "2", "nvidia.com/gpumem": "3k", "nvidia.com/gpucores": "30"}
    waiting = plain_pod("waiting", limits, on="", phase="Pending")
    # Its manifest names no memory, so only HAMi's record tells what it has taken.
    objects = gpu_node("GPU-a", "GPU-b"), gpu_pod("whole", "GPU-a", 81920, 100), waiting
    found = table(*objects, npu_node(0, name="n2"), npu_pod("infer", 0, 16384, on="n2"))
    assert found["nvidia.com/gpumem", "n1"] == (80 * GIB, 80 * GIB, 160 * GIB, 80 * GIB)
    assert found["nvidia.com/gpucores", "n1"] == (100, 100, 200, 100)
    assert found["nvidia.com/gpumem", None] == (6000 * MIB, 6000 * MIB, None, None)
    assert found["huawei.com/Ascend910B3-memory", "n2"] == (16 * GIB, 16 * GIB, 64 * GIB, 48 * GIB)


def test_a_pod_that_hami_has_placed_takes_memory_before_it_is_bound(table):
    booked = gpu_pod("a", "GPU-a", 4096, phase="Pending")
    del booked["spec"]["nodeName"]
    found = table(gpu_node("GPU-a"), booked)
    assert found["nvidia.com/gpumem", "n1"] == (4 * GIB, 4 * GIB, 80 * GIB, 76 * GIB)
    assert found["nvidia.com/gpu", None] == (1, 1, None, None)


def test_a_record_that_cannot_be_read_leaves_no_memory_free(table, tmp_path):
    found = table(gpu_node("GPU-a"), gpu_pod("a", "GPU-a", "much"))
    assert found["nvidia.com/gpumem", "n1"] == (None, None, 80 * GIB, None)
    (line,) = run("allocations", "-f", tmp_path / "cluster.json").stderr.splitlines()
    assert "pod team/a: hami.io/vgpu-devices-allocated" in line


def test_yaml_that_was_appended_to_a_file_loses_nothing(tmp_path):
    first = {"apiVersion": "v1", "kind": "List", "items": [offering("n1", {"nvidia.com/gpu": 4})]}
    parts = first, plain_pod("a"), first | {"items": [plain_pod("b")]}, plain_pod("c")
    (tmp_path / "all.yaml").write_text("".join(map(yaml.safe_dump, parts)))
    assert [row["free"] for row in rows("allocations", "-f", tmp_path / "all.yaml")] == [1]


def test_a_selector_that_matches_no_node_says_so():
    assert run("allocations", "--demo", "-l", "a=b").stderr == "gpucollect: no node matches -l\n"


def test_filters_never_inflate_what_is_free(table):
    nodes = offering("n1", {"nvidia.com/gpu": 8}, {"pool": "a"}), offering("n2", GPU)
    pods = plain_pod("ours"), in_namespace("other", plain_pod("theirs", {"nvidia.com/gpu": "5"}))
    found = table(*nodes, *pods, flags=["-n", "team", "-l", "pool in (a, b)"])
    assert found == {("nvidia.com/gpu", "n1"): (1, 1, 8, 2)}


def test_the_tree_marks_nodes_and_keeps_waiting_pods_out_of_the_totals(tmp_path):
    taint = {"key": "gpu", "value": "yes", "effect": "NoSchedule"}
    cluster = save(
        tmp_path,
        offering("n1", {"nvidia.com/gpu": 4}, taints=[taint]),
        offering("n2", {"nvidia.com/gpu": 4}, unschedulable=True),
        plain_pod("a", on="n2"),
        plain_pod("done", phase="Succeeded"),
        plain_pod("waiting", on="", phase="Pending"),
    )
    lines = run("allocations", "-f", cluster, "--sort", "requested").stdout.splitlines()
    assert [" ".join(line.split()) for line in lines] == [
        "RESOURCE REQUESTED LIMIT ALLOCATABLE FREE LARGEST NOTES",
        "nvidia.com/gpu (12%) 1 1 8 7 4",
        "├─ n2 (25%) 1 1 4 3 3 cordoned",
        "│ └─ team/a 1 1",
        "└─ n1 (0%) 0 0 4 4 4 tainted gpu=yes:NoSchedule",
        "nvidia.com/gpu (unscheduled) 1 1",
        "└─ team/waiting 1 1",
    ]


def test_group_by_chooses_the_rows(tmp_path):
    pods = plain_pod("a"), plain_pod("b", on="n2"), in_namespace("other", plain_pod("a"))
    cluster = save(tmp_path, *(offering(n, {"nvidia.com/gpu": 2}) for n in ("n1", "n2")), *pods)
    by_namespace = rows("allocations", "-f", cluster, "--group-by", "namespace")
    assert [(r["namespace"], r["requested"], r["free"]) for r in by_namespace] == [
        ("other", 1, None),
        ("team", 2, None),
    ]
    assert len(rows("allocations", "-f", cluster, "-g", "pod")) == 3
    assert [r["free"] for r in rows("allocations", "-f", cluster, "-g", "resource")] == [1]


@pytest.mark.parametrize(("counters", "offered", "free"), [([], 4, 2), ([{}], None, None)])
def test_dra_devices_count_once(table, tmp_path, counters, offered, free):
    objects = (
        resource_slice(
            "n1", *(offer(f"gpu-{n}") | {"consumesCounters": counters} for n in range(4))
        ),
        claim("shared", "n1", first="gpu-0", second="gpu-1"),
        claim("watcher", "n1", extra={"adminAccess": True}, only="gpu-2"),
        claim("waits", "n1", only="") | {"status": {}},
        *(claiming("a", "shared"), claiming("b", "shared"), claiming("c", "watcher")),
        claiming("d", "waits", ""),
    )
    assert table(*objects) == {
        ("gpu.nvidia.com", "n1"): (2, 2, offered, free),
        ("gpu.nvidia.com", None): (1, 1, None, None),
    }
    requests = {r["pod"]: r["gpu_request"] for r in rows("pods", "-f", save(tmp_path, *objects))}
    assert requests == {"a": 2, "b": 2, "d": 1}


def test_a_claim_that_is_not_known_leaves_nothing_free(table, tmp_path):
    objects = resource_slice("n1", offer("gpu-0")), claiming("a", "unseen")
    assert table(*objects) == {("gpu.nvidia.com", "n1"): (None, None, 1, None)}
    result = run("pods", "-f", save(tmp_path, *objects), "-o", "json")
    assert [row["gpu_request"] for row in json.loads(result.stdout)["rows"]] == [None]
    assert "DRA claims are not known" in result.stderr


def test_missing_pods_are_warned_of_and_a_missing_node_hides_no_total(table, tmp_path):
    nodes = save(tmp_path, offering("n1", GPU), name="nodes.json")
    assert "was -A left out" in run("allocations", "-f", nodes).stderr
    (row,) = rows("allocations", "-f", nodes, "-f", __file__)
    assert [row[key] for key in FIGURES] == [None, None, 1, None]
    total = table(offering("n1", GPU), plain_pod("late", on="gone"), flags=["-g", "resource"])
    assert total == {("nvidia.com/gpu", None): (1, 1, 1, 1)}


def test_a_bad_amount_costs_only_its_own_node(tmp_path):
    nodes = (offering(name, {"nvidia.com/gpu": 2}) for name in ("n1", "n2"))
    cluster = save(tmp_path, *nodes, plain_pod("bad", {"nvidia.com/gpu": "1GB"}))
    result = run("allocations", "-f", cluster, "-o", "json")
    assert "team/bad: '1GB' is not a Kubernetes quantity" in result.stderr
    assert [row["free"] for row in json.loads(result.stdout)["rows"]] == [None, 2]


@pytest.mark.parametrize("view", ["allocations", "pods"])
@pytest.mark.parametrize("output", ["table", "json", "csv"])
def test_control_characters_never_reach_the_terminal(tmp_path, view, output):
    name = "a\x1b[2J\x9b\r\u202e\x7f"
    cluster = save(tmp_path, offering(name, GPU), plain_pod(name, on=name))
    text = run(view, "-f", cluster, "-o", output).stdout
    assert "[2J" in text
    assert text.replace("\n", "").isprintable()


def test_csv_has_the_rows_of_json():
    found = list(csv.DictReader(io.StringIO(run("allocations", "--demo", "-o", "csv").stdout)))
    assert [(r["resource"], r["node"], r["free"]) for r in found] == [
        (r["resource"], r["node"] or "", "" if r["free"] is None else str(r["free"]))
        for r in rows("allocations", "--demo")
    ]


@given(st.text(alphabet='=+-@\t\r\n ;,"a'))
def test_no_csv_cell_is_a_formula(name):
    for separator in ",;":
        lines = csv.reader(io.StringIO(as_csv([{"name": name}], ["name"])), delimiter=separator)
        assert not any(c.lstrip().startswith(tuple("=+-@")) for line in lines for c in line)


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        *((text, True) for text in ("a=x", "a==x,n>1", "b!=x", "a in (y, x)", "b notin (x)", "!b")),
        *((text, False) for text in ("a=y", "a=x,b", "a!=x", "a notin (x,y)", "!a", "n<2", "b=")),
    ],
)
def test_label_selectors(selector, matches):
    assert parse_selector(selector)({"a": "x", "n": "2"}) == matches


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["--demo", "--sort", "fre"], 2, "did you mean 'free'"),
        (["--demo", "-g", "nodes"], 2, "did you mean 'node'"),
        (["--demo", "-l", "a=("], 2, "key=value"),
        (["-f", "absent.json"], 2, "no such file"),
        (["-f", __file__], 1, "test_allocations.py"),
        ([], 1, "give --kubeconfig, -f or --demo"),
    ],
)
def test_a_mistake_gets_one_line(flags, status, cause):
    (line,) = run("allocations", *flags, status=status).stderr.splitlines()
    assert cause in line
