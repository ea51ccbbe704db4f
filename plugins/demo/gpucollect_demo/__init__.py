"""A simulated node, for trying gpucollect without hardware. It is on only when asked for."""

import time
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct

import gpucollect
import gpucollect_ascend
from gpucollect_demo._node import simulate

__all__ = ["SOURCE", "Settings"]

GPUCOLLECT_API = 1


class Settings(Struct, frozen=True, kw_only=True):
    """The simulation is off unless it is asked for."""

    enabled: Annotated[bool, Meta(description="Simulate a busy node instead of this one.")] = False


class _Demo:
    def __init__(self, settings: Settings) -> None:
        if not settings.enabled:
            raise gpucollect.Unavailable("off unless --demo is given")
        self._started = time.monotonic()

    def read(self, timeout: float) -> gpucollect.Reading:
        return simulate(time.monotonic() - self._started)

    def close(self) -> None:
        """A simulation holds nothing."""


def _estimate(
    device: gpucollect.Device, holders: Sequence[gpucollect.Allocation]
) -> list[gpucollect.Usage]:
    return gpucollect_ascend.estimate(device, holders) if device.vendor == "ascend" else []


SOURCE = gpucollect.SourceSpec(name="demo", open=_Demo, settings=Settings, estimate=_estimate)
"""The `demo` source. Open it with `Settings(enabled=True)`."""


@gpucollect.hookimpl
def gpucollect_sources() -> list[gpucollect.SourceSpec]:
    return [SOURCE]
