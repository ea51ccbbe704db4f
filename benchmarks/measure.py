"""What a process costs, and how a comparison is printed."""

import os
import re
import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

_SCHEDULER_CLOCK = 2


def cpu_seconds(pids: Iterable[int]) -> float:
    """Of all their threads, living or not. /proc counts only in hundredths of a second."""
    return sum(time.clock_gettime(~pid << 3 | _SCHEDULER_CLOCK) for pid in pids)


def mib(pids: Iterable[int], field: str = "Pss") -> float:
    name = "smaps_rollup" if field == "Pss" else "status"
    texts = (Path(f"/proc/{pid}/{name}").read_text() for pid in pids)
    return (
        sum(int(kib) for text in texts for kib in re.findall(rf"(?m)^{field}:\s+(\d+)", text))
        / 1024
    )


def cost_of(command: Sequence[object]) -> tuple[float, float]:
    """CPU seconds and peak MiB."""
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(list(map(str, command)), stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise RuntimeError(f"{command[0]} failed with status {process.returncode}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def best_seconds(work: Callable[[], object], rounds: int) -> float:
    def once() -> float:
        started = time.process_time()
        work()
        return time.process_time() - started

    return min(once() for _ in range(rounds))


def report(
    work: str, ours: float, theirs: float, unit: str, *, at_most: float = 0, at_least: float = 0
) -> None:
    """The ratio is ours over theirs, and so are the targets."""
    ratio = ours / theirs
    verdict = ""
    if target := at_most or at_least:
        is_met = ratio <= at_most if at_most else ratio >= at_least
        verdict = f"target {_times(target)}: {'met' if is_met else 'MISSED'}"
    print(
        f"  {work:<46}{ours:>10.4g} /{theirs:>10.4g} {unit:<6}{_times(ratio):>8}  {verdict}",
        flush=True,
    )


def _times(ratio: float) -> str:
    return f"1/{1 / ratio:.3g}" if ratio < 0.5 else f"{ratio:.3g}x"
