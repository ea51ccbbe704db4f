"""Find the node of devices whose source cannot tell."""

from collections import Counter, defaultdict
from collections.abc import Sequence, Set

from msgspec.structs import replace

from gpucollect._ledger.report import Report
from gpucollect._model.records import Device, Reading

Homes = dict[tuple[str | None, str | None], set[str]]
"""The nodes that claim each (vendor, ID). A vendor of `None` was not stated."""

_ADVICE = "set the source's node label"


def place(reports: Sequence[Report], node: str, *, cluster: bool) -> list[Report]:
    """Cut each unplaced reading down to the devices that can be put on a node."""
    if not any(report.reading.unplaced for report in reports):
        return list(reports)
    homes: Homes = defaultdict(set)
    nodes: set[str] = set()
    for reading in (report.reading for report in reports if not report.reading.unplaced):
        nodes.update(reading.nodes or ())
        for device in reading.devices:
            homes[device.vendor, device.id].add(device.node or node)
        for allocation in reading.allocations or ():
            homes[allocation.vendor, allocation.device_id].add(allocation.node or node)
    nodes.update(*homes.values())
    return [
        replace(report, reading=_placed(report.reading, homes, nodes if cluster else None))
        if report.reading.unplaced
        else report
        for report in reports
    ]


def _home(device: Device, homes: Homes, nodes: Set[str] | None) -> str | None:
    """In a cluster, the source's guess if that is a node; else the one node that claims the ID."""
    if device.node and nodes is not None and (device.node in nodes or not nodes):
        return device.node
    # Most aliases repeat from node to node. One that contains the ID is as unique as the ID.
    names = (device.id, *(alias for alias in device.aliases if device.id in alias))
    keys = ((vendor, name) for vendor in (device.vendor, None) for name in names)
    claimants = {node for key in keys for node in homes.get(key, ())}
    return claimants.pop() if len(claimants) == 1 else None


def _placed(reading: Reading, homes: Homes, nodes: Set[str] | None) -> Reading:
    arrivals: dict[tuple[str, str], list[Device]] = defaultdict(list)
    for device in reading.devices:
        if node := _home(device, homes, nodes):
            arrivals[node, device.id].append(device)
    kept = {
        key: rightful for key, rivals in arrivals.items() if (rightful := _rightful(key[0], rivals))
    }
    home = {(device.node, device.id): node for (node, _), device in kept.items()}
    devices = tuple(replace(device, node=node) for (node, _), device in kept.items())
    repeats = Counter(device.id for device in reading.devices)
    by_id = {name: node for (_, name), node in home.items() if repeats[name] == 1}
    usage = tuple(
        replace(row, node=node)
        for row in reading.usage
        if (node := by_id.get(row.device_id) or home.get((row.node, row.device_id)))
    )
    error, warnings = reading.error, reading.warnings
    if error is None and not devices:
        error = (
            "none of the devices it reports is registered on this node; check the node's "
            "exporter and the Kubernetes source, or set the source's node label"
        )
    elif error is None and not any(_has_figures(device) for device in devices):
        error = f"no device of this node can be read: {devices[0].error}"
        reading = replace(reading, cause=devices[0].cause)
    elif nodes and len(devices) < len(reading.devices):
        warnings += ("some of its devices are left out, as their node is not known; " + _ADVICE,)
    return replace(reading, devices=devices, usage=usage, error=error, warnings=warnings)


def _rightful(node: str, rivals: Sequence[Device]) -> Device | None:
    """Of two readable devices with one ID, neither of which names the node, either may be it."""
    likely = [d for d in rivals if d.node == node] or [d for d in rivals if d.up] or rivals[:1]
    return likely[0] if len(likely) == 1 else None


def _has_figures(device: Device) -> bool:
    return device.memory_used_bytes is not None or device.utilization_ratio is not None
