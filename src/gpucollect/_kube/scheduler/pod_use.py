"""Each pod's or container's use of devices, against what it asked for and is entitled to."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from gpucollect._kube import containers
from gpucollect._kube.contents import Contents
from gpucollect._kube.objects import Container, Metadata, Node, Pod
from gpucollect._kube.scheduler.dra import key_of
from gpucollect._kube.scheduler.dra_demand import UNKNOWN_CLAIMS, awaited_devices
from gpucollect._kube.scheduler.entitlement import Entitlement
from gpucollect._kube.scheduler.groups import Groups
from gpucollect._kube.scheduler.requests import Requests, names_in, unknown_resources
from gpucollect._kube.workloads import workload_of
from gpucollect._model.groups import Tenancy
from gpucollect._model.problems import WRONG_SIZE
from gpucollect._model.records import METHOD_FIELD, Method, Quantity, Usage
from gpucollect._model.snapshot import Snapshot
from gpucollect._model.sums import (
    both_methods,
    idle_together,
    is_idle,
    least_firm,
    pod_peak,
    sum_if_known,
    tidy,
    total_use,
)
from gpucollect._model.tables import PodUse
from gpucollect._vendors.table import VendorTable, is_accelerator_driver

Count = tuple[float | None, float | None]
"""A request and a limit, in devices."""

_ASKED = "gpu_request", "gpu_limit"
_HELD_OR_USED = (
    "gpu_used",
    "gpu_entitled",
    "gpu_held",
    "memory_used_bytes",
    "memory_allocated_bytes",
)
_METHODS = "utilization_method", "memory_method"


class _Part(NamedTuple):
    """One container, or with no name, what is known only of the pod."""

    name: str
    devices: Count
    entitled: Entitlement | None
    used: Sequence[Usage]
    holds: bool
    share: float | None
    is_running: bool
    sidecars: Sequence[str] | None
    """`None` unless it is an init container."""


class PodAccounts:
    """Joins pods to their use. Without `contents`, only the snapshot's tenants are known."""

    def __init__(self, contents: Contents | None, snapshot: Snapshot, vendors: VendorTable) -> None:
        self.warnings: list[str] = []
        self._contents, self._vendors = contents or Contents(), vendors
        self._dra = self._contents.dra()
        self._groups = Groups(self._contents.pods.values())
        self._read_nodes = {device.node for device in snapshot.devices if device.up is not None}
        self._crowd = Counter((row.node, row.device_id, row.partition) for row in snapshot.usage)
        unplaced = (a for a in snapshot.allocations if not (a.device_id or a.init))
        self._partly_placed = {(a.tenant.namespace, a.tenant.pod) for a in unplaced}
        self._missized = {(p.node, p.subject) for p in snapshot.problems if p.code == WRONG_SIZE}
        self._tenancies: dict[tuple[str, str], list[Tenancy]] = defaultdict(list)
        for (_, tenant), tenancies in snapshot.by_tenant().items():
            if tenant.kind == "pod":
                self._tenancies[tenant.namespace, tenant.pod] += tenancies
        known = {(pod.namespace, pod.metadata.name): pod for pod in self._contents.pods.values()}
        for (namespace, name), tenancies in self._tenancies.items():
            # An agent may still name a deleted pod, but a scheduler's own record is to be believed.
            if contents is None or any(map(_is_firm, tenancies)):
                bare = Pod(metadata=Metadata(namespace=namespace, name=name))
                known.setdefault((namespace, name), bare)
        live = (pod for _, pod in sorted(known.items()) if not containers.is_finished(pod))
        self.pods = [pod for pod in live if self._groups.card_kept_by(pod) is None]
        asked = {name for pod in self.pods for name in names_in(pod)}
        if unknown := sorted(filter(vendors.is_unknown, asked)):
            self.warnings.append(unknown_resources(unknown))

    def rows(self, pods: Iterable[Pod], by_container: bool) -> Iterator[PodUse]:
        for pod in pods:
            home = self._contents.nodes.get(pod.spec.node_name)
            requests = Requests(pod, self._vendors, self._groups, home)
            parts = list(self._parts(pod, requests, containers.live_containers(pod)))
            # What only a finished init container asked for stays the pod's.
            parts = parts or list(self._parts(pod, requests, pod.spec.init_containers))
            seen_on = next((row.node for part in parts for row in part.used), None)
            node = (pod.spec.node_name or None) if self._has_spec(pod) else seen_on
            if by_container:
                rows = [_row(pod, node, part.name, [part], part.devices) for part in parts]
            else:
                count = self._counted(pod, requests, None) if parts else None
                rows = [_row(pod, node, None, parts, count)] if count else []
            yield from (replace(row, **self._described(pod)) for row in rows)

    def _described(self, pod: Pod) -> dict[str, Any]:
        """Without its manifest, a pod has only what its node's agent serves of it."""
        if self._has_spec(pod):
            (name, kind), labels = workload_of(pod), pod.metadata.labels
            return {"workload": name, "workload_kind": kind, "labels": labels}
        served = next((one.pod for one in self._tenancies_of(pod) if one.pod), None)
        fields = "workload", "workload_kind", "labels"
        return {name: getattr(served, name) for name in fields} if served else {}

    def _parts(self, pod: Pod, requests: Requests, among: Iterable[Container]) -> Iterator[_Part]:
        tenancies, specs = self._tenancies_of(pod), {spec.name: spec for spec in among}
        node = self._contents.nodes.get(pod.spec.node_name) or Node()
        unowned = [] if self._claimed(pod, Container()) == 0 else [""]
        for name in dict.fromkeys((*specs, *(t.tenant.container for t in tenancies), *unowned)):
            spec = specs.get(name) or Container(name=name)
            own = [tenancy for tenancy in tenancies if tenancy.tenant.container == name]
            held = [tenancy.allocation for tenancy in own if tenancy.allocation]
            asked, count = {}, self._counted(pod, requests, spec)
            with suppress(ValueError):  # `_counted` warns of it.
                asked = requests.accelerators_of(spec)
            holds = bool(count[0] or asked or held)
            if not (holds or own or (count[0] is None and self._has_spec(pod))):
                continue
            used, entitled = [tenancy.usage for tenancy in own], None
            if pod.spec.node_name or held:
                is_alone = all(self._crowd[r.node, r.device_id, r.partition] == 1 for r in used)
                entitled = Entitlement(asked, own, node, self._vendors, is_alone=is_alone)
                if any((t.device.node, t.device.id) in self._missized for t in own):
                    entitled.memory_bytes = None  # Its request is in the same wrong unit.
            # Unless all of the cards that it holds are known, those without a row may be busy.
            is_placed = held and (pod.namespace, pod.metadata.name) not in self._partly_placed
            used = used if is_placed or len(used) >= (count[0] or 0) else []
            recorded = next((one.sidecars for one in held if one.init), None)
            sidecars = containers.init_stages(pod).get(name, recorded)
            is_running = containers.is_running(pod, spec)
            share = sum_if_known(one.share_ratio for one in held) if is_placed else None
            share = share if holds else 0
            yield _Part(name, count, entitled, used, holds, share, is_running, sidecars)

    def _has_spec(self, pod: Pod) -> bool:
        return pod.full_name in self._contents.pods

    def _tenancies_of(self, pod: Pod) -> list[Tenancy]:
        """A namesake on another node is not this pod. An agent may call our node otherwise."""
        home, own = pod.spec.node_name, self._tenancies.get((pod.namespace, pod.metadata.name), [])
        if home:
            others = () if home in self._read_nodes else {t.device.node for t in own}
            homes = {home, *(node for node in others if node not in self._contents.nodes)}
            own = [tenancy for tenancy in own if tenancy.device.node in homes]
        elif self._has_spec(pod):  # It has not started, so any use is that of a namesake.
            named, blank = (t for t in own if t.tenant.container), dict.fromkeys(METHOD_FIELD)
            own = [replace(t, usage=replace(t.usage, **blank)) for t in named if _is_firm(t)]
        places: dict[object, Tenancy] = {}
        # Of one device under two names for the node, the one with figures gives the use.
        own = sorted(own, key=lambda t: (t.usage.memory_bytes is not None, t.device.node == home))
        for one in own:
            place = one.tenant.container, one.tenant.hpc_job, one.device.id, one.usage.partition
            rivals = filter(None, (one.allocation, places.get(place, one).allocation))
            held = max(
                rivals, key=lambda a: (a.memory_bytes is not None, a.node == home), default=None
            )
            places[place] = replace(one, allocation=held)
        return list(places.values())

    def _counted(self, pod: Pod, requests: Requests, spec: Container | None) -> Count:
        """The devices that a container asks for or, without one, that the pod does."""
        names = list(filter(self._vendors.counts_devices, requests.names))
        own = containers.resources_of(spec) if spec else names_in(pod)
        through = self._vendors.held_through(own)
        if any(self._vendors.resource(name) for name in through.keys() - names):
            return None, None  # It asks for devices by a resource that is not known to count them.
        try:
            asked = [requests.of_container(spec, n) if spec else requests.of_pod(n) for n in names]
        except ValueError as error:
            self.warnings.append(f"pod {pod.full_name}: {error}")
            return None, None
        claimed = self._claimed(pod, spec)
        if claimed is None or not self._has_spec(pod):
            return None, None
        request, limit = sum(a.request for a in asked), sum(a.limit for a in asked)
        return _plain(request + claimed), _plain(limit + claimed)

    def _claimed(self, pod: Pod, spec: Container | None) -> int | None:
        """A claim that stands in for a resource name is already counted by that name."""
        if not pod.spec.resource_claims or (spec and spec.name and not spec.resources.claims):
            return 0
        keys: set[tuple[str, str, str]] = set()
        waiting: dict[str, int | None] = {}
        for container, claim, results in self._dra.uses(pod):
            if spec is None or spec.name == (container.name if container else ""):
                if claim is None:
                    self.warnings += [UNKNOWN_CLAIMS] if pod.spec.node_name else []
                    return None
                keys.update(key_of(one) for one in results if is_accelerator_driver(one.driver))
                if claim.status.allocation is None:
                    waiting[claim.full_name] = awaited_devices(claim)
        # A driver that we do not know may as well hand out network cards.
        cards = [key for key in keys if self._dra.is_card(key, self._vendors)]
        if keys and not (cards or any(map(self._vendors.counts_devices, names_in(pod)))):
            return None
        return sum_if_known([len(cards), *waiting.values()])


def _is_firm(tenancy: Tenancy) -> bool:
    return tenancy.allocation is not None and not tenancy.allocation.tentative


def _row(
    pod: Pod, node: str | None, container: str | None, parts: Sequence[_Part], count: Count
) -> PodUse:
    (request, limit), cards = count, _entitled(parts, "cards")
    busy, busy_method = _use(parts, "utilization_ratio")
    memory, memory_method = _use(parts, "memory_bytes")
    allocated = _entitled(parts, "memory_bytes")
    durations = (r.idle_duration_seconds for r in _counting(parts, "utilization_ratio"))
    ceiling = cards * (limit or 0) / request if cards and request else cards
    return PodUse(
        namespace=pod.namespace,
        pod=pod.metadata.name,
        container=container,
        node=node,
        gpu_used=busy,
        gpu_request=request,
        gpu_limit=limit,
        gpu_request_percent=_percent(busy, busy_method, cards),
        gpu_limit_percent=_percent(busy, busy_method, ceiling),
        memory_used_bytes=memory,
        memory_allocated_bytes=allocated,
        memory_allocated_percent=_percent(memory, memory_method, allocated),
        gpu_entitled=cards,
        method=both_methods(busy_method, memory_method),
        utilization_method=busy_method,
        memory_method=memory_method,
        idle=is_idle(busy, busy_method) and any(part.holds for part in parts),
        idle_duration_seconds=None if busy is None else idle_together(durations),
        gpu_held=(share := sum_if_known(part.share for part in parts)) and tidy(share),
    )


def total_of(uses: Sequence[PodUse]) -> PodUse:
    """The first row, with the figures of all. A pod that waits for a node has only requests."""
    placed = [use for use in uses if use.node] or uses
    sums: dict[str, Any] = {}
    for name in (*_ASKED, *_HELD_OR_USED):
        total = sum_if_known(getattr(use, name) for use in (uses if name in _ASKED else placed))
        sums[name] = total and tidy(total)
    busy, memory = (least_firm(getattr(use, n) for use in placed) for n in _METHODS)
    used = _percent(sums["gpu_used"], busy, sums["gpu_entitled"])
    sizes = sums["memory_used_bytes"], sums["memory_allocated_bytes"]
    return replace(
        uses[0],
        **sums,
        gpu_request_percent=used,
        gpu_limit_percent=used if sums["gpu_request"] == sums["gpu_limit"] else None,
        memory_allocated_percent=_percent(sizes[0], memory, sizes[1]),
        method=both_methods(busy, memory),
        utilization_method=busy,
        memory_method=memory,
        idle=all(use.idle for use in placed),
        idle_duration_seconds=idle_together(use.idle_duration_seconds for use in placed),
    )


def _use(parts: Sequence[_Part], field: Quantity) -> tuple[float | None, Method]:
    """The sum, with the least firm of its methods."""
    is_covered = any(not part.name and part.used for part in parts)
    is_missing = any(part.is_running and part.name and not part.used for part in parts)
    return total_use([] if is_missing and not is_covered else _counting(parts, field), field)


def _counting(parts: Sequence[_Part], field: Quantity) -> list[Usage]:
    """A container that does not run uses nothing."""
    return [r for p in parts for r in p.used if p.is_running or getattr(r, field) is not None]


def _entitled(parts: Sequence[_Part], field: str) -> float | None:
    amounts: dict[str, Any] = {p.name: getattr(p.entitled, field, None) for p in parts if p.holds}
    inits = {part.name: part.sidecars for part in parts if part.sidecars is not None}
    return None if None in amounts.values() or not amounts else tidy(pod_peak(amounts, inits))


def _percent(part: float | None, method: Method, whole: float | None) -> float | None:
    is_reading = part is not None and method != "fallback"
    return round(100 * (part or 0) / whole, 6) if is_reading and whole else None


def _plain(number: Any) -> float:
    return int(number) if number == int(number) else float(number)
