"""Keep a card from being counted twice, where two sources read it and share no name for it."""

from collections.abc import Sequence

from msgspec.structs import replace

from gpucollect._ledger.report import Report
from gpucollect._model.problems import Problem
from gpucollect._model.records import Device


def without_doubles(report: Report, reports: Sequence[Report], node: str) -> Report:
    """A source that yields its IDs also yields the cards that may be another source's."""
    for other in reports if report.spec.yields_ids else ():
        reading, name = report.reading, other.spec.name
        read = (d for d in other.reading.devices if d.up is not None and (d.node or node) == node)
        theirs = [device for device in read if device.vendor == report.spec.vendor]
        kept = reading.devices if other.spec.yields_ids else _distinct(reading.devices, theirs)
        if len(kept) < len(reading.devices):
            problem = Problem(
                code="unmatched-cards",
                message=f"it leaves out the cards that source {name} may have under other names",
                fix=f"run only one of the two, as with --disable {name}",
            )
            reading = replace(reading, devices=kept, problems=(*reading.problems, problem))
            report = replace(report, reading=reading)
    return report


def _distinct(ours: Sequence[Device], theirs: Sequence[Device]) -> tuple[Device, ...]:
    # One that has an address, and none of ours, is surely another card.
    is_in_doubt = any(not (one.pci_bus_id or _namesakes(one, ours)) for one in theirs)
    # An exporter can list each partition as a device, all with the card's serial number.
    fitting = {1} if is_in_doubt else {0, 1}
    return tuple(card for card in ours if _namesakes(card, theirs) in fitting)


def _namesakes(device: Device, others: Sequence[Device]) -> int:
    names = {device.id, *device.aliases}
    return sum(not names.isdisjoint((other.id, *other.aliases)) for other in others)
