"""When `serve` collects: when it is scraped or on a timer, and always often enough to count."""

import threading
import time

from msgspec.structs import replace

from gpucollect._model.snapshot import Snapshot
from gpucollect._runtime.collector import Collector, CollectorClosed
from gpucollect._runtime.outputs import Outputs

_UNASKED_SECONDS = 30.0
_CYCLES_IN_A_GAP = 3


class Schedule:
    """With an `interval`, a scrape never waits and never causes a read."""

    def __init__(self, collector: Collector, outputs: Outputs, interval: float) -> None:
        self._collector, self._outputs, self._interval = collector, outputs, interval
        cycle = max(interval, collector.timeout)
        collector.longest_gap_seconds = max(collector.longest_gap_seconds, _CYCLES_IN_A_GAP * cycle)
        self._lock = threading.Lock()
        self._latest: Snapshot | None = None
        self._asked_at = time.monotonic()
        self._thread = threading.Thread(target=self._run, name="gpucollect-timer", daemon=True)
        self._thread.start()

    def snapshot(self) -> Snapshot:
        # If the timer has died, its last result must not be served for ever.
        latest = self._latest if self._interval and self._thread.is_alive() else None
        return latest or self._collect()

    def _collect(self) -> Snapshot:
        self._asked_at = time.monotonic()
        snapshot = self._collector.snapshot()
        with self._lock:
            # Two callers can come back in either order, and a counter must not be seen to fall.
            if self._latest is None or _clock_of(snapshot) > _clock_of(self._latest):
                self._latest = replace(snapshot, outputs=self._outputs.statuses())
                self._outputs.offer(self._latest)
            return self._latest

    def _run(self) -> None:
        while True:
            left = self._asked_at + (self._interval or _UNASKED_SECONDS) - time.monotonic()
            if left > 0:
                time.sleep(left)
                continue
            try:
                self._collect()
            except CollectorClosed:
                return


def _clock_of(snapshot: Snapshot) -> float:
    assert snapshot.account is not None
    return snapshot.account.clock
