"""The readings that NVML gives as numbered fields, all in one call."""

import re
import struct
from collections.abc import Hashable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import pynvml

from gpucollect import Sample
from gpucollect_nvidia import _metrics as metrics
from gpucollect_nvidia._calls import ABSENT, FORBIDDEN, UNSUPPORTED, Calls, explain
from gpucollect_nvidia._metrics import sample

# By number, because the names in pynvml have moved between numbers.
PCIE_BYTES = {"tx": 197, "rx": 198}
_MEMORY_TEMPERATURE = 82
_RECOVERY_ACTION = 230
_POWER_CAP_TIME = 74
_THROTTLE_TIMES = {"sw_thermal": 269, "hw_thermal": 270, "hw_power_brake": 271}
# Before this driver, those three numbers can be other fields.
_THROTTLE_TIMES_SINCE = (580, 126)
_NVLINK_KIB = {"tx": 138, "rx": 139}
_NVLINK_5_BYTES = {"tx": 202, "rx": 204}
_ALL_LINKS = 0xFFFFFFFF
_SUMMED = {*_NVLINK_KIB.values(), *_NVLINK_5_BYTES.values()}
# nvmlFieldValue_t, and its union by value type. pynvml takes a microsecond for each attribute.
_ENTRY = struct.Struct("I20xII8s")
_MEMBERS = tuple(map(struct.Struct, "dILQqiH"))
_ACTIONS = {
    1: "reset",
    2: "reboot",
    3: "drain_p2p",
    4: "drain_and_reset",
    5: "recover_imex_domain",
    6: "bus_reset",
    7: "system_reboot",
}
# An IMEX domain shares memory between nodes, so mending it is no repair of this card.
_WELL = {0, 5}
_UNKNOWN_FIELD = UNSUPPORTED | {pynvml.NVML_ERROR_INVALID_ARGUMENT}


class Fields(NamedTuple):
    samples: list[Sample]
    has_pcie_counters: bool
    healthy: bool | None
    """By the driver's advice. `None` if that could not be read, or is new to us."""


def read_fields(
    handle: Any, driver_version: str | None, calls: Calls, *, with_pcie: bool
) -> Fields:
    refused = calls.refusals.unsupported
    asked = [
        request for request in _requests(driver_version, with_pcie) if request[0] not in refused
    ]
    read = partial(pynvml.nvmlDeviceGetFieldValues, handle, asked)
    values, failed = field_values((calls.get("fields", read) if asked else None) or b"", refused)
    calls.failed |= {f"NVML field {number}": cause for number, cause in failed.items()}
    samples = [*_state(values), *_nvlink(values), *_throttle_times(handle, values, calls)]
    is_unread = "fields" in calls.failed or _RECOVERY_ACTION in failed
    healthy = None if is_unread else _is_well(int(values.get(_RECOVERY_ACTION, 0)))
    return Fields(samples, all(number in values for number in PCIE_BYTES.values()), healthy)


def _is_well(action: int) -> bool | None:
    if action in _WELL:
        return True
    return False if action in _ACTIONS else None


@lru_cache(maxsize=4)
def _requests(driver_version: str | None, with_pcie: bool) -> list[tuple[int, int]]:
    wanted = [_MEMORY_TEMPERATURE, _RECOVERY_ACTION, _POWER_CAP_TIME, *sorted(_SUMMED)]
    wanted += PCIE_BYTES.values() if with_pcie else ()
    if tuple(map(int, re.findall(r"\d+", driver_version or ""))) >= _THROTTLE_TIMES_SINCE:
        wanted += _THROTTLE_TIMES.values()
    return [(number, _ALL_LINKS if number in _SUMMED else 0) for number in wanted]


def field_values(entries: Any, refused: set[Hashable]) -> tuple[dict[int, float], dict[int, str]]:
    """The values, and the cause for each entry that failed. Unknown fields go into `refused`."""
    values, failed = {}, {}
    for number, kind, status, union in _ENTRY.iter_unpack(bytes(entries)):
        if status == pynvml.NVML_SUCCESS and kind < len(_MEMBERS):
            (values[number],) = _MEMBERS[kind].unpack_from(union)
        elif status == pynvml.NVML_SUCCESS:
            failed[number] = f"its value has the unknown type {kind}"
        elif status in _UNKNOWN_FIELD:
            refused.add(number)
        elif status not in ABSENT | FORBIDDEN:
            failed[number] = explain(pynvml.NVMLError(status))
    return values, failed


def _state(values: Mapping[int, float]) -> Iterator[Sample]:
    # A card without the sensor can answer 0.
    if 0 < (celsius := values.get(_MEMORY_TEMPERATURE, 0)) < 200:
        yield sample(metrics.MEMORY_TEMPERATURE, celsius)
    if action := int(values.get(_RECOVERY_ACTION, 0)):
        yield sample(metrics.RECOVERY, 1, action=_ACTIONS.get(action, f"unknown_{action}"))


def _nvlink(values: Mapping[int, float]) -> Iterator[Sample]:
    for direction, number in _NVLINK_KIB.items():
        total = (
            values[number] * 1024 if number in values else values.get(_NVLINK_5_BYTES[direction])
        )
        if total is not None:
            yield sample(metrics.NVLINK, total, direction=direction)


def _throttle_times(handle: Any, values: Mapping[int, float], calls: Calls) -> Iterator[Sample]:
    numbers = {"sw_power_cap": _POWER_CAP_TIME} | _THROTTLE_TIMES
    nanoseconds = {reason: values[number] for reason, number in numbers.items() if number in values}
    older = {
        "sw_power_cap": (pynvml.NVML_PERF_POLICY_POWER, _POWER_CAP_TIME),
        "thermal": (pynvml.NVML_PERF_POLICY_THERMAL, _THROTTLE_TIMES["sw_thermal"]),
    }
    for reason, (policy, newer) in older.items():
        if newer not in values:
            read = partial(pynvml.nvmlDeviceGetViolationStatus, handle, policy)
            if status := calls.get("throttle times", read, detail=reason):
                nanoseconds[reason] = status.violationTime
    for reason, total in nanoseconds.items():
        yield sample(metrics.THROTTLE_TIME, total / 1e9, reason=reason)
