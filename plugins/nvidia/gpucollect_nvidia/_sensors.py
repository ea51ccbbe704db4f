"""The readings that take one quick call each."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import pynvml

from gpucollect import Metric, Sample
from gpucollect_nvidia import _metrics as metrics
from gpucollect_nvidia._calls import Calls
from gpucollect_nvidia._conditions import Link
from gpucollect_nvidia._metrics import sample

_CLOCKS = ("graphics", "sm", "memory", "video")
_THROTTLE_BITS = {
    0x2: "application_clocks",
    0x4: "sw_power_cap",
    0x8: "hw_slowdown",
    0x10: "sync_boost",
    0x20: "sw_thermal",
    0x40: "hw_thermal",
    0x80: "hw_power_brake",
    0x100: "display_clocks",
    0x200: "board_limit",
    0x400: "reliability",
}
_IDLE = 0x1
# An older driver never sets the later bits, so their 0 means nothing until one has been set.
_BITS_OF_EVERY_DRIVER = 0x1FF
_VGPU_GUEST = 2


class _Sensor(NamedTuple):
    metric: Metric
    what: str
    function: Callable[..., Any]
    highest: float
    """In the driver's unit. Above it, the value is a mark or has wrapped."""
    per_base_unit: float = 1
    arguments: tuple[int, ...] = ()
    labels: Mapping[str, str] = {}


def _clock(handle: Any, number: int) -> int:
    return int(pynvml.nvmlDeviceGetClockInfo(handle, number)) * 1_000_000


_SENSORS = (
    *(
        _Sensor(metrics.CLOCK, "clocks", _clock, 1e11, 1, (number,), {"clock": name})
        for number, name in enumerate(_CLOCKS)
    ),
    *(
        _Sensor(
            metrics.ECC,
            "ECC",
            pynvml.nvmlDeviceGetTotalEccErrors,
            2**53,
            arguments=(k, s),
            labels={"type": kind, "scope": scope},
        )
        for k, kind in enumerate(("corrected", "uncorrected"))
        for s, scope in enumerate(("volatile", "aggregate"))
    ),
    _Sensor(metrics.PERFORMANCE_STATE, "P-state", pynvml.nvmlDeviceGetPerformanceState, 15),
    _Sensor(metrics.POWER_LIMIT, "power limit", pynvml.nvmlDeviceGetEnforcedPowerLimit, 2e7, 1000),
    _Sensor(metrics.FAN, "fan", pynvml.nvmlDeviceGetFanSpeed, 200, 100),
    _Sensor(
        metrics.ENCODER, "encoder", lambda h: pynvml.nvmlDeviceGetEncoderUtilization(h)[0], 100, 100
    ),
    _Sensor(
        metrics.DECODER, "decoder", lambda h: pynvml.nvmlDeviceGetDecoderUtilization(h)[0], 100, 100
    ),
    _Sensor(
        metrics.PCIE_GENERATION, "PCIe generation", pynvml.nvmlDeviceGetCurrPcieLinkGeneration, 20
    ),
    _Sensor(metrics.PCIE_WIDTH, "PCIe width", pynvml.nvmlDeviceGetCurrPcieLinkWidth, 64),
    _Sensor(metrics.PCIE_REPLAYS, "PCIe replays", pynvml.nvmlDeviceGetPcieReplayCounter, 2**32),
)


class Sensors:
    """One card's sensors, for as long as its handle lasts."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._bound = [(s, partial(s.function, handle, *s.arguments)) for s in _SENSORS]
        self._virtualization: int | None = None
        self._throttle_bits = _BITS_OF_EVERY_DRIVER
        self._best = Link()

    def best_link(self, calls: Calls) -> Link:
        widest = partial(pynvml.nvmlDeviceGetMaxPcieLinkWidth, self._handle)
        fastest = partial(pynvml.nvmlDeviceGetMaxPcieLinkGeneration, self._handle)
        self._best = Link(
            self._best.lanes or calls.get("its widest PCIe link", widest),
            self._best.generation or calls.get("its fastest PCIe link", fastest),
        )
        return self._best

    def read(self, calls: Calls) -> list[Sample]:
        samples = []
        for (metric, what, _, highest, per_base_unit, arguments, labels), call in self._bound:
            value = calls.get(what, call, detail=arguments)
            if value is not None and value <= highest:
                samples.append(Sample(name=metric.name, value=value / per_base_unit, labels=labels))
        mask = calls.get(
            "throttle reasons",
            lambda: pynvml.nvmlDeviceGetCurrentClocksEventReasons(self._handle),
            lambda: pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(self._handle),
        )
        if mask is not None:
            self._throttle_bits |= mask
            samples += _throttle_reasons(mask, self._throttle_bits & ~_IDLE)
        samples += _remapped_rows(self._handle, calls)
        if self._virtualization is None:
            read = partial(pynvml.nvmlDeviceGetVirtualizationMode, self._handle)
            self._virtualization = calls.get("virtualization", read)
        samples += _licence(self._handle, calls) if self._virtualization == _VGPU_GUEST else ()
        return samples


@lru_cache(maxsize=16)
def _throttle_reasons(mask: int, shown: int) -> tuple[Sample, ...]:
    bits = (1 << n for n in range(shown.bit_length()) if shown >> n & 1)
    reasons = {bit: _THROTTLE_BITS.get(bit, f"unknown_{bit:#x}") for bit in bits}
    return tuple(sample(metrics.THROTTLED, bool(mask & b), reason=reasons[b]) for b in reasons)


def _remapped_rows(handle: Any, calls: Calls) -> Iterator[Sample]:
    if rows := calls.get("remapped rows", lambda: pynvml.nvmlDeviceGetRemappedRows(handle)):
        yield sample(metrics.REMAPPED, rows[0], cause="correctable")
        yield sample(metrics.REMAPPED, rows[1], cause="uncorrectable")
        yield sample(metrics.REMAP_PENDING, bool(rows[2]))
        yield sample(metrics.REMAP_FAILED, bool(rows[3]))


def _licence(handle: Any, calls: Calls) -> Iterator[Sample]:
    found = calls.get("its licence", lambda: pynvml.nvmlDeviceGetGridLicensableFeatures(handle))
    if found and found.isGridLicenseSupported:
        features = found.gridLicensableFeatures[: found.licensableFeaturesCount]
        yield sample(metrics.LICENSED, any(feature.featureState for feature in features))
