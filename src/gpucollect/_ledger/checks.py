"""Cross-check one card: its figures come from several sources, and must tell one story."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from gpucollect._model.problems import WRONG_SIZE, Problem
from gpucollect._model.records import Allocation, Device, Slot, Usage, divisible_bytes
from gpucollect._text import one_line

# Figures are read a moment apart, and a driver counts contexts that a scheduler does not.
_SLACK_BYTES = 512 << 20
# The tenants' samples look back some seconds, in which the card may have fallen quiet.
_LAG = 0.5
# Operators scale a card's size on purpose, but not by this much.
_MOST_SCALED_DOWN = 3
_MOST_SCALED_UP = 8
# A unit that can be set is a whole number of MiB, so a wrong one at least halves the size.
_WRONG_UNIT = 1.9
_BUSY = 0.1
_ONE_ALLOCATOR = "look for two schedulers or device plugins that both hand it out"


def with_believable_sizes(
    device: Device, held: Sequence[Allocation]
) -> tuple[Device, Sequence[Allocation], list[Problem]]:
    """A scheduler that has the card's size wrong counts in another unit, so its sizes go."""
    physical, registered = device.memory_total_bytes, device.memory_allocatable_bytes
    if not (physical and registered):
        return device, held, []
    flag = device.registration.unit_setting if device.registration else ""
    factor = physical / registered
    if 1 / _MOST_SCALED_UP <= factor < (_WRONG_UNIT if flag else _MOST_SCALED_DOWN):
        return device, held, []
    text = f"has {physical >> 20} MiB, but its scheduler says {registered >> 20} MiB"
    text += ", so the scheduler's sizes are left out"
    fix = "check the unit and the scaling of memory in its device plugin's settings"
    if flag:
        text += f"; see {flag}"
        fix = f"set {flag} to the factor in its device plugin's settings"
        fix += f", which seems to be {round(factor)} times what is set now" if factor > 1 else ""
    unsized = [
        replace(one, memory_bytes=None, exclusive=one.exclusive or one.memory_bytes == registered)
        for one in held
    ]
    registration = device.registration and replace(device.registration, memory_bytes=None)
    device = replace(device, memory_allocatable_bytes=None, registration=registration)
    return device, unsized, [_failed(device, WRONG_SIZE, text, fix, is_logged=True)]


def contradictions(
    device: Device, holdings: Mapping[Slot, Allocation], usage: Sequence[Usage], unexplained: bool
) -> Iterator[Problem]:
    """What is wrong with a card whose totals and use have been worked out."""
    size = divisible_bytes(device)
    if _exceeds(device.memory_allocated_bytes, size):
        text = "has more memory handed out than it has"
        fix = f"{_ONE_ALLOCATOR}, or a wrong unit"
        yield _failed(device, "over-allocated", text, fix, is_logged=True)
    yield from _of_tenants(device, holdings, usage)
    yield from _of_sums(device, usage, unexplained)
    for process in device.processes or ():
        if process.exited and process.memory_bytes:
            text = f"leaks memory: its driver lists pid {process.pid}, which the host does not have"
            fix = "if this lasts, end what `fuser` shows on the card's device files, or reset it"
            yield _failed(device, "leaked-memory", text, fix, is_logged=True)


def given_twice(device: Device, held: Sequence[Allocation]) -> Iterator[Problem]:
    """Pods can share one claim on a whole card, but two allocators know nothing of each other."""
    whole = [one for one in held if one.exclusive and not (one.init or one.partition)]
    resources = sorted({one.resource for one in whole if one.resource})
    if len(resources) > 1 and len({one.tenant.identity for one in whole}) > 1:
        text = f"is handed out whole both as {resources[0]} and as {resources[1]}"
        yield _failed(device, "over-allocated", text, _ONE_ALLOCATOR, is_logged=True)


def busy_without_holder(device: Device, usage: Sequence[Usage]) -> Iterator[Problem]:
    """Where no processes are listed, the card's own load is all that shows a stranger."""
    is_busy = (device.utilization_ratio or 0) > _BUSY
    if is_busy and device.tenants == 0 and device.processes is None and not usage:
        text = "is busy, though nobody holds it"
        fix = "if this lasts, a host process uses it, or a scheduler that gpucollect cannot read"
        yield _failed(device, "use-without-allocation", text, fix)


def _of_tenants(
    device: Device, holdings: Mapping[Slot, Allocation], usage: Sequence[Usage]
) -> Iterator[Problem]:
    proxies = {process.tenant for process in device.processes or () if process.proxy}
    for row in (row for row in usage if row.tenant not in proxies):
        held = holdings.get((row.tenant, row.partition))
        is_held = held or (replace(row.tenant, hpc_job=""), row.partition) in holdings
        if not is_held and device.tenants is not None and row.tenant.kind in ("pod", "job"):
            text = f"is used by {row.tenant.name}, which does not hold it"
            fix = "make it request the card; or its scheduler is one that gpucollect cannot read"
            yield _failed(device, "use-without-allocation", text, fix)
        measured = row.memory_bytes if row.memory_method == "measured" else None
        if held and _exceeds(measured, held.memory_bytes):
            text = f"gives {row.tenant.name} more memory than it holds"
            fix = "raise its request or enforce it; if it is enforced, check the resource's unit"
            yield _failed(device, "use-over-allocation", text, fix)


def _of_sums(device: Device, usage: Sequence[Usage], unexplained: bool) -> Iterator[Problem]:
    if unexplained:
        text = "is busier than its processes or tenants are said to be, so their zeros are left out"
        fix = "if this lasts, the driver or exporter loses samples or hides processes; upgrade it"
        yield _failed(device, "unexplained-load", text, fix)
    busy = sum(row.utilization_ratio or 0 for row in usage)
    is_too_busy = device.utilization_ratio is not None and busy > device.utilization_ratio + _LAG
    if is_too_busy or _exceeds(
        sum(row.memory_bytes or 0 for row in usage), device.memory_used_bytes
    ):
        text = f"reports less {'load' if is_too_busy else 'memory in use'} than its tenants do"
        fix = "if this lasts, one of the two is out of date or in another unit; check their sources"
        yield _failed(device, "tenants-over-card", text, fix)


def _exceeds(size: int | None, limit: int | None) -> bool:
    return size is not None and limit is not None and size > limit + _SLACK_BYTES


def _failed(device: Device, code: str, text: str, fix: str, *, is_logged: bool = False) -> Problem:
    """A check that can fail for a moment on a healthy card would fill the log."""
    return Problem(
        code=code,
        message=one_line(f"device {device.id} {text}"),
        subject=device.id,
        fix=fix,
        severity="warning" if is_logged else "advice",
        source=device.source,
        node=device.node,
    )
