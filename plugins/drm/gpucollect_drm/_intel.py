"""Intel's cards, under the drivers i915 and xe."""

import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from gpucollect import Device
from gpucollect_drm import _metrics
from gpucollect_drm._cards import Card, sensors
from gpucollect_drm._fdinfo import Client
from gpucollect_drm._files import number
from gpucollect_drm._load import added, busiest
from gpucollect_drm._source import DrmSource, Use, process_of

_INTEGRATED_SLOT = "0000:00:02."
# The counter moves in steps, so a shorter time would give a wild figure.
_SHORTEST_SECONDS = 0.1


class _Energy(NamedTuple):
    joules: float
    time: float
    watts: float | None = None


class Intel(DrmSource):
    NAME, VENDOR, PCI_VENDOR, DRIVERS = "intel-gpu", "intel", "0x8086", ("i915", "xe")
    ASLEEP = _metrics.INTEL_ASLEEP

    def __init__(self, sysfs: Path, procfs: str, integrated: bool) -> None:
        super().__init__(sysfs, procfs, integrated)
        self._energy: dict[str, _Energy] = {}

    def _is_integrated(self, card: Card) -> bool:
        """A virtual machine can have a card in that slot, but only a card has sensors."""
        return card.address.startswith(_INTEGRATED_SLOT) and not card.hwmon()

    def _with_names(self, card: Card, device: Device) -> Device:
        return replace(device, aliases=card.nodes)

    def _with_sensors(self, card: Card, device: Device) -> Device:
        hwmon = card.hwmon()
        heat, energy = sensors(hwmon, "temp", 1e3), sensors(hwmon, "energy", 1e6)
        # The card's counter includes the package's. One that the card lacks stays at 0.
        joules = energy.get("card") or next(filter(None, energy.values()), None)
        return replace(
            device,
            temperature_celsius=heat.get("pkg", heat.get("temp1", heat.get("temp2"))),
            energy_joules=joules,
            power_watts=self._watts(card, joules),
            samples=tuple(_metrics.samples(_metrics.INTEL_SENSOR, "sensor", heat)),
        )

    def _at_rest(self, card: Card, device: Device) -> Device:
        self._energy.pop(card.address, None)
        return super()._at_rest(card, device)

    def _watts(self, card: Card, joules: float | None) -> float | None:
        """These drivers have no reading of power."""
        last, now = self._energy.pop(card.address, None), time.monotonic_ns() / 1e9
        if joules is None:
            return None
        if last is None or joules < last.joules:
            last = _Energy(joules, now)
        elif now - last.time >= _SHORTEST_SECONDS:
            last = _Energy(joules, now, (joules - last.joules) / (now - last.time))
        self._energy[card.address] = last
        return last.watts

    def _with_use(self, card: Card, device: Device, use: Use) -> Device:
        """sysfs has no utilization, so the card's is that of all its clients."""
        by_process: dict[int, list[Client]] = defaultdict(list)
        for client in use.clients:
            if not client.is_unused:
                by_process[client.pids[0]].append(client)
        processes = tuple(process_of(pid, own, use) for pid, own in sorted(by_process.items()))
        device = replace(device, processes=processes)
        has_guests = number(card.folder / "sriov_numvfs")  # Their clients are not the host's.
        load = added(use.loads.values()) if use.is_known and not has_guests else None
        if load is None:
            return device
        engines = _metrics.samples(_metrics.INTEL_ENGINE, "engine", load)
        return replace(device, utilization_ratio=busiest(load), samples=(*device.samples, *engines))
