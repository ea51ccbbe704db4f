"""Find a device or a pod by any of the names that the sources have for it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from gpucollect._ledger.report import Report
from gpucollect._model.records import SHORT_ID, Device, Pod, Tenant


class Place(NamedTuple):
    """A device, or one partition of it."""

    device: Device
    partition: str | None


class Names:
    def __init__(self, reports: Sequence[Report], node: str) -> None:
        self.node = node
        self.devices = [device for report in reports for device in report.reading.devices]
        # An agent's word for a pod is a scrape old, so it does not show that the pod exists.
        pods = [pod for r in reports if r.spec.role != "relay" for pod in r.reading.pods]
        self._jobs = {(j.node or node, j.id): j for r in reports for j in r.reading.jobs}
        self._by_uid = {uid: pod for pod in pods for uid in pod.uids}
        # From inside a cgroup namespace, a container of our own pod shows with no pod above it.
        self._by_container = {
            runtime_id[:SHORT_ID]: pod
            for pod in self._by_uid.values()
            for runtime_id in filter(None, pod.containers.values())
        }
        # A plugin may know a pod only by its name, so the API server's record comes last.
        pods.sort(key=lambda pod: bool(pod.uids))
        self.pods = {(pod.node or node, pod.namespace, pod.name): pod for pod in pods}

    def place(self, node: str | None, name: str) -> Place | None:
        places, home = self._places, node or self.node
        return places.get((home, name)) or places.get((home, name.lower()))

    @cached_property
    def _places(self) -> dict[tuple[str, str], Place]:
        read = [device for device in self.devices if device.up is not None]
        # Two chips of one board have one address, which then names neither.
        owners = {(d.node or self.node, name, d.id) for d in read for name in _addresses(d)}
        uses = Counter((home, name) for home, name, _ in owners)
        places: dict[tuple[str, str], Place] = {}
        # The last to be entered stands: a card that is read, by the first source that reads it.
        for device in reversed([*read, *(one for one in self.devices if one.up is None)]):
            home = device.node or self.node
            own = (name for name in _addresses(device) if uses[home, name] == 1)
            for name in (*own, device.id, *device.aliases):
                places[home, name] = Place(device, None)
            for part in device.partitions:
                places |= {(home, alias): Place(device, part.id) for alias in part.aliases}
        return places

    def pod_of(self, tenant: Tenant, node: str | None) -> Pod | None:
        return self.pods.get((node or self.node, tenant.namespace, tenant.pod))

    def named(self, tenant: Tenant, node: str | None) -> Tenant:
        """The tenant with its name and UID, where a source knows the pod or the job."""
        if tenant.kind == "job":
            job = self._jobs.get((node or self.node, tenant.hpc_job))
            return replace(tenant, uid=job.uid) if job and not tenant.uid else tenant
        if tenant.kind == "pod":
            pod = self.pod_of(tenant, node)
            return replace(tenant, uid=pod.uid) if pod and not tenant.uid else tenant
        by_id = self._by_uid if tenant.pod else self._by_container
        pod = by_id.get(tenant.pod or tenant.container)
        if pod is None or tenant.namespace:
            return tenant
        names = {"namespace": pod.namespace, "pod": pod.name, "uid": pod.uid}
        return replace(tenant, **names, container=_container_name(pod, tenant.container))


def _addresses(device: Device) -> Iterator[str]:
    """The names that follow from where it is plugged in."""
    if device.pci_bus_id:
        yield device.pci_bus_id.lower()
    if device.index is not None:
        yield f"{device.vendor}-{device.index}"


def _container_name(pod: Pod, given: str) -> str:
    """A restarted container has a new ID before the pod's status does."""
    for name, runtime_id in pod.containers.items():
        if given and given in (name, runtime_id, runtime_id[:SHORT_ID]):
            return name
    return next(iter(pod.containers)) if len(pod.containers) == 1 else ""
