"""A snapshot as nodes, cards and consumers. `top` and the web page both draw this."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from gpucollect._ledger.holdings import sum_if_known, tidy
from gpucollect._model import Allocation, Device, Method, Partition, Snapshot, SourceStatus, Usage
from gpucollect._views.words import tenant_name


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


class Card(Struct, gc=False):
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
    cards: list[Card]


class Overview(Struct, gc=False):
    time: float
    totals: Totals
    nodes: list[Node]
    sources: tuple[SourceStatus, ...]


def overview_of(snapshot: Snapshot) -> Overview:
    labels = {(pod.node, pod.namespace, pod.name): pod.labels for pod in snapshot.pods}
    held = {(a.node, a.device_id, a.tenant, a.partition): a for a in snapshot.allocations}
    known = {(device.node, device.id) for device in snapshot.devices if device.tenants is not None}
    consumers = defaultdict(list)
    for row in snapshot.usage:
        holding = held.get((row.node, row.device_id, row.tenant, row.partition))
        chosen = labels.get((row.node, row.tenant.namespace, row.tenant.pod), {})
        consumers[row.node, row.device_id].append(
            _consumer(row, holding, chosen, (row.node, row.device_id) in known)
        )
    read = {(device.node, device.vendor) for device in snapshot.devices if device.up is not None}
    cards = defaultdict(list)
    for device in sorted(
        snapshot.devices, key=lambda d: (d.vendor, d.index is None, d.index, d.id)
    ):
        is_double = device.placeholder and (device.node, device.vendor) in read
        card = _card(device, consumers[device.node, device.id], is_double)
        cards[device.node or snapshot.node].append(card)
    return Overview(
        time=snapshot.time,
        totals=_totals([card for own in cards.values() for card in own]),
        nodes=[Node(name, _totals(cards[name]), cards[name]) for name in sorted(cards)],
        sources=snapshot.sources,
    )


def _consumer(
    row: Usage, holding: Allocation | None, labels: Mapping[str, str], is_known: bool
) -> Consumer:
    return Consumer(
        name=tenant_name(row.tenant),
        partition=row.partition,
        holds=holding is not None or (False if is_known else None),
        requested=holding.memory_bytes if holding else None,
        used=row.memory_bytes,
        utilization=row.utilization_ratio,
        memory_method=row.memory_method,
        utilization_method=row.utilization_method,
        labels={key: value for key, value in labels.items() if value},
    )


def _card(device: Device, consumers: list[Consumer], is_double: bool) -> Card:
    unreadable = f"unreadable: {device.error or 'no cause given'}" if device.up is False else None
    # With MIG on, an unprivileged reader gets the memory of the instances but not of the card.
    size = sum_if_known([part.memory_total_bytes for part in device.partitions] or [None])
    used = sum_if_known([part.memory_used_bytes for part in device.partitions] or [None])
    return Card(
        id=device.id,
        vendor=device.vendor,
        model=device.model,
        index=device.index,
        is_double=is_double,
        trouble=unreadable or ("unhealthy" if device.healthy is False else None),
        capacity=device.memory_total_bytes or device.memory_allocatable_bytes or size,
        requested=device.memory_allocated_bytes,
        used=used if device.memory_used_bytes is None else device.memory_used_bytes,
        unattributed=device.memory_unattributed_bytes,
        utilization=device.utilization_ratio,
        temperature=device.temperature_celsius,
        power=device.power_watts,
        partitions=device.partitions,
        consumers=consumers,
    )


def _totals(listed: Sequence[Card]) -> Totals:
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
