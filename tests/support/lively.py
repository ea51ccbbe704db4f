"""A real `serve` over four cards that have every kind of series, and what each has when well."""

import os
import signal
import time
from contextlib import suppress

from support.nvml import lively_cards, uuid

FOR_EVER = 3_600_000
FIRST_PAUSE = "gpucollect._runtime.worker.blame._FIRST_PAUSE_SECONDS"
PROBATION = "gpucollect._runtime.worker.blame._PROBATION_SECONDS"
SOURCES_SHARE = "gpucollect._runtime.runner._SOURCE_SHARE_OF_TIMEOUT"
HUNG_CALL = "gpucollect._runtime.worker.keeper._HUNG_CALL_SECONDS"


def _has_all_rates(series):
    links = series.find("nvidia_pcie_bytes_per_second", direction="tx")
    return len(links) == 4 and len(series.find("nvidia_activity_ratio")) == 2


def _of_card(series, number):
    """One wait for XIDs serves all cards, so a healthy card is marked too when it fails."""
    found = series.stable(device_uuid=uuid(number))
    return {key: value for key, value in found.items() if not key[0].endswith("xid_unwatched")}


class LivelyNode:
    def __init__(self, driver, serve, timeout=60):
        self.driver = driver
        self.inject({})
        self.server = serve("--source=nvidia", "--node-name=n1", f"--timeout={timeout}")
        series = self.server.scrape_until(_has_all_rates)
        self.well = [series.stable(device_uuid=uuid(number)) for number in range(4)]

    def inject(self, faults):
        """These take the place of all earlier faults."""
        self.driver.set(*lively_cards(), faults)

    def scrape(self, *, but=()):
        """Every card `but` those must have just the series and values that it had at first."""
        series = self.server.scrape()
        for number in set(range(4)) - set(but):
            assert _of_card(series, number) == self.well[number], f"card {number}"
        return series

    def scrape_until(self, check, *, but=()):
        """Unlike the server's own, it fails at the first scrape in which a card lacks anything."""
        deadline = time.monotonic() + 60
        while not check(series := self.scrape(but=but)):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return series

    def is_whole(self, series, number):
        return _of_card(series, number) == self.well[number]

    def kill_workers(self):
        for worker in self.server.workers():
            with suppress(ProcessLookupError):
                os.kill(worker, signal.SIGKILL)
