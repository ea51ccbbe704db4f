"""A snapshot as nodes with their totals. `top` and the web page both draw this."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct

from gpucollect._model.groups import Occupancy, Tenancy
from gpucollect._model.records import Device, faults_among
from gpucollect._model.snapshot import Snapshot
from gpucollect._model.sums import tidy


class Sum(Struct):
    value: float | None
    """Of the cards whose figure is known. `None` if there is no such card."""
    missing: int


class Totals(Struct):
    cards: int
    troubled: int
    """Cards that cannot be read, are unhealthy, have a fault, or are closed to new tenants."""
    capacity: Sum
    requested: Sum
    used: Sum
    utilization: Sum
    """The mean."""


def cards_by_node(snapshot: Snapshot) -> dict[str, list[Occupancy]]:
    cards = defaultdict(list)
    for card in snapshot.by_device():
        cards[card.device.node or snapshot.node].append(card)
    return {name: sorted(cards[name], key=_order) for name in sorted(cards)}


def _order(card: Occupancy) -> tuple[str, bool, int, str]:
    return card.device.vendor, card.device.index is None, card.device.index or 0, card.device.id


def capacity(card: Occupancy) -> int | None:
    device = card.device
    registered = device.registration and device.registration.memory_bytes
    own = device.memory_total_bytes or device.memory_allocatable_bytes or registered
    return own or card.memory_total_bytes


def state(device: Device) -> str | None:
    unreadable = f"unreadable: {device.error or 'no cause given'}" if device.up is False else None
    return unreadable or ("unhealthy" if device.healthy is False else device.closed)


def trouble(device: Device) -> str | None:
    faults = (one.code for one in faults_among(device.conditions))
    return state(device) or ", ".join(dict.fromkeys(faults)) or None


def holds(tenancy: Tenancy) -> bool | None:
    """`None` where nobody knows who holds the card."""
    return bool(tenancy.allocation) or (None if tenancy.device.tenants is None else False)


def real_cards(listed: Sequence[Occupancy]) -> list[Occupancy]:
    """A scheduler's made-up name for a card that is read beside it is no card of its own."""
    read = {(c.device.node, c.device.vendor) for c in listed if c.device.up is not None}
    return [
        c for c in listed if not (c.device.placeholder and (c.device.node, c.device.vendor) in read)
    ]


def totals(listed: Sequence[Occupancy]) -> Totals:
    cards = real_cards(listed)
    busy = known_sum(card.device.utilization_ratio for card in cards)
    mean = busy.value and tidy(busy.value / (len(cards) - busy.missing))
    return Totals(
        cards=len(cards),
        troubled=sum(trouble(card.device) is not None for card in cards),
        capacity=known_sum(map(capacity, cards)),
        requested=known_sum(card.device.memory_allocated_bytes for card in listed),
        used=known_sum(card.memory_used_bytes for card in cards),
        utilization=Sum(mean, busy.missing),
    )


def known_sum(figures: Iterable[float | None]) -> Sum:
    values = list(figures)
    known = [value for value in values if value is not None]
    return Sum(sum(known) if known else None, len(values) - len(known))
