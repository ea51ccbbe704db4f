"""Totals by workload and label, columns for labels, and flags that cannot act."""

import pytest

from support import GIB
from support.cli import rows, run
from support.cluster import in_namespace, offering, owned, plain_pod, save
from support.pages import Agent

PODS = [
    ("web-a", "ReplicaSet/web-1", {"pod-template-hash": "1", "acme.io/Team": "red"}, 0.5),
    ("web-b", "ReplicaSet/web-2", {"pod-template-hash": "2", "acme.io/Team": "blue"}, 0),
    ("web-0", "StatefulSet/web", {"acme.io/Team": "red"}, 0.25),
    ("lone", "", {}, 0),
]
TEAM = "label:acme.io/Team"


@pytest.fixture
def objects(tmp_path):
    pods = [owned(plain_pod(name), owner, labels) for name, owner, labels, _ in PODS]
    waiting = owned(plain_pod("web-1", on="", phase="Pending"), *PODS[2][1:3])
    namesake = in_namespace("other", owned(plain_pod("web-0", on="n2"), "StatefulSet/web"))
    nodes = (offering(name, {"nvidia.com/gpu": 8}) for name in ("n1", "n2"))
    return "-f", save(tmp_path, *nodes, *pods, waiting, namesake)


@pytest.fixture
def agent():
    with Agent() as server:
        for name, _, _, busy in PODS:
            server.card(f"GPU-{name}", memory_total_bytes=80 * GIB)
            figures = {"utilization_ratio": busy, "memory_used_bytes": 20 * GIB, "share_ratio": 1}
            server.tenant(f"GPU-{name}", name, shares=1, memory_allocated_bytes=80 * GIB, **figures)
        yield "--exporter", server.url


def picked(found, *keys):
    return [tuple(row[key] for key in keys) for row in found]


def test_pods_by_workload(objects, agent):
    found = rows("pods", *objects, *agent, "-g", "workload")
    assert picked(found, "namespace", "workload_kind", "workload", "pods") == [
        ("other", "StatefulSet", "web", 1),
        ("team", "Deployment", "web", 2),
        ("team", "Pod", "lone", 1),
        ("team", "StatefulSet", "web", 2),
    ]
    keys = "gpu_request", "gpu_held", "gpu_used", "gpu_request_percent", "memory_used_bytes", "idle"
    assert picked(found, *keys) == [
        (1, None, None, None, None, False),
        (2, 2, 0.5, 25, 40 * GIB, False),
        (1, 1, 0, 0, 20 * GIB, True),
        (2, 1, 0.25, 25, 20 * GIB, False),
    ]


def test_pods_by_label(objects, agent):
    flags = "pods", *objects, *agent, "-n", "team", "--group-by", TEAM
    found = rows(*flags, "--sort", f"{TEAM}:desc")
    assert picked(found, TEAM, "gpu_used") == [("red", 0.75), ("blue", 0), (None, 0)]
    assert picked(rows(*flags, "--idle"), TEAM, "gpu_held") == [(None, 1), ("blue", 1)]
    assert run(*flags).stdout.split()[:4] == ["TEAM", "PODS", "HELD", "GPU"]


def test_a_total_with_an_unread_part_is_unknown(objects, agent):
    found = rows("pods", *objects, *agent, "-g", TEAM)
    assert picked(found, TEAM, "pods", "gpu_request", "gpu_used")[0] == (None, 2, 2, None)


@pytest.mark.parametrize("flag", ["-L", "--kubernetes.pod-labels"])
@pytest.mark.parametrize("command", ["pods", "allocations"])
def test_a_label_is_a_column(objects, command, flag):
    flags = command, *objects, "-n", "team", "-g", "pod", flag, "acme.io/Team"
    teams = {name: labels.get("acme.io/Team") for name, _, labels, _ in PODS} | {"web-1": "red"}
    assert dict(picked(rows(*flags), "pod", TEAM)) == teams
    heading, *lines = run(command, *objects, flag, "acme.io/Team").stdout.splitlines()
    assert heading.endswith("TEAM")
    assert [line.split()[-1] for line in lines if "web-b" in line] == ["blue"]


def test_allocations_by_workload_and_by_label(objects):
    found = rows("allocations", *objects, "-g", "workload")
    assert picked(found, "namespace", "workload_kind", "workload", "requested", "scheduled") == [
        ("other", "StatefulSet", "web", 1, True),
        ("team", "Deployment", "web", 2, True),
        ("team", "Pod", "lone", 1, True),
        ("team", "StatefulSet", "web", 1, True),
        ("team", "StatefulSet", "web", 1, False),
    ]
    lines = run("allocations", *objects, "-g", f"{TEAM},workload").stdout.splitlines()
    assert [" ".join(line.strip("├└─│ ").split()) for line in lines[1:10]] == [
        "nvidia.com/gpu (31%) 5 5 16 11 7",
        "(none) 2 2",
        "other/web (StatefulSet) 1 1",
        "team/lone (Pod) 1 1",
        "blue 1 1",
        "team/web (Deployment) 1 1",
        "red 2 2",
        "team/web (Deployment) 1 1",
        "team/web (StatefulSet) 1 1",
    ]


def test_node_name_narrows_each_table(objects, agent):
    assert picked(rows("pods", *objects, "--node-name=n2"), "namespace") == [("other",)]
    assert picked(rows("allocations", *objects, "--node-name=n2"), "node", "free") == [("n2", 7)]
    with Agent("n2") as other:
        other.card("GPU-z")
        both = "top", *agent, "--exporter", other.url
        assert picked(rows(*both, "--node-name=n2"), "device_uuid") == [("GPU-z",)]
        assert "n1" not in run(*both, "--node-name=n2").stdout
        assert "unknown node 'n3'" in run(*both, "--node-name=n3", status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("pods -g workloads", "did you mean 'workload'"),
        ("allocations -g label:", "label:KEY"),
        ("pods -g node --containers", "leave out --containers"),
        ("pods --host-users", "--host-users would change nothing"),
        ("jobs --drop-metrics=x", "--drop-metrics would change nothing"),
        ("jobs --kubernetes.pod-labels=team", "--kubernetes.pod-labels would change nothing"),
        ("allocations --host-users", "--host-users would change nothing"),
    ],
)
def test_what_cannot_act_is_refused(arguments, words):
    assert words in run(*arguments.split(), "--demo", status=2).stderr


@pytest.mark.parametrize("flag", ["--slurm.order=pci", "--path.procfs=/proc", "--source=nvidia"])
def test_this_nodes_flags_cannot_act_on_an_exporter(agent, flag):
    assert "would change nothing" in run("jobs", *agent, flag, status=2).stderr
    assert "is ignored" in run("top", *agent, flag).stderr


def test_flags_that_an_earlier_release_accepted_only_get_a_warning(objects, agent):
    for plain, more in (
        (("allocations", *objects), agent),
        (("allocations", *objects), ("--timeout=9",)),
        (("allocations", *objects), ("--path.procfs=/proc",)),
        (("pods", *objects), ("--schema=dcgm",)),
        (("top", *agent), ("--schema=dcgm",)),
        (("top", *agent), ("--kubernetes.pod-labels=team",)),
    ):
        result = run(*plain, *more)
        assert result.stdout == run(*plain).stdout
        assert f"{more[0].partition('=')[0]} is ignored" in result.stderr
