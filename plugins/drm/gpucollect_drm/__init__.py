"""AMD and Intel cards, read from the kernel's own files with no vendor library."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

import gpucollect
from gpucollect_drm._metrics import AMD_METRICS, INTEL_METRICS

__all__ = ["AMDGPU", "INTEL_GPU", "Settings"]

GPUCOLLECT_API = 1
_SYSFS = "/sys"


class Settings(Struct, frozen=True, kw_only=True):
    """The settings of either source."""

    sysfs_path: Annotated[Path | None, Meta(description="Where sysfs is. Default: /sys.")] = None
    integrated: Annotated[bool, Meta(description="Also read the GPU inside the processor.")] = False
    collector: gpucollect.Context = gpucollect.Context()


def _open_amd(settings: Settings) -> gpucollect.Source:
    from gpucollect_drm._amd import Amd  # Listing the plugin should cost nothing.

    return Amd(_sysfs(settings), settings.collector.procfs, settings.integrated)


def _open_intel(settings: Settings) -> gpucollect.Source:
    from gpucollect_drm._intel import Intel

    return Intel(_sysfs(settings), settings.collector.procfs, settings.integrated)


def _sysfs(settings: Settings) -> Path:
    return (settings.sysfs_path or Path(_SYSFS)).expanduser()


AMDGPU = gpucollect.SourceSpec(
    name="amdgpu",
    open=_open_amd,
    settings=Settings,
    vendor="amd",
    role="reader",
    metrics=AMD_METRICS,
    host_pids=True,
    yields_ids=True,
)
"""The `amdgpu` source."""

INTEL_GPU = gpucollect.SourceSpec(
    name="intel-gpu",
    open=_open_intel,
    settings=Settings,
    vendor="intel",
    role="reader",
    metrics=INTEL_METRICS,
    host_pids=True,
    yields_ids=True,
)
"""The `intel-gpu` source."""


@gpucollect.hookimpl
def gpucollect_sources() -> list[gpucollect.SourceSpec]:
    return [AMDGPU, INTEL_GPU]
