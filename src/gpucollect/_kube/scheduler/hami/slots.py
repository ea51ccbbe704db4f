"""Parse a pod's allocation annotation, and find the container that owns each slot."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import NamedTuple

from gpucollect._kube.containers import all_containers, resources_of
from gpucollect._kube.objects import Container, Pod
from gpucollect._vendors.entry import HamiType

_AMOUNT = re.compile(r"\+?[0-9]{1,10}")
_INT32_MAX = 2**31 - 1


class Share(NamedTuple):
    card: str
    memory: int
    cores: int


def parse_slots(value: str) -> list[list[Share]]:
    """`;` ends a container's slot and `:` ends an entry. A bad entry is a `ValueError`."""
    slots = [
        [_entry(piece) for piece in slot.split(":") if "," in piece]
        for slot in value.strip().removesuffix(";").split(";")
    ]
    if not any(slots) and value.strip(";: \r\n"):
        raise ValueError("it has no entry of the form ID,type,memory,cores")
    return slots


def _entry(piece: str) -> Share:
    fields = [field.strip() for field in piece.split(",")]
    if len(fields) < 4:
        raise ValueError(f"{piece[:80]!r} has fewer than 4 fields")
    for amount in fields[2:4]:
        if not _AMOUNT.fullmatch(amount) or int(amount) > _INT32_MAX:
            raise ValueError(f"{amount[:80]!r} is not an amount of memory or cores")
    # HAMi 2.5 to 2.9 write a MIG instance as the card's ID plus [template-slot].
    return Share(fields[0].partition("[")[0], int(fields[2]), int(fields[3]))


def assign(
    slots: list[list[Share]], pod: Pod, kind: HamiType
) -> list[tuple[Container | None, Share]]:
    """Each real entry with its container, or with `None` where that cannot be told.

    Releases differ in which containers get a slot, and pods carry no version. Only the order is
    the same in all of them, so the nth filled slot goes to the nth container that asks.
    """
    real = [[entry for entry in slot if entry.card] for slot in slots]
    filled = [slot for slot in real if slot]
    owners = _by_rank(len(filled), pod, kind)
    # Placeholder entries mark the releases whose positions are wrong.
    if owners is None and real == slots:
        owners = _by_position(real, pod)
    unnamed: list[Container | None] = [None] * len(filled)
    pairs = zip(owners or unnamed, filled, strict=True)
    return [(owner, entry) for owner, slot in pairs for entry in slot]


def _by_rank(count: int, pod: Pod, kind: HamiType) -> list[Container] | None:
    domains = {name.partition("/")[0] for name in kind.resources}
    tests: tuple[Callable[[str], bool], ...] = (
        lambda name: any(fnmatchcase(name, pattern) for pattern in kind.resources),
        # The count resource may be renamed or implied while the memory resource is not.
        lambda name: name.partition("/")[0] in domains,
    )
    for is_ours in tests:
        for containers in (all_containers(pod), pod.spec.containers):
            asking = [c for c in containers if any(map(is_ours, resources_of(c)))]
            if len(asking) == count:
                return asking
    return None


def _by_position(slots: list[list[Share]], pod: Pod) -> list[Container] | None:
    layouts = (all_containers(pod), pod.spec.containers)
    containers = next((layout for layout in layouts if len(layout) == len(slots)), None)
    return containers and [c for c, slot in zip(containers, slots, strict=True) if slot]
