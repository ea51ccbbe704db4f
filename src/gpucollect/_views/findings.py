"""What is wrong on a node, each with its fix."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gpucollect._model.records import UNKNOWN_NODE, Allocation, Device
from gpucollect._model.snapshot import Snapshot, SourceStatus
from gpucollect._text import some
from gpucollect._views.words import tenant_name

_NAME_THE_NODE = (
    "set --node-name to the name that `kubectl get nodes` shows; in a pod, set NODE_NAME from "
    "spec.nodeName"
)
_GIVE_SOCKET = (
    "mount /var/lib/kubelet/pod-resources, run as root, and give "
    "--kubelet.socket /var/lib/kubelet/pod-resources/kubelet.sock"
)
_GIVE_CLUSTER = "give --in-cluster, or --kubeconfig outside a pod"
# The first whose source and text match is the fix.
_FIXES = (
    (
        "kubernetes",
        r"cannot (list|watch) (\w+) .*HTTP 403",
        r"add the verb `\1` on `\2` to gpucollect's ClusterRole (RBAC)",
    ),
    ("kubernetes", r"HTTP 401", "renew the token or certificate; the API server refuses it"),
    ("kubernetes", r"has no node|unknown node|without a node name", _NAME_THE_NODE),
    ("kubernetes", r"resource(claims|slices) .*HTTP 404", "turn on the resource.k8s.io API"),
    ("kubernetes", r"cannot (list|watch)|no answer", "check that the API server can be reached"),
    ("kubelet", r"is no socket|permission denied|UNAVAILABLE", _GIVE_SOCKET),
    (
        ".*",
        r"host PIDs are not visible",
        "set hostPID: true in the pod's spec, or run docker with --pid=host; mounting the host's "
        "/proc is not enough for newer drivers",
    ),
    (
        "nvidia",
        r"cannot read (processes|memory): not permitted",
        "under MIG, run privileged and set NVIDIA_MIG_MONITOR_DEVICES=all",
    ),
    (
        ".*",
        r"stale",
        "check that the exporter still refreshes its samples and that the clocks agree; if it is "
        "only slow, raise the source's max-age",
    ),
    (".*", r"/api/v1/query: (timed out|Connection)", "check that Prometheus can be reached"),
    (
        "ascend",
        r"timed out|no answer before",
        "npu-exporter's NetworkPolicy admits only pods labelled `app: prometheus`: give "
        "gpucollect's pod that label, or read it through --ascend.prometheus-url",
    ),
    ("ascend", r"refused", "give --ascend.url the IP of this node's npu-exporter pod"),
    ("nvidia", r"NVML error (15|16)\)", "reset the card or reboot; the kernel log has its XID"),
    ("nvidia", r"reads none of the devices registered", _NAME_THE_NODE),
    (
        ".*",
        r"reads none of the devices registered",
        f"point its URL at this node's exporter, not at a Service; or {_NAME_THE_NODE}",
    ),
)


class Finding(NamedTuple):
    problem: str
    fix: str = ""
    device: str | None = None
    """The one device that it concerns, if it does not concern the node."""


def findings(snapshot: Snapshot, host_pids: bool | None) -> list[Finding]:
    """`host_pids`: whether this process is in the host's PID namespace, if that is known."""
    found = [*_of_sources(snapshot), *_of_devices(snapshot, host_pids), *_of_tenants(snapshot)]
    if snapshot.node == UNKNOWN_NODE:
        found.insert(0, Finding("the node has no name", "set --node-name or NODE_NAME"))
    if all(source.state == "inactive" for source in snapshot.sources):
        found.append(Finding("no source is active", "see `gpucollect plugins`, or try --demo"))
    return list(dict.fromkeys(found))


def _fix(source: str | None, text: str) -> str:
    for name, pattern, advice in _FIXES:
        if re.fullmatch(name, source or "") and (match := re.search(pattern, text)):
            return match.expand(advice)
    return ""


def _of_sources(snapshot: Snapshot) -> Iterator[Finding]:
    for source in snapshot.sources:
        if source.state == "down":
            fix = _fix(source.name, source.error or "")
            yield Finding(f"source {source.name} is down: {source.error}", fix)
        for warning in source.warnings:
            if "gpucollect explain" not in warning:  # That one is spelt out below.
                yield Finding(f"source {source.name}: {warning}", _fix(source.name, warning))


def _of_devices(snapshot: Snapshot, host_pids: bool | None) -> Iterator[Finding]:
    down = {source.name for source in snapshot.sources if source.state == "down"}
    for device in snapshot.devices:
        if device.up is False and device.source not in down:
            fix = _fix(device.source, device.error or "")
            yield Finding(f"{device.id} cannot be read: {device.error}", fix, device.id)
        elif device.up is None:
            yield _unread(device)
        elif device.healthy is False:
            yield Finding(f"{device.id} is not healthy, by its driver or scheduler", "", device.id)
    # An idle card gives no warning of this, but its first tenant would find out.
    said = any("host PIDs" in warning for s in snapshot.sources for warning in s.warnings)
    if not (host_pids or said) and any(
        d.source == "nvidia" and d.up and not d.processes_complete for d in snapshot.devices
    ):
        problem = "host PIDs are not visible, so an idle holder cannot be told from a hidden one"
        yield Finding(problem, _fix("nvidia", problem))


def _unread(device: Device) -> Finding:
    if device.placeholder:
        return Finding(
            f"the scheduler made up the ID {device.id}, and no card has it", "", device.id
        )
    fix = "`gpucollect plugins` says what each source needs"
    return Finding(f"no active source reads this node's {device.vendor} devices", fix)


def _of_tenants(snapshot: Snapshot) -> Iterator[Finding]:
    active = {s.name: s for s in snapshot.sources if s.state != "inactive"}
    # An annotation that cannot be parsed has a warning of its own.
    unnamed = (held for held in snapshot.allocations if held.device_id is None)
    if nameless := [held for held in unnamed if held.tentative or held.alias]:
        names = some(sorted({tenant_name(held.tenant) for held in nameless}))
        problem = f"which device these hold is not known: {names}"
        yield Finding(problem, _how_to_name_devices(active, nameless))
    if by_uid := {row.tenant.pod for row in snapshot.usage if not row.tenant.namespace} - {""}:
        fix = _GIVE_CLUSTER if "kubernetes" not in active else _after_kubernetes(active)
        yield Finding(f"these pods are known only by their UID: {some(sorted(by_uid))}", fix)
    has_scheduler = any(source.unreadable_allocations is not None for source in snapshot.sources)
    is_elsewhere = bool(snapshot.usage) and not any(row.tenant.pod for row in snapshot.usage)
    is_asked = has_scheduler or {"kubernetes", "kubelet"} & active.keys()
    if snapshot.devices and not (is_asked or is_elsewhere):
        fix = f"on Kubernetes, {_GIVE_CLUSTER}; without HAMi, also {_GIVE_SOCKET}"
        yield Finding("nothing says who holds the devices, so they have no allocations", fix)


def _how_to_name_devices(active: dict[str, SourceStatus], nameless: list[Allocation]) -> str:
    if any(h.source == "kubernetes" and (h.alias or not h.vendor) for h in nameless):
        return (
            "a DRA claim is read through resourceclaims and resourceslices: allow list and watch "
            "on both, or save both in the files; the card must also be readable"
        )
    if "kubelet" not in active:
        return f"there is no kubelet socket to ask: {_GIVE_SOCKET}"
    if "kubernetes" not in active:
        return f"only the API server's objects can name it: {_GIVE_CLUSTER}"
    return "mend the other problems first; a pod that has not started may have no device yet"


def _after_kubernetes(active: dict[str, SourceStatus]) -> str:
    if not active["kubernetes"].up:
        return "mend the kubernetes source"
    return f"they are not among this node's pods; unless they are just ending, {_NAME_THE_NODE}"
