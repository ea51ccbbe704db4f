"""Say why NVML did not start: there is no driver, it is out of our reach, or it is broken."""

from pathlib import Path
from typing import Any

import pynvml

from gpucollect import ProblemError, Unavailable
from gpucollect_nvidia._calls import explain

# A container sees this even if it was given nothing of the driver.
_KERNEL_MODULE = "/sys/module/nvidia"
_NO_LIBRARY = pynvml.NVML_ERROR_LIBRARY_NOT_FOUND
_FIXES = {
    _NO_LIBRARY: (
        "start the container with NVIDIA's runtime (in the chart, see nvidia.runtimeClassName "
        "and nvidia.injection); on a host, install the driver's libraries"
    ),
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: (
        "give the container the /dev/nvidia* files; on a host, run nvidia-persistenced"
    ),
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "after a driver upgrade, start a new container, or reboot the host"
    ),
}


def why_not_started(error: Any) -> Exception:
    message = f"NVML did not start: {explain(error)}"
    if error.value in _FIXES and Path(_KERNEL_MODULE).exists():
        if error.value == _NO_LIBRARY:
            message = "the NVIDIA driver is loaded, but libnvidia-ml.so.1 was not found"
        return ProblemError(message, code="driver-out-of-reach", fix=_FIXES[error.value])
    if error.value == _NO_LIBRARY:
        return Unavailable("no NVIDIA driver: libnvidia-ml.so.1 was not found")
    return RuntimeError(message)
