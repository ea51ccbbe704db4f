"""What is left of each card that HAMi hands out in parts, and whether a container fits in it."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import NamedTuple

from gpucollect._kube.scheduler.hami.register import RegisteredCard
from gpucollect._model.sums import Amount
from gpucollect._vendors.entry import HamiType
from gpucollect._vendors.table import VendorTable


class Amounts(NamedTuple):
    """Of one card. Memory is in bytes."""

    slots: Amount = 0
    memory: Amount = 0
    cores: Amount = 0

    def plus(self, other: "Amounts") -> "Amounts":
        return Amounts(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))


class Room(NamedTuple):
    card: RegisteredCard
    resources: tuple[str | None, ...]
    """What its slots, memory and cores are asked for by."""
    size: Amounts
    """0 where the card states none."""
    taken: Amounts

    @property
    def closure(self) -> str | None:
        return self.card.closed or ("unhealthy" if self.card.health is False else None)

    @property
    def left(self) -> Amounts:
        pairs = zip(self.size, self.taken, strict=True)
        return Amounts(*(max(size - taken, 0) for size, taken in pairs))

    @property
    def refusal(self) -> str | None:
        """Why it takes no container, however small."""
        words = "no slot is left", "no memory is left", "no cores are left"
        spent = [bool(size and not left) for size, left in zip(self.size, self.left, strict=True)]
        return self.closure or next(compress(words, spent), None)

    def obstacle(self, memory: Amount, cores: Amount) -> str | None:
        """Why a container that asks for so much does not fit."""
        if self.refusal:
            return self.refusal
        if memory > self.left.memory:
            return "too little memory"
        if self.size.cores and cores >= self.size.cores and self.taken.slots:
            return "it is shared, and all of the cores mean a card of its own"
        return "too few cores" if min(cores, self.size.cores) > self.left.cores else None


def rooms_of(
    cards: Sequence[tuple[HamiType, RegisteredCard]],
    grants: Iterable[Mapping[str, Amounts]],
    offered: Mapping[str, Amount | None],
    vendors: VendorTable,
) -> list[Room]:
    """One node's. `grants` are each pod's, by card, and `offered` is what the node allocates."""
    taken: dict[str, Amounts] = {}
    for granted in grants:
        taken |= {card: taken.get(card, Amounts()).plus(own) for card, own in granted.items()}
    slots = {kind: _slots_resource(kind, cards, offered) for kind in {kind for kind, _ in cards}}
    return [
        Room(
            card,
            (slots[kind], *kind.amounts),
            Amounts(card.count, card.devmem * vendors.bytes_per_unit(kind), cores_of(kind, card)),
            taken.get(card.id, Amounts()),
        )
        for kind, card in cards
    ]


def cores_of(kind: HamiType, card: RegisteredCard) -> int:
    return card.devcore or kind.unregistered_cores


def _slots_resource(
    kind: HamiType,
    cards: Sequence[tuple[HamiType, RegisteredCard]],
    offered: Mapping[str, Amount | None],
) -> str | None:
    """Beside a plain device plugin, HAMi's is the one of which the node has that many."""
    total = sum(card.count for own, card in cards if own == kind and card.health is not False)
    names = [name for name in kind.resources if name in offered] or kind.resources[:1]
    return min(names, key=lambda name: offered.get(name) != total, default=None)
