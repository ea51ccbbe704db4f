"""Sums for a node and for a card, served so that no query has to work them out again."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpucollect._model.groups import Occupancy
from gpucollect._model.records import Device
from gpucollect._model.snapshot import Snapshot
from gpucollect._model.sums import sum_if_known, tidy
from gpucollect._views.overview import capacity, real_cards


class NodeSums(NamedTuple):
    """Of one vendor's devices on one node. A device whose figure is unknown is left out."""

    node: str
    vendor: str
    first_device: str
    rank: int
    devices: int
    devices_held: int | None
    capacity_bytes: int | None
    memory_allocated_bytes: int | None
    memory_used_bytes: int | None


class CardSums(NamedTuple):
    device: Device
    capacity_bytes: int | None
    partitions_memory_used_bytes: int | None
    partitions_utilization_ratio: float | None


def node_sums(snapshot: Snapshot) -> Iterator[NodeSums]:
    held = {(one.node, one.device_id) for one in snapshot.allocations}
    groups: dict[tuple[str, str], list[Occupancy]] = defaultdict(list)
    for card in _without_tenants(snapshot):
        groups[card.device.node or "", card.device.vendor].append(card)
    for (node, vendor), listed in groups.items():
        devices, real = [card.device for card in listed], real_cards(listed)
        requests = [device.memory_allocated_bytes for device in devices]
        is_held = ((d.node, d.id) in held or (d.tenants and 1) for d in devices)
        yield NodeSums(
            node=node,
            vendor=vendor,
            first_device=min(device.id for device in devices),
            rank=1 + (snapshot.mode == "node") + 2 * any(device.up for device in devices),
            devices=len(real),
            devices_held=_sum_of_known(is_held),
            capacity_bytes=_sum_of_known(map(capacity, real)),
            # The free cards alone add up to 0, which must not pass for an idle node.
            memory_allocated_bytes=_sum_of_known(requests) or sum_if_known(requests),
            memory_used_bytes=_sum_of_known(card.memory_used_bytes for card in real),
        )


def card_sums(snapshot: Snapshot) -> Iterator[CardSums]:
    return map(_card_sums, real_cards(_without_tenants(snapshot)))


def _without_tenants(snapshot: Snapshot) -> list[Occupancy]:
    """No sum needs the tenants, and grouping them would cost more than all the rest."""
    return [Occupancy(device=device, tenancies=()) for device in snapshot.devices]


def _card_sums(card: Occupancy) -> CardSums:
    if not (parts := card.device.partitions):
        return CardSums(card.device, capacity(card), None, None)
    busy = sum_if_known(
        p.utilization_ratio and p.compute_ratio and p.utilization_ratio * p.compute_ratio
        for p in parts
    )
    used = sum_if_known(part.memory_used_bytes for part in parts)
    return CardSums(card.device, capacity(card), used, busy and min(tidy(busy), 1))


def _sum_of_known(figures: Iterable[int | None]) -> int | None:
    known = [figure for figure in figures if figure is not None]
    return sum(known) if known else None
