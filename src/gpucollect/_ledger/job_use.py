"""Each batch job's use of devices, against what it holds."""

from collections import defaultdict
from collections.abc import Iterator

from gpucollect._model.groups import Tenancy
from gpucollect._model.records import Job
from gpucollect._model.snapshot import Snapshot
from gpucollect._model.sums import (
    both_methods,
    idle_together,
    is_idle,
    sum_if_known,
    tidy,
    total_use,
    unseen_nodes,
)
from gpucollect._model.tables import JobUse


def job_uses(snapshot: Snapshot) -> Iterator[JobUse]:
    """Of a job that holds a card which cannot be told, only its processes give any total."""
    found: dict[str, list[Tenancy]] = defaultdict(list)
    for (_, tenant), tenancies in snapshot.by_tenant().items():
        found[tenant.hpc_job] += tenancies
    unplaced = [held for held in snapshot.allocations if held.device_id is None]
    in_doubt = {device.node for device in snapshot.devices if not device.processes_complete}
    described = {job.id: job for job in snapshot.jobs}
    names = {*found, *(held.tenant.hpc_job for held in unplaced)} - {""}
    for name in sorted(names, key=lambda name: (len(name), name)):
        own, job = found[name], described.get(name) or Job(id=name)
        elsewhere = {held.node for held in unplaced if held.tenant.hpc_job == name}
        rows = [] if elsewhere & in_doubt else [tenancy.usage for tenancy in own]
        busy, busy_method = total_use(rows, "utilization_ratio")
        memory, memory_method = total_use(rows, "memory_bytes")
        held = [tenancy.allocation for tenancy in own if tenancy.allocation]
        is_known = not elsewhere and all(t.allocation or t.device.tenants is not None for t in own)
        share = sum_if_known(one.share_ratio for one in held) if is_known else None
        nodes = set(filter(None, {*elsewhere, *(t.device.node for t in own)}))
        unseen = unseen_nodes(job.node_count, nodes)
        yield JobUse(
            job=job.known_as or name,
            hpc_job=name,
            user=job.user,
            account=job.account,
            queue=job.queue,
            nodes=",".join(sorted(nodes)),
            unseen_nodes=unseen,
            gpu_held=share and tidy(share),
            gpu_used=busy,
            memory_used_bytes=memory,
            memory_allocated_bytes=sum_if_known(a.memory_bytes for a in held) if is_known else None,
            method=both_methods(busy_method, memory_method),
            utilization_method=busy_method,
            memory_method=memory_method,
            idle=bool(held) and not unseen and is_idle(busy, busy_method),
            idle_duration_seconds=idle_together(row.idle_duration_seconds for row in rows),
        )
