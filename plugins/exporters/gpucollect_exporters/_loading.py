"""Read a mapping file, and name the key of any mistake in it."""

import json
import tomllib
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

import msgspec
from msgspec import Struct
from msgspec.structs import FieldInfo, fields, replace

from gpucollect_exporters._mapping import (
    FORMAT_VERSION,
    OF_PARTITIONS,
    QUANTITIES,
    ConditionRule,
    Labels,
    Mapping,
    Rule,
)

Table = TypeVar("Table", bound=Struct)

_LARGEST_FILE = 4 << 20
_EXAMPLES = {
    "metric": "a metric's name such as gpu_busy, with any label filter in `where`",
    "where": 'a table of labels and quoted values, such as { type = "vram" }',
    "merge": "sum, mean, max or min",
    "no-reading": "a list of numbers or [lowest, highest] pairs",
    "renamed": 'a table of lines such as bytes.OLD_NAME = "NEW_NAME"',
    "code": "letters, digits and dashes, such as overheated or fault-{value}",
    "kind": "state, count or event",
    "severity": "info, warning or critical",
    "values": "a list of numbers or [lowest, highest] pairs",
    "resources": 'a list such as ["example.com/gpu"]',
}
_TEMPLATE_EXAMPLE = 'a label\'s name, or text with labels in braces such as "{hostname}-{gpu}"'


def read_mapping(file: Path) -> Mapping:
    try:
        with file.open("rb") as stream:
            data = stream.read(_LARGEST_FILE + 1)
        if len(data) > _LARGEST_FILE:
            raise ValueError(f"it is over {_LARGEST_FILE >> 20} MiB")
        return _mapping(tomllib.loads(data.decode(json.detect_encoding(data))), file.stem)
    except OSError as error:
        raise ValueError(f"{file}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file}: {error}") from None


def _mapping(document: dict[str, Any], default_vendor: str) -> Mapping:
    version = document.get("version", FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise ValueError(f"version: this gpucollect reads {FORMAT_VERSION}, not {version!r}")
    own_keys = {field.encode_name for field in fields(Mapping)} - {"rules"}
    table = _with_known_keys(document, own_keys | QUANTITIES.keys(), "")
    rules = {key: _rules(key, table.pop(key)) for key in QUANTITIES if key in table}
    ailments = _tables("conditions", table.pop("conditions", []))
    conditions = tuple(_convert(one, ConditionRule, path) for one, path in ailments)
    labels = _convert(table.pop("labels", {}), Labels, "labels.")
    mapping = _convert({"vendor": default_vendor, "labels": labels} | table, Mapping, "")
    if not any(rules.values()):
        raise ValueError("it maps no figure; add a table such as [utilization]")
    if rules.keys() & OF_PARTITIONS.keys() and not labels.partition:
        raise ValueError("labels.partition: it is missing, and the partition-* tables need it")
    return _with_new_names(replace(mapping, rules=rules, conditions=conditions))


def _with_new_names(mapping: Mapping) -> Mapping:
    rules = {key: tuple(_and_copies(key, mapping)) for key in mapping.rules}
    read = {(rule.unit, name) for own in rules.values() for rule in own for name in rule.names}
    for unit, names in mapping.renamed.items():
        for old, new in names.items():
            if (unit, new) not in read:
                cause = f"no figure that can be in {unit} has a table with all its metrics renamed"
                raise ValueError(f"renamed.{unit}.{old}: {cause}")
    return replace(mapping, rules=rules)


def _and_copies(key: str, mapping: Mapping) -> Iterator[Rule]:
    """A figure's rules, each followed by its copy under the new names. No copy mixes units."""
    for rule in mapping.rules[key]:
        yield rule
        for unit, new in mapping.renamed.items():
            if unit in QUANTITIES[key].units and new.keys() >= set(rule.names):
                lists = {
                    field: tuple(new[name] for name in getattr(rule, field))
                    for field in ("metric", "plus", "plus_if_present", "minus")
                }
                yield replace(rule, **lists, divide_by=new.get(rule.divide_by or ""), unit=unit)


def _rules(key: str, given: object) -> tuple[Rule, ...]:
    return tuple(_rule(key, table, path) for table, path in _tables(key, given))


def _tables(key: str, given: object) -> list[tuple[object, str]]:
    """One table or several, each with its path for messages."""
    if isinstance(given, list):
        return [(table, f"{key}[{n}].") for n, table in enumerate(given, 1)]
    return [(given, f"{key}.")]


def _rule(key: str, table: object, path: str) -> Rule:
    units = list(QUANTITIES[key].units)
    if isinstance(table, dict) and len(units) == 1:
        table = {"unit": units[0]} | table
    rule = _convert(table, Rule, path)
    if rule.unit not in units:
        raise ValueError(f"{path}unit: {rule.unit!r} is not one of {', '.join(units)}")
    if rule.parts and not rule.merge:
        raise ValueError(f"{path}merge: it is missing; parts need sum, mean, max or min")
    if rule.merge and not rule.parts:
        raise ValueError(f"{path}parts: it is missing; name the labels that tell the parts apart")
    return rule


def _convert(given: object, kind: type[Table], path: str) -> Table:
    if not isinstance(given, dict):
        raise ValueError(f"{path.removesuffix('.')}: it must be a table")
    known = {field.encode_name: field for field in fields(kind)}
    table = _with_known_keys(given, known, path)
    for key, field in known.items():
        if field.required and key not in table:
            raise ValueError(f"{path}{key}: it is missing")
    return kind(**{known[key].name: _value(item, known[key], path) for key, item in table.items()})


def _value(given: object, field: FieldInfo, path: str) -> Any:
    """One value can stand for a list of one."""
    is_list = tuple in (get_origin(field.type), *map(get_origin, get_args(field.type)[:1]))
    try:
        listed = [given] if is_list and not isinstance(given, list) else given
        value = msgspec.convert(listed, field.type)
        marks = value if field.name in ("no_reading", "values") else ()
        if any(isinstance(mark, tuple) and mark[0] > mark[1] for mark in marks):
            raise msgspec.ValidationError
        return value
    except msgspec.ValidationError as error:
        key = field.encode_name
        example = _TEMPLATE_EXAMPLE if path == "labels." and key != "host" else _EXAMPLES.get(key)
        problem = f"it must be {example}" if example else str(error).partition(" - at ")[0]
        raise ValueError(f"{path}{key}: {given!r} is not valid: {problem}") from None


def _with_known_keys(table: dict[str, Any], known: Collection[str], path: str) -> dict[str, Any]:
    spelt = {key.replace("_", "-"): value for key, value in table.items()}
    for key in spelt:
        if key not in known:
            nearest = get_close_matches(key, known, n=1)
            hint = (
                f"did you mean {nearest[0]!r}?" if nearest else f"known: {', '.join(sorted(known))}"
            )
            raise ValueError(f"{path}{key}: unknown key; {hint}")
    return spelt
