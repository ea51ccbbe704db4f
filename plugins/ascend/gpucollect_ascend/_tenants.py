"""The few npu-exporter figures that really are per container.

Its `container_npu_*` families and the pod labels on a chip's series are not among them: those
repeat the whole chip's figure under the name of one arbitrary sharer.
"""

from collections import defaultdict
from collections.abc import Iterator

from gpucollect import Device, Process, Tenant, Usage
from gpucollect.upstream import Point
from gpucollect_ascend import _names as names
from gpucollect_ascend._chips import Chip, lags, plausible
from gpucollect_ascend._device import MIB

_KIB = 1 << 10
_MOST_PROCESSES = 32
_SEVERAL_PODS = "not_displayed_for_multi_pod"
_VNPU_FAMILIES = (names.VNPU_USED, names.VNPU_TOTAL, names.VNPU_UTILIZATION)
# npu-exporter gives a slice's AI Cores but not the chip's. Only the 310P class reports slices.
_310P_AI_CORES = 8
# The smallest slice is an eighth of a chip. One far below that was not counted in KiB.
_SMALLEST_SLICE = 1 / 128


def vnpu_usage(chip: Chip, device: Device) -> Iterator[Usage]:
    """A row for each hardware vNPU that a container uses."""
    slices: dict[str, dict[str, Point]] = defaultdict(dict)
    for family in _VNPU_FAMILIES:
        for point in _latest_refresh(chip.fresh(family)):
            slices[point.labels.get("v_dev_id", "")].setdefault(family, point)
    for points in slices.values():
        tenant = _tenant(next(iter(points.values())))
        if tenant and not _has_left(chip, tenant):
            yield Usage(
                device_id=device.id,
                tenant=tenant,
                memory_bytes=_slice_memory(points, device),
                utilization_ratio=_slice_utilization(points, chip),
            )


def _slice_memory(points: dict[str, Point], device: Device) -> int | None:
    used, total = (
        plausible(points[family].value) if family in points else None
        for family in (names.VNPU_USED, names.VNPU_TOTAL)
    )
    if used is None or (names.VNPU_TOTAL in points and (not total or used > total)):
        return None
    if chip_bytes := device.memory_total_bytes:
        too_small = total is not None and total * _KIB < chip_bytes * _SMALLEST_SLICE
        if too_small or (total or used) * _KIB > chip_bytes:
            return None
    return round(used * _KIB)


def _slice_utilization(points: dict[str, Point], chip: Chip) -> float | None:
    point = points.get(names.VNPU_UTILIZATION)
    if point is None or not chip.may_be_310p:
        return None
    try:
        cores = float(point.labels.get("aicore_count", ""))
    except ValueError:
        return None
    if not (0 <= point.value <= 100 and 0 < cores <= _310P_AI_CORES):
        return None
    return point.value * cores / (100 * _310P_AI_CORES)


def processes(chip: Chip) -> tuple[Process, ...] | None:
    """The chip's processes, with tenants only where npu-exporter matched them by PID."""
    count = chip.newest(names.PROCESS_COUNT)
    rows = [row for row in _latest_refresh(chip.fresh(names.PROCESS)) if not lags(row, count)]
    if not rows:
        return None
    newest = chip.newest(names.UTILIZATION) or chip.newest(names.HEALTH)
    matched_by_pid = newest is not None and newest.labels.get("pod_name") == _SEVERAL_PODS
    is_cut_short = len({row.labels.get("process_id") for row in rows}) >= _MOST_PROCESSES
    by_pid: dict[int, Process] = {}
    for row in rows:
        pid, mib = row.labels.get("process_id", ""), plausible(row.value)
        if pid.isdecimal() and len(pid) < 11:  # An idle chip has one row without a PID.
            process = Process(
                pid=int(pid),
                memory_bytes=None if mib is None else round(mib * MIB),
                tenant=_tenant(row) if matched_by_pid and not is_cut_short else None,
            )
            by_pid.setdefault(process.pid, process)
    return tuple(by_pid[pid] for pid in sorted(by_pid))


def _tenant(point: Point) -> Tenant | None:
    labels = point.labels
    pod = labels.get("pod_name", "")
    if pod in ("", _SEVERAL_PODS):
        return None
    namespace = point.label("namespace")
    container = labels.get("container_name", "").removeprefix(f"{namespace}_{pod}_")
    return Tenant(namespace=namespace, pod=pod, container=container)


def _latest_refresh(newest_first: list[Point]) -> list[Point]:
    return [point for point in newest_first if not lags(point, newest_first[0])]


def _has_left(chip: Chip, tenant: Tenant) -> bool:
    """A chip's utilization repeats for each live vNPU, and refreshes more often than they do."""
    rows = chip.fresh(names.UTILIZATION)
    was_named = tenant in map(_tenant, rows)
    return was_named and tenant not in map(_tenant, _latest_refresh(rows))
