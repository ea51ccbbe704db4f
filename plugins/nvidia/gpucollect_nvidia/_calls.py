"""Make NVML calls, and sort their errors by what to do about them."""

import time
from collections.abc import Callable, Hashable
from typing import Any

import pynvml

from gpucollect import CallGuard

NEEDS_INIT = {
    pynvml.NVML_ERROR_UNINITIALIZED,
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED,
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH,
    pynvml.NVML_ERROR_GPU_NOT_FOUND,
}
SICK = {
    pynvml.NVML_ERROR_GPU_IS_LOST,
    pynvml.NVML_ERROR_RESET_REQUIRED,
    pynvml.NVML_ERROR_INSUFFICIENT_POWER,
    pynvml.NVML_ERROR_IRQ_ISSUE,
}
FORBIDDEN = {pynvml.NVML_ERROR_NO_PERMISSION, pynvml.NVML_ERROR_OPERATING_SYSTEM}
UNSUPPORTED = {
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
    pynvml.NVML_ERROR_DEPRECATED,
    pynvml.NVML_ERROR_NOT_SUPPORTED,
}
ABSENT = {pynvml.NVML_ERROR_NOT_FOUND, pynvml.NVML_ERROR_NO_DATA}
MAIN_FIGURES = {
    "memory": "memory_used_bytes",
    "utilization": "utilization_ratio",
    "temperature": "temperature_celsius",
    "power": "power_watts",
}
SWITCHED_OFF = "it crashed or hung the driver's library, so it is off until gpucollect restarts"
_FORBIDDEN_SECONDS = 60.0


def explain(error: Any) -> str:
    return f"{error} (NVML error {error.value})"


class Refusals:
    """What one card has refused, so that it is not asked again in every cycle."""

    def __init__(self) -> None:
        self.unsupported: set[Hashable] = set()
        self.versions_refused: dict[Hashable, int] = {}
        self.forbidden_until: dict[Hashable, float] = {}

    def clear(self) -> None:
        self.unsupported.clear()
        self.versions_refused.clear()
        self.forbidden_until.clear()


class Calls:
    """One card's calls in one cycle. Only an error that concerns the whole card is raised."""

    def __init__(self, refusals: Refusals, guard: CallGuard, card: int) -> None:
        self.refusals, self.guard, self.card = refusals, guard, card
        self.failed: dict[str, str] = {}
        self.forbidden: list[str] = []

    def get(self, what: str, *newest_first: Callable[[], Any], detail: Hashable = None) -> Any:
        """The answer of the first call that this driver has, or `None`.

        `what` goes into messages. `detail` tells apart calls that share it.
        """
        key, refusals = (what, detail), self.refusals
        if refusals.forbidden_until and time.monotonic() < refusals.forbidden_until.get(key, 0):
            self.forbidden.append(what)
            return None
        for call in newest_first[refusals.versions_refused.get(key, 0) :]:
            if not self.guard.begin(self.card, "" if what in MAIN_FIGURES else what):
                self.failed[what] = SWITCHED_OFF
                break
            try:
                return call()
            except UnicodeDecodeError:
                self.failed[what] = "the driver's answer is not text"
            except pynvml.NVMLError as error:
                if error.value in UNSUPPORTED:
                    refusals.versions_refused[key] = refusals.versions_refused.get(key, 0) + 1
                    continue
                self._note(what, detail, error)
            break
        return None

    def went_wrong(self, what: str) -> bool:
        return what in self.failed or what in self.forbidden

    def _note(self, what: str, detail: Hashable, error: Any) -> None:
        if error.value in SICK or error.value in NEEDS_INIT:
            raise error
        if error.value in FORBIDDEN:
            self.forbidden.append(what)
            self.refusals.forbidden_until[what, detail] = time.monotonic() + _FORBIDDEN_SECONDS
        elif error.value not in ABSENT:
            self.failed[what] = explain(error)
