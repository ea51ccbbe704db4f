"""The NPU in Intel's processors, read from sysfs."""

import time
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from gpucollect import Device, Reading, Resource, SourceSpec, Unavailable, Vendor, hookimpl

GPUCOLLECT_API = 1
VENDOR = Vendor(
    name="intel-npu",
    resources=[Resource("npu.intel.com/accel")],
    id_patterns=[r"(?P<device>accel\d+)(?P<share>-\d+)"],  # The device plugin's IDs: accel0-0.
)


class Settings(Struct, frozen=True):
    sysfs_path: Annotated[Path, Meta(description="Where sysfs is. Default: /sys.")] = Path("/sys")


class Npus:
    def __init__(self, settings: Settings) -> None:
        self._files = sorted(settings.sysfs_path.glob("class/accel/*/device/npu_busy_time_us"))
        if not self._files:
            raise Unavailable(f"no Intel NPU in {settings.sysfs_path}")
        self._last: dict[Path, tuple[float, float]] = {}

    def read(self, timeout: float) -> Reading:
        return Reading(devices=tuple(map(self._device, self._files)))

    def _device(self, file: Path) -> Device:
        return Device(
            id=file.parent.resolve().name,  # Its PCI address, which a reboot does not change.
            vendor=VENDOR.name,
            aliases=(file.parents[1].name,),
            utilization_ratio=self._utilization(file),
        )

    def _utilization(self, file: Path) -> float | None:
        """The driver only counts busy time, so the first reading is unknown, and not 0."""
        now, busy = time.monotonic(), int(file.read_text()) / 1e6
        then, before = self._last.get(file, (now, busy))
        self._last[file] = now, busy
        return min((busy - before) / (now - then), 1) if now > then and busy >= before else None

    def close(self) -> None:
        """No file stays open."""


SOURCE = SourceSpec(
    name="intel-npu", open=Npus, settings=Settings, vendor=VENDOR.name, vendors=[VENDOR]
)


@hookimpl
def gpucollect_sources() -> list[SourceSpec]:
    return [SOURCE]
