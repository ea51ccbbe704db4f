"""The processes on one card."""

import time
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import pynvml
from msgspec.structs import replace

from gpucollect import Process
from gpucollect_nvidia._calls import Calls
from gpucollect_nvidia._mig import Instance

_KINDS = ("Compute", "Graphics", "MPSCompute")
_WHAT = "processes"
_NO_INSTANCE = 0xFFFFFFFF
# The driver averages over the window, crediting each fifth of a second to just one process.
# A short window is therefore noisy, and a long one describes the past.
_WINDOW_SECONDS = 5
_SHORTEST_WINDOW_SECONDS = 1


class ProcessReader:
    def __init__(self) -> None:
        self._pids: set[int] = set()
        self._last_exit = 0.0

    def read(
        self, handle: Any, instances: Sequence[Instance] | None, calls: Calls
    ) -> tuple[Process, ...] | None:
        """`None` if any list is unreadable: part of a list would pass for all of it."""
        if _scrambles_process_lists():
            calls.failed[_WHAT] = "this early 535 driver scrambles them; upgrade it"
            return None
        lists = {kind: _running(handle, kind, calls) for kind in _KINDS}
        if lists["Compute"] is None or calls.went_wrong(_WHAT):
            return None
        processes = _merged(lists.values(), has_mig=instances is not None)
        if instances is not None:
            # A caller that may not see the whole card's memory may not see all that runs there.
            return None if "memory" in calls.forbidden else processes

        pids = {process.pid for process in processes}
        since = self._window_start(pids)
        percents = (
            calls.get("process utilization", lambda: _percents(handle, since)) if pids else {}
        )
        # Driver 560 in a container lists its own PIDs, but samples the host's.
        if percents is None or (any(percents.values()) and not pids & percents.keys()):
            return processes
        computing, clients = ({e.pid for e in lists[k] or ()} for k in ("Compute", "MPSCompute"))
        known = _with_mps_sorted_out(
            {pid: percents.get(pid, 0) for pid in pids}, computing, clients
        )
        return tuple(replace(p, utilization_ratio=_ratio(known.get(p.pid))) for p in processes)

    def _window_start(self, pids: set[int]) -> float:
        """The driver hands an exited process's past samples to those that remain."""
        now = time.time()
        if self._pids - pids:
            self._last_exit = now
        self._pids = pids
        return max(now - _WINDOW_SECONDS, min(self._last_exit, now) - _SHORTEST_WINDOW_SECONDS)


def _merged(lists: Iterable[Any], *, has_mig: bool) -> tuple[Process, ...]:
    """A process can be in several lists, and each entry gives its whole use."""
    memory: dict[tuple[int, str], int | None] = {}
    for entry in (entry for entries in lists for entry in entries or ()):
        in_instance = has_mig and entry.gpuInstanceId != _NO_INSTANCE
        key = entry.pid, str(entry.gpuInstanceId) if in_instance else ""
        sizes = [size for size in (memory.get(key), entry.usedGpuMemory) if size is not None]
        memory[key] = max(sizes, default=None)
    return tuple(
        Process(pid=pid, partition=instance or None, memory_bytes=size)
        for (pid, instance), size in sorted(memory.items())
    )


def _with_mps_sorted_out(
    percents: dict[int, int], computing: set[int], clients: set[int]
) -> dict[int, int]:
    """A driver that books the clients' work to the MPS server leaves them a 0 that is untrue."""
    others = computing - clients
    if any(percents[pid] for pid in clients) or not any(percents[pid] for pid in others):
        return percents
    if len(clients) == len(others) == 1:
        (client,), (server,) = clients, others
        return percents | {client: percents[server], server: 0}
    return {pid: percent for pid, percent in percents.items() if pid not in clients}


def _running(handle: Any, kind: str, calls: Calls) -> Any:
    name = f"nvmlDeviceGet{kind}RunningProcesses"
    return calls.get(
        _WHAT,
        lambda: getattr(pynvml, f"{name}_v3")(handle),
        lambda: getattr(pynvml, f"{name}_v2")(handle),
        detail=kind,
    )


def _percents(handle: Any, since: float) -> dict[int, int]:
    try:
        samples = pynvml.nvmlDeviceGetProcessUtilization(handle, int(since * 1e6))
    except pynvml.NVMLError as error:
        # Only busy processes have samples. With none, pynvml raises, even on SUCCESS.
        if error.value in (pynvml.NVML_SUCCESS, pynvml.NVML_ERROR_NOT_FOUND):
            return {}
        raise
    return {sample.pid: sample.smUtil for sample in sorted(samples, key=lambda s: s.timeStamp)}


def _ratio(percent: int | None) -> float | None:
    return None if percent is None or percent > 100 else percent / 100


@cache  # pynvml keeps one library for the life of the process.
def _scrambles_process_lists() -> bool:
    """Drivers such as 535.54 fill a longer struct under the same symbol. These two mark them."""
    library = pynvml.nvmlLib
    return hasattr(library, "nvmlDeviceGetConfComputeMemSizeInfo") and not hasattr(
        library, "nvmlDeviceGetRunningProcessDetailList"
    )
