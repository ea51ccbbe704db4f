"""The tables against a real API server, with kubectl as the judge."""

import json
import os
import random
import re
import subprocess
from pathlib import Path

import pytest

from support.cli import PROGRAM, rows, run
from support.cluster import container, in_namespace, offering, plain_pod, pod
from support.programs import eventually, require

GPU = "nvidia.com/gpu"
NODES = [f"n{number}" for number in range(6)]


def asking(name, count, **more):
    return container(name, {GPU: str(count), "cpu": f"{count}00m"}, **more)


def random_pod(number, rng):
    init = [
        asking(f"i{n}", rng.randrange(5), **rng.choice([{}, {"restartPolicy": "Always"}]))
        for n in range(rng.randrange(4))
    ]
    app = [asking(f"c{n}", rng.randrange(3)) for n in range(rng.randint(1, 3))]
    phase = rng.choice(["Running", "Running", "Pending", "Unknown", "Succeeded", "Failed"])
    item = pod(f"p{number}", {}, app, init=init, on=rng.choice(NODES[1:]), phase=phase)
    if rng.random() < 0.2:
        item["metadata"]["deletionTimestamp"] = "now"
    return in_namespace("other", item)


@pytest.fixture(scope="module")
def cluster(own_apiserver):
    rng = random.Random(6)
    init = asking("a", 4), asking("b", 2, restartPolicy="Always"), asking("c", 3)
    own_apiserver.create(
        *(offering(name, {GPU: 100, "cpu": 64, "pods": 110}) for name in NODES),
        pod("known", {}, [asking("d", 1), asking("e", 1)], init=init, on="n0"),
        *(random_pod(number, rng) for number in range(60)),
        *(in_namespace("web", plain_pod(f"web-{n}", {}, on="")) for n in range(500)),
    )
    own_apiserver.allow("tenant", "list", namespace="team")
    return own_apiserver


@pytest.fixture
def sign_in(cluster, tmp_path, monkeypatch):
    def as_user(name):
        path = cluster.kubeconfig(tmp_path, {"token": cluster.tokens[name]})
        monkeypatch.setenv("KUBECONFIG", str(path))

    return as_user


def kubectl(*arguments):
    path = f"{Path(PROGRAM).parent}{os.pathsep}{os.environ['PATH']}"
    command = [require("kubectl"), *arguments]
    return subprocess.check_output(command, text=True, env=os.environ | {"PATH": path})


def test_pods_count_as_kubectl_describe_counts_them(sign_in):
    sign_in("admin")
    described = {}
    for node in NODES:
        section = kubectl("describe", "node", node).partition("Allocated resources")[2]
        for name, *amounts in re.findall(rf"({GPU}|cpu) +(\w+)(?: \S+%\))? +(\w+)", section):
            described[name, node] = [
                int(a[:-1]) / 1000 if a[-1] == "m" else int(a) for a in amounts
            ]
    sign_in("lister")
    found = rows("allocations", "--resource", "cpu")
    assert {(r["resource"], r["node"]): [r["requested"], r["limit"]] for r in found} == described
    assert described[GPU, "n0"] == [5, 5]


def test_it_is_a_kubectl_plugin(sign_in):
    sign_in("lister")
    (row,) = json.loads(kubectl("gpucollect", "pods", "-n", "team", "-o", "json"))["rows"]
    assert (row["pod"], row["gpu_request"], row["gpu_used"]) == ("known", 5, None)


def test_a_long_listing_shows_progress_apart_from_the_result(sign_in):
    sign_in("lister")
    result = run("allocations", "-o", "json")
    assert result.stderr.startswith("listing pods: 500 so far\n")
    assert len(json.loads(result.stdout)["rows"]) == len(NODES)


def test_someone_confined_to_a_namespace_still_gets_it(sign_in):
    sign_in("tenant")
    assert [row["pod"] for row in eventually(lambda: rows("pods", "-n", "team"))] == ["known"]
    (row,) = rows("allocations", "-n", "team")
    assert (row["requested"], row["allocatable"], row["free"]) == (5, None, None)
    assert "give -n" in run("pods", status=1).stderr
    assert "HTTP 403" in run("pods", "-n", "other", status=1).stderr


def test_explain_reads_a_pending_pod_from_the_current_kubeconfig(cluster, sign_in):
    says = {"type": "PodScheduled", "status": "False", "message": "0/6 nodes are available"}
    big = in_namespace("queue", plain_pod("big", {GPU: "101"}, on="", phase="Pending"))
    big["status"]["conditions"] = [says]
    cluster.create(big)
    sign_in("lister")
    page = run("explain", "queue/big").stdout
    cluster.delete(big)
    assert "6 nodes: too little nvidia.com/gpu is free" in page
    assert "n0: 95 of nvidia.com/gpu free" in page
    assert says["message"] in page
    assert "is on node n0" in run("explain", "team/known", status=1).stderr
