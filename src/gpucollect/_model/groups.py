"""The one regrouping of a snapshot's flat lists: by device, and under it by tenant."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gpucollect._model.records import (
    Allocation,
    Device,
    Job,
    Partition,
    Pod,
    Process,
    Tenant,
    Usage,
)
from gpucollect._model.sums import sum_if_known


class Tenancy(Struct, frozen=True, kw_only=True):
    """One tenant on one device, or in one partition of it."""

    tenant: Tenant
    device: Device
    allocation: Allocation | None
    """`None` if it uses the device without holding it, or if the holders are not known."""
    usage: Usage
    pod: Pod | None
    job: Job | None = None

    @property
    def name(self) -> str:
        """What people call the tenant: a job as its scheduler lists it, a container by its name."""
        job = self.job and self.job.known_as
        container = self.usage.container_name or self.tenant.container
        return replace(self.tenant, hpc_job=job or self.tenant.hpc_job, container=container).name

    @property
    def partition(self) -> Partition | None:
        """The partition that it is in, if the device lists it."""
        return next((p for p in self.device.partitions if p.id == self.usage.partition), None)

    @property
    def processes(self) -> list[Process]:
        """The tenant's own, among those that the device lists."""
        place = self.usage.partition
        own = (process for process in self.device.processes or () if process.tenant == self.tenant)
        return [p for p in own if p.partition == place or None in (p.partition, place)]


class Occupancy(Struct, frozen=True, kw_only=True):
    """One device and everyone on it."""

    device: Device
    tenancies: Sequence[Tenancy]

    @property
    def memory_total_bytes(self) -> int | None:
        """The device's own figure or, where a driver gives only those, its partitions' sum."""
        parts = [partition.memory_total_bytes for partition in self.device.partitions]
        return self.device.memory_total_bytes or sum_if_known(parts or [None])

    @property
    def memory_used_bytes(self) -> int | None:
        """The device's own figure, or else its partitions' sum."""
        own = self.device.memory_used_bytes
        parts = [partition.memory_used_bytes for partition in self.device.partitions]
        return sum_if_known(parts or [None]) if own is None else own


def group_by_device(
    devices: Iterable[Device],
    allocations: Iterable[Allocation],
    usage: Iterable[Usage],
    pods: Iterable[Pod],
    jobs: Iterable[Job],
) -> list[Occupancy]:
    held = {(a.node, a.device_id, a.tenant, a.partition): a for a in allocations if a.device_id}
    rows: dict[tuple[str | None, str], list[tuple[Usage, Allocation | None]]] = defaultdict(list)
    for row in usage:
        allocation = held.pop((row.node, row.device_id, row.tenant, row.partition), None)
        rows[row.node, row.device_id].append((row, allocation))
    for (node, name, tenant, partition), allocation in held.items():  # In a hand-made snapshot.
        blank = Usage(node=node, device_id=name, tenant=tenant, partition=partition)
        rows[node, name].append((blank, allocation))
    known = {(pod.node, pod.namespace, pod.name): pod for pod in pods}
    by_id = {(job.node, job.id): job for job in jobs}

    def tenancy(device: Device, row: Usage, held: Allocation | None) -> Tenancy:
        pod = known.get((device.node, row.tenant.namespace, row.tenant.pod))
        job = by_id.get((device.node, row.tenant.hpc_job))
        return Tenancy(
            tenant=row.tenant, device=device, allocation=held, usage=row, pod=pod, job=job
        )

    return [
        Occupancy(device=d, tenancies=[tenancy(d, *pair) for pair in rows[d.node, d.id]])
        for d in devices
    ]
