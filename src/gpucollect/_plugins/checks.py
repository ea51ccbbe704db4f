"""Refuse a declaration that would break a flag or a scrape, before anything runs."""

import re
from collections.abc import Collection, Iterable, Sequence
from inspect import iscoroutinefunction
from typing import Any, get_args

from msgspec import Struct, convert
from msgspec.structs import replace

from gpucollect._model.records import Metric, Name
from gpucollect._plugins.settings import Configurable, settings_of
from gpucollect._plugins.specs import Output, OutputSpec, Schema, Source, SourceSpec
from gpucollect._vendors.described import Described
from gpucollect._vendors.records import Resource, Unit, Vendor

_NAME = re.compile(r"[a-zA-Z][a-zA-Z0-9_-]*")
_METRIC_NAME = re.compile(r"[a-zA-Z_:][a-zA-Z0-9_:]*")
_RESOURCE = re.compile(r"[a-z0-9.-]+/[a-zA-Z0-9*._-]+")
# These start the core's own flags, config keys and metric names.
RESERVED_NAMES = {"web", "path", "timeout", "source", "disable", "schema"}
_RESERVED_METRICS = re.compile(
    r"gpucollect_((device|partition|container|source|exporter)_|(pod_info|job_info|output_up)$)"
)


def check_sources(specs: Sequence[SourceSpec]) -> None:
    """Raise `ValueError` unless each spec is sound and they can all run together."""
    for spec in specs:
        _check_source(spec)
        for metric in spec.metrics:
            _check_own_metric(metric, spec)
    _refuse_repeats("source", (spec.name for spec in specs))
    _refuse_repeats("metric", (family_of(metric) for spec in specs for metric in spec.metrics))
    # `a-b` and `a_b` are two flags, but one variable.
    _refuse_repeats("variable", (s.variable for spec in specs for s in settings_of(spec).values()))


def without_bad_metrics(
    spec: SourceSpec, taken: Collection[str], problems: list[str]
) -> SourceSpec:
    """The spec less the metrics that are illegal, or of a family in `taken`."""
    _check_source(spec)
    kept: list[Metric] = []
    for metric in spec.metrics:
        try:
            _check_own_metric(metric, spec)
            _refuse_repeats("metric", (*taken, *map(family_of, kept), family_of(metric)))
        except ValueError as error:
            problems.append(f"{error}, so it is left out")
        else:
            kept.append(metric)
    return replace(spec, metrics=tuple(kept))


def family_of(metric: Metric) -> str:
    """A registry knows the counter `x_total` as `x`, so it clashes with a gauge `x`."""
    return metric.name.removesuffix("_total") if metric.type == "counter" else metric.name


def check_opened(source: Source) -> Source:
    if isinstance(source, type) or not callable(getattr(source, "read", None)):
        raise ValueError(f"open() must return an object that has read(), not {source!r}")
    return source


def check_opened_output(output: Output) -> Output:
    if not all(callable(getattr(output, name, None)) for name in ("send", "close")):
        raise ValueError(f"open() must return an object with send() and close(): {output}")
    if iscoroutinefunction(output.send):
        raise ValueError("send() must not be `async`, since nothing awaits it")
    return output


def check_schema(schema: Schema) -> None:
    _check_type(schema, Schema)
    _check_name("schema", schema.name)
    _check_list(f"the metrics of schema {schema.name!r}", schema.metrics)
    for metric in schema.metrics:
        _check_metric(metric)
    _refuse_repeats("metric", map(family_of, schema.metrics))


def check_output(spec: OutputSpec) -> None:
    _check_type(spec, OutputSpec)
    check_configurable("output", spec)


def check_schemas_together(schemas: Sequence[Schema]) -> None:
    owners: dict[str, str] = {}
    for schema in schemas:
        for name in map(family_of, schema.metrics):
            if name in owners:
                both = f"schemas {owners[name]!r} and {schema.name!r} cannot be served together"
                raise ValueError(f"the metric name {name!r} is already taken: {both}")
            owners[name] = schema.name


def _check_source(spec: SourceSpec) -> None:
    _check_type(spec, SourceSpec)
    check_configurable("source", spec)
    if not (spec.vendor is None or isinstance(spec.vendor, str)):
        raise ValueError(f"the vendor of source {spec.name!r} must be text")
    if spec.role not in (None, "reader", "scheduler", "relay"):
        raise ValueError(f"the role of source {spec.name!r} must be reader, scheduler or relay")
    for field in ("metrics", "resources", "vendors"):
        _check_list(f"the {field} of source {spec.name!r}", getattr(spec, field))
    for resource in spec.resources:
        _check_resource(resource)
    # What a user describes has been checked as it was read, and needs no vendor's name.
    for vendor in (one for one in spec.vendors if not isinstance(one, Described)):
        _check_type(vendor, Vendor)
        for field in Vendor.__struct_fields__:
            try:
                _check_vendor_field(field, getattr(vendor, field))
            except (ValueError, re.error) as error:
                raise ValueError(f"vendor {vendor.name!r}: {field}: {error}") from None


def _check_vendor_field(field: str, value: object) -> None:
    """The Kubernetes sources use the entry, so its faults must not get as far as them."""
    kind: Any = {"name": Name, "resources": list}.get(field, list[Name])
    for item in convert(value, kind):
        if field == "id_patterns" and "device" not in re.compile(item).groupindex:
            raise ValueError(f"{item!r} needs a group called `device`")
        if field == "resources":
            _check_type(item, Resource)
            if item.unit not in get_args(Unit) or not (type(item.scale) is int and item.scale > 0):
                raise ValueError(
                    f"{item.name!r} needs a whole scale >= 1, and a unit of {get_args(Unit)}"
                )
            if not isinstance(item.name, re.Pattern):
                _check_resource(item.name)


def _check_resource(name: object) -> None:
    if not (isinstance(name, str) and _RESOURCE.fullmatch(name)):
        raise ValueError(f"the resource {name!r} must look like 'example.com/gpu'")


def _check_type(value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise ValueError(f"expected a {kind.__name__}, got {type(value).__name__}")


def check_configurable(kind: str, owner: Configurable) -> None:
    _check_name(kind, owner.name)
    if owner.name in RESERVED_NAMES:
        raise ValueError(f"the {kind} name {owner.name!r} is reserved")
    if not (owner.settings is None or Struct in getattr(owner.settings, "__mro__", ())):
        raise ValueError(f"the settings of {kind} {owner.name!r} must be a msgspec Struct class")
    settings_of(owner)


def _check_own_metric(metric: Metric, spec: SourceSpec) -> None:
    _check_metric(metric)
    # A schema's counter may do without, since it may have to keep another exporter's name.
    if metric.type == "counter" and not metric.name.endswith("_total"):
        raise ValueError(f"counter {metric.name!r} must end in '_total'")
    prefix = f"gpucollect_{spec.vendor or spec.name}_".replace("-", "_")
    if _RESERVED_METRICS.match(metric.name):
        raise ValueError(f"metric {metric.name!r} is among the core's names")
    if not metric.name.startswith(prefix):
        raise ValueError(f"metric {metric.name!r} must start with {prefix!r}")


def _check_list(subject: str, value: object) -> None:
    if isinstance(value, str) or not isinstance(value, Collection):
        raise ValueError(f"{subject} must be a list, not {type(value).__name__}")


def _check_name(kind: str, name: str) -> None:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise ValueError(f"the {kind} name {name!r} must be a letter, then letters, digits, - or _")


def _check_metric(metric: Metric) -> None:
    _check_type(metric, Metric)
    if not (isinstance(metric.name, str) and _METRIC_NAME.fullmatch(metric.name)):
        raise ValueError(f"{metric.name!r} is not a legal metric name")
    if metric.type not in ("gauge", "counter") or not isinstance(metric.help, str):
        raise ValueError(f"metric {metric.name!r} needs a help text and the type gauge or counter")
    if not isinstance(metric.unit, str):
        raise ValueError(f"the unit of metric {metric.name!r} must be text")
    if metric.unit and not metric.name.removesuffix("_total").endswith(f"_{metric.unit}"):
        raise ValueError(f"metric {metric.name!r} must end in its unit, '_{metric.unit}'")


def _refuse_repeats(kind: str, names: Iterable[str]) -> None:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise ValueError(f"the {kind} name {name!r} is already taken")
        seen.add(name)
