"""Make NVML calls, and sort their errors by what to do about them."""

from collections.abc import Callable
from typing import Any

import pynvml

NO_LIBRARY = pynvml.NVML_ERROR_LIBRARY_NOT_FOUND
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
_TRY_OLDER = {
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
    pynvml.NVML_ERROR_DEPRECATED,
    pynvml.NVML_ERROR_NOT_SUPPORTED,
}
_ABSENT = {pynvml.NVML_ERROR_NOT_FOUND, pynvml.NVML_ERROR_NO_DATA}


def explain(error: Any) -> str:
    return f"{error} (NVML error {error.value})"


class Calls:
    """One card's calls in one cycle. Only an error that concerns the whole card is raised."""

    def __init__(self) -> None:
        self.failed: dict[str, str] = {}
        self.forbidden: list[str] = []

    def get(self, what: str, *newest_first: Callable[[], Any]) -> Any:
        """The answer of the first call that this driver has, or `None`."""
        for call in newest_first:
            try:
                return call()
            except UnicodeDecodeError:
                self.failed[what] = "the driver's answer is not text"
            except pynvml.NVMLError as error:
                if error.value in _TRY_OLDER:
                    continue
                if error.value in SICK or error.value in NEEDS_INIT:
                    raise
                if error.value in FORBIDDEN:
                    self.forbidden.append(what)
                elif error.value not in _ABSENT:
                    self.failed[what] = explain(error)
            break
        return None

    def went_wrong(self, what: str) -> bool:
        return what in self.failed or what in self.forbidden
