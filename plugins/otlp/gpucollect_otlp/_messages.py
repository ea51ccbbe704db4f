"""OTLP's protobuf messages, both ways."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as service
from opentelemetry.proto.metrics.v1 import metrics_pb2 as metrics

from gpucollect import __version__
from gpucollect.upstream import Reply
from gpucollect_otlp._families import SCHEMA_URL, Attributes, Family, Series, attributes
from gpucollect_otlp._streams import Point

CONTENT_TYPE = "application/x-protobuf"


def encode(resource: Mapping[str, str], points: Iterable[tuple[Series, Point]]) -> bytes:
    request = service.ExportMetricsServiceRequest()
    owner = request.resource_metrics.add()
    _add_attributes(owner.resource, attributes(resource))
    scope = owner.scope_metrics.add(schema_url=SCHEMA_URL)
    scope.scope.name, scope.scope.version = "gpucollect", __version__
    lists: dict[Family, Any] = {}
    for (family, labels), (value, start, time, has_ended) in points:
        if family not in lists:
            lists[family] = _add_metric(scope, family)
        point = lists[family].add(time_unix_nano=round(time * 1e9))
        _add_attributes(point, labels)
        if family.kind != "gauge":
            point.start_time_unix_nano = round(start * 1e9)
        if has_ended:
            point.flags = metrics.DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK
        if family.kind == "updowncounter":
            point.as_int = int(value)
        else:
            point.as_double = value
    return bytes(request.SerializeToString())


def _add_metric(scope: metrics.ScopeMetrics, family: Family) -> Any:
    metric = scope.metrics.add(name=family.name, description=_valid(family.help), unit=family.unit)
    if family.kind == "gauge":
        return metric.gauge.data_points
    metric.sum.aggregation_temporality = metrics.AGGREGATION_TEMPORALITY_CUMULATIVE
    metric.sum.is_monotonic = family.kind == "counter"
    return metric.sum.data_points


def _add_attributes(message: Any, pairs: Attributes) -> None:
    add = message.attributes.add
    for key, value in pairs:
        add(key=_valid(key)).value.string_value = _valid(value)


def _valid(text: str) -> str:
    """Protobuf refuses the lone surrogates that undecodable bytes leave."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _is_protobuf(reply: Reply) -> bool:
    return "protobuf" in reply.headers.get("Content-Type", "").lower()


def partial_success(reply: Reply) -> tuple[int, str]:
    """How many points a receiver that answered 200 has rejected, and its words."""
    with suppress(DecodeError):
        if _is_protobuf(reply):
            partial = service.ExportMetricsServiceResponse.FromString(reply.body).partial_success
            return partial.rejected_data_points, partial.error_message
    return 0, ""


def complaint(reply: Reply) -> str:
    """The words of a refusal, which should be a `google.rpc.Status` but are often plain text."""
    with suppress(DecodeError):
        if _is_protobuf(reply):  # This message starts as a Status does, and saves a dependency.
            return str(service.ExportMetricsPartialSuccess.FromString(reply.body).error_message)
    is_page = "text/html" in reply.headers.get("Content-Type", "").lower()
    return "" if is_page else reply.body.decode(errors="replace").strip()
