"""The output that keeps the account in a file."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from gpucollect._plugins.specs import Output, OutputSpec, Unavailable, hookimpl

GPUCOLLECT_API = 1


class Settings(Struct, frozen=True, kw_only=True):
    file: Annotated[
        str, Meta(description="The SQLite file that `serve` keeps and `report` reads.")
    ] = ""
    max_mib: Annotated[
        int, Meta(ge=1, le=1 << 20, description="At this size its oldest hours go. Default: 512.")
    ] = 512


def _open(settings: Settings) -> Output:
    if not settings.file:
        raise Unavailable("off unless --history is given")
    from gpucollect._report.history.writer import Writer  # It loads SQLite.

    return Writer(Path(settings.file).expanduser(), settings.max_mib << 20)


@hookimpl
def gpucollect_outputs() -> list[OutputSpec]:
    return [OutputSpec(name="history", open=_open, settings=Settings)]
