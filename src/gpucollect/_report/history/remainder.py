"""Place an hour's unheld and unknown time where its tenants leave room for it.

A row knows only its first and last moment. A card that was free before and after a job has one
unheld row around it, and a period that cuts the hour would get that time on top of the job's.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from gpucollect._model.lines import Line


def with_remainders_placed(lines: Iterable[Line]) -> Iterator[Line]:
    """`lines` are those of one hour."""
    cards: dict[tuple[str, str], list[Line]] = defaultdict(list)
    for line in lines:
        cards[line.subject.node, line.subject.device_id].append(line)
    for own in cards.values():
        tenants = [line for line in own if line.subject.kind == "tenant"]
        yield from tenants
        for line in own:
            if line.subject.kind != "tenant":
                yield from _around(line, tenants)


def _around(line: Line, tenants: Sequence[Line]) -> list[Line]:
    inside = {t for one in tenants for t in (one.start, one.end) if line.start < t < line.end}
    if not inside:
        return [line]
    rooms = {}
    for start, end in pairwise([line.start, *sorted(inside), line.end]):
        taken = sum(part.held for one in tenants if (part := one.between(start, end)))
        if taken < end - start:
            rooms[start, end] = end - start - taken
    whole = sum(rooms.values())
    return [line.scaled(*span, room / whole) for span, room in rooms.items()] or [line]
