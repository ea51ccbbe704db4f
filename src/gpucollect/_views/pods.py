"""`pods`: each pod's or container's use, against what it asked for."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from gpucollect._kube import containers
from gpucollect._kube.contents import Contents
from gpucollect._kube.objects import Container, Metadata, Pod
from gpucollect._kube.scheduler.dra import key_of
from gpucollect._kube.scheduler.dra_demand import UNKNOWN_CLAIMS, is_accelerator, wishes_of
from gpucollect._kube.scheduler.entitlement import Entitlement, Evidence, entitlement
from gpucollect._kube.scheduler.requests import Requests
from gpucollect._kube.scheduler.resources import Catalogue
from gpucollect._ledger.measure import METHOD_FIELD, Quantity
from gpucollect._model.records import Allocation, Method, Usage
from gpucollect._model.snapshot import Snapshot
from gpucollect._model.sums import pod_peak, sum_if_known, tidy
from gpucollect._views.table import Column, Order, Row
from gpucollect._views.words import figure, rough_size

Record = TypeVar("Record", Allocation, Usage)

NUMBERS = (
    *("gpu_used", "gpu_request", "gpu_limit", "gpu_request_percent", "gpu_limit_percent"),
    *("memory_used_bytes", "memory_allocated_bytes", "memory_allocated_percent", "gpu_entitled"),
)
KEYS = (
    *("namespace", "pod", "container", "node", *NUMBERS),
    *("method", "utilization_method", "memory_method", "idle"),
)
LARGEST_FIRST = [
    Order(key, True) for key in ("gpu_entitled", "memory_allocated_bytes", "gpu_request")
]
FALLBACK_MARK = "*"
_FIRMEST_FIRST: tuple[Method, ...] = (
    "measured",
    "exclusive",
    "proportional",
    "fallback",
    "unknown",
)


def _percent(heading: str, key: str) -> Column:
    return Column(heading, key, lambda row: figure(row[key], 0))


def _marked(text: str, method: str) -> str:
    return text + FALLBACK_MARK * (method == "fallback")


COLUMNS = (
    *(Column(key.upper(), key) for key in ("namespace", "pod", "container", "node")),
    Column("GPU", "gpu_used", lambda r: _marked(f"{r['gpu_used']:.2f}", r["utilization_method"])),
    Column("GPU/RL", "gpu_request", lambda r: f"{r['gpu_request']:g}:{r['gpu_limit']:g}"),
    _percent("%GPU/R", "gpu_request_percent"),
    _percent("%GPU/L", "gpu_limit_percent"),
    Column(
        "GMEM",
        "memory_used_bytes",
        lambda r: _marked(rough_size(r["memory_used_bytes"]), r["memory_method"]),
    ),
    Column("GMEM/A", "memory_allocated_bytes", lambda r: rough_size(r["memory_allocated_bytes"])),
    _percent("%GMEM/A", "memory_allocated_percent"),
    Column("METHOD", "method"),
)


class _Part(NamedTuple):
    """One container, or with no name, what is known only of the pod."""

    name: str
    request: float | None
    limit: float | None
    entitled: Entitlement
    used: Sequence[Usage]
    holds: bool
    sidecars: tuple[str, ...] | None
    is_running: bool


class Pods:
    def __init__(self, contents: Contents | None, snapshot: Snapshot, catalogue: Catalogue) -> None:
        """Without `contents`, the pods are the snapshot's tenants, and their requests unknown."""
        self.warnings: list[str] = []
        self._has_specs = contents is not None
        self._contents = contents or Contents()
        self._dra = self._contents.dra()
        self._catalogue = catalogue
        self._devices = {(device.node, device.id): device for device in snapshot.devices}
        self._read_nodes = {device.node for device in snapshot.devices if device.up is not None}
        self._held = _by_pod(held for held in snapshot.allocations if held.device_id)
        self._used = _by_pod(snapshot.usage)
        self._crowd = Counter((row.node, row.device_id, row.partition) for row in snapshot.usage)

    def pods(self) -> list[Pod]:
        if not self._has_specs:
            return [
                Pod(metadata=Metadata(namespace=ns, name=name)) for ns, name in sorted(self._used)
            ]
        live = (pod for pod in self._contents.pods.values() if not containers.is_finished(pod))
        return sorted(live, key=lambda pod: (pod.namespace, pod.metadata.name))

    def rows(self, pods: Iterable[Pod], *, by_container: bool) -> Iterator[Row]:
        for pod in pods:
            requests = Requests(pod, self._catalogue)
            # What only a finished init container asked for stays the pod's.
            parts = list(self._parts(pod, requests, containers.live_containers(pod))) or list(
                self._parts(pod, requests, pod.spec.init_containers)
            )
            node = pod.spec.node_name or next((r.node for p in parts for r in p.used), None)
            names = {"namespace": pod.namespace, "pod": pod.metadata.name}
            if by_container:
                for part in parts:
                    figures = _figures([part], part.request, part.limit)
                    yield names | {"container": part.name, "node": node} | figures
            elif parts:
                figures = _figures(parts, *self._counted(pod, requests, None))
                yield names | {"container": None, "node": node} | figures

    def _parts(self, pod: Pod, requests: Requests, among: Iterable[Container]) -> Iterator[_Part]:
        held, used = self._of_pod(pod, self._held), self._of_pod(pod, self._used)
        specs = {container.name: container for container in among}
        unowned = [""] * (self._claimed(pod, Container()) != 0)
        for name in dict.fromkeys((*specs, *(row.tenant.container for row in used), *unowned)):
            spec = specs.get(name) or Container(name=name)
            own = [row for row in used if row.tenant.container == name]
            evidence = Evidence(
                asked=self._asked(requests, spec),
                held=[row for row in held if row.tenant.container == name],
                used=own,
                devices=[self._devices[row.node, row.device_id] for row in own],
                is_alone=all(self._crowd[r.node, r.device_id, r.partition] == 1 for r in own),
            )
            request, limit = self._counted(pod, requests, spec)
            holds = bool(request or evidence.asked or evidence.held)
            if holds or own or (request is None and self._has_specs):
                node = self._contents.nodes.get(pod.spec.node_name)
                is_placed = pod.spec.node_name or evidence.held
                entitled = (
                    entitlement(evidence, node, self._catalogue)
                    if is_placed
                    else Entitlement(None, None)
                )
                is_init = containers.init_stages(pod).get(name)
                is_running = containers.is_running(pod, spec)
                # With nothing to say which cards it holds, those without a row may be unread.
                known = own if evidence.held or len(own) >= (request or 0) else []
                yield _Part(name, request, limit, entitled, known, holds, is_init, is_running)

    def _of_pod(self, pod: Pod, records: dict[tuple[str, str], list[Record]]) -> list[Record]:
        """A namesake on another node is not this pod. An agent may call our node otherwise."""
        home, nodes = pod.spec.node_name, self._contents.nodes
        found = records.get((pod.namespace, pod.metadata.name), ())
        is_read = home in self._read_nodes
        own = [r for r in found if r.node == home or not (is_read or (home and r.node in nodes))]
        if self._has_specs and not home:
            own = [row for row in own if isinstance(row, Allocation) and not row.tentative]
        own.sort(key=lambda row: (row.memory_bytes is not None, row.node == home))
        return list({(r.tenant.container, r.device_id, r.partition): r for r in own}.values())

    def _asked(self, requests: Requests, spec: Container) -> dict[str, float]:
        try:
            names = filter(self._catalogue.__getitem__, containers.resources_of(spec))
            return {name: float(requests.of_container(spec, name).request) for name in names}
        except ValueError:  # `_counted` warns of it.
            return {}

    def _counted(
        self, pod: Pod, requests: Requests, spec: Container | None
    ) -> tuple[float | None, float | None]:
        """The request and limit of a container, or of the pod, in devices."""
        names = [
            n for n in requests.names if (kind := self._catalogue[n]) and kind.unit == "devices"
        ]
        try:
            asked = [requests.of_container(spec, n) if spec else requests.of_pod(n) for n in names]
        except ValueError as error:
            self.warnings.append(f"pod {pod.full_name}: {error}")
            return None, None
        claimed = self._claimed(pod, spec)
        if claimed is None or not self._has_specs:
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
                    self.warnings += [UNKNOWN_CLAIMS] * bool(pod.spec.node_name)
                    return None
                keys.update(key_of(result) for result in results if is_accelerator(result.driver))
                if claim.status.allocation is None:
                    waiting[claim.full_name] = sum_if_known(wishes_of(claim).values())
        return sum_if_known([len(keys), *waiting.values()])


def _by_pod(records: Iterable[Record]) -> dict[tuple[str, str], list[Record]]:
    grouped = defaultdict(list)
    for record in records:
        if record.tenant.namespace:
            grouped[record.tenant.namespace, record.tenant.pod].append(record)
    return grouped


def _figures(parts: Sequence[_Part], request: float | None, limit: float | None) -> dict[str, Any]:
    busy, busy_method = _use(parts, "utilization_ratio")
    memory, memory_method = _use(parts, "memory_bytes")
    cards, allocated = _entitled(parts, "cards"), _entitled(parts, "memory_bytes")
    ceiling = cards * (limit or 0) / request if cards and request else cards
    reading = None if busy_method == "fallback" else busy
    methods = "/".join(dict.fromkeys((busy_method, memory_method)))
    return {
        "gpu_used": busy,
        "gpu_request": request,
        "gpu_limit": limit,
        "gpu_request_percent": _percent_of(reading, cards),
        "gpu_limit_percent": _percent_of(reading, ceiling),
        "memory_used_bytes": memory,
        "memory_allocated_bytes": allocated,
        "memory_allocated_percent": _percent_of(
            None if memory_method == "fallback" else memory, allocated
        ),
        "gpu_entitled": cards,
        "method": methods,
        "utilization_method": busy_method,
        "memory_method": memory_method,
        "idle": reading == 0 and any(part.holds for part in parts),
    }


def _use(parts: Sequence[_Part], field: Quantity) -> tuple[float | None, Method]:
    """The sum, with the least firm of its methods. A container that does not run uses nothing."""
    rows = [r for p in parts for r in p.used if p.is_running or getattr(r, field) is not None]
    is_covered = any(not part.name and part.used for part in parts)
    is_missing = any(part.is_running and part.name and not part.used for part in parts)
    total = sum_if_known(getattr(row, field) for row in rows)
    if total is None or not rows or (is_missing and not is_covered):
        return None, "unknown"
    return tidy(total), max(
        (getattr(r, METHOD_FIELD[field]) for r in rows), key=_FIRMEST_FIRST.index
    )


def _entitled(parts: Sequence[_Part], field: str) -> float | None:
    amounts = {part.name: getattr(part.entitled, field) for part in parts if part.holds}
    inits = {part.name: part.sidecars for part in parts if part.sidecars is not None}
    return None if None in amounts.values() or not amounts else tidy(pod_peak(amounts, inits))


def _percent_of(part: float | None, whole: float | None) -> float | None:
    return round(100 * part / whole, 6) if part is not None and whole else None


def _plain(number: Any) -> float:
    return int(number) if number == int(number) else float(number)
