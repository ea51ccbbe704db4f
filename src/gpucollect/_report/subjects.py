"""Describe whose time a line is, from what is known of the card, the pod and the job."""

from typing import NamedTuple

from gpucollect._model.lines import Kind, Subject
from gpucollect._model.records import Job, Pod
from gpucollect._report.frames import Who


class Card(NamedTuple):
    node: str
    vendor: str
    device_id: str


def subject_of(
    kind: Kind,
    card: Card,
    model: str | None,
    who: Who | None = None,
    pod: Pod | None = None,
    job: Job | None = None,
) -> Subject:
    node, vendor, device_id = card
    if who is None:
        return Subject(kind=kind, node=node, vendor=vendor, device_id=device_id, model=model)
    return Subject(
        kind=kind,
        node=node,
        vendor=vendor,
        device_id=device_id,
        model=model,
        partition=who.partition or None,
        namespace=pod.namespace if pod else who.namespace or None,
        pod=pod.name if pod else who.pod or None,
        container=who.container or None,
        hpc_job=who.hpc_job or None,
        uid=who.uid or None,
        user=(job and job.user) or who.user or None,
        workload=pod.workload if pod else None,
        workload_kind=pod.workload_kind if pod else None,
        labels=tuple(sorted(pod.labels.items())) if pod else (),
        job=(job and job.known_as) or who.hpc_job or None,
        account=job.account if job else None,
        node_count=job.node_count if job and not who.pod else None,  # Each pod is judged alone.
    )


def uid_of_pod(who: Who) -> str:
    """A pod that has no name yet goes by its UID."""
    return who.uid if who.namespace else who.pod
