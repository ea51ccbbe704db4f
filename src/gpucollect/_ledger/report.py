"""What the runtime hands the ledger."""

from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from gpucollect._model.records import Allocation, Device, Metric, Reading, Usage

Estimate = Callable[[Device, Sequence[Allocation]], Iterable[Usage]]


class Report(Struct, frozen=True, kw_only=True):
    """One source's validated reading, with what the ledger needs of its spec."""

    name: str
    reading: Reading
    active: bool = True
    duration_seconds: float = 0.0
    rejected: tuple[str, ...] = ()
    vendor: str | None = None
    estimate: Estimate | None = None
    metrics: tuple[Metric, ...] = ()
    second_hand: bool = False
    is_scheduler: bool = False
    restarts: int | None = None
