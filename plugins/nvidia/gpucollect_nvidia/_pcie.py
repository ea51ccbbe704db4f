"""PCIe traffic where GPM does not give it. It takes a pause, so it is measured between cycles.

The driver's byte counters have 32 bits, which a busy link fills many times a second. They can
give a rate over a few milliseconds, but never a total.
"""

import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import pynvml

from gpucollect import Sample
from gpucollect_nvidia import _metrics as metrics
from gpucollect_nvidia._calls import SWITCHED_OFF, UNSUPPORTED, Calls, explain
from gpucollect_nvidia._fields import PCIE_BYTES, Fields, field_values
from gpucollect_nvidia._metrics import sample

Rates = dict[str, float]

_PAUSE_SECONDS = 0.02
# At 64 GB/s the counters wrap in 67 ms, so a longer gap could hide a whole turn.
_LONGEST_GAP_SECONDS = 0.06
_LARGEST_ERROR = 0.15
_ATTEMPTS = 3
_FRESH_SECONDS = 120
_KEY = "PCIe traffic"


class PcieMeter:
    def __init__(self) -> None:
        self._thread: threading.Thread | None = None
        self._latest: tuple[float, Rates] = (0.0, {})
        self.is_wanted = False
        """A single collection would never see the result, so the first one starts none."""
        self._failure: str | None = None

    def read(self, handle: Any, fields: Fields, calls: Calls) -> list[Sample]:
        """The rates that were measured after the last cycle. It starts the next measurement."""
        when, rates = self._latest
        if self._failure:
            calls.failed[_KEY] = self._failure
        if self.is_wanted and _KEY not in calls.refusals.unsupported:
            measure = _by_counters if fields.has_pcie_counters else _by_throughput
            self._thread = threading.Thread(
                target=self._run,
                args=(measure, handle, calls),
                name="gpucollect-nvidia-pcie",
                daemon=True,
            )
            self._thread.start()
        self.is_wanted = True
        if time.monotonic() - when > _FRESH_SECONDS:
            return []
        return [sample(metrics.PCIE_RATE, rate, direction=way) for way, rate in rates.items()]

    def wait(self, seconds: float | None = None) -> bool:
        """Whether the last measurement is over."""
        if self._thread:
            self._thread.join(seconds)
        return not (self._thread and self._thread.is_alive())

    def _run(self, measure: Callable[[Any], Rates], handle: Any, calls: Calls) -> None:
        if not calls.guard.begin(calls.card, _KEY):
            self._failure = SWITCHED_OFF
            return
        try:
            self._latest, self._failure = (time.monotonic(), measure(handle)), None
        except pynvml.NVMLError as error:  # The next cycle finds out what is wrong with the card.
            self._latest = 0.0, {}
            self._failure = None if error.value in UNSUPPORTED else explain(error)
            if error.value in UNSUPPORTED:
                calls.refusals.unsupported.add(_KEY)
        finally:
            calls.guard.end()


def _by_counters(handle: Any) -> Rates:
    for _ in range(_ATTEMPTS):
        first = _counters(handle)
        time.sleep(_PAUSE_SECONDS)
        second = _counters(handle)
        gap = second.time - first.time
        # Other threads can delay us between a reading and the clock, which would skew the rate.
        if gap < _LONGEST_GAP_SECONDS and first.doubt + second.doubt < _LARGEST_ERROR * gap:
            return {
                direction: round((second.values[number] - first.values[number]) % 2**32 / gap)
                for direction, number in PCIE_BYTES.items()
                if number in first.values and number in second.values
            }
    return {}


class _Counters(NamedTuple):
    values: dict[int, float]
    time: float
    doubt: float
    """How far `time` can be from the moment of the reading."""


def _counters(handle: Any) -> _Counters:
    before = time.monotonic()
    entries = pynvml.nvmlDeviceGetFieldValues(handle, list(PCIE_BYTES.values()))
    after = time.monotonic()
    values, _ = field_values(entries, set())
    return _Counters(values, (before + after) / 2, (after - before) / 2)


def _by_throughput(handle: Any) -> Rates:
    """Each call blocks for 20 ms."""
    return {
        direction: pynvml.nvmlDeviceGetPcieThroughput(handle, counter) * 1024
        for counter, direction in enumerate(PCIE_BYTES)
    }
