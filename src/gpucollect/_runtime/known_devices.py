"""Remember a source's devices, so that one it stops reporting shows as down, not as nothing."""

import time

from msgspec.structs import replace

from gpucollect._model.records import Device, Reading

# Long enough for an alert to fire. After it, the device is taken to be gone on purpose.
_VANISHED_SECONDS = 600.0
_IDENTITY = ["id", "vendor", "node", "aliases", "model", "index", "driver_version", "pci_bus_id"]
_IDENTITY.append("power_scope")


class KnownDevices:
    """One source's devices. It `expects_all` of them to stay if it answers for a vendor."""

    def __init__(self, *, expects_all: bool) -> None:
        self._grace = _VANISHED_SECONDS if expects_all else 0.0
        self._seen: dict[tuple[str | None, str], tuple[float, Device]] = {}
        self._unplaced = False

    def complete(self, reading: Reading) -> Reading:
        now = time.monotonic()
        present = {(d.node, d.id): (now, d) for d in reading.devices if d.up is not None}
        if reading.error is None or reading.devices:
            self._unplaced = reading.unplaced
            # Another name at the same index is a replacement, or the same card at last identified.
            taken = {(d.node, d.index) for _, d in present.values() if d.index is not None}
            self._seen = present | {
                key: (when, device)
                for key, (when, device) in self._seen.items()
                if key not in present and (device.node, device.index) not in taken
                if now - when < self._grace
            }
        cause = reading.error or "its source no longer reports it"
        lost = (device for key, (_, device) in self._seen.items() if key not in present)
        gone = [
            Device(up=False, error=cause, **{n: getattr(d, n) for n in _IDENTITY}) for d in lost
        ]
        return replace(reading, devices=(*reading.devices, *gone), unplaced=self._unplaced)
