"""The workload that made a pod, from the pod's own owner and labels."""

import re
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from gpucollect._kube.objects import Owner, Pod
from gpucollect._model.tables import Demand

# The outermost comes first. These make their pods through Jobs or StatefulSets, or by themselves.
_BY_LABEL = {
    "leaderworkerset.sigs.k8s.io/name": "LeaderWorkerSet",
    "jobset.sigs.k8s.io/jobset-name": "JobSet",
    "training.kubeflow.org/job-name": None,
    "ray.io/cluster": "RayCluster",
    "volcano.sh/job-name": "VolcanoJob",
    "workflows.argoproj.io/workflow": "Workflow",
}
_BY_HASH = {"pod-template-hash": "Deployment", "rollouts-pod-template-hash": "Rollout"}
_SCHEDULED = re.compile(r"(.+)-(\d{8})")
# A Job's pod can be made long after its time, by a queue or a retry. A date that ends a name, such
# as 20260101, is a time in 2008 when it is read as minutes.
_LATEST_START_MINUTES = 366 * 24 * 60


class Workload(NamedTuple):
    name: str
    kind: str


def workload_of(pod: Pod) -> Workload:
    labels, owners = pod.metadata.labels, pod.metadata.owner_references
    owner = next((one for one in owners if one.controller), owners[0] if owners else Owner())
    for key, kind in _BY_LABEL.items():
        if name := str(labels.get(key) or ""):
            return Workload(name, kind or _kubeflow_kind(pod, owner))
    if owner.kind in ("", "Node") or not owner.name:
        return Workload(pod.metadata.name, "Pod")
    if owner.kind == "Job" and owner.api_version.startswith("batch.volcano.sh/"):
        return Workload(owner.name, "VolcanoJob")
    for key, kind in _BY_HASH.items():
        if owner.kind == "ReplicaSet" and key in labels and owner.name.endswith(f"-{labels[key]}"):
            return Workload(owner.name.removesuffix(f"-{labels[key]}"), kind)
    scheduled = _SCHEDULED.fullmatch(owner.name) if owner.kind == "Job" else None
    if scheduled and _was_made_soon_after(pod, int(scheduled[2])):
        return Workload(scheduled[1], "CronJob")
    return Workload(owner.name, owner.kind)


def described(pod: Pod | None, demand: Demand) -> Demand:
    """The demand with its pod's workload and labels, by which a table can group it."""
    if pod is None:
        return demand
    name, kind = workload_of(pod)
    return demand._replace(workload=name, workload_kind=kind, labels=pod.metadata.labels)


def _kubeflow_kind(pod: Pod, owner: Owner) -> str:
    """An MPI job's launcher is owned by a plain Job."""
    is_launcher = pod.metadata.labels.get("training.kubeflow.org/job-role") == "launcher"
    return "MPIJob" if is_launcher else owner.kind or "TrainingJob"


def _was_made_soon_after(pod: Pod, minutes: int) -> bool:
    """A CronJob names each Job after the minute of Unix time for which it was scheduled."""
    with suppress(ValueError):
        made = datetime.fromisoformat(str(pod.metadata.creation_timestamp)).timestamp() / 60
        return -5 <= made - minutes <= _LATEST_START_MINUTES
    return False
