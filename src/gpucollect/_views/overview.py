"""A snapshot as nodes, cards and consumers. `top` and the web page both draw this."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from gpucollect._model.groups import Occupancy, Tenancy
from gpucollect._model.records import Method, Partition
from gpucollect._model.snapshot import Snapshot, SourceStatus
from gpucollect._model.sums import tidy


class Sum(Struct, gc=False):
    value: float | None
    """Of the cards whose figure is known. `None` if there is no such card."""
    missing: int


class Totals(Struct, gc=False):
    cards: int
    troubled: int
    """Cards that cannot be read, or are unhealthy."""
    capacity: Sum
    requested: Sum
    used: Sum
    utilization: Sum
    """The mean."""


class Consumer(Struct, gc=False):
    name: str
    partition: str | None
    holds: bool | None
    """`None` where nobody knows who holds the card."""
    requested: int | None
    used: int | None
    utilization: float | None
    memory_method: Method
    utilization_method: Method
    labels: Mapping[str, str]


class CardSummary(Struct, gc=False):
    id: str
    vendor: str
    model: str | None
    index: int | None
    is_double: bool
    """A scheduler's made-up name for one of the cards beside it, so it is no card of its own."""
    trouble: str | None
    capacity: int | None
    requested: int | None
    used: int | None
    unattributed: int | None
    utilization: float | None
    temperature: float | None
    power: float | None
    partitions: tuple[Partition, ...]
    consumers: list[Consumer]


class Node(Struct, gc=False):
    name: str
    totals: Totals
    cards: list[CardSummary]


class Overview(Struct, gc=False):
    time: float
    totals: Totals
    nodes: list[Node]
    sources: tuple[SourceStatus, ...]


def overview_of(snapshot: Snapshot) -> Overview:
    read = {(device.node, device.vendor) for device in snapshot.devices if device.up is not None}
    cards = defaultdict(list)
    for occupancy in snapshot.by_device():
        device = occupancy.device
        is_double = device.placeholder and (device.node, device.vendor) in read
        cards[device.node or snapshot.node].append(_card(occupancy, is_double))
    for own in cards.values():
        own.sort(key=lambda card: (card.vendor, card.index is None, card.index, card.id))
    return Overview(
        time=snapshot.time,
        totals=_totals([card for own in cards.values() for card in own]),
        nodes=[Node(name, _totals(cards[name]), cards[name]) for name in sorted(cards)],
        sources=snapshot.sources,
    )


def _consumer(tenancy: Tenancy) -> Consumer:
    row, held = tenancy.usage, tenancy.allocation
    return Consumer(
        name=row.tenant.name,
        partition=row.partition,
        holds=None if held is None and tenancy.device.tenants is None else held is not None,
        requested=held.memory_bytes if held else None,
        used=row.memory_bytes,
        utilization=row.utilization_ratio,
        memory_method=row.memory_method,
        utilization_method=row.utilization_method,
        labels={k: v for k, v in tenancy.pod.labels.items() if v} if tenancy.pod else {},
    )


def _card(occupancy: Occupancy, is_double: bool) -> CardSummary:
    device = occupancy.device
    unreadable = f"unreadable: {device.error or 'no cause given'}" if device.up is False else None
    size = device.memory_total_bytes or device.memory_allocatable_bytes
    return CardSummary(
        id=device.id,
        vendor=device.vendor,
        model=device.model,
        index=device.index,
        is_double=is_double,
        trouble=unreadable or ("unhealthy" if device.healthy is False else None),
        capacity=size or occupancy.memory_total_bytes,
        requested=device.memory_allocated_bytes,
        used=occupancy.memory_used_bytes,
        unattributed=device.memory_unattributed_bytes,
        utilization=device.utilization_ratio,
        temperature=device.temperature_celsius,
        power=device.power_watts,
        partitions=device.partitions,
        consumers=[_consumer(tenancy) for tenancy in occupancy.tenancies],
    )


def _totals(listed: Sequence[CardSummary]) -> Totals:
    cards = [card for card in listed if not card.is_double]
    busy = _sum(card.utilization for card in cards)
    return Totals(
        cards=len(cards),
        troubled=sum(card.trouble is not None for card in cards),
        capacity=_sum(card.capacity for card in cards),
        requested=_sum(card.requested for card in listed),
        used=_sum(card.used for card in cards),
        utilization=Sum(
            busy.value and tidy(busy.value / (len(cards) - busy.missing)), busy.missing
        ),
    )


def _sum(figures: Iterable[float | None]) -> Sum:
    values = list(figures)
    known = [value for value in values if value is not None]
    return Sum(sum(known) if known else None, len(values) - len(known))
