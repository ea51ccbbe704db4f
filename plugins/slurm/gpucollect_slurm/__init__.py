"""Which Slurm job holds which card, and whose job it is."""

import gpucollect
from gpucollect_slurm._settings import Settings

__all__ = ["SOURCE", "Settings"]

GPUCOLLECT_API = 1


def _open(settings: Settings) -> gpucollect.Source:
    from gpucollect_slurm._source import Slurm  # Most nodes only list this plugin.

    return Slurm(settings)


SOURCE = gpucollect.SourceSpec(name="slurm", open=_open, settings=Settings, role="scheduler")
"""The `slurm` source. Open it with `Settings()`."""


@gpucollect.hookimpl
def gpucollect_sources() -> list[gpucollect.SourceSpec]:
    return [SOURCE]
