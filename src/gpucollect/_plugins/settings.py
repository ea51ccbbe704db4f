"""Turn a settings Struct into flags, variables and config keys, and back."""

import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from os import PathLike, fspath
from pathlib import PurePath
from typing import Any, Protocol

import msgspec
from msgspec import Struct, inspect
from msgspec.structs import fields, replace

from gpucollect._plugins.specs import Context, SourceSpec
from gpucollect._text import describe, unknown_name
from gpucollect._vendors.records import counted_by, vendors_from

_LISTS = (inspect.ListType, inspect.VarTupleType, inspect.SetType, inspect.FrozenSetType)
_BOOLEANS = dict.fromkeys(("1", "true", "yes", "on"), True)
_BOOLEANS |= dict.fromkeys(("0", "false", "no", "off"), False)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "": 1}
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"
_DURATION = re.compile(rf"{_NUMBER}|(?:{_NUMBER}(?:ms|s|m|h))+")
_LONGEST_DURATION = 365 * 86400


def context_for(
    specs: Sequence[SourceSpec],
    node: str | None,
    *,
    cluster: bool = False,
    procfs: str | PathLike[str] = Context().procfs,
) -> Context:
    vendors = [vendor for spec in specs for vendor in spec.vendors]
    vendors += vendors_from({name: s.vendor or s.name for s in specs for name in s.resources})
    declared = tuple(metric.name for spec in specs for metric in spec.metrics)
    return Context(
        node_name=node,
        whole_cluster=cluster,
        vendors=tuple(vendors),
        declared_metrics=declared,
        procfs=fspath(procfs),
    )


def by_field_name(context: Context) -> dict[str, object]:
    """The older way to get the context: a settings field with one of these names is filled in."""
    names = "node_name", "whole_cluster", "declared_metrics", "worker_notes"
    owners = {name: vendor.name for vendor in context.vendors for name in counted_by(vendor)}
    return {name: getattr(context, name) for name in names} | {"vendor_resources": owners}


def _filled_in(spec: "Configurable", context: Context) -> dict[str, object]:
    named = by_field_name(context)
    return {
        field.name: named.get(field.name, context)
        for field in (fields(spec.settings) if spec.settings else ())
        if (spec.name and field.name in named) or field.type in (Context, Context | None)
    }


def is_relay(spec: SourceSpec) -> bool:
    """Whether it may pass on the samples of other sources' metrics."""
    return spec.role == "relay" or "declared_metrics" in _filled_in(spec, Context())


class Configurable(Protocol):
    """A source, a plugin that has settings of its own, or a group of the core's options."""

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
    """One field of a settings Struct. `source` is empty for the options that have no prefix."""

    source: str
    name: str
    annotation: Any
    shape: inspect.Type
    help: str
    metavar: str
    required: bool

    @property
    def flag(self) -> str:
        return "--" + f"{self.source}.{self.name.replace('_', '-')}".removeprefix(".")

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
    """The settings that a user can give, by field name."""
    found, automatic = {}, _filled_in(spec, Context())
    for field in fields(spec.settings) if spec.settings else ():
        if field.name not in automatic:
            shape, notes = _unwrap(inspect.type_info(field.type))
            found[field.name] = Setting(
                source=spec.name,
                name=field.name,
                annotation=field.type,
                shape=shape,
                help=notes.get("description", ""),
                metavar=notes.get("title", ""),
                required=field.required,
            )
    return found


def _unwrap(shape: inspect.Type) -> tuple[inspect.Type, Mapping[str, str]]:
    """The type under any `Annotated[...]` and `| None`, and the `Meta` texts met on the way."""
    if isinstance(shape, inspect.Metadata):
        return _unwrap(shape.type)[0], shape.extra_json_schema or {}
    if isinstance(shape, inspect.UnionType):
        return _unwrap(next(t for t in shape.types if not isinstance(t, inspect.NoneType)))
    return shape, {}


def build_settings(spec: Configurable, given: object, context: Context) -> Any:
    """What to pass to `open`, from a mapping or a ready Struct. Mistakes raise `ValueError`."""
    automatic = _filled_in(spec, context)
    if spec.settings is not None and isinstance(given, spec.settings):
        return replace(given, **automatic)
    if not isinstance(given, Mapping):
        raise ValueError(f"the settings of {spec.name} must be a table of names and values")

    known = settings_of(spec)
    values: dict[str, object] = dict(automatic)
    for key, value in given.items():
        setting = known.get(str(key).replace("-", "_"))
        if setting is None:
            kind = "key" if spec.name in ("", "web", "path") else "setting"
            names = (name.replace("_", "-") for name in known)
            raise ValueError(unknown_name(f"{spec.name} {kind}".strip(), str(key), names))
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
