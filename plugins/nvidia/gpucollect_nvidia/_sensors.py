"""The readings that take one quick call each."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import pynvml

from gpucollect import Metric, Sample
from gpucollect_nvidia import _metrics as metrics
from gpucollect_nvidia._calls import Calls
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
}  # 0x1 is left out: it only says that the card is idle.
_VGPU_GUEST = 2


class _Sensor(NamedTuple):
    metric: Metric
    what: str
    read: Callable[[Any], int]
    highest: float
    """In the driver's unit. Above it, the value is a mark or has wrapped."""
    per_base_unit: float = 1
    labels: tuple[tuple[str, str], ...] = ()


def _clock(number: int, handle: Any) -> int:
    return int(pynvml.nvmlDeviceGetClockInfo(handle, number)) * 1_000_000


def _ecc(kind: int, scope: int, handle: Any) -> int:
    return int(pynvml.nvmlDeviceGetTotalEccErrors(handle, kind, scope))


_SENSORS = (
    *(
        _Sensor(metrics.CLOCK, "clocks", partial(_clock, n), 1e11, labels=(("clock", name),))
        for n, name in enumerate(_CLOCKS)
    ),
    *(
        _Sensor(
            metrics.ECC,
            "ECC",
            partial(_ecc, k, s),
            2**53,
            labels=(("type", kind), ("scope", scope)),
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


def read_sensors(handle: Any, calls: Calls) -> list[Sample]:
    return [
        *_plain(handle, calls),
        *_throttle_reasons(handle, calls),
        *_remapped_rows(handle, calls),
        *_licence(handle, calls),
    ]


def _plain(handle: Any, calls: Calls) -> Iterator[Sample]:
    for sensor in _SENSORS:
        value = calls.get(sensor.what, partial(sensor.read, handle), detail=sensor.labels)
        if value is not None and value <= sensor.highest:
            yield sample(sensor.metric, value / sensor.per_base_unit, **dict(sensor.labels))


def _throttle_reasons(handle: Any, calls: Calls) -> Iterator[Sample]:
    mask = calls.get(
        "throttle reasons",
        lambda: pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle),
        lambda: pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle),
    )
    for bit, reason in _THROTTLE_BITS.items() if mask is not None else ():
        yield sample(metrics.THROTTLED, bool(mask & bit), reason=reason)


def _remapped_rows(handle: Any, calls: Calls) -> Iterator[Sample]:
    if rows := calls.get("remapped rows", lambda: pynvml.nvmlDeviceGetRemappedRows(handle)):
        yield sample(metrics.REMAPPED, rows[0], cause="correctable")
        yield sample(metrics.REMAPPED, rows[1], cause="uncorrectable")
        yield sample(metrics.REMAP_PENDING, bool(rows[2]))
        yield sample(metrics.REMAP_FAILED, bool(rows[3]))


def _licence(handle: Any, calls: Calls) -> Iterator[Sample]:
    mode = calls.get("virtualization", lambda: pynvml.nvmlDeviceGetVirtualizationMode(handle))
    if mode != _VGPU_GUEST:
        return
    found = calls.get("its licence", lambda: pynvml.nvmlDeviceGetGridLicensableFeatures(handle))
    if found and found.isGridLicenseSupported:
        features = found.gridLicensableFeatures[: found.licensableFeaturesCount]
        yield sample(metrics.LICENSED, any(feature.featureState for feature in features))
