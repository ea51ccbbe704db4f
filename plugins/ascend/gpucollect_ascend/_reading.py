"""From one scrape of npu-exporter to a `Reading`."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from gpucollect import Device, Reading, Usage
from gpucollect.upstream import Scrape
from gpucollect_ascend._chips import Chip, Clock, Host, group_by_chip
from gpucollect_ascend._device import to_device
from gpucollect_ascend._names import VENDOR
from gpucollect_ascend._tenants import processes, vnpu_usage


def to_reading(scrape: Scrape, clock: Clock, *, origin: str, all_nodes: bool) -> Reading:
    """`all_nodes` says that the scrape holds the chips of other nodes too."""
    chips = group_by_chip(scrape.points, clock, all_nodes=all_nodes)
    devices: list[Device] = []
    usage: list[Usage] = []
    for chip in chips:
        if all_nodes and chip.is_in_two_places:
            error = "several nodes report this vdie_id; set --ascend.node-label"
            devices.append(Device(id=chip.name, vendor=VENDOR, up=False, error=error))
            continue
        device = replace(to_device(chip), processes=processes(chip))
        devices.append(device)
        usage += vnpu_usage(chip, device)
    problem = _problem(devices)
    return Reading(
        devices=_with_board_power_once(chips, devices),
        usage=tuple(usage),
        unplaced=all_nodes,
        error=problem and f"{origin}: {problem}",
        cause=devices[0].cause if problem and devices else None,
        warnings=scrape.warnings,
    )


def _problem(devices: Sequence[Device]) -> str | None:
    if not devices:
        return "no npu_chip_info_* samples; check that npu-exporter runs and can read its chips"
    if all(d.utilization_ratio is None and d.memory_used_bytes is None for d in devices):
        return f"no chip can be read: {devices[0].error}"
    return None


def _with_board_power_once(chips: Sequence[Chip], devices: list[Device]) -> tuple[Device, ...]:
    """Both chips of a 310P Duo repeat their board's power. Keep it on the first that has it."""
    boards: dict[tuple[Host, str], list[int]] = defaultdict(list)
    for position, (chip, device) in enumerate(zip(chips, devices, strict=True)):
        if device.pci_bus_id and chip.may_be_310p:
            boards[chip.host, device.pci_bus_id].append(position)
    result = list(devices)
    for siblings in (board for board in boards.values() if len(board) > 1):
        keeper = next((i for i in siblings if devices[i].power_watts is not None), None)
        for position in siblings:
            power = devices[position].power_watts if position == keeper else None
            result[position] = replace(devices[position], power_watts=power, power_scope="board")
    return tuple(result)
