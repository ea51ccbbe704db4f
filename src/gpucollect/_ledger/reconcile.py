"""Rewrite each reading in the names that all sources together give to pods and devices."""

from collections.abc import Sequence

from msgspec.structs import replace

from gpucollect._ledger.holders import Holders
from gpucollect._ledger.names import Names
from gpucollect._ledger.report import Report
from gpucollect._ledger.supplies import Supplies
from gpucollect._model.records import Device, Usage


def reconcile(reports: Sequence[Report], names: Names, supplies: Supplies) -> list[Report]:
    holders = Holders(reports, names, supplies)

    def settled(report: Report) -> Report:
        reading, source = report.reading, report.spec.name
        usage = (
            replace(row, tenant=names.named(row.tenant, row.node), source=source)
            for row in reading.usage
        )
        reading = replace(
            reading,
            devices=tuple(_with_named_processes(device, names) for device in reading.devices),
            usage=tuple(row for row in usage if not _is_of_placeholder(row, names)),
            allocations=None if reading.allocations is None else holders.standing(source),
            unrecognized=holders.unrecognized(report),
        )
        return replace(report, reading=reading)

    return [settled(report) if report.active else report for report in reports]


def _is_of_placeholder(row: Usage, names: Names) -> bool:
    pod = names.pod_of(row.tenant, row.node)
    return pod is not None and pod.placeholder


def _with_named_processes(device: Device, names: Names) -> Device:
    if not device.processes:
        return device
    named = (
        replace(one, tenant=one.tenant and names.named(one.tenant, device.node))
        for one in device.processes
    )
    return replace(device, processes=tuple(named))
