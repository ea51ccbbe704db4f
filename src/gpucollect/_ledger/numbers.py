"""Find the devices that a scheduler only numbers, and check that against its tenants' processes.

Slurm's GPU 2 is the third in its own list, which may follow PCI addresses or device files.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from gpucollect._ledger.names import Place
from gpucollect._ledger.report import Report
from gpucollect._model.problems import Problem
from gpucollect._model.records import Allocation, Device, Tenant

_DEVICE_FILE = re.compile(r"[A-Za-z]+(\d{1,9})")
_Spot = tuple[str, str | None]
"""A device's ID and a partition's."""


def with_numbers_resolved(report: Report, reports: Sequence[Report], node: str) -> Report:
    reading = report.reading
    numbered = [held for held in reading.allocations or () if _is_numbered(held)]
    if not numbered:
        return report
    allocations = [held for held in reading.allocations or () if not _is_numbered(held)]
    problems = list(reading.problems)
    groups: dict[tuple[str, str | None], list[Allocation]] = defaultdict(list)
    for held in numbered:
        groups[held.node or node, held.vendor].append(held)
    for (home, vendor), own in groups.items():
        numbering = _Numbering(_cards(reports, node, home, vendor), own)
        allocations += map(numbering.placed, own)
        problems += filter(None, [numbering.problem(report.spec.name)])
    reading = replace(reading, allocations=tuple(allocations), problems=tuple(problems))
    return replace(report, reading=reading)


def _is_numbered(held: Allocation) -> bool:
    return held.number is not None and held.device_id is None


def _cards(reports: Sequence[Report], node: str, home: str, vendor: str | None) -> list[Device]:
    """Those of the source that reads them best. With two vendors, a number may be either's."""
    lists = [
        [
            device
            for device in report.reading.devices
            if device.up is not None and (device.node or node) == home
            if vendor in (None, device.vendor)
        ]
        for report in sorted(reports, key=lambda report: report.spec.second_hand)
    ]
    is_mixed = len({device.vendor for cards in lists for device in cards}) > 1
    return [] if is_mixed else next(filter(None, lists), [])


class _Numbering:
    """One scheduler's numbers for one node's cards."""

    def __init__(self, cards: Sequence[Device], held: Sequence[Allocation]) -> None:
        by_address = _in_order(cards, lambda card: card.pci_bus_id)
        orders = {
            "pci": by_address or _in_order(cards, lambda card: card.index),
            "minor": _in_order(cards, _minor),
        }
        self._stated = orders.pop(held[0].numbered_by)
        self._other_name, self._other = orders.popitem()
        self._held = held
        self._seen: dict[Tenant, set[_Spot]] = defaultdict(set)
        for card in cards:
            for process in card.processes or ():
                self._seen[process.tenant or Tenant()].add((card.id, process.partition))
        strays = {one.tenant for one in held if not self._fits(one.tenant, self._stated)}
        self._is_other_order = any(self._fits(tenant, self._other) for tenant in strays)
        # One that also runs on what it holds has only taken more, which another check tells of.
        self._elsewhere = {tenant for tenant in strays if not self._runs_on_its_own(tenant)}
        # A number beyond the last card shows that one is hidden or lost, which may be any of them.
        is_whole = len({place.device.id for place in self._stated}) == len(cards)
        self._lacks_a_card = is_whole and not all(_at(self._stated, one) for one in held)

    def _runs_on_its_own(self, tenant: Tenant) -> bool:
        return bool(self._seen[tenant] & self._spots(tenant, self._stated))

    def _spots(self, tenant: Tenant, order: Sequence[Place]) -> set[_Spot]:
        places = (_at(order, held) for held in self._held if held.tenant == tenant)
        return {(place.device.id, place.partition) for place in places if place}

    def _fits(self, tenant: Tenant, order: Sequence[Place]) -> bool:
        return self._seen[tenant] <= self._spots(tenant, order)

    def placed(self, held: Allocation) -> Allocation:
        place = _at(self._stated, held)
        is_in_dispute = self._is_other_order and place != _at(self._other, held)
        needs_proof = self._lacks_a_card or held.tenant in self._elsewhere
        if not place or is_in_dispute or (needs_proof and not self._runs_on_its_own(held.tenant)):
            return replace(held, exclusive=False)
        device, partition = place
        whole = next((p.compute_ratio for p in device.partitions if p.id == partition), 1.0)
        return replace(
            held,
            device_id=device.id,
            vendor=device.vendor,
            partition=partition,
            compute_ratio=held.compute_ratio and whole and held.compute_ratio * whole,
        )

    def problem(self, source: str) -> Problem | None:
        by_name = f"list its devices in its order with --{source}.devices"
        if not all(_at(self._stated, held) for held in self._held):
            text = "its numbers cannot all be matched to cards, so some holders are not shown"
            fix = "run this outside any job, mend any card that cannot be read, "
            fix += f"give --{source}.vendor, or {by_name}"
        elif self._is_other_order:
            text = "its tenants run on other cards than its numbers say, so those are left out"
            fix = f"give --{source}.order {self._other_name}, which fits where they run"
        elif self._elsewhere:
            text = f"{min(self._elsewhere).name} runs only on cards that its numbers do not name"
            fix = f"confine its tenants to their devices, or {by_name}"
        else:
            return None
        return Problem(code="device-numbers", message=text, fix=fix)


def _at(order: Sequence[Place], held: Allocation) -> Place | None:
    number = held.number or 0
    return order[number] if number < len(order) else None


def _in_order(cards: Sequence[Device], key: Callable[[Device], Any]) -> list[Place]:
    """A card that is cut up counts as its slices. The list ends where that is not known."""
    if any(key(card) is None for card in cards):
        return []
    places = []
    has_gap = any((card.index or 0) >= len(cards) for card in cards)
    for position, card in enumerate(sorted(cards, key=key)):
        if has_gap and card.index != position:
            break
        if not card.up and any(other.partitions for other in cards):
            break
        places += [Place(card, part.id) for part in card.partitions] or [Place(card, None)]
    return places


def _minor(card: Device) -> int | None:
    found = next(filter(None, map(_DEVICE_FILE.fullmatch, card.aliases)), None)
    return found and int(found[1])
