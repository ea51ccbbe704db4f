"""Collect on a timer, so that a scrape never waits and never causes a read."""

import threading
import time

from gpucollect._model.snapshot import Snapshot
from gpucollect._runtime.collector import Collector, CollectorClosed


class Periodic:
    def __init__(self, collector: Collector, interval: float) -> None:
        self._collector = collector
        self._interval = interval
        self._latest: Snapshot | None = None
        self._thread = threading.Thread(target=self._run, name="gpucollect-timer", daemon=True)
        self._thread.start()

    def snapshot(self) -> Snapshot:
        # If the timer has died, its last result must not be served for ever.
        latest = self._latest if self._thread.is_alive() else None
        return latest or self._collector.snapshot()

    def _run(self) -> None:
        while True:
            started = time.monotonic()
            try:
                self._latest = self._collector.snapshot()
            except CollectorClosed:
                return
            time.sleep(max(started + self._interval - time.monotonic(), 0))
