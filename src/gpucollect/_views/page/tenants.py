"""The page's list of tenants. A pod or a job is one row, since that is what people would end."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from gpucollect._model.groups import Occupancy, Tenancy
from gpucollect._model.records import (
    METHOD_FIELD,
    Allocation,
    Job,
    Method,
    Pod,
    Quantity,
    Tenant,
    Usage,
)
from gpucollect._model.snapshot import Snapshot
from gpucollect._model.sums import (
    held_at_once,
    idle_together,
    is_idle,
    least_firm,
    tidy,
    unseen_nodes,
)
from gpucollect._views.overview import Sum, holds, known_sum


def key_of(tenant: Tenant, node: str | None) -> str:
    """A pod's name and a job's ID hold across a cluster. Other names hold only on their node."""
    whole = _whole(tenant)
    return whole.name if whole.pod or whole.hpc_job else f"{whole.name} on {node}"


def _whole(tenant: Tenant) -> Tenant:
    return replace(tenant, container="", hpc_job="") if tenant.pod else tenant


def tenants(snapshot: Snapshot, cards: Sequence[Occupancy]) -> list[dict[str, object]]:
    groups: dict[str, tuple[list[Tenancy], list[Allocation]]] = defaultdict(lambda: ([], []))
    for tenancy in (tenancy for card in cards for tenancy in card.tenancies):
        groups[key_of(tenancy.tenant, tenancy.device.node)][0].append(tenancy)
    for held in snapshot.allocations:
        if held.device_id is None:
            groups[key_of(held.tenant, held.node)][1].append(held)
    pods = {(pod.namespace, pod.name): pod for pod in snapshot.pods}
    jobs = {job.id: job for job in snapshot.jobs}
    rows = []
    for key, (placed, unplaced) in groups.items():
        tenant = placed[0].tenant if placed else unplaced[0].tenant
        pod, job = pods.get((tenant.namespace, tenant.pod)), jobs.get(tenant.hpc_job)
        name = placed[0].name if placed and not tenant.pod else _whole(tenant).name
        nodes = {*(one.device.node for one in placed), *(one.node for one in unplaced)}
        own = {"key": key, "name": name, "nodes": sorted(filter(None, nodes))}
        unseen = unseen_nodes(job.node_count, nodes) if job and not tenant.pod else 0
        rows.append(own | _owners(tenant, pod, job) | _figures(placed, len(unplaced), unseen))
    return rows


def _owners(tenant: Tenant, pod: Pod | None, job: Job | None) -> dict[str, object]:
    known = {
        "namespace": tenant.namespace,
        "workload": pod and pod.workload,
        "workload_kind": pod and pod.workload_kind,
        "user": tenant.user or (job and job.user),
        "account": job and job.account,
        "queue": job and job.queue,
        "labels": pod and {key: value for key, value in pod.labels.items() if value},
    }
    return {name: value for name, value in known.items() if value}


def _figures(placed: Sequence[Tenancy], unplaced: int, unseen: int) -> dict[str, object]:
    """What it holds on an unknown card or an `unseen` node is in no sum, and may not be idle."""
    missing = unplaced + unseen
    held = [one.allocation for one in placed if one.allocation]
    doubted = [None] * (missing + sum(holds(one) is None for one in placed))
    sized = [one for one in held if one.memory_bytes is not None]
    allocated = held_at_once(sized, lambda one: one.memory_bytes) if sized else None
    memory, memory_method = _use(placed, missing, "memory_bytes")
    busy, busy_method = _use(placed, missing, "utilization_ratio")
    idle = bool(held) and not busy.missing and is_idle(busy.value, busy_method)
    cards = len({(one.device.node, one.device.id) for one in placed})
    durations = (row.idle_duration_seconds for row in _counting(placed, "utilization_ratio"))
    return {
        "cards": cards,
        "unplaced": unplaced,
        "unseen_nodes": unseen,
        "holds": True if held or unplaced else None if doubted else False,
        "share": known_sum([*(one.share_ratio for one in held), *doubted]),
        "requested": Sum(allocated, len(held) - len(sized) + len(doubted)),
        "used": memory,
        "utilization": Sum(busy.value and tidy(busy.value / cards), busy.missing),
        "memory_method": memory_method,
        "utilization_method": busy_method,
        "idle": idle,
        "idle_seconds": idle_together(durations) if idle else None,
    }


def _use(placed: Sequence[Tenancy], missing: int, quantity: Quantity) -> tuple[Sum, Method]:
    """The sum of what is known, with the least firm of its methods."""
    rows = _counting(placed, quantity)
    known = [row for row in rows if getattr(row, quantity) is not None]
    method = least_firm(getattr(r, METHOD_FIELD[quantity]) for r in known) if known else "unknown"
    return known_sum([*(getattr(row, quantity) for row in rows), *[None] * missing]), method


def _counting(placed: Sequence[Tenancy], quantity: Quantity) -> list[Usage]:
    """A container that does not run uses nothing."""
    return [
        one.usage
        for one in placed
        if getattr(one.usage, quantity) is not None or not one.allocation or one.allocation.running
    ]
