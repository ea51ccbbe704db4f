"""The processes on one card."""

import time
from functools import cache
from typing import Any

import pynvml

from gpucollect import Process
from gpucollect_nvidia._calls import Calls

_KINDS = ("Compute", "Graphics", "MPSCompute")
# Samples older than this describe the past, however long ago the last scrape was.
_SAMPLE_WINDOW_SECONDS = 5


def read_processes(handle: Any, calls: Calls) -> tuple[Process, ...] | None:
    """`None` if any list is unreadable: part of a list would pass for all of it."""
    if _scrambles_process_lists():
        calls.failed["processes"] = "this early 535 driver scrambles them; upgrade it"
        return None
    lists = [_running(handle, kind, calls) for kind in _KINDS]
    if lists[0] is None or calls.went_wrong("processes"):
        return None

    # A process can be in several lists, and each entry gives its whole use.
    memory: dict[int, int | None] = {}
    for entry in (entry for entries in lists for entry in entries or ()):
        sizes = [size for size in (memory.get(entry.pid), entry.usedGpuMemory) if size is not None]
        memory[entry.pid] = max(sizes, default=None)
    percents = calls.get("process utilization", lambda: _percents(handle)) if memory else None
    return tuple(
        Process(pid=pid, memory_bytes=size, utilization_ratio=_ratio(percents, pid))
        for pid, size in sorted(memory.items())
    )


def _running(handle: Any, kind: str, calls: Calls) -> Any:
    name = f"nvmlDeviceGet{kind}RunningProcesses"
    return calls.get(
        "processes",
        lambda: getattr(pynvml, f"{name}_v3")(handle),
        lambda: getattr(pynvml, f"{name}_v2")(handle),
    )


def _percents(handle: Any) -> dict[int, int]:
    since = int((time.time() - _SAMPLE_WINDOW_SECONDS) * 1e6)
    try:
        samples = pynvml.nvmlDeviceGetProcessUtilization(handle, since)
    except pynvml.NVMLError as error:
        # Only busy processes have samples. With none, pynvml raises, even on SUCCESS.
        if error.value in (pynvml.NVML_SUCCESS, pynvml.NVML_ERROR_NOT_FOUND):
            return {}
        raise
    return {sample.pid: sample.smUtil for sample in sorted(samples, key=lambda s: s.timeStamp)}


def _ratio(percents: dict[int, int] | None, pid: int) -> float | None:
    if percents is None or percents.get(pid, 0) > 100:
        return None
    return percents.get(pid, 0) / 100


@cache  # pynvml keeps one library for the life of the process.
def _scrambles_process_lists() -> bool:
    """Drivers such as 535.54 fill a longer struct under the same symbol. These two mark them."""
    library = pynvml.nvmlLib
    return hasattr(library, "nvmlDeviceGetConfComputeMemSizeInfo") and not hasattr(
        library, "nvmlDeviceGetRunningProcessDetailList"
    )
