"""The cards that a node offers HAMi's scheduler."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gpucollect._io.limits import check_annotation
from gpucollect._kube.containers import non_zero
from gpucollect._kube.objects import Node
from gpucollect._model.quantity import parse_quantity
from gpucollect._vendors.entry import Derived, HamiType
from gpucollect._vendors.table import CORDON_KEY, VendorTable

_CORDONED = "cordoned by HAMi"
_MOST_DERIVED_CARDS = 256
_CSV_FIELDS = {
    5: ("id", "count", "devmem", "type", "health"),
    6: ("id", "count", "devmem", "devcore", "type", "health"),
    7: ("id", "count", "devmem", "devcore", "type", "numa", "health"),
    8: ("id", "count", "devmem", "devcore", "type", "numa", "health", "index"),
    9: ("id", "count", "devmem", "devcore", "type", "numa", "health", "index", "mode"),
}
_VOLCANO_FIELDS = ("id", "count", "devmem", "type", "health", "mode")


class RegisteredCard(Struct, frozen=True, kw_only=True):
    """HAMi's JSON leaves out zero values, so a card without `health` is unhealthy."""

    id: str
    index: int | None = 0
    count: int = 0
    devmem: int = 0
    """MiB that may be handed out, which scaling can put above the physical size."""
    devcore: int = 0
    type: str = ""
    numa: int = 0
    mode: str = ""
    health: bool | None = False
    closed: str | None = None
    """Why the scheduler hands out no more of it. The node tells this, and not the register."""


def registered_cards(
    node: Node, vendors: VendorTable, warnings: list[str]
) -> list[tuple[HamiType, RegisteredCard]]:
    """A register or an entry that cannot be read adds a warning and costs only itself."""
    found: dict[str, tuple[HamiType, RegisteredCard]] = {}
    # In reverse order hami.io comes before 4pd.io, whose keys linger after an upgrade.
    for key, value in sorted(node.metadata.annotations.items(), reverse=True):
        kind = vendors.type_of_register(key)
        if kind is None or any(kind == other for other, _ in found.values()):
            continue
        problems: list[str] = []
        for card in _cards(value, kind, node.metadata.name, problems):
            found.setdefault(card.id, (kind, card))
        warnings += (f"node {node.metadata.name}: {key}: {problem}" for problem in problems)
    for kind in vendors.derived_types:
        # A vendor that registers its cards by name offers the same ones by count too.
        if kind.derived and all(other.vendor != kind.vendor for other, _ in found.values()):
            try:
                found |= {card.id: (kind, card) for card in _derived(node, kind.derived)}
            except ValueError as error:
                warnings.append(f"node {node.metadata.name}: {kind.derived.resource}: {error}")
    closures = {kind: _closure(node, kind, vendors) for kind, _ in found.values()}
    cordoned = set(map(str.strip, str(node.metadata.annotations.get(CORDON_KEY, "")).split(",")))
    return [
        (kind, replace(card, closed=closures[kind] or (_CORDONED if is_cordoned else None)))
        for kind, card in found.values()
        for is_cordoned in [kind.cordons and card.id in cordoned]
    ]


def _closure(node: Node, kind: HamiType, vendors: VendorTable) -> str | None:
    """A register outlives the device plugin that wrote it, whose resource then falls to 0."""
    if not node.status.allocatable:
        return None
    # The resource may have been renamed, to anything that is not known to be something else.
    offered = vendors.held_through(non_zero(node.status.allocatable)).values()
    is_alive = any(one.allocation.vendor in (None, kind.vendor) for one in offered)
    return None if is_alive else "without its device plugin"


def _cards(
    value: object, kind: HamiType, node: str, problems: list[str]
) -> Iterator[RegisteredCard]:
    try:
        entries = _entries(check_annotation(value).strip(), kind, node)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        problems.append(str(error))
        return
    for number, entry in enumerate(entries, 1):
        try:
            fields = _csv_fields(entry, kind) if isinstance(entry, str) else _json_fields(entry)
            card = msgspec.convert(fields, RegisteredCard, strict=False)
            if not card.id or min(card.devmem, card.devcore, card.count, card.index or 0) < 0:
                raise ValueError("it has no ID or a negative figure")
            yield card
        except ValueError as error:
            problems.append(f"card {number} is skipped: {error}")


def _entries(text: str, kind: HamiType, node: str) -> list[Any]:
    if text.startswith(("[", "{")):
        read = kind.read_register
        return read(text, node) if read else msgspec.json.decode(text, type=list[Any])
    return [] if text == "null" else [piece for piece in text.split(":") if piece.strip()]


def _csv_fields(entry: str, kind: HamiType) -> dict[str, Any]:
    values = [value.strip() for value in entry.split(",")]
    if kind.word == "volcano" and len(values) == len(_VOLCANO_FIELDS):
        return {"index": None, **dict(zip(_VOLCANO_FIELDS, values, strict=True))}
    if len(values) not in _CSV_FIELDS:
        raise ValueError(f"it has {len(values)} fields, not 5 to 9")
    return {"index": None, **dict(zip(_CSV_FIELDS[len(values)], values, strict=True))}


def _json_fields(entry: object) -> dict[str, Any]:
    if not isinstance(entry, dict):
        raise ValueError("it is not an object")
    return {name: value for name, value in entry.items() if value is not None or name == "index"}


def _derived(node: Node, rule: Derived) -> list[RegisteredCard]:
    capacity = node.status.capacity
    count = int(parse_quantity(capacity.get(rule.resource, 0))) // rule.units_per_card
    if count <= 0:
        return []
    if count > _MOST_DERIVED_CARDS:
        raise ValueError(f"it would mean over {_MOST_DERIVED_CARDS} cards")
    mib = rule.mib
    if rule.memory_resource:
        mib = int(parse_quantity(capacity.get(rule.memory_resource, 0))) * rule.mib // count
    prefix = f"{node.metadata.name}-{rule.id_word}"
    cores = rule.units_per_card if rule.units_per_card > 1 else 100
    return [
        RegisteredCard(id=f"{prefix}-{n}", index=n, devmem=mib, devcore=cores, health=None)
        for n in range(count)
    ]
