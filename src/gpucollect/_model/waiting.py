"""Why a pod has no node, as the scheduler's arithmetic tells it to `explain`."""

from collections.abc import Sequence
from typing import NamedTuple

from gpucollect._model.sums import Amount


class Quantity(NamedTuple):
    name: str
    unit: str
    amount: Amount | None


class CardAsk(NamedTuple):
    """What one container wants of each of its `cards`."""

    container: str
    cards: int
    memory: Amount
    memory_ratio: Amount | None
    """In place of `memory`, this part of the card's."""
    cores: Amount


class Spare(NamedTuple):
    """What is free on one card or, without one, on the node."""

    card: str | None
    free: Sequence[Quantity]
    obstacle: str | None = None


class Chance(NamedTuple):
    """How the pod would fare on one node."""

    node: str
    shortage: str | None = None
    barrier: str | None = None
    """What keeps the pod off the node, such as a taint, whatever room there is."""
    is_known: bool = True
    nearness: float = 1
    """The part that the node has of what it lacks most."""
    spare: Sequence[Spare] = ()
    asks: Sequence[CardAsk] = ()


class Wait(NamedTuple):
    pod: str
    node: str | None
    """The one that a scheduler has already chosen."""
    needs: Sequence[Quantity]
    chances: Sequence[Chance]
    """For each node that offers what it needs, the best first."""
    nodes: int
    doubt: str | None
    """Why it cannot be weighed against the nodes."""
    message: str
    """The scheduler's own."""
    unweighed: Sequence[str]
    warnings: Sequence[str]
