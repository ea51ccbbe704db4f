"""The cards that a node offers HAMi's scheduler."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from gpucollect._io.limits import check_annotation
from gpucollect._kube.objects import Node
from gpucollect._kube.quantity import parse_quantity
from gpucollect._kube.scheduler.hami.vendors import (
    KINDS,
    VOLCANO,
    Derived,
    Kind,
    Taught,
    kind_of_register,
    with_taught,
)

_MOST_DERIVED_CARDS = 256
_CSV_FIELDS = {
    5: ("id", "count", "devmem", "type", "health"),
    6: ("id", "count", "devmem", "devcore", "type", "health"),
    7: ("id", "count", "devmem", "devcore", "type", "numa", "health"),
    8: ("id", "count", "devmem", "devcore", "type", "numa", "health", "index"),
    9: ("id", "count", "devmem", "devcore", "type", "numa", "health", "index", "mode"),
}
_VOLCANO_FIELDS = ("id", "count", "devmem", "type", "health", "mode")
_METAX_FIELDS = {
    "uuid": "id",
    "model": "type",
    "totalDevCount": "count",
    "totalVRam": "devmem",
    "totalCompute": "devcore",
    "healthy": "health",
}
_DRS_PROFILE = re.compile(r"\d+g\.(\d{1,6})gb")


class Card(Struct, frozen=True, kw_only=True):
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


class _DrsDevice(Struct):
    index: int
    capacity: int = 0


class _DrsCapacity(Struct):
    devices: list[_DrsDevice]
    profiles: dict[str, Any]


def registered_cards(node: Node, taught: Taught, warnings: list[str]) -> list[tuple[Kind, Card]]:
    """A register or an entry that cannot be read adds a warning and costs only itself."""
    found: dict[str, tuple[Kind, Card]] = {}
    # In reverse order hami.io comes before 4pd.io, whose keys linger after an upgrade.
    for key, value in sorted(node.metadata.annotations.items(), reverse=True):
        kind = kind_of_register(key)
        kind = kind and with_taught(kind, taught)
        if kind is None or any(kind == other for other, _ in found.values()):
            continue
        problems: list[str] = []
        for card in _cards(value, kind, node.metadata.name, problems):
            found.setdefault(card.id, (kind, card))
        warnings += (f"node {node.metadata.name}: {key}: {problem}" for problem in problems)
    for kind in KINDS:
        # A vendor that registers its cards by name offers the same ones by count too.
        if kind.derived and all(other.vendor != kind.vendor for other, _ in found.values()):
            try:
                found |= {card.id: (kind, card) for card in _derived(node, kind.derived)}
            except ValueError as error:
                warnings.append(f"node {node.metadata.name}: {kind.derived.resource}: {error}")
    return list(found.values())


def _cards(value: object, kind: Kind, node: str, problems: list[str]) -> Iterator[Card]:
    try:
        entries = _entries(check_annotation(value).strip(), node)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        problems.append(str(error))
        return
    for number, entry in enumerate(entries, 1):
        try:
            fields = _csv_fields(entry, kind) if isinstance(entry, str) else _json_fields(entry)
            card = msgspec.convert(fields, Card, strict=False)
            if not card.id or min(card.devmem, card.devcore, card.count, card.index or 0) < 0:
                raise ValueError("it has no ID or a negative figure")
            yield card
        except ValueError as error:
            problems.append(f"card {number} is skipped: {error}")


def _entries(text: str, node: str) -> list[Any]:
    if text.startswith("["):
        return msgspec.json.decode(text, type=list[Any])
    if text.startswith("{"):
        return _drs_entries(msgspec.json.decode(text, type=_DrsCapacity, strict=False), node)
    return [] if text == "null" else [piece for piece in text.split(":") if piece.strip()]


def _csv_fields(entry: str, kind: Kind) -> dict[str, Any]:
    values = [value.strip() for value in entry.split(",")]
    if kind.word == VOLCANO and len(values) == len(_VOLCANO_FIELDS):
        return {"index": None, **dict(zip(_VOLCANO_FIELDS, values, strict=True))}
    if len(values) not in _CSV_FIELDS:
        raise ValueError(f"it has {len(values)} fields, not 5 to 9")
    return {"index": None, **dict(zip(_CSV_FIELDS[len(values)], values, strict=True))}


def _json_fields(entry: object) -> dict[str, Any]:
    if not isinstance(entry, dict):
        raise ValueError("it is not an object")
    fields = {_METAX_FIELDS.get(k, str(k)): v for k, v in entry.items() if v is not None}
    return fields | {"index": None} if "uuid" in entry else fields


def _drs_entries(drs: _DrsCapacity, node: str) -> list[dict[str, Any]]:
    """Enflame lists slicing profiles, and HAMi takes the largest for the card's size."""
    sizes = [int(match[1]) for match in map(_DRS_PROFILE.fullmatch, drs.profiles) if match]
    return [
        {
            "id": f"{node}-enflame-drs-{device.index}",
            "index": device.index,
            "count": device.capacity,
            "devmem": max(sizes, default=0) * 1024,
            "devcore": 100,
            "health": True,
        }
        for device in drs.devices
    ]


def _derived(node: Node, rule: Derived) -> list[Card]:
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
        Card(id=f"{prefix}-{n}", index=n, devmem=mib, devcore=cores, health=None)
        for n in range(count)
    ]
