"""Refuse a declaration that would break a flag or a scrape, before anything runs."""

import re
from collections.abc import Iterable, Sequence

from msgspec import Struct

from gpucollect._model import Metric
from gpucollect._plugins.settings import settings_of
from gpucollect._plugins.specs import Schema, SourceSpec

_NAME = re.compile(r"[a-zA-Z][a-zA-Z0-9_-]*")
_METRIC_NAME = re.compile(r"[a-zA-Z_:][a-zA-Z0-9_:]*")
# These start the core's own flags, config keys and metric names.
_RESERVED_SOURCES = {"web", "path", "timeout", "source", "disable", "schema"}
_RESERVED_METRICS = re.compile(r"gpucollect_(device|partition|container|source|exporter)_")


def check_sources(specs: Sequence[SourceSpec]) -> None:
    """Raise `ValueError` unless each spec is sound and they can all run together."""
    for spec in specs:
        _check_source(spec)
    _refuse_repeats("source", (spec.name for spec in specs))
    _refuse_repeats("metric", (metric.name for spec in specs for metric in spec.metrics))


def check_schema(schema: Schema) -> None:
    if not isinstance(schema, Schema):
        raise ValueError(f"expected a Schema, got {type(schema).__name__}")
    _check_name("schema", schema.name)
    for metric in schema.metrics:
        _check_metric(metric)
    _refuse_repeats("metric", (metric.name for metric in schema.metrics))


def check_schemas_together(schemas: Sequence[Schema]) -> None:
    _refuse_repeats("metric", (metric.name for schema in schemas for metric in schema.metrics))


def _check_source(spec: SourceSpec) -> None:
    if not isinstance(spec, SourceSpec):
        raise ValueError(f"expected a SourceSpec, got {type(spec).__name__}")
    _check_name("source", spec.name)
    if spec.name in _RESERVED_SOURCES:
        raise ValueError(f"the source name {spec.name!r} is reserved")
    if not (spec.settings is None or Struct in getattr(spec.settings, "__mro__", ())):
        raise ValueError(f"the settings of source {spec.name!r} must be a msgspec Struct class")
    settings_of(spec)
    prefix = f"gpucollect_{spec.vendor or spec.name}_".replace("-", "_")
    for metric in spec.metrics:
        _check_metric(metric)
        if _RESERVED_METRICS.match(metric.name):
            raise ValueError(f"metric {metric.name!r} is among the core's names")
        if not metric.name.startswith(prefix):
            raise ValueError(f"metric {metric.name!r} must start with {prefix!r}")


def _check_name(kind: str, name: str) -> None:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise ValueError(f"the {kind} name {name!r} must be a letter, then letters, digits, - or _")


def _check_metric(metric: Metric) -> None:
    if not isinstance(metric, Metric):
        raise ValueError(f"expected a Metric, got {type(metric).__name__}")
    if not _METRIC_NAME.fullmatch(metric.name):
        raise ValueError(f"{metric.name!r} is not a legal metric name")
    if metric.type not in ("gauge", "counter") or not isinstance(metric.help, str):
        raise ValueError(f"metric {metric.name!r} needs a help text and the type gauge or counter")
    if metric.type == "counter" and not metric.name.endswith("_total"):
        raise ValueError(f"counter {metric.name!r} must end in '_total'")
    if metric.unit and not metric.name.removesuffix("_total").endswith(f"_{metric.unit}"):
        raise ValueError(f"metric {metric.name!r} must end in its unit, '_{metric.unit}'")


def _refuse_repeats(kind: str, names: Iterable[str]) -> None:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise ValueError(f"the {kind} name {name!r} is already taken")
        seen.add(name)
