"""A stand-in for an OTLP receiver, and a real one."""

import gzip
from contextlib import contextmanager
from typing import NamedTuple

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
)

from support.cli import http_get
from support.programs import end, eventually, free_ports, require, spawn
from support.web import WebServer


class Point(NamedTuple):
    name: str
    labels: dict
    value: float
    start: float
    time: float
    has_ended: bool


def labels_of(message):
    return {pair.key: pair.value.string_value for pair in message.attributes}


class StandIn(WebServer):
    """Gives the `script`'s answers in turn, and then accepts everything."""

    def __init__(self, tls=None):
        super().__init__(tls=tls)
        self.script = []

    def answer(self, request):
        status, body, headers = self.script.pop(0) if self.script else (200, b"", {})
        request.reply(status, body, **headers) if status else request.reset()

    def message(self, number=-1):
        request = self.requests[number]
        is_gzip = request.headers["Content-Encoding"] == "gzip"
        body = gzip.decompress(request.body) if is_gzip else request.body
        return ExportMetricsServiceRequest.FromString(body)

    def points(self, name=None, number=-1):
        return [
            Point(
                metric.name,
                labels_of(point),
                getattr(point, point.WhichOneof("value")),
                round(point.start_time_unix_nano / 1e9, 3),
                round(point.time_unix_nano / 1e9, 3),
                point.flags == 1,
            )
            for metric in self.message(number).resource_metrics[0].scope_metrics[0].metrics
            if name in (None, metric.name)
            for point in getattr(metric, metric.WhichOneof("data")).data_points
        ]


@contextmanager
def victoria_metrics(folder):
    """Gives the URL of one that names series as Prometheus would."""
    (port,) = free_ports(1)
    command = [
        require("victoria-metrics"),
        f"-httpListenAddr=127.0.0.1:{port}",
        f"-storageDataPath={folder / 'victoria'}",
        "-search.latencyOffset=1ms",
        "-search.disableCache",
        "-opentelemetry.usePrometheusNaming",
    ]
    process = spawn(command, folder / "victoria.log")
    try:
        eventually(lambda: http_get(f"http://127.0.0.1:{port}/health"))
        yield f"http://127.0.0.1:{port}"
    finally:
        end(process)
