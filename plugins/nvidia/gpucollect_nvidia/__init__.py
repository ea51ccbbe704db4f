"""NVIDIA cards, read through NVML."""

import gpucollect
from gpucollect_nvidia._metrics import METRICS

__all__ = ["SOURCE"]

GPUCOLLECT_API = 1


def _open(settings: None) -> gpucollect.Source:
    from gpucollect_nvidia._source import Nvidia  # Listing the plugin should not load pynvml.

    return Nvidia()


SOURCE = gpucollect.SourceSpec(
    name="nvidia", open=_open, vendor="nvidia", isolate=True, metrics=METRICS, host_pids=True
)
"""The `nvidia` source. Open it with `None`."""


@gpucollect.hookimpl
def gpucollect_sources() -> list[gpucollect.SourceSpec]:
    return [SOURCE]
