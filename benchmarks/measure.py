"""What a process costs, and how a comparison is printed."""

import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

_SCHEDULER_CLOCK = 2
_TIMER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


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
    # A child's peak starts at its parent's size, so a small parent stands in between.
    text = subprocess.check_output([sys.executable, "-c", _TIMER, *map(str, command)], text=True)
    seconds, kib = map(float, text.split())
    return seconds, kib / 1024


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
