"""A schema as a table: each row names a family, its subjects, and how a subject gives a value."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

from gpucollect import Metric, Sample, Schema, Snapshot
from gpucollect_compat._cards import CardFigures, cards_of

MIB = 1 << 20

Labels = dict[str, str]
Found = Iterator[tuple[Labels, Any]]
Subjects = Callable[[CardFigures], Found]


class Family(NamedTuple):
    name: str
    help: str
    subjects: Subjects
    value: Callable[[Any], float | None]
    """`None` gives no series."""
    type: Literal["gauge", "counter"] = "gauge"


def schema(name: str, table: Sequence[Family], *, needs_cluster: bool = False) -> Schema:
    metrics = tuple(Metric(name=row.name, help=row.help, type=row.type) for row in table)
    samples = partial(_samples, table)
    return Schema(name=name, metrics=metrics, samples=samples, needs_cluster=needs_cluster)


def _samples(table: Sequence[Family], snapshot: Snapshot) -> Iterator[Sample]:
    kinds = {row.subjects for row in table}
    for card in cards_of(snapshot):
        subjects = {kind: list(kind(card)) for kind in kinds}
        for row in table:
            for labels, subject in subjects[row.subjects]:
                if (value := row.value(subject)) is not None:
                    yield Sample(name=row.name, value=value, labels=labels)


def times(value: float | None, factor: float) -> float | None:
    """Without the noise that float arithmetic leaves."""
    return None if value is None else round(value * factor, 9)


def over(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


def text(value: object) -> str:
    return "" if value is None else str(value)
