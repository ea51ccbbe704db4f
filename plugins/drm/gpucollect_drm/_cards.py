"""Find the cards in sysfs. No file that is read here wakes one."""

import os
import re
from collections import defaultdict
from pathlib import Path

from msgspec import Struct

from gpucollect_drm._files import names, number, pairs, text

_NODE = re.compile(r"(card|renderD)\d+")  # card0-DP-1 is a connector.
_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


class Card(Struct, frozen=True, kw_only=True):
    """A PCI device that has a DRM driver."""

    address: str
    folder: Path
    pci_vendor: str
    driver: str
    nodes: tuple[str, ...]
    """Its files in /dev/dri, the render node first."""

    def is_asleep(self) -> bool:
        return text(self.folder / "power/runtime_status") in ("suspended", "suspending")

    def hwmon(self) -> Path | None:
        """The folder of the whole card's sensors. i915 has one more for each tile."""
        folders = (self.folder / "hwmon" / name for name in names(self.folder / "hwmon"))
        return next((one for one in folders if "_gt" not in text(one / "name")), None)


def find_cards(sysfs: Path) -> list[Card]:
    """Every vendor's, in the order of their addresses."""
    drm = sysfs / "class/drm"
    nodes: dict[str, set[str]] = defaultdict(set)
    found: dict[str, tuple[Path, str]] = {}
    for name in filter(_NODE.fullmatch, names(drm)):
        folder = drm / name / "device"
        event = pairs(folder / "uevent", "=")
        address = event.get("PCI_SLOT_NAME") or Path(os.path.realpath(folder)).name
        if _ADDRESS.fullmatch(address):
            nodes[address] |= {name, *nodes_in(folder)}
            found.setdefault(address, (folder, event.get("DRIVER", "")))
    return [
        Card(
            address=address,
            folder=folder,
            pci_vendor=text(folder / "vendor"),
            driver=driver,
            nodes=tuple(sorted(nodes[address], reverse=True)),
        )
        for address, (folder, driver) in sorted(found.items())
    ]


def nodes_in(device: Path) -> list[str]:
    return list(filter(_NODE.fullmatch, names(device / "drm")))


def sensors(hwmon: Path | None, kind: str, scale: float) -> dict[str, float]:
    """Each reading of a kind such as `temp`, by its label. This wakes the card."""
    found = {}
    for name in names(hwmon) if hwmon else ():
        if hwmon and (match := re.fullmatch(rf"({kind}\d+)_input", name)):
            value = number(hwmon / name)
            if value is not None:
                found[text(hwmon / f"{match[1]}_label") or match[1]] = value / scale
    return found
