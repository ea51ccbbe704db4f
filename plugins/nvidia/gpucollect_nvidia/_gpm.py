"""Profiling ratios from GPM, on Hopper and later.

GPM compares two samples. Keeping the last cycle's needs no pause, and averages the interval.
"""

import ctypes
import math
import struct
import time
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

import pynvml

from gpucollect import Sample
from gpucollect_nvidia import _metrics as metrics
from gpucollect_nvidia._calls import Calls
from gpucollect_nvidia._metrics import sample
from gpucollect_nvidia._mig import Instance

_WHAT = "profiling figures"
_ANY_ENGINE = 1
_UNITS = {
    _ANY_ENGINE: "engine",
    2: "sm",
    3: "sm_occupancy",
    4: "integer",
    5: "tensor",
    10: "dram",
    11: "fp64",
    12: "fp32",
    13: "fp16",
}
_PCIE_MIB = {20: "tx", 21: "rx"}
# The start of nvmlGpmMetric_t. pynvml takes a microsecond for each attribute.
_ENTRY = struct.Struct(f"IId{ctypes.sizeof(pynvml.c_nvmlGpmMetric_t) - 16}x")
SHORTEST_WINDOW_SECONDS = 0.11
_LONGEST_WINDOW_SECONDS = 600


class Profiles(NamedTuple):
    samples: list[Sample]
    busy: dict[int, float]
    """By GPU instance."""
    has_pcie: bool


class _Window:
    """Two buffers that take turns as the older sample."""

    def __init__(self) -> None:
        self._buffers: list[Any] = []
        self._taken: float | None = None
        self._values: dict[int, float] = {}

    def is_due(self) -> bool:
        return self._taken is None or time.monotonic() - self._taken >= SHORTEST_WINDOW_SECONDS

    def advance(self, take: Callable[[Any], Any], request: Any, is_due: bool) -> dict[int, float]:
        now, taken = time.monotonic(), self._taken
        if taken is not None and not is_due:
            return self._values
        while len(self._buffers) < 2:
            self._buffers.append(pynvml.nvmlGpmSampleAlloc())
        self._taken, self._values = None, {}
        self._buffers.reverse()
        take(self._buffers[1])
        self._taken = time.monotonic()
        if taken is not None and now - taken <= _LONGEST_WINDOW_SECONDS:
            request.sample1, request.sample2 = self._buffers
            pynvml.nvmlGpmMetricsGet(request)
            entries = memoryview(request.metrics).cast("B")[: request.numMetrics * _ENTRY.size]
            self._values = {
                number: value
                for number, status, value in _ENTRY.iter_unpack(entries)
                if status == pynvml.NVML_SUCCESS and 0 <= value < math.inf
            }
        return self._values

    def release(self) -> None:
        while self._buffers:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlGpmSampleFree(self._buffers.pop())


class Profiler:
    def __init__(self) -> None:
        self._windows: dict[Hashable, _Window] = {}
        self._request: Any = None
        self._is_supported: bool | None = None

    def read(self, handle: Any, instances: Sequence[Instance] | None, calls: Calls) -> Profiles:
        profiles = Profiles([], {}, has_pcie=False)
        if self._is_supported is None:
            self._is_supported = calls.get(_WHAT, partial(_has_gpm, handle), detail="support")
        if not self._is_supported:
            return profiles
        # An instance that was made again under its old ID has other members, or another shape.
        targets: dict[Hashable, int | None] = {
            (one.partition.aliases, one.partition.profile): one.number for one in instances or ()
        }
        if instances is None:
            targets[None] = None
        for gone in self._windows.keys() - targets.keys():
            self._windows.pop(gone).release()
        # A card's instances move together, so that their figures cover the same time.
        works, is_due = False, all(window.is_due() for window in self._windows.values())
        for key, number in targets.items():
            window = self._windows.setdefault(key, _Window())
            advance = partial(
                window.advance, partial(_take, handle, number), self._prepared(), is_due
            )
            if (values := calls.get(_WHAT, advance)) is not None:
                works = True
                _add(profiles, values, number)
        return profiles._replace(has_pcie=works and instances is None)

    def release(self) -> None:
        self._is_supported = None
        while self._windows:
            self._windows.popitem()[1].release()

    def _prepared(self) -> Any:
        if self._request is None:  # It takes 19 KB, so it is made once.
            wanted = [*_UNITS, *_PCIE_MIB]
            self._request = pynvml.c_nvmlGpmMetricsGet_t(
                version=pynvml.NVML_GPM_METRICS_GET_VERSION, numMetrics=len(wanted)
            )
            for entry, number in zip(self._request.metrics, wanted, strict=False):
                entry.metricId = number
        return self._request


def _has_gpm(handle: Any) -> bool:
    return bool(pynvml.nvmlGpmQueryDeviceSupport(handle).isSupportedDevice)


def _take(handle: Any, instance: int | None, buffer: Any) -> None:
    if instance is None:
        pynvml.nvmlGpmSampleGet(handle, buffer)
    else:
        pynvml.nvmlGpmMigSampleGet(handle, instance, buffer)


def _add(profiles: Profiles, values: dict[int, float], instance: int | None) -> None:
    for number, labels in _labels_of_units(instance).items():
        # A busy unit can read a hair over 100.
        if (value := values.get(number, math.inf)) <= 101:
            ratio = round(value * 1e4) / 1e6 if value < 100 else 1.0
            profiles.samples.append(Sample(name=metrics.ACTIVITY.name, value=ratio, labels=labels))
            if instance is not None and number == _ANY_ENGINE:
                profiles.busy[instance] = ratio
    for number, direction in _PCIE_MIB.items():
        if number in values and instance is None:
            rate = round(values[number] * 2**20)
            profiles.samples.append(sample(metrics.PCIE_RATE, rate, direction=direction))


@lru_cache(maxsize=32)
def _labels_of_units(instance: int | None) -> dict[int, dict[str, str]]:
    where = {} if instance is None else {"partition": str(instance)}
    return {number: {"unit": unit} | where for number, unit in _UNITS.items()}
