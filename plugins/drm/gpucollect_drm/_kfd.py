"""Read KFD, the part of amdgpu through which ROCm works: its partitions and its processes."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gpucollect_drm._cards import Card, nodes_in
from gpucollect_drm._files import as_number, names, number, pairs, text


class Unit(NamedTuple):
    """A KFD node: a card, or one partition of it."""

    nodes: tuple[str, ...]
    """Its files in /dev/dri."""
    gpu_id: str = ""
    """What the processes' files call it. Empty if that is not known."""
    place: int = 0
    platform_name: str | None = None
    """Each partition but the first is a platform device, and the kubelet's ID is that name."""


class Kfd:
    def __init__(self, sysfs: Path, cards: Sequence[Card]) -> None:
        self._folder = sysfs / "class/kfd/kfd"
        self.units: dict[str, list[Unit]] = defaultdict(list)
        """By the card's address, in the order of its partitions."""
        self.is_whole = True
        """A container's device rules hide each node whose device file it was not given."""
        self._read_topology(sysfs / "devices/platform", {card.address: card for card in cards})
        self.pids = {int(name) for name in names(self._folder / "proc") if name.isdecimal()}
        self._queues = {pid: self._queues_of(pid) for pid in self.pids}

    def users(self, unit: Unit) -> dict[int, int | None]:
        """The memory of each process that can be at work there.

        A process has a file for every card that it may open, so a 0 with no queue is no use.
        """
        found = {}
        for pid in self.pids:
            size = number(file := f"{self._folder}/proc/{pid}/vram_{unit.gpu_id}")
            if size or unit.gpu_id in self._queues[pid] or (size is None and Path(file).exists()):
                found[pid] = size
        return found

    def _queues_of(self, pid: int) -> set[str]:
        folder = self._folder / f"proc/{pid}/queues"
        return {text(folder / name / "gpuid") for name in names(folder)} - {""}

    def _read_topology(self, platform: Path, cards: Mapping[str, Card]) -> None:
        partitions = (name for name in names(platform) if name.startswith("amdgpu_xcp"))
        files = {name: tuple(nodes_in(platform / name)) for name in partitions}
        owners = {node: name for name, nodes in files.items() for node in nodes}
        topology = self._folder / "topology/nodes"
        for name in names(topology):
            lines = pairs(topology / name / "properties", " ")
            keys = "domain", "location_id", "drm_render_minor"
            domain, location, minor = (as_number(lines.get(key, "")) for key in keys)
            if location is None or minor is None:
                self.is_whole = False
            elif minor > 0 and (address := _card_at(domain or 0, location, cards)):
                owner = owners.get(node := f"renderD{minor}")
                place = location & 7 if address.endswith(".0") else 0
                nodes = files[owner] if owner else () if place else cards[address].nodes
                gpu_id = text(topology / name / "gpu_id")
                self.units[address].append(Unit((node, *nodes), gpu_id, place, owner))
        for units in self.units.values():
            units.sort(key=lambda unit: unit.place)


def _card_at(domain: int, location: int, addresses: Collection[str]) -> str | None:
    """A partition's number stands where the PCI function would."""
    slot = f"{domain:04x}:{location >> 8 & 0xFF:02x}:{location >> 3 & 0x1F:02x}"
    return next((a for a in (f"{slot}.{location & 7}", f"{slot}.0") if a in addresses), None)
