"""Accelerator metrics: who holds each card, who is using it, and how we know.

The public API is the names below, and those of `gpucollect.kubernetes`, `gpucollect.testing` and
`gpucollect.upstream`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from gpucollect._model.account import Account, DeviceAccount, TenantAccount
from gpucollect._model.groups import Occupancy, Tenancy
from gpucollect._model.problems import Problem, ProblemError
from gpucollect._model.records import (
    Allocation,
    Basis,
    Condition,
    Device,
    Job,
    Metric,
    Partition,
    Pod,
    Process,
    Reading,
    Registration,
    Sample,
    Supply,
    Tenant,
    Usage,
)
from gpucollect._model.snapshot import OutputStatus, Snapshot, SourceStatus
from gpucollect._model.sums import held_at_once
from gpucollect._plugins.guard import CallGuard
from gpucollect._plugins.specs import (
    Context,
    Output,
    OutputSpec,
    Schema,
    Source,
    SourceSpec,
    Unavailable,
    hookimpl,
)
from gpucollect._vendors.records import Resource, Vendor
from gpucollect._version import __version__

if TYPE_CHECKING:
    from gpucollect._io.commands import run_command
    from gpucollect._io.threads import DaemonThreads
    from gpucollect._ledger.account import accumulate
    from gpucollect._ledger.split import Share, estimate_by_memory, split_by_memory
    from gpucollect._outputs.exposition import native_samples
    from gpucollect._outputs.registry import PrometheusCollector
    from gpucollect._runtime.collector import Collector
    from gpucollect._runtime.readings import build_snapshot

__all__ = [
    "Account",
    "Allocation",
    "Basis",
    "CallGuard",
    "Collector",
    "Condition",
    "Context",
    "DaemonThreads",
    "Device",
    "DeviceAccount",
    "Job",
    "Metric",
    "Occupancy",
    "Output",
    "OutputSpec",
    "OutputStatus",
    "Partition",
    "Pod",
    "Problem",
    "ProblemError",
    "Process",
    "PrometheusCollector",
    "Reading",
    "Registration",
    "Resource",
    "Sample",
    "Schema",
    "Share",
    "Snapshot",
    "Source",
    "SourceSpec",
    "SourceStatus",
    "Supply",
    "Tenancy",
    "Tenant",
    "TenantAccount",
    "Unavailable",
    "Usage",
    "Vendor",
    "__version__",
    "accumulate",
    "build_snapshot",
    "estimate_by_memory",
    "held_at_once",
    "hookimpl",
    "native_samples",
    "run_command",
    "split_by_memory",
]

# A plugin in a worker process needs only the records, so these are imported when first used.
_LATE = {
    "Collector": "_runtime.collector",
    "DaemonThreads": "_io.threads",
    "PrometheusCollector": "_outputs.registry",
    "Share": "_ledger.split",
    "accumulate": "_ledger.account",
    "build_snapshot": "_runtime.readings",
    "estimate_by_memory": "_ledger.split",
    "native_samples": "_outputs.exposition",
    "run_command": "_io.commands",
    "split_by_memory": "_ledger.split",
}

if not TYPE_CHECKING:  # Or a type checker would accept any name.

    def __getattr__(name: str) -> object:
        if name not in _LATE:
            raise AttributeError(f"module 'gpucollect' has no attribute {name!r}")
        globals()[name] = found = getattr(import_module(f"gpucollect.{_LATE[name]}"), name)
        return found

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LATE})
