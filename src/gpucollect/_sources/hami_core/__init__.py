"""Each container's enforced limits and its own count of its use, from HAMi-core's cache files."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from gpucollect._plugins.specs import Source, SourceSpec, Unavailable, hookimpl

GPUCOLLECT_API = 1


class Settings(Struct, frozen=True, kw_only=True):
    path: Annotated[
        Path, Meta(description="HAMi-core's cache folders. Default: /usr/local/vgpu/containers.")
    ] = Path("/usr/local/vgpu/containers")


def _open(settings: Settings) -> Source:
    if not settings.path.is_dir():
        failure = Unavailable if settings == Settings() else RuntimeError
        raise failure(f"no {settings.path}; see --hami-core.path")
    from gpucollect._sources.hami_core.folders import CacheFolders

    return CacheFolders(settings.path)


SOURCE = SourceSpec(name="hami-core", open=_open, settings=Settings, role="reader")


@hookimpl
def gpucollect_sources() -> list[SourceSpec]:
    return [SOURCE]
