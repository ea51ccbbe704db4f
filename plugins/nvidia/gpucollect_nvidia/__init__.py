"""NVIDIA cards, read through NVML."""

from msgspec import Struct

import gpucollect
from gpucollect_nvidia._metrics import METRICS

__all__ = ["SOURCE"]

GPUCOLLECT_API = 1


class _Settings(Struct, frozen=True, kw_only=True):
    collector: gpucollect.Context = gpucollect.Context()


def _open(settings: _Settings | None) -> gpucollect.Source:
    from gpucollect_nvidia._source import Nvidia  # Listing the plugin should not load pynvml.

    context = (settings or _Settings()).collector
    notes = context.worker_notes
    return Nvidia({} if notes is None else notes, context.guard or gpucollect.CallGuard())


SOURCE: gpucollect.SourceSpec[_Settings | None] = gpucollect.SourceSpec(
    name="nvidia",
    open=_open,
    settings=_Settings,
    vendor="nvidia",
    role="reader",
    isolate=True,
    metrics=METRICS,
    host_pids=True,
)
"""The `nvidia` source. Open it with `None`."""


@gpucollect.hookimpl
def gpucollect_sources() -> list[gpucollect.SourceSpec]:
    return [SOURCE]
