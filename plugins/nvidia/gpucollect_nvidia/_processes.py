"""The processes on one card."""

import struct
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from itertools import chain
from typing import Any

import pynvml

from gpucollect import Process
from gpucollect_nvidia._calls import Calls
from gpucollect_nvidia._mig import Instance

_KINDS = ("Compute", "Graphics", "MPSCompute")
_WHAT = "processes"
# The PID, time and SM figure of nvmlProcessUtilizationSample_t, which are quicker to read so.
_SAMPLE = struct.Struct("IQI12x")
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
        self, handle: Any, instances: Sequence[Instance] | None, calls: Calls, busy: float | None
    ) -> tuple[Process, ...] | None:
        """`None` if any list is unreadable: part of a list would pass for all of it.

        `busy` is the card's own utilization.
        """
        if _scrambles_process_lists():
            calls.failed[_WHAT] = "this early 535 driver scrambles them; upgrade it"
            return None
        lists = {kind: _running(handle, kind, calls) for kind in _KINDS}
        if lists["Compute"] is None or calls.went_wrong(_WHAT):
            return None
        memory = _memory_by_process(lists.values(), has_mig=instances is not None)
        if instances is None:
            percents = self._utilization(handle, {pid for pid, _ in memory}, lists, calls)
            # No sample is no proof of idleness, unless the card's own figure can confirm it.
            percents = percents if busy is not None or any(percents.values()) else {}
        elif "memory" in calls.forbidden:
            return None  # Who may not see the whole card's memory may not see all that runs there.
        else:
            percents = {}
        return tuple(
            Process(
                pid=pid,
                partition=instance or None,
                memory_bytes=size,
                utilization_ratio=_ratio(percents.get(pid)),
            )
            for (pid, instance), size in sorted(memory.items())
        )

    def _utilization(
        self, handle: Any, pids: set[int], lists: Mapping[str, Any], calls: Calls
    ) -> dict[int, int]:
        """In percent, of the processes whose figure is known."""
        read = partial(_percents, handle, self._window_start(pids))
        percents = calls.get("process utilization", read) if pids else None
        # Driver 560 in a container lists its own PIDs, but samples the host's.
        if percents is None or (any(percents.values()) and not pids & percents.keys()):
            return {}
        known = {pid: percents.get(pid, 0) for pid in pids}
        if clients := {entry.pid for entry in lists["MPSCompute"] or ()}:
            return _with_mps_sorted_out(known, {entry.pid for entry in lists["Compute"]}, clients)
        return known

    def _window_start(self, pids: set[int]) -> float:
        """The driver hands an exited process's past samples to those that remain."""
        now = time.time()
        if self._pids - pids:
            self._last_exit = now
        self._pids = pids
        return max(now - _WINDOW_SECONDS, min(self._last_exit, now) - _SHORTEST_WINDOW_SECONDS)


def _memory_by_process(lists: Iterable[Any], *, has_mig: bool) -> dict[tuple[int, str], int | None]:
    """By PID and instance. A process can be in several lists, and each gives its whole use."""
    memory: dict[tuple[int, str], int | None] = {}
    for entry in chain.from_iterable(filter(None, lists)):
        in_instance = has_mig and entry.gpuInstanceId != _NO_INSTANCE
        key = entry.pid, str(entry.gpuInstanceId) if in_instance else ""
        size, other = entry.usedGpuMemory, memory.get(key)
        memory[key] = size if other is None else max(size or 0, other)
    return memory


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
    data = b"".join(map(bytes, samples))
    return {pid: percent for pid, _, percent in sorted(_SAMPLE.iter_unpack(data))}


def _ratio(percent: int | None) -> float | None:
    return None if percent is None or percent > 100 else percent / 100


@cache  # pynvml keeps one library for the life of the process.
def _scrambles_process_lists() -> bool:
    """Drivers such as 535.54 fill a longer struct under the same symbol. These two mark them."""
    library = pynvml.nvmlLib
    return hasattr(library, "nvmlDeviceGetConfComputeMemSizeInfo") and not hasattr(
        library, "nvmlDeviceGetRunningProcessDetailList"
    )
