"""Settle what sources say about each other's names: pods by UID, and devices by alias."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from msgspec.structs import replace

from gpucollect._ledger.report import Report
from gpucollect._model.records import SHORT_ID, Allocation, Device, Pod, Tenant

_Claim = tuple[str, int, str | None]
"""A source, how firm its allocation is, and the vendor."""
_Holding = tuple[str, str | None, Tenant]
"""A node, a device's ID and its holder."""


def reconcile(reports: Sequence[Report], node: str) -> list[Report]:
    reconciler = _Reconciler(reports, node)
    return [reconciler.apply(report) if report.active else report for report in reports]


class _Reconciler:
    def __init__(self, reports: Sequence[Report], node: str) -> None:
        self._node = node
        pods = [pod for report in reports for pod in report.reading.pods]
        self._pods = {uid: pod for pod in pods for uid in pod.uids}
        # From inside a cgroup namespace, a container of our own pod shows with no pod above it.
        self._by_container = {
            runtime_id[:SHORT_ID]: pod
            for pod in self._pods.values()
            for runtime_id in filter(None, pod.containers.values())
        }
        self._reports = reports
        self._by_name = {(pod.node or node, pod.namespace, pod.name): pod for pod in pods}
        self._claims: dict[tuple[str, str, str], set[_Claim]] = defaultdict(set)
        schedulers = [report for report in reports if report.reading.allocations]
        self._watched = {
            name for r in reports if r.reading.pods_complete for name in r.reading.nodes or ()
        }
        """The nodes whose every pod is known, and at this moment."""
        self._taken: set[tuple[str | None, str | None]] = set()
        """The devices that a known pod holds."""
        self._partitioned: dict[_Holding, list[Allocation]] = defaultdict(list)
        if len(schedulers) > 1:  # One alone has no rival.
            for report, held in ((r, h) for r in schedulers for h in r.reading.allocations or ()):
                source = report.spec.name
                self._claims[self._pod_of(held)].add((source, _firmness(held), held.vendor))
                if report.reading.nodes and held.device_id:
                    self._taken.add((held.node, held.device_id))
                if held.tentative and held.partition:
                    self._partitioned[self._holding(held)].append(replace(held, source=source))
        # A scheduler that is down with nothing to say may be the one that knows better.
        self._is_in_outage = any(
            r.spec.role == "scheduler" and r.active and r.reading.error and not r.reading.pods
            for r in reports
        )

    @cached_property
    def _targets(self) -> dict[tuple[str, str], tuple[Device, str | None]]:
        targets: dict[tuple[str, str], tuple[Device, str | None]] = {}
        for device in (d for report in reversed(self._reports) for d in report.reading.devices):
            home = device.node or self._node
            targets |= {(home, name): (device, None) for name in (device.id, *device.aliases)}
            for partition in device.partitions:
                targets |= {(home, a): (device, partition.id) for a in partition.aliases}
        return targets

    def apply(self, report: Report) -> Report:
        name, usage = report.spec.name, report.reading.usage
        reading = replace(
            report.reading,
            devices=tuple(map(self._with_named_processes, report.reading.devices)),
            usage=tuple(
                replace(u, tenant=self._named(u.tenant, u.node), source=name) for u in usage
            ),
        )
        if reading.allocations is not None:
            held = tuple(self._standing(reading.allocations, name))
            reading = replace(reading, allocations=held)
        return replace(report, reading=reading)

    def _pod_of(self, held: Allocation) -> tuple[str, str, str]:
        return held.node or self._node, held.tenant.namespace, held.tenant.pod

    def _holding(self, held: Allocation) -> _Holding:
        return held.node or self._node, held.device_id, held.tenant

    def _standing(self, allocations: Iterable[Allocation], source: str) -> Iterable[Allocation]:
        for held in allocations:
            pod = self._by_name.get(self._pod_of(held)) if held.tentative else None
            if (pod and pod.holds_nothing) or (self._claims and self._is_outranked(held, source)):
                continue
            if held.tentative and not pod and self._is_of_deleted_pod(held):
                continue
            if pod and held.tenant.container in pod.stopped:
                held = replace(held, running=False)
            if held.uncertain and self._is_in_outage:
                held = replace(held, device_id=None)
            held = replace(
                self._resolved(held), tenant=self._named(held.tenant, held.node), source=source
            )
            yield self._in_known_partition(held) if self._partitioned else held

    def _is_of_deleted_pod(self, held: Allocation) -> bool:
        """An agent's account is a scrape old. A file may be older, so it needs a successor."""
        is_replaced = (held.node, held.device_id) in self._taken
        return held.tenant.kind == "pod" and (held.node in self._watched or is_replaced)

    def _is_outranked(self, held: Allocation, source: str) -> bool:
        return bool(held.tenant.pod) and any(
            other != source and firmness > _firmness(held)
            for other, firmness, vendor in self._claims[self._pod_of(held)]
            if vendor == held.vendor or not (vendor and held.vendor)
        )

    def _resolved(self, held: Allocation) -> Allocation:
        if held.alias is None:
            return held
        target = self._targets.get((held.node or self._node, held.alias))
        if target is None:  # All of an unknown partition is not all of its card.
            return replace(held, exclusive=False)
        device, partition = target
        return replace(held, device_id=device.id, vendor=device.vendor, partition=partition)

    def _in_known_partition(self, held: Allocation) -> Allocation:
        """The API server names only the card of a slice. Its node's agent has seen which it is."""
        parts = self._partitioned.get(self._holding(held), [])
        others = [part for part in parts if part.source != held.source]
        if held.partition or not others:
            return held
        part = next((p for p in others if p.memory_bytes == held.memory_bytes), others[0])
        parts.remove(part)
        return replace(
            held,
            partition=part.partition,
            memory_bytes=held.memory_bytes or part.memory_bytes,
            compute_ratio=held.compute_ratio or part.compute_ratio,
        )

    def _with_named_processes(self, device: Device) -> Device:
        if not (device.processes and self._pods):
            return device
        named = (
            replace(p, tenant=p.tenant and self._named(p.tenant, device.node))
            for p in device.processes
        )
        return replace(device, processes=tuple(named))

    def _named(self, tenant: Tenant, node: str | None) -> Tenant:
        """The tenant with its pod's name and UID, where a source knows the pod."""
        if tenant.kind == "pod":
            pod = self._by_name.get((node or self._node, tenant.namespace, tenant.pod))
            return replace(tenant, uid=pod.uid) if pod and not tenant.uid else tenant
        pod = self._pods.get(tenant.pod) if tenant.pod else self._by_container.get(tenant.container)
        if pod is None or tenant.namespace:
            return tenant
        names = {"namespace": pod.namespace, "pod": pod.name, "uid": pod.uid}
        return replace(tenant, **names, container=_container_name(pod, tenant.container))


def _firmness(held: Allocation) -> int:
    return 2 if not held.tentative else 1 if held.device_id or held.alias else 0


def _container_name(pod: Pod, given: str) -> str:
    """A restarted container has a new ID before the pod's status does."""
    for name, runtime_id in pod.containers.items():
        if given and given in (name, runtime_id, runtime_id[:SHORT_ID]):
            return name
    return next(iter(pod.containers)) if len(pod.containers) == 1 else ""
