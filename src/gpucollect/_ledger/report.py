"""What the runtime hands the ledger."""

from msgspec import Struct

from gpucollect._model.records import Reading
from gpucollect._plugins.specs import SourceSpec


class Report(Struct, frozen=True, kw_only=True):
    """One source's validated reading."""

    spec: SourceSpec
    reading: Reading
    active: bool = True
    duration_seconds: float = 0.0
    rejected: tuple[str, ...] = ()
    restarts: int | None = None
