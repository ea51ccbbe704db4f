"""What `report` and `waste` find. docs/account.md explains the fields."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from gpucollect._model.lines import Kind, Period


class Totals(Struct, kw_only=True):
    held_card_hours: float = 0.0
    busy_card_hours: float = 0.0
    idle_card_hours: float = 0.0
    unknown_card_hours: float = 0.0
    energy_kwh: float | None = None
    cost: float | None = None
    estimated_card_hours: float = 0.0
    unmetered_card_hours: float = 0.0
    unpriced_card_hours: float = 0.0


class BillRow(Struct, frozen=True):
    names: Mapping[str, str | None]
    """Its value at each level."""
    kind: Kind
    totals: Totals


class Coverage(Struct, frozen=True, kw_only=True):
    """How much of a period was seen, on the cards that were seen at all."""

    ratio: float
    cards: int
    period_card_hours: float
    observed_card_hours: float
    first_seen: str | None
    last_seen: str | None


class Bill(Struct, frozen=True, kw_only=True):
    period: Period
    levels: Sequence[str]
    rows: Sequence[BillRow]
    total: Totals
    coverage: Coverage
    currency: str | None
    """`None`: there are no prices."""
    charges_energy: bool
    unpriced: Sequence[str]
    unmetered: Sequence[str]
    unused_prices: Sequence[str]


class Finding(Struct, frozen=True, kw_only=True):
    """A holder that could give something back, or one that may and why that cannot be said."""

    kind: Literal["idle", "oversized", "no-advice"]
    name: str
    namespace: str | None
    model: str
    cards_held: float
    idle_seconds: float | None = None
    peak_memory_bytes: float | None = None
    memory_allocated_bytes: float | None = None
    peak_utilization_ratio: float | None = None
    compute_allocated_ratio: float | None = None
    card_hours: float | None = None
    cost: float | None = None
    request: str | None = None
    reason: str | None = None


class Waste(Struct, frozen=True, kw_only=True):
    period: Period
    findings: Sequence[Finding]
    coverage: Coverage
    currency: str | None
    unpriced: Sequence[str]
    unused_prices: Sequence[str]
