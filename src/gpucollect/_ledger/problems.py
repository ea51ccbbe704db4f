"""Gather the sources' problems, and add those that show only when their readings are joined."""

from collections.abc import Iterable, Iterator, Sequence, Set
from typing import NamedTuple

from msgspec.structs import replace

from gpucollect._ledger.join import JoinedDevice
from gpucollect._ledger.report import Report
from gpucollect._model.problems import (
    DESCRIBE_THE_RESOURCE,
    GIVE_THE_SOCKET,
    NAME_THE_NODE,
    UNNAMED_DEVICES,
    Problem,
)
from gpucollect._model.records import UNKNOWN_NODE, Allocation, Condition, Device, faults_among
from gpucollect._model.snapshot import Snapshot, SourceStatus
from gpucollect._text import one_line, some

_GIVE_A_CLUSTER = "give --in-cluster, or --kubeconfig outside a pod"
_ASK_THE_AGENT = "`gpucollect explain --exporter`, with the address of that node's agent, says more"
_UNCERTAIN = Problem(
    code="uncertain-devices",
    message="some of its IDs are HAMi's or Volcano's, which can name the wrong card; "
    "give --in-cluster or --kubeconfig to read the pods' annotations",
)


class Finding(NamedTuple):
    """What joining some nodes' records shows to be wrong with one source."""

    source: str
    unnamed: Sequence[Allocation]
    suspects: Sequence[Allocation]
    is_uncertain: bool
    mismatch: Sequence[Problem]
    faults: Sequence[str]
    """Those of its estimate."""


def finding_of(
    report: Report,
    joined: Sequence[JoinedDevice],
    faults: Sequence[str],
    suspects: Iterable[Allocation],
) -> Finding | None:
    if not report.active:
        return None
    name, held = report.spec.name, report.reading.allocations or ()
    found = Finding(
        source=name,
        unnamed=list(filter(_is_unnamed, held)),
        suspects=[one for one in suspects if one.source == name],
        is_uncertain=any(one.uncertain and one.device_id for one in held),
        mismatch=list(_mismatch(report, joined)),
        faults=faults,
    )
    return found if any(found[1:]) else None


def warnings_of(
    report: Report, findings: Iterable[Finding], nodes_with_devices: Set[str | None]
) -> list[Problem]:
    """One source's problems, short of being down."""
    if not report.active:
        return []
    reading, own = report.reading, [one for one in findings if one.source == report.spec.name]
    found = [Problem(code="source-warning", message=text) for text in reading.warnings]
    # Only the `error` of a reading or of a device takes anything down.
    found += (
        replace(p, severity="warning") if p.severity == "error" else p for p in reading.problems
    )
    found += _unnamed([held for one in own for held in one.unnamed])
    found += _unknown_resources(held for one in own for held in one.suspects)
    found += [_UNCERTAIN] if any(one.is_uncertain for one in own) else []
    found += (Problem(code="rejected-value", message=text) for text in report.rejected)
    found += (problem for one in own for problem in one.mismatch)
    if absent := sorted(set(reading.equipped_nodes) - nodes_with_devices):
        cause = "no agent or exporter there is read through --prometheus"
        text = f"totals lack the cards of {some(absent)}: {cause}"
        found.append(Problem(code="unread-nodes", message=text, subject=some(absent)))
    found += (Problem(code="estimate-failed", message=text) for one in own for text in one.faults)
    lines = {one_line(problem.message or problem.code): problem for problem in found}
    return [replace(one, message=line, source=report.spec.name) for line, one in lines.items()]


def _unnamed(holders: Sequence[Allocation]) -> Iterator[Problem]:
    if holders:
        names = some(sorted({held.resource for held in holders if held.resource}))
        yield Problem(
            code=UNNAMED_DEVICES,
            message=f"some pods hold devices{names and f' ({names})'} that no source can name, "
            "so those are not shown; `gpucollect explain` says what is missing",
        )


def _unknown_resources(suspects: Iterable[Allocation]) -> Iterator[Problem]:
    for name in sorted({held.resource or "an unnamed resource" for held in suspects}):
        yield Problem(
            code="unknown-resource",
            message=f"some pods hold {name}, which may stand for the cards that no known "
            "allocator offers, so those are not called free",
            subject=name,
            fix=DESCRIBE_THE_RESOURCE,
        )


def _mismatch(report: Report, joined: Sequence[JoinedDevice]) -> Iterator[Problem]:
    """The source reads cards of a vendor that has scheduled ones, yet none of those."""
    own = {one.group for one in joined if one.reader is report and one.device.up}
    own = own and own & {
        one.group for one in joined if one.is_scheduled and not one.device.placeholder
    }
    # A card that failed before it gave its ID may be the scheduled one.
    read = (one for one in joined if one.was_read)
    if own and own - {one.group for one in read if one.is_scheduled or one.device.healthy is False}:
        other = "point its URL at this node's exporter, not at a Service; or "
        yield Problem(
            code="other-devices",
            message="it reads none of the devices registered here; "
            "check the node name, and that it reads this node's devices",
            fix=other + NAME_THE_NODE if report.spec.second_hand else NAME_THE_NODE,
        )


def _is_unnamed(held: Allocation) -> bool:
    """An annotation that cannot be parsed names no device either, but has its own warning."""
    return held.device_id is None and bool(held.tentative or held.alias)


def all_problems(
    snapshot: Snapshot,
    reports: Sequence[Report],
    warnings: Sequence[Sequence[Problem]],
    failed_checks: Sequence[Problem],
) -> tuple[Problem, ...]:
    found: list[Problem] = []
    if snapshot.node == UNKNOWN_NODE and snapshot.mode == "node":
        found.append(_advice("no-node-name", "the node has no name", NAME_THE_NODE))
    for source, report, own in zip(snapshot.sources, reports, warnings, strict=True):
        if source.state == "down":
            cause = report.reading.cause or Problem(code="source-down")
            text = f"source {source.name} is down: {source.error}"
            found.append(replace(cause, message=text, severity="error", source=source.name))
        found += (replace(one, message=f"source {source.name}: {one.message}") for one in own)
    active = {source.name: source for source in snapshot.sources if source.state != "inactive"}
    # An agent's series names only the check, so our own account of it is the better one.
    own_checks = {(one.node, one.subject, one.code) for one in failed_checks}
    found = [one for one in found if (one.node, one.subject, one.code) not in own_checks]
    found += (*_of_devices(snapshot), *failed_checks, *_of_tenants(snapshot, active))
    if not active:
        fix = "see `gpucollect plugins`, or try --demo"
        found.append(_advice("no-source", "no source is active", fix))
    return tuple(dict.fromkeys(found))


def _advice(code: str, message: str, fix: str, subject: str = "") -> Problem:
    return Problem(code=code, message=message, fix=fix, subject=subject, severity="advice")


def _of_devices(snapshot: Snapshot) -> Iterator[Problem]:
    down = {source.name for source in snapshot.sources if source.state == "down"}
    read = {device.vendor for device in snapshot.devices if device.up is not None}
    unread = {
        (d.vendor, d.placeholder and d.vendor in read) for d in snapshot.devices if d.up is None
    }
    whose = "this node's" if snapshot.mode == "node" else "some of the"
    for vendor, is_made_up in sorted(unread):
        code, text = "no-reader", f"no active source reads {whose} {vendor} devices"
        effect = "so their use is unknown; `gpucollect plugins` says why"
        if is_made_up:
            code, text = "made-up-ids", f"the scheduler's {vendor} IDs match no card that is read"
            effect = "so their holders' use is unknown"
        yield Problem(code=code, message=one_line(f"{text}, {effect}"), subject=vendor)
    for device in snapshot.devices:
        faults = faults_among(device.conditions)
        if device.up is False and device.source not in down:
            cause = replace(device.cause or Problem(code="device-down"), severity="error")
            yield _about(device, cause, f"cannot be read: {device.error or 'no cause given'}")
        elif device.up is not None and device.healthy is False and not faults:
            cause = Problem(code="device-unhealthy", severity="advice")
            yield _about(device, cause, "is not healthy, by its driver or scheduler")
        yield from (_ailing(device, fault) for fault in faults)
        if device.closed:
            cause = Problem(code="device-closed", severity="advice")
            yield _about(device, cause, f"is {device.closed}, so none of it is free")


def _ailing(device: Device, fault: Condition) -> Problem:
    where = f" in partition {fault.partition}" if fault.partition else ""
    text = f"has {fault.code}{where} ({fault.severity}): {fault.message}".removesuffix(": ")
    # An agent's series carries no words.
    fix = fault.fix or ("" if fault.message else _ASK_THE_AGENT)
    return _about(device, Problem(code="device-condition", fix=fix, severity="advice"), text)


def _about(device: Device, problem: Problem, text: str) -> Problem:
    line = one_line(f"device {device.id} {text}")
    return replace(problem, message=line, subject=device.id, source=device.source, node=device.node)


def _of_tenants(snapshot: Snapshot, active: dict[str, SourceStatus]) -> Iterator[Problem]:
    if unnamed := list(filter(_is_unnamed, snapshot.allocations)):
        names = some(sorted({held.tenant.name for held in unnamed}))
        text = f"which device these hold is not known: {names}"
        fix = _how_to_name_devices(active, unnamed, snapshot.mode == "cluster")
        yield _advice(UNNAMED_DEVICES, text, fix, names)
    if uids := {row.tenant.pod for row in snapshot.usage if row.tenant.kind == "unnamed-pod"}:
        fix = f"they are not among this node's pods; unless they are just ending, {NAME_THE_NODE}"
        if "kubernetes" not in active or not active["kubernetes"].up:
            fix = "mend the kubernetes source" if "kubernetes" in active else _GIVE_A_CLUSTER
        names = some(sorted(uids))
        text = f"these pods are known only by their UID: {names}"
        yield _advice("unnamed-pods", text, fix, names)
    has_scheduler = any(source.unreadable_allocations is not None for source in snapshot.sources)
    is_elsewhere = bool(snapshot.usage) and not any(row.tenant.pod for row in snapshot.usage)
    is_asked = has_scheduler or {"kubernetes", "kubelet"} & active.keys()
    if snapshot.devices and not (is_asked or is_elsewhere):
        text = "nothing says who holds the devices, so they have no allocations"
        fix = f"on Kubernetes, {_GIVE_A_CLUSTER}; without HAMi, also {GIVE_THE_SOCKET}"
        yield _advice("no-scheduler", text, fix)


def _how_to_name_devices(
    active: dict[str, SourceStatus], unnamed: list[Allocation], is_cluster: bool
) -> str:
    if all(held.init for held in unnamed):
        return "the kubelet lists no init container's devices; ask for as many in an app container"
    if any(held.source == "kubernetes" and held.alias for held in unnamed):
        return "the card that its annotation or DRA claim names must be readable, as must its slice"
    if vague := next((held.resource for held in unnamed if held.resource and not held.vendor), ""):
        return f"the vendor of {vague} is not known: {DESCRIBE_THE_RESOURCE}"
    if any(held.source == "kubernetes" and not held.vendor for held in unnamed):
        return (
            "a DRA claim is read through resourceclaims and resourceslices: allow list and watch "
            "on both, or save both in the files"
        )
    if is_cluster:
        return "only a node's agent can name it: run one with the kubelet's socket, and read it"
    if "kubelet" not in active:
        return f"there is no kubelet socket to ask: {GIVE_THE_SOCKET}"
    if "kubernetes" not in active:
        return f"only the API server's objects can name it: {_GIVE_A_CLUSTER}"
    return "mend the other problems first; a pod that has not started may have no device yet"
