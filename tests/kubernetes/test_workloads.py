"""The workload of each pod, from its owner and its labels."""

import pytest

from support.cli import collect, rows
from support.cluster import gpu_node, gpu_pod, owned, save

KUBEFLOW = {"training.kubeflow.org/job-name": "w"}
LAUNCHER = KUBEFLOW | {"training.kubeflow.org/job-role": "launcher"}
# The pods are made on 2026-11-01 at 00:00 UTC, which is minute 29,891,520 of Unix time.
CASES = [
    ("ReplicaSet/w-6d4b7", {"pod-template-hash": "6d4b7"}, "Deployment/w"),
    ("ReplicaSet/w-6d4b7", {"rollouts-pod-template-hash": "6d4b7"}, "Rollout/w"),
    ("ReplicaSet/w-6d4b7", {}, "ReplicaSet/w-6d4b7"),
    ("StatefulSet/w", {}, "StatefulSet/w"),
    ("DaemonSet/w", {}, "DaemonSet/w"),
    ("Job/w", {}, "Job/w"),
    ("Job/w-2-29891520", {}, "CronJob/w-2"),
    ("Job/w-29881440", {}, "CronJob/w"),
    ("Job/w-20261101", {}, "Job/w-20261101"),
    ("Job/w-31122026", {}, "Job/w-31122026"),
    ("Job/w-workers-0", {"jobset.sigs.k8s.io/jobset-name": "w"}, "JobSet/w"),
    ("StatefulSet/w-0", {"leaderworkerset.sigs.k8s.io/name": "w"}, "LeaderWorkerSet/w"),
    ("PyTorchJob/w", KUBEFLOW, "PyTorchJob/w"),
    ("MPIJob/w", KUBEFLOW, "MPIJob/w"),
    ("Job/w-launcher", LAUNCHER, "MPIJob/w"),
    ("RayCluster/w", {"ray.io/cluster": "w"}, "RayCluster/w"),
    ("Job/w", {"volcano.sh/job-name": "w"}, "VolcanoJob/w"),
    ("batch.volcano.sh/v1alpha1/Job/w", {}, "VolcanoJob/w"),
    ("Workflow/w", {"workflows.argoproj.io/workflow": "w"}, "Workflow/w"),
    ("Notebook/w", {}, "Notebook/w"),
    ("Node/n1", {}, "Pod/p"),
    ("", {}, "Pod/p"),
]


@pytest.mark.parametrize(("owner", "labels", "expected"), CASES)
def test_each_kind(tmp_path, owner, labels, expected):
    objects = save(tmp_path, gpu_node("GPU-a"), owned(gpu_pod("p", "GPU-a", 1024), owner, labels))
    served = collect("--node-name=n1", "--source=kubernetes", "-f", objects).labels("pod_info")
    for found in (served, *rows("pods", "-f", objects)):
        assert f"{found['workload_kind']}/{found['workload']}" == expected


def test_an_owner_that_only_keeps_the_pod_alive_does_not_name_it(tmp_path):
    item = owned(gpu_pod("p", "GPU-a", 1024), "StatefulSet/w")
    item["metadata"]["ownerReferences"].insert(0, {"kind": "ConfigMap", "name": "other"})
    (row,) = rows("pods", "-f", save(tmp_path, gpu_node("GPU-a"), item))
    assert row["workload"] == "w"


def test_it_reaches_those_who_read_only_the_agent(tmp_path, serve):
    item = owned(gpu_pod("p", "GPU-a", 1024), "StatefulSet/w", {"acme.io/team": "red"})
    flags = "--node-name=n1", "--source=kubernetes", "--kubernetes.pod-labels=acme.io/team"
    agent = serve(*flags, "-f", save(tmp_path, gpu_node("GPU-a"), item))
    again = collect("--cluster", "--exporter", agent.url)
    assert again.labels("pod_info") == agent.scrape().labels("pod_info")
    (row,) = rows("pods", "--exporter", agent.url, "-g", "workload,label:acme.io/team")
    assert (row["workload"], row["label:acme.io/team"]) == ("w", "red")
