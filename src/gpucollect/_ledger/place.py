"""Find the node of devices whose source cannot tell."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from gpucollect._ledger.report import Report
from gpucollect._model import Device, Reading

Homes = dict[tuple[str | None, str | None], set[str]]
"""The nodes that claim each (vendor, ID). A vendor of `None` was not stated."""


def place(reports: Sequence[Report], node: str) -> list[Report]:
    """Cut each unplaced reading down to the devices that another source puts on a node."""
    if not any(report.reading.unplaced for report in reports):
        return list(reports)
    homes: Homes = defaultdict(set)
    for reading in (report.reading for report in reports if not report.reading.unplaced):
        for device in reading.devices:
            homes[device.vendor, device.id].add(device.node or node)
        for allocation in reading.allocations or ():
            homes[allocation.vendor, allocation.device_id].add(allocation.node or node)
    return [
        replace(report, reading=_placed(report.reading, homes))
        if report.reading.unplaced
        else report
        for report in reports
    ]


def _home(device: Device, homes: Homes) -> str | None:
    """An ID that two nodes claim cannot be placed."""
    # Most aliases repeat from node to node. One that contains the ID is as unique as the ID.
    names = (device.id, *(alias for alias in device.aliases if device.id in alias))
    keys = ((vendor, name) for vendor in (device.vendor, None) for name in names)
    nodes = {node for key in keys for node in homes.get(key, ())}
    return nodes.pop() if len(nodes) == 1 else None


def _placed(reading: Reading, homes: Homes) -> Reading:
    home = {device.id: node for device in reading.devices if (node := _home(device, homes))}
    devices = tuple(replace(d, node=home[d.id]) for d in reading.devices if d.id in home)
    usage = tuple(replace(u, node=home[u.device_id]) for u in reading.usage if u.device_id in home)
    error = reading.error
    if error is None and not devices:
        error = (
            "none of the devices it reports is registered on this node; check the node's "
            "exporter and the Kubernetes source, or set the source's node label"
        )
    elif error is None and not any(_has_figures(device) for device in devices):
        error = f"no device of this node can be read: {devices[0].error}"
    return replace(reading, devices=devices, usage=usage, error=error)


def _has_figures(device: Device) -> bool:
    return device.memory_used_bytes is not None or device.utilization_ratio is not None
