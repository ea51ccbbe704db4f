"""The records that the tables are made of."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from gpucollect._model.records import Method
from gpucollect._model.sums import Amount


class Demand(NamedTuple):
    """What one pod asks for of one resource."""

    resource: str
    node: str | None
    """`None`: the pod waits for one."""
    namespace: str
    pod: str
    requested: Amount | None
    limit: Amount | None
    workload: str | None = None
    workload_kind: str | None = None
    labels: Mapping[str, Any] = {}
    cards: Mapping[str, Amount | None] = {}
    """What it has of each card, where its scheduler records that."""


class Offer(NamedTuple):
    """What one node has of one resource."""

    allocatable: Amount | None
    free: Amount | None
    notes: str
    """Why what is free may not be schedulable."""
    knows_pods: bool
    """Otherwise a lack of demands does not mean that nothing is requested."""
    is_gone: bool
    """Only pods name the node, which they outlive for a while."""
    largest: Amount | None = None
    """The most that one more container could get: of memory or cores, on one card."""
    is_open: bool = True
    """The node is ready, and not cordoned."""
    cards: Mapping[str, "Offer"] = {}
    """Its parts, where the scheduler names them."""


class Balance(NamedTuple):
    """One resource, across the cluster."""

    resource: str
    unit: str
    offers: Mapping[str, Offer]
    demands: Sequence[Demand]


class PodUse(Struct, kw_only=True):
    """One row of `pods`, for a pod or one of its containers. docs/views.md explains the fields."""

    namespace: str
    pod: str
    container: str | None
    node: str | None
    gpu_used: float | None
    gpu_request: float | None
    gpu_limit: float | None
    gpu_request_percent: float | None
    gpu_limit_percent: float | None
    memory_used_bytes: float | None
    memory_allocated_bytes: float | None
    memory_allocated_percent: float | None
    gpu_entitled: float | None
    method: str
    utilization_method: Method
    memory_method: Method
    idle: bool
    workload: str | None = None
    workload_kind: str | None = None
    gpu_held: float | None = None
    idle_duration_seconds: float | None = None
    labels: Mapping[str, str] = {}
    """The pod's, by their keys or by their names in Prometheus."""


class Description(NamedTuple):
    """Who runs a process, and what."""

    user: str
    command: str


class JobUse(Struct, kw_only=True):
    """One row of `jobs`, over all of the job's nodes. docs/on-slurm.md explains the fields."""

    job: str
    hpc_job: str
    user: str | None
    account: str | None
    queue: str | None
    nodes: str
    unseen_nodes: int
    """On how many more it holds devices. The figures leave those out."""
    gpu_held: float | None
    gpu_used: float | None
    memory_used_bytes: float | None
    memory_allocated_bytes: float | None
    method: str
    utilization_method: Method
    memory_method: Method
    idle: bool
    idle_duration_seconds: float | None = None
