"""Turn a source's settings Struct into flags, variables and config keys, and back."""

import re
from collections.abc import Mapping, MutableMapping, Sequence
from datetime import timedelta
from os import PathLike, fspath
from pathlib import PurePath
from typing import Any, Protocol

import msgspec
from msgspec import Struct, inspect
from msgspec.structs import asdict, fields, replace

from gpucollect._plugins.specs import SourceSpec
from gpucollect._text import describe, unknown_name

_LISTS = (inspect.ListType, inspect.VarTupleType, inspect.SetType, inspect.FrozenSetType)
_BOOLEANS = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(
    ("0", "false", "no", "off"), False
)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "": 1}
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"
_DURATION = re.compile(rf"{_NUMBER}|(?:{_NUMBER}(?:ms|s|m|h))+")
_LONGEST_DURATION = 365 * 86400


class Context(Struct, frozen=True, kw_only=True):
    """What the collector knows. A settings field of the same name is filled in, and has no flag."""

    node_name: str | None = None
    vendor_resources: Mapping[str, str] = {}
    worker_notes: MutableMapping[str, Any] | None = None
    whole_cluster: bool = False
    declared_metrics: tuple[str, ...] = ()


def context_for(specs: Sequence[SourceSpec], node: str | None, *, cluster: bool = False) -> Context:
    taught = {name: spec.vendor or spec.name for spec in specs for name in spec.resources}
    declared = tuple(metric.name for spec in specs for metric in spec.metrics)
    return Context(
        node_name=node, vendor_resources=taught, whole_cluster=cluster, declared_metrics=declared
    )


def relayed_metrics(spec: SourceSpec, context: Context) -> tuple[str, ...]:
    """A source that asks for the other sources' metric names may pass their samples on."""
    asks = spec.settings is not None and "declared_metrics" in spec.settings.__struct_fields__
    return context.declared_metrics if asks else ()


class Configurable(Protocol):
    """A source, or a plugin that has settings of its own."""

    @property
    def name(self) -> str: ...

    @property
    def settings(self) -> type[Struct] | None: ...


def parse_seconds(value: object) -> float:
    """A duration given as `5`, `0.5`, `500ms`, `5s` or `2m30s`."""
    text = str(value).strip()
    if not _DURATION.fullmatch(text):
        raise ValueError(f"{value!r} is not a duration such as 5, 5s, 500ms or 2m")
    parts = re.findall(rf"({_NUMBER})([a-z]*)", text)
    seconds = float(sum(float(number) * _SECONDS[unit] for number, unit in parts))
    if seconds > _LONGEST_DURATION:
        raise ValueError(f"{value!r} is longer than a year")
    return seconds


class Setting(Struct, frozen=True, kw_only=True):
    """One field of a source's settings."""

    source: str
    name: str
    annotation: Any
    shape: inspect.Type
    help: str
    required: bool

    @property
    def flag(self) -> str:
        return f"--{self.source}.{self.name.replace('_', '-')}"

    @property
    def variable(self) -> str:
        return f"GPUCOLLECT_{self.source}_{self.name}".upper().replace("-", "_")

    @property
    def is_switch(self) -> bool:
        return isinstance(self.shape, inspect.BoolType)

    @property
    def is_list(self) -> bool:
        return isinstance(self.shape, _LISTS)

    @property
    def choices(self) -> list[str]:
        if isinstance(self.shape, inspect.LiteralType):
            return [str(value) for value in self.shape.values]
        return ["true", "false"] if self.is_switch else []

    def convert(self, value: object) -> object:
        try:
            return msgspec.convert(
                self._prepared(value), self.annotation, strict=False, dec_hook=_as_path
            )
        except ValueError as error:
            problem = f"{value!r} is not {' or '.join(self.choices)}" if self.choices else error
            raise ValueError(f"{self.flag.removeprefix('--')}: {problem}") from None

    def _prepared(self, value: object) -> object:
        if self.is_list and value is not None:
            items = value if isinstance(value, list | tuple | set | frozenset) else [value]
            return [_plain(item) for item in items]
        if self.is_switch and isinstance(value, str):
            return _BOOLEANS.get(value.strip().lower(), value)
        if isinstance(self.shape, inspect.TimeDeltaType) and isinstance(value, str | int | float):
            return timedelta(seconds=parse_seconds(value))
        return _plain(value)


def _as_path(kind: type, value: Any) -> PurePath:
    if not issubclass(kind, PurePath):
        raise TypeError(f"a {kind.__name__} cannot be given as text")
    return kind(value)


def _plain(value: object) -> object:
    return fspath(value) if isinstance(value, PathLike) else value


def settings_of(spec: Configurable) -> dict[str, Setting]:
    """The settings that a user can give this source, by field name."""
    found = {}
    for field in fields(spec.settings) if spec.settings else ():
        if field.name not in Context.__struct_fields__:
            shape, description = _unwrap(inspect.type_info(field.type))
            found[field.name] = Setting(
                source=spec.name,
                name=field.name,
                annotation=field.type,
                shape=shape,
                help=description,
                required=field.required,
            )
    return found


def _unwrap(shape: inspect.Type) -> tuple[inspect.Type, str]:
    """The type under any `Annotated[...]` and `| None`, and the description met on the way."""
    if isinstance(shape, inspect.Metadata):
        return _unwrap(shape.type)[0], (shape.extra_json_schema or {}).get("description", "")
    if isinstance(shape, inspect.UnionType):
        return _unwrap(next(t for t in shape.types if not isinstance(t, inspect.NoneType)))
    return shape, ""


def build_settings(spec: Configurable, given: object, context: Context) -> Struct | None:
    """What to pass to `open`, from a mapping or a ready Struct. Mistakes raise `ValueError`."""
    wanted = spec.settings.__struct_fields__ if spec.settings else ()
    automatic = {name: value for name, value in asdict(context).items() if name in wanted}
    if spec.settings is not None and isinstance(given, spec.settings):
        return replace(given, **automatic)
    if not isinstance(given, Mapping):
        raise ValueError(f"the settings of {spec.name} must be a table of names and values")

    known = settings_of(spec)
    values: dict[str, object] = dict(automatic)
    for key, value in given.items():
        setting = known.get(str(key).replace("-", "_"))
        if setting is None:
            raise ValueError(unknown_name(f"{spec.name} setting", str(key), known))
        values[setting.name] = setting.convert(value)
    if missing := [s.flag for s in known.values() if s.required and s.name not in values]:
        raise MissingSettings(f"needs {' and '.join(missing)}")
    try:
        return spec.settings(**values) if spec.settings else None
    except (Exception, SystemExit) as error:
        if given and isinstance(error, TypeError | ValueError):
            raise ValueError(f"{spec.name}: {error}") from None
        raise BrokenSettings(f"its settings class failed: {describe(error)}") from None


class MissingSettings(ValueError):
    """A setting that has no default was not given, so the source cannot start."""


class BrokenSettings(RuntimeError):
    """The plugin's own code failed, through no mistake of the user's."""
