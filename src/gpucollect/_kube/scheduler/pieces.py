"""A node's offer of one resource, card by card."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpucollect._model.sums import Amount
from gpucollect._model.tables import Demand, Offer


class Piece(NamedTuple):
    """What one card adds to its node's offer."""

    size: Amount | None
    is_closed: bool
    refusal: str | None
    """Why it takes no more containers, even if some of this resource is free."""


def divided(
    offer: Offer, pieces: Mapping[str, Piece], demands: Sequence[Demand], unit: str
) -> Offer:
    """A pod whose card is not known may be on any, so then no card is called free."""
    is_known = offer.free is not None and all(d.cards.keys() & pieces.keys() for d in demands)
    cards = {}
    for name, (size, is_closed, refusal) in pieces.items():
        free = None
        if is_known and size is not None:
            taken = sum(demand.cards.get(name) or 0 for demand in demands)
            free = 0 if is_closed else max(size - taken, 0)
        most = 0 if refusal else min(free, 1) if free and unit == "devices" else free
        cards[name] = Offer(size, free, refusal or "", offer.knows_pods, False, most)
    known = [card.largest for card in cards.values() if card.largest is not None]
    # A container that asks for several devices gets as many different cards.
    largest = max(known.count(1) if unit == "devices" else 0, *known, 0)
    largest = min(largest, offer.free or 0)
    return offer._replace(largest=largest if len(known) == len(cards) else None, cards=cards)


def in_groups(
    offer: Offer, fractions: Sequence[tuple[str | None, Amount]], demands: Sequence[Demand]
) -> Offer:
    """Each group of fractions takes a whole card from the node, whatever they add up to."""
    loads: dict[str | None, Amount] = defaultdict(int)
    for group, amount in fractions:
        loads[group] += amount
    if None in loads or offer.free is None:
        return offer._replace(largest=None)
    spare = [max(1 - load, 0) for load in loads.values()]
    taken = sum(demand.requested or 0 for demand in demands) - sum(loads.values()) + len(loads)
    whole = max((offer.allocatable or 0) - taken, 0)
    return offer._replace(free=whole + sum(spare), largest=max(whole, *spare))
