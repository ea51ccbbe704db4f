"""Keep one account of each thing that ails a device."""

from collections.abc import Iterable

from msgspec.structs import replace

from gpucollect._model.records import Condition
from gpucollect._text import one_line

_GRAVEST_FIRST = ("critical", "warning", "info")


def distinct(conditions: Iterable[Condition]) -> tuple[Condition, ...]:
    """One for each code and partition, the gravest first. Of equals, the first that has words.

    Two accounts of one event are not two events, so their counts do not add up.
    """
    kept: dict[tuple[str, str | None], Condition] = {}
    for one in sorted(conditions, key=lambda one: (_gravity(one), not one.message)):
        safe = replace(one, message=one_line(one.message), fix=one_line(one.fix))
        kept.setdefault((one.code, one.partition), safe)
    return tuple(sorted(kept.values(), key=lambda c: (_gravity(c), c.code, c.partition or "")))


def _gravity(condition: Condition) -> int:
    return _GRAVEST_FIRST.index(condition.severity)
