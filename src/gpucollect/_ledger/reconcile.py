"""Settle what sources say about each other's names: pods by UID, and devices by alias."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from gpucollect._ledger.report import Report
from gpucollect._model import SHORT_ID, Allocation, Device, Pod, Tenant, Usage

_UNNAMED = (
    "some pods hold devices that no source can name, so those are not shown; "
    "`gpucollect explain` says what is missing"
)


def reconcile(reports: Sequence[Report], node: str) -> list[Report]:
    directory = _Directory(reports, node)
    return [directory.apply(report) for report in reports]


class _Directory:
    def __init__(self, reports: Sequence[Report], node: str) -> None:
        self._node = node
        self._pods = {uid: pod for r in reports for pod in r.reading.pods for uid in pod.uids}
        # From inside a cgroup namespace, a container of our own pod shows with no pod above it.
        self._by_container = {
            runtime_id[:SHORT_ID]: pod
            for pod in self._pods.values()
            for runtime_id in filter(None, pod.containers.values())
        }
        self._targets: dict[tuple[str, str], tuple[Device, str | None]] = {}
        for device in (d for report in reversed(reports) for d in report.reading.devices):
            home = device.node or node
            self._targets |= {(home, name): (device, None) for name in (device.id, *device.aliases)}
            for partition in device.partitions:
                self._targets |= {(home, a): (device, partition.id) for a in partition.aliases}
        self._claims: dict[tuple[str, str, str], set[tuple[int, str | None]]] = defaultdict(set)
        for held in (a for report in reports for a in report.reading.allocations or ()):
            self._claims[self._pod_of(held)].add((_firmness(held), held.vendor))

    def apply(self, report: Report) -> Report:
        reading = replace(
            report.reading,
            devices=tuple(map(self._with_named_processes, report.reading.devices)),
            usage=tuple(self._named_usage(row, report.name) for row in report.reading.usage),
        )
        if reading.allocations is not None:
            held = tuple(self._standing(reading.allocations, report.name))
            unnamed = any(row.device_id is None and (row.tentative or row.alias) for row in held)
            warnings = (*reading.warnings, _UNNAMED) if unnamed else reading.warnings
            reading = replace(reading, allocations=held, warnings=warnings)
        return replace(report, reading=reading)

    def _pod_of(self, held: Allocation) -> tuple[str, str, str]:
        return held.node or self._node, held.tenant.namespace, held.tenant.pod

    def _standing(self, allocations: Iterable[Allocation], source: str) -> Iterable[Allocation]:
        for held in allocations:
            outranked = any(
                firmness > _firmness(held)
                and (vendor == held.vendor or not (vendor and held.vendor))
                for firmness, vendor in self._claims[self._pod_of(held)]
            )
            if not (outranked and held.tenant.pod):
                yield replace(self._resolved(held), source=source)

    def _resolved(self, held: Allocation) -> Allocation:
        if held.alias is None:
            return held
        target = self._targets.get((held.node or self._node, held.alias))
        if target is None:  # All of an unknown partition is not all of its card.
            return replace(held, exclusive=False)
        device, partition = target
        return replace(held, device_id=device.id, vendor=device.vendor, partition=partition)

    def _with_named_processes(self, device: Device) -> Device:
        if not (device.processes and self._pods):
            return device
        named = (replace(p, tenant=p.tenant and self._named(p.tenant)) for p in device.processes)
        return replace(device, processes=tuple(named))

    def _named_usage(self, row: Usage, source: str) -> Usage:
        return replace(row, tenant=self._named(row.tenant), source=source)

    def _named(self, tenant: Tenant) -> Tenant:
        pod = self._pods.get(tenant.pod) if tenant.pod else self._by_container.get(tenant.container)
        if pod is None or tenant.namespace:
            return tenant
        container = _container_name(pod, tenant.container)
        return replace(tenant, namespace=pod.namespace, pod=pod.name, container=container)


def _firmness(held: Allocation) -> int:
    return 2 if not held.tentative else 1 if held.device_id or held.alias else 0


def _container_name(pod: Pod, given: str) -> str:
    """A restarted container has a new ID before the pod's status does."""
    for name, runtime_id in pod.containers.items():
        if given and given in (name, runtime_id, runtime_id[:SHORT_ID]):
            return name
    return next(iter(pod.containers)) if len(pod.containers) == 1 else ""
