"""AMD's cards, under the driver amdgpu."""

import errno
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpucollect import Device, Partition, Problem, Process
from gpucollect_drm import _gpu_metrics, _metrics
from gpucollect_drm._cards import Card, sensors
from gpucollect_drm._fdinfo import Client
from gpucollect_drm._files import data, number, read, text
from gpucollect_drm._kfd import Kfd, Unit
from gpucollect_drm._source import DrmSource, Use, process_of

_MAIN_FILES = "gpu_busy_percent", "mem_info_vram_used"
_NO_SUCH_READING = errno.ENOENT, errno.EINVAL, errno.EOPNOTSUPP
_UNDIVIDED = "", "spx", "unknown"
_KFD_HIDDEN = Problem(
    code="kfd-hidden",
    message="some of KFD's topology cannot be read, so ROCm's memory and partitions are not seen",
    fix="give the container /dev/dri, or make it privileged",
)


class Amd(DrmSource):
    NAME, VENDOR, PCI_VENDOR, DRIVERS = "amdgpu", "amd", "0x1002", ("amdgpu",)
    ASLEEP = _metrics.AMD_ASLEEP
    _kfd: Kfd

    def _is_integrated(self, card: Card) -> bool:
        """An MI300A shares its package with a processor too, but has neither of these marks."""
        hwmon = card.hwmon()
        if hwmon and text(hwmon / "in1_label") == "vddnb":
            return True
        if card.is_asleep() or (card.folder / "mem_info_vram_vendor").exists():
            return False
        return _gpu_metrics.is_of_an_apu(data(card.folder / "gpu_metrics"))

    def _prepare(self, cards: Sequence[Card]) -> Sequence[Problem]:
        self._kfd = Kfd(self._sysfs, cards)
        return () if self._kfd.is_whole else (_KFD_HIDDEN,)

    def _nodes(self, card: Card) -> Collection[str]:
        units = self._kfd.units.get(card.address, ())
        return {*card.nodes, *(node for unit in units for node in unit.nodes)}

    def _with_names(self, card: Card, device: Device) -> Device:
        unique, serial = text(card.folder / "unique_id"), text(card.folder / "serial_number")
        names = *card.nodes, unique, serial, *_amd_smi_names(unique, text(card.folder / "device"))
        return replace(
            device,
            aliases=tuple(name for name in names if name.strip("0x")),
            model=text(card.folder / "product_name") or None,
            driver_version=text(self._sysfs / "module/amdgpu/version") or None,
            partitions=self._partitions(card),
        )

    def _at_rest(self, card: Card, device: Device) -> Device:
        return self._with_memory(card, super()._at_rest(card, device))

    def _with_sensors(self, card: Card, device: Device) -> Device:
        hwmon, table = card.hwmon(), _gpu_metrics.parse(data(card.folder / "gpu_metrics"))
        heat = sensors(hwmon, "temp", 1e3)
        power = (number(hwmon / f"power1_{kind}") for kind in ("average", "input") if hwmon)
        microwatts = next(filter(None, power), None)
        device = self._with_memory(card, device)
        read_percent = number(card.folder / "gpu_busy_percent")
        percent = table.percent if read_percent is None else read_percent
        figures = zip(_MAIN_FILES, (read_percent, device.memory_used_bytes), strict=True)
        unread = [
            name for name, value in figures if value is None and _is_there(card.folder / name)
        ]
        return replace(
            device,
            up=not unread,
            error=f"cannot read {' or '.join(unread)}, as during a reset" if unread else None,
            utilization_ratio=None if percent is None else percent / 100,
            temperature_celsius=next(
                (heat[name] for name in ("junction", "edge", "temp1") if heat.get(name)),
                table.celsius,
            ),
            power_watts=microwatts / 1e6 if microwatts else table.watts,
            energy_joules=table.joules,
            samples=tuple(_metrics.samples(_metrics.AMD_SENSOR, "sensor", heat)),
        )

    def _with_memory(self, card: Card, device: Device) -> Device:
        """The driver keeps these figures itself, so they do not wake the card."""
        # An APU has little set aside as VRAM, and takes the rest from the system as GTT.
        pools = ("vram", "gtt") if self._integrated[card.address] else ("vram",)

        def size(kind: str) -> int | None:
            sizes = [number(card.folder / f"mem_info_{pool}_{kind}") for pool in pools]
            return None if sizes[0] is None else sum(filter(None, sizes))

        return replace(device, memory_total_bytes=size("total"), memory_used_bytes=size("used"))

    def _partitions(self, card: Card) -> tuple[Partition, ...]:
        """The kubelet's ID for the first is the card's address."""
        kinds = "compute", "memory"
        modes = [text(card.folder / f"current_{kind}_partition").lower() for kind in kinds]
        units = self._kfd.units.get(card.address, [])
        profile = "_".join(filter(None, modes)) or None
        if len(units) < 2 and modes[0] in _UNDIVIDED:
            return ()
        # Without KFD, this keeps the first partition's holder from getting all of the card.
        units = units or [Unit(card.nodes)]
        total_bytes = number(card.folder / "mem_info_vram_total")
        count = len(units) if len(units) > 1 and self._kfd.is_whole else None
        return tuple(
            Partition(
                id=str(unit.place),
                aliases=tuple(filter(None, [unit.platform_name if unit.place else card.address])),
                profile=profile,
                compute_ratio=count and 1 / count,
                memory_total_bytes=count and total_bytes and total_bytes // count,
            )
            for unit in units
        )

    def _with_use(self, card: Card, device: Device, use: Use) -> Device:
        units = self._kfd.units.get(card.address) or [Unit(card.nodes)]
        if not device.partitions:
            return replace(device, processes=tuple(self._processes(units[0], use.clients, use)))
        partitions, processes = [], []
        others = use.clients
        for part, unit in zip(device.partitions, units, strict=False):
            own = [client for client in use.clients if client.node in unit.nodes]
            others = [client for client in others if client.node not in unit.nodes]
            inside = [_within(part, one) for one in self._processes(unit, own, use)]
            sizes = [process.memory_bytes for process in inside]
            is_known = unit.gpu_id and None not in sizes
            used = sum(filter(None, sizes)) if is_known else None
            # Partitions that share their memory can each take more than an equal part.
            fits = (used or 0) <= (part.memory_total_bytes or used or 0)
            partitions.append(replace(part, memory_used_bytes=used if fits else None))
            processes += inside
        processes += self._processes(Unit(()), others, use)
        return replace(device, partitions=tuple(partitions), processes=tuple(processes))

    def _processes(self, unit: Unit, clients: Sequence[Client], use: Use) -> Iterator[Process]:
        """ROCm's work passes fdinfo by, so there a time of 0 does not mean idle."""
        rocm = self._kfd.users(unit) if unit.gpu_id else {}
        opened, listed = use.search.kfd_users, self._kfd.pids
        unaccounted = opened - listed if unit.gpu_id else opened | listed
        by_process: dict[int, list[Client]] = defaultdict(list, {pid: [] for pid in rocm})
        for client in clients:
            # A data loader inherits its parent's files, but not its account with KFD.
            pid = min(client.pids, key=lambda pid: pid not in listed)
            if pid in rocm or pid in unaccounted or not client.is_unused:
                by_process[pid].append(client)
        for pid, own in sorted(by_process.items()):
            process = process_of(pid, own, use)
            if pid in rocm:  # Some kernels count ROCm's memory in fdinfo too, so it is not added.
                size = rocm[pid]
                most = None if size is None else max(size, process.memory_bytes or 0)
                yield Process(pid=pid, memory_bytes=most)
            else:
                yield Process(pid=pid) if pid in unaccounted else process


def _within(partition: Partition, process: Process) -> Process:
    """fdinfo counts the partition's engines, and a process's figure is a part of the card."""
    ratio, share = process.utilization_ratio, partition.compute_ratio
    scaled = ratio and share and ratio * share
    return replace(process, partition=partition.id, utilization_ratio=scaled)


def _is_there(file: Path) -> bool:
    """A chip or a virtual function that lacks a reading can still have its file."""
    try:
        read(file)
    except OSError as error:
        return error.errno not in _NO_SUCH_READING
    return True


def _amd_smi_names(unique_id: str, pci_device: str) -> Iterator[str]:
    """The serial and the UUID that AMD's library makes up, and its exporter and HAMi then use."""
    if re.fullmatch(r"[0-9a-f]{16}", unique_id) and unique_id.strip("0"):
        yield f"0x{unique_id.upper()}"
        if re.fullmatch(r"0x[0-9a-f]{4}", pci_device):
            for function in ("ff", "00"):
                start = f"{unique_id[:2]}{function}{pci_device[2:]}"
                yield f"{start}-0000-1000-80{unique_id[2:4]}-{unique_id[4:]}"
