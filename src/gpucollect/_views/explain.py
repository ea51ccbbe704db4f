"""The pages of `gpucollect explain`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import get_close_matches

from gpucollect._model.account import TenantAccount
from gpucollect._model.groups import Occupancy, Tenancy
from gpucollect._model.problems import HOST_PIDS_HIDDEN, UNNAMED_DEVICES, Problem
from gpucollect._model.records import METHOD_FIELD, Allocation, Device, Quantity, Tenant
from gpucollect._model.snapshot import Snapshot
from gpucollect._text import some
from gpucollect._views.arithmetic import working
from gpucollect._views.words import ailment, device_name, duration, ratio, size

Line = tuple[int, str, str]
"""Its depth, a heading, and text. The text is foreign, and must be made safe for a terminal."""

BLANK: Line = (0, "", "")
_NOT_SEEN: Line = (
    1,
    "not seen",
    "faults that are over; --exporter URL asks an exporter that saw them",
)
_QUANTITIES: dict[str, Quantity] = {"memory": "memory_bytes", "utilization": "utilization_ratio"}


class NotFound(LookupError):
    pass


def node_page(snapshot: Snapshot, *, is_one_look: bool = False) -> Iterator[Line]:
    is_cluster = snapshot.mode == "cluster"
    yield 0, "", "Cluster" if is_cluster else f"Node {snapshot.node}"
    states = (f"{s.name} {s.state}" for s in snapshot.sources if s.state != "inactive")
    yield 1, "sources", ", ".join(states) or "none is active"
    if is_one_look and any(device.up is not None for device in snapshot.devices):
        yield _NOT_SEEN
    hit = _hit(snapshot)
    for card in snapshot.by_device():
        yield BLANK
        yield 0, "", _placed(card.device) if is_cluster else device_name(card.device)
        yield from _health(card.device, hit)
        yield 1, "memory", _balance(card)
        if card.device.doubt and any(
            one.unreadable_allocations is not None for one in snapshot.sources
        ):
            yield 1, "holders", f"not known: {card.device.doubt}"
        for tenancy in card.tenancies:
            yield 1, "tenant", _summary(tenancy)
            for heading, quantity in _QUANTITIES.items():
                if getattr(tenancy.usage, METHOD_FIELD[quantity]) in ("unknown", "fallback"):
                    yield 2, heading, _working(tenancy, quantity, snapshot)
    down = (one for one in snapshot.outputs if one.error)
    failures = (Problem(code="output-down", message=f"output {o.name}: {o.error}") for o in down)
    yield from (BLANK, *problems([*snapshot.problems, *failures]))


def target_page(snapshot: Snapshot, target: str, *, is_one_look: bool = False) -> list[Line]:
    """About the tenants or the device that `target` names, or both. Neither is `NotFound`."""
    cards = snapshot.by_device()
    is_meant = _naming(snapshot, target)
    meant = [tenancy for card in cards for tenancy in card.tenancies if is_meant(tenancy.tenant)]
    nameless = [h for h in snapshot.allocations if h.device_id is None and is_meant(h.tenant)]
    lines = [line for tenancy in meant for line in (*_tenant(tenancy, snapshot), BLANK)]
    lines += (line for held in nameless for line in (*_nameless(held), BLANK))
    gone = [row for row in _hit(snapshot) if row.gone_at is not None and is_meant(row.tenant)]
    lines += (line for row in gone for line in (*_departed(row), BLANK))
    shown = {(tenancy.device.node, tenancy.device.id) for tenancy in meant}
    if any(t.device.up is False for t in meant):  # A lost card may not give its ID.
        shown |= {(one.node, one.id) for one in snapshot.devices if one.healthy is False}
    numbered = [card for card in cards if target == str(card.device.index)]
    if lines and numbered:
        kind = "user" if meant and meant[0].tenant.kind == "user" else "job"
        both = (
            f"{target} is both a {kind} and a card; ask for {kind}/{target} or card/{target} alone"
        )
        lines = [(0, "Note:", both), BLANK, *lines]
    if not lines or len(numbered) == 1:
        card = _find_card(cards, target.removeprefix("card/"), snapshot)
        is_unsure = is_one_look and card.device.up is not None
        lines += *_device(card, snapshot, is_one_look=is_unsure), BLANK
        shown.add((card.device.node, card.device.id))
    # Cards on different nodes can have one ID, and a source's own problem names no node.
    others: set[tuple[str | None, str]] = {(d.node, d.id) for d in snapshot.devices} - shown
    others |= {(None, name) for _, name in others} - {(None, name) for _, name in shown}
    own = [one for one in snapshot.problems if (one.node, one.subject) not in others]
    return [*lines, *problems(own)]


def _naming(snapshot: Snapshot, target: str) -> Callable[[Tenant], bool]:
    """A test of whether `target` is one of a tenant's names."""
    job, user = target.removeprefix("job/"), target.removeprefix("user/")
    pods = {(pod.namespace, pod.name) for pod in snapshot.pods if target in pod.uids}
    # An array goes by its own number too.
    listed = ((one.id, one.known_as or one.id) for one in snapshot.jobs)
    jobs = {job, *(own for own, name in listed if job in (name, name.partition("_")[0]))} - {""}
    containers = {row.tenant for row in snapshot.usage if row.container_name == target}

    def is_meant(tenant: Tenant) -> bool:
        pod = f"{tenant.namespace}/{tenant.pod}"
        return (
            target in {pod, f"{pod}/{tenant.container}", tenant.pod or tenant.container} - {"/"}
            or (len(target) >= 6 and not tenant.pod and tenant.container.startswith(target[:12]))
            or (tenant.namespace, tenant.pod) in pods
            or tenant.hpc_job in jobs
            or tenant in containers
            or (tenant.kind == "user" and tenant.user == user)
        )

    return is_meant


def problems(found: Sequence[Problem]) -> Iterator[Line]:
    if not found:
        yield 0, "", "No problem was found."
    for problem in found:
        # This warning only points at `explain`, and the advice of the same code spells it out.
        if (problem.code, problem.severity) != (UNNAMED_DEVICES, "warning"):
            yield 0, "Problem:", problem.message
            yield from [(1, "Fix:", problem.fix)] if problem.fix else []


def _working(tenancy: Tenancy, quantity: Quantity, snapshot: Snapshot) -> str:
    hidden = any(problem.code == HOST_PIDS_HIDDEN for problem in snapshot.problems)
    return working(tenancy, quantity, pids_hidden=hidden)


def _placed(device: Device) -> str:
    return f"{device_name(device)} on node {device.node}"


def _find_card(cards: Sequence[Occupancy], target: str, snapshot: Snapshot) -> Occupancy:
    def names(device: Device) -> Iterable[str]:
        return device.id, *device.aliases, *(a for p in device.partitions for a in p.aliases)

    matches = [card for card in cards if target in names(card.device)] or [
        card
        for card in cards
        if target == str(card.device.index)
        or (":" in target and _pci(target) == _pci(card.device.pci_bus_id or ""))
        or (not target.isdecimal() and card.device.id.startswith(target))
    ]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise NotFound(f"{target!r} fits several devices: {some([c.device.id for c in matches])}")
    pods = (row.tenant for row in snapshot.usage if row.tenant.kind == "pod")
    known = {f"{pod.namespace}/{pod.pod}" for pod in pods} | {card.device.id for card in cards}
    nearest = get_close_matches(target, known, n=1, cutoff=0.88)
    hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
    place = "the cluster" if snapshot.mode == "cluster" else f"node {snapshot.node}"
    raise NotFound(
        f"{target!r} is no device of {place} and holds or uses none; "
        f"a pod may have finished, or be on another node{hint}"
    )


def _pci(address: str) -> str:
    """Vendors' tools, sysfs and lspci pad the domain differently, or leave it out."""
    return address.lower().lstrip("0:")


def _summary(tenancy: Tenancy) -> str:
    row = tenancy.usage
    where = f" in partition {row.partition}" if row.partition else ""
    memory = f"{size(row.memory_bytes)} ({row.memory_method})".removesuffix(" (unknown)")
    busy = f"{ratio(row.utilization_ratio)} ({row.utilization_method})".removesuffix(" (unknown)")
    return f"{tenancy.name}{where}: memory {memory}, utilization {busy}"


def _balance(card: Occupancy) -> str:
    device = card.device
    if device.memory_used_bytes is None:
        return f"unknown: {device.error or 'no source reports it'}"
    attributed = sum(tenancy.usage.memory_bytes or 0 for tenancy in card.tenancies)
    used = f"{size(device.memory_used_bytes)} used of {size(device.memory_total_bytes)}"
    if attributed > device.memory_used_bytes:
        return f"{used}, less than its tenants' {size(attributed)}, which is counted separately"
    rest = size(device.memory_unattributed_bytes)
    return f"{used} = {size(attributed)} by tenants + {rest} unattributed"


def _health(device: Device, hit: Sequence[TenantAccount]) -> Iterator[Line]:
    yield from ((1, "condition", ailment(one)) for one in device.conditions)
    for one in _on(device, hit):
        ended = "" if one.gone_at is None else ", which has since left the card"
        yield 1, "hit", f"{one.tenant.name}{ended}: {_faults(one)}"


def _over_time(tenancy: Tenancy, snapshot: Snapshot) -> Iterator[Line]:
    row = tenancy.usage
    if row.idle_duration_seconds:
        yield 1, "idle", f"for {duration(row.idle_duration_seconds)}"
    for one in _on(tenancy.device, _hit(snapshot)):
        if (one.tenant, one.partition) == (row.tenant, row.partition) and one.gone_at is None:
            yield 1, "faults", _faults(one)


def _hit(snapshot: Snapshot) -> list[TenantAccount]:
    """Only a collector that was running at the time knows who was on a card when a fault came."""
    accounts = snapshot.account.devices if snapshot.account else ()
    return [row for one in accounts for row in one.tenants if row.faults]


def _on(device: Device, rows: Sequence[TenantAccount]) -> list[TenantAccount]:
    return [row for row in rows if row.device_id == device.id and row.node == device.node]


def _faults(account: TenantAccount) -> str:
    counts = sorted(account.faults.items())
    return ", ".join(code if n == 1 else f"{code} ({n} times)" for code, n in counts)


def _departed(account: TenantAccount) -> Iterator[Line]:
    yield 0, "", f"{account.tenant.name}, which has left {account.device_id}"
    yield 1, "faults", _faults(account)


def _device(card: Occupancy, snapshot: Snapshot, *, is_one_look: bool) -> Iterator[Line]:
    device = card.device
    yield 0, "", _placed(device)
    state = {True: "read", False: f"not read: {device.error}", None: "only listed"}[device.up]
    yield 1, "source", f"{device.source or 'none'} ({state})"
    yield from _health(device, _hit(snapshot))
    yield from [_NOT_SEEN] if is_one_look else []
    yield 1, "memory", _balance(card)
    yield 1, "utilization", ratio(device.utilization_ratio)
    if device.tenants is not None:
        yield 1, "holders", f"{device.tenants}; allocated: {size(device.memory_allocated_bytes)}"
    elif device.doubt:
        yield 1, "holders", f"not known: {device.doubt}"
    for part in device.partitions:
        figures = f"{size(part.memory_used_bytes)} of {size(part.memory_total_bytes)}"
        busy = f"utilization {ratio(part.utilization_ratio)}"
        yield 1, "partition", f"{part.id} ({part.profile or 'no profile'}): {figures}, {busy}"
    for process in device.processes or ():
        if process.tenant is None:
            group = process.cgroup
            place = f"is in {group}" if group else "was not looked up or not found"
            place = "has ended" if process.exited else place
            yield 1, "unattributed", f"pid {process.pid}, {size(process.memory_bytes)}, {place}"
    for tenancy in card.tenancies:
        yield from (BLANK, *_tenant(tenancy, snapshot))


def _tenant(tenancy: Tenancy, snapshot: Snapshot) -> Iterator[Line]:
    row, device = tenancy.usage, tenancy.device
    where = f"partition {row.partition} of " if row.partition else ""
    yield 0, "", f"{tenancy.name} on {where}{device_name(device)}"
    if job := tenancy.job:
        known = (("user", job.user), ("account", job.account), ("queue", job.queue))
        owners = ", ".join(f"{word} {name}" for word, name in known if name)
        yield from [(1, "owner", owners)] if owners else []
    if (pod := tenancy.pod) and pod.workload_kind not in (None, "Pod"):
        yield 1, "workload", f"{pod.workload_kind} {pod.workload}"
    yield 1, "source", device.source or "none reads the device"
    yield 1, "allocation", _allocation(tenancy)
    if row.memory_limit_bytes or row.utilization_limit_ratio:
        memory, busy = size(row.memory_limit_bytes), ratio(row.utilization_limit_ratio)
        both = f"memory {memory}, utilization {busy}"
        yield 1, "limits", f"{both.replace('unknown', 'none')}, from source {row.source}"
    if tenancy.processes:
        yield 1, "processes", some([f"pid {p.pid}" for p in tenancy.processes], most=20)
    for heading, quantity in _QUANTITIES.items():
        yield 1, heading, _working(tenancy, quantity, snapshot)
    yield from _over_time(tenancy, snapshot)
    unread = [h for h in snapshot.allocations if h.device_id is None and h.node == row.node]
    if row.self_reported and row.memory_method == "unknown":
        yield 1, "caution", f"the count in its {row.source} file is impossible or being written"
    is_estimated = "proportional" in (row.memory_method, row.utilization_method)
    if is_estimated and any(held.vendor in (None, row.vendor) for held in unread):
        yield 1, "caution", "an allocation on this node cannot be read, so this may be too high"


def _allocation(tenancy: Tenancy) -> str:
    held = tenancy.allocation
    if held is None:
        known = tenancy.device.tenants is not None
        return "none: it uses the device without holding it" if known else "not known"
    whole = f"all of the {'partition' if held.partition else 'device'}" if held.exclusive else ""
    memory = "" if held.memory_bytes is None else size(held.memory_bytes)
    compute = "" if held.compute_ratio is None else f"{ratio(held.compute_ratio)} of compute"
    parts = ", ".join(filter(None, (whole, memory, compute))) or "a share of no stated size"
    return f"{parts}, from source {held.source}"


def _nameless(held: Allocation) -> Iterator[Line]:
    yield 0, "", held.tenant.name
    which = "a device, but not which" + (f"; it asks for {held.resource}" if held.resource else "")
    if held.alias:
        which = f"{held.alias}, which no source reports"
    yield 1, "allocation", f"source {held.source} says that it holds {which}"
