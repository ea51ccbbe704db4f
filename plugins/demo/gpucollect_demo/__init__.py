"""A simulated node, for trying gpucollect without hardware. It is on only when asked for."""

import time
from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta, Struct

import gpucollect_ascend
from gpucollect import Allocation, Device, Reading, SourceSpec, Unavailable, Usage, hookimpl
from gpucollect_demo._cluster import objects, simulate_cluster
from gpucollect_demo._month import PRICES, history
from gpucollect_demo._node import simulate

__all__ = ["SOURCE", "Settings"]

GPUCOLLECT_API = 1


class Settings(Struct, frozen=True, kw_only=True):
    """The simulation is off unless it is asked for."""

    enabled: Annotated[bool, Meta(description="Use simulated cards and tenants.")] = False
    nodes: Annotated[
        int, Meta(ge=1, le=5000, description="How many to simulate with --cluster. Default: 6.")
    ] = 6
    node_name: str | None = None
    whole_cluster: bool = False


class _Demo:
    # These two are for `report` and `waste`.
    history, prices = staticmethod(history), PRICES

    def __init__(self, settings: Settings) -> None:
        if not settings.enabled:
            raise Unavailable("off unless --demo is given")
        self._settings = settings
        self._started = time.monotonic()

    def read(self, timeout: float) -> Reading:
        seconds = time.monotonic() - self._started
        if self._settings.whole_cluster:
            return simulate_cluster(seconds, self._settings.nodes)
        return simulate(seconds)

    def objects(self) -> list[dict[str, Any]]:
        """What the tables would otherwise list from an API server."""
        return list(objects(self.read(0), self._settings.node_name or "demo"))

    def close(self) -> None:
        """A simulation holds nothing."""


def _estimate(device: Device, holders: Sequence[Allocation]) -> list[Usage]:
    return gpucollect_ascend.estimate(device, holders) if device.vendor == "ascend" else []


SOURCE = SourceSpec(name="demo", open=_Demo, settings=Settings, estimate=_estimate, cluster=True)
"""The `demo` source. Open it with `Settings(enabled=True)`."""


@hookimpl
def gpucollect_sources() -> list[SourceSpec]:
    return [SOURCE]
