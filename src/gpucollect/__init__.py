"""Accelerator metrics: who holds each card, who is using it, and how we know.

The public API is the names below, and those of `gpucollect.kubernetes`, `gpucollect.testing` and
`gpucollect.upstream`.
"""

from gpucollect._ledger.split import Share, split_by_memory
from gpucollect._model import (
    Allocation,
    Device,
    Metric,
    Partition,
    Pod,
    Process,
    Reading,
    Registration,
    Sample,
    Snapshot,
    SourceStatus,
    Tenant,
    Usage,
)
from gpucollect._plugins.specs import Schema, Source, SourceSpec, Unavailable, hookimpl
from gpucollect._runtime.collector import Collector
from gpucollect._runtime.readings import build_snapshot
from gpucollect._sinks.registry import PrometheusCollector
from gpucollect._version import __version__

__all__ = [
    "Allocation",
    "Collector",
    "Device",
    "Metric",
    "Partition",
    "Pod",
    "Process",
    "PrometheusCollector",
    "Reading",
    "Registration",
    "Sample",
    "Schema",
    "Share",
    "Snapshot",
    "Source",
    "SourceSpec",
    "SourceStatus",
    "Tenant",
    "Unavailable",
    "Usage",
    "__version__",
    "build_snapshot",
    "hookimpl",
    "split_by_memory",
]
