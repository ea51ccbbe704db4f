"""dcgm-exporter's default set, under its names from before and after 4.9, for NVIDIA cards."""

from collections.abc import Callable
from typing import NamedTuple

from gpucollect import Device, Partition
from gpucollect_compat._cards import CardFigures, Container
from gpucollect_compat._table import MIB, Family, Found, Labels, schema, text, times

_OF_A_TENANT = ("namespace", "pod", "container")


class _Part(NamedTuple):
    """A MIG instance, or a card that has none."""

    card: CardFigures
    figures: Device | Partition

    @property
    def where(self) -> dict[str, str]:
        return {"partition": self.figures.id} if isinstance(self.figures, Partition) else {}


def _labels(card: CardFigures, partition: Partition | None) -> Labels:
    device = card.device
    domain, colon, rest = text(device.pci_bus_id).upper().partition(":")
    labels = {
        "gpu": text(device.index),
        "UUID": device.id,
        "pci_bus_id": f"{domain:0>8}:{rest}" if colon else "",
        "device": card.device_file,
        "modelName": text(device.model),
        "Hostname": text(device.node),
        "hostname": text(device.node),
        "DCGM_FI_DRIVER_VERSION": text(device.driver_version),
        "DCGM_FI_SYSTEM_DRIVER_VERSION": text(device.driver_version),
    }
    if partition:
        labels |= {"GPU_I_ID": partition.id, "GPU_I_PROFILE": text(partition.profile)}
    return labels | _sole_tenant(card, partition)


def _sole_tenant(card: CardFigures, partition: Partition | None) -> Labels:
    """A figure that several tenants cause is nobody's, so it keeps one series that names none."""
    name = partition.id if partition else None
    inside = [c for c in card.containers if any(name in (None, p.usage.partition) for p in c.parts)]
    if len(inside) == 1 and _stands_for(inside[0], name):
        parts = (part for part in inside[0].parts if name in (None, part.usage.partition))
        job, *others = {part.tenant.hpc_job for part in parts}
        names = {label: getattr(inside[0].tenant, label) for label in _OF_A_TENANT}
        return names | ({"hpc_job": job} if job and not others else {})
    # Under honor_labels, a series without these would be given the exporter's own.
    return {} if card.device.tenants is None else dict.fromkeys(_OF_A_TENANT, "")


def _stands_for(container: Container, partition: str | None) -> bool:
    """Its scheduler may not be read, so a job need only use the card."""
    parts = (part for part in container.parts if part.allocation or part.tenant.hpc_job)
    return any(part.usage.partition == partition for part in parts)


def _card(card: CardFigures) -> Found:
    if card.device.vendor == "nvidia":
        yield _labels(card, None), card


def _parts(card: CardFigures) -> Found:
    """A card's memory is not given beside its instances', or a sum would count it twice."""
    if card.device.vendor == "nvidia":
        for partition in card.device.partitions or [None]:
            yield _labels(card, partition), _Part(card, partition or card.device)


def _xid(card: CardFigures) -> Found:
    for labels, _ in _card(card):
        message = f"XID {card.last_xid}" if card.last_xid else "No Error"
        yield labels | {"err_code": text(card.last_xid), "err_msg": message}, card


def _own(ending: str, **labels: str) -> Callable[[CardFigures], float | None]:
    return lambda card: card.nvidia(ending, **labels)


def _activity(unit: str) -> Callable[[_Part], float | None]:
    return lambda part: part.card.nvidia("activity_ratio", unit=unit, **part.where)


def _engine_activity(part: _Part) -> float | None:
    return part.figures.utilization_ratio if part.where else _activity("engine")(part)


def _free(part: _Part) -> float | None:
    size, used = part.figures.memory_total_bytes, part.figures.memory_used_bytes
    exact = None if part.where else part.card.nvidia("memory_free_bytes")
    return size - used if exact is None and size and used is not None else exact


def _reserved(part: _Part) -> float | None:
    return None if part.where else part.card.nvidia("memory_reserved_bytes")


_DEV, _PROF = "DCGM_FI_DEV_", "DCGM_FI_PROF_"
# fmt: off
_TABLE = (
    Family(f"{_DEV}SM_CLOCK_HERTZ", "SM clock, in hertz.", _card, _own("clock_hertz", clock="sm")),
    Family(f"{_DEV}MEMORY_CLOCK_HERTZ", "Memory clock, in hertz.",
           _card, _own("clock_hertz", clock="memory")),
    Family(f"{_DEV}MEMORY_TEMP_CELSIUS", "Temperature of the memory, in Celsius.",
           _card, _own("memory_temperature_celsius")),
    Family(f"{_DEV}GPU_TEMP_CELSIUS", "Temperature of the chip, in Celsius.",
           _card, lambda c: c.device.temperature_celsius),
    Family(f"{_DEV}BOARD_POWER_WATTS", "Power draw, in watts.",
           _card, lambda c: c.device.power_watts),
    Family(f"{_DEV}GPU_ENERGY_JOULES_TOTAL", "Energy since the driver was loaded, in joules.",
           _card, lambda c: c.device.energy_joules, "counter"),
    Family(f"{_DEV}PCIE_REPLAY_TOTAL", "PCIe packets that had to be sent again.",
           _card, _own("pcie_replays_total"), "counter"),
    Family(f"{_DEV}GPU_UTIL_RATIO", "Time that the card was busy, from 0 to 1.",
           _card, lambda c: c.device.utilization_ratio),
    Family(f"{_DEV}MEMORY_UTIL_RATIO", "Time that memory was read or written, from 0 to 1.",
           _card, _own("memory_busy_ratio")),
    Family(f"{_DEV}ENC_UTIL_RATIO", "Use of the video encoder, from 0 to 1.",
           _card, _own("encoder_utilization_ratio")),
    Family(f"{_DEV}DEC_UTIL_RATIO", "Use of the video decoder, from 0 to 1.",
           _card, _own("decoder_utilization_ratio")),
    Family(f"{_DEV}XID_ERROR", "The last XID code, or 0.", _xid, lambda c: c.last_xid),
    Family(f"{_DEV}FB_CAPACITY_BYTES", "All of the memory, in bytes.",
           _parts, lambda p: p.figures.memory_total_bytes),
    Family(f"{_DEV}FB_FREE_BYTES", "Free memory, in bytes.", _parts, _free),
    Family(f"{_DEV}FB_USED_BYTES", "Memory in use, in bytes.",
           _parts, lambda p: p.figures.memory_used_bytes),
    Family(f"{_DEV}FB_RESERVED_BYTES", "Memory that the driver keeps, in bytes.",
           _parts, _reserved),
    Family(f"{_DEV}VGPU_LICENSE_STATUS", "In a vGPU guest, 1 if it holds a licence.",
           _card, _own("vgpu_licensed")),
    Family(f"{_DEV}ROW_REMAP_UNCORRECTABLE_TOTAL", "Rows replaced after uncorrectable errors.",
           _card, _own("remapped_rows_total", cause="uncorrectable"), "counter"),
    Family(f"{_DEV}ROW_REMAP_CORRECTABLE_TOTAL", "Rows replaced after correctable errors.",
           _card, _own("remapped_rows_total", cause="correctable"), "counter"),
    Family(f"{_DEV}ROW_REMAP_FAILED", "1 if replacing a row has ever failed.",
           _card, _own("row_remap_failed")),
    Family(f"{_PROF}GR_ENGINE_UTIL_RATIO", "Time that any engine was active, from 0 to 1.",
           _parts, _engine_activity),
    Family(f"{_PROF}TENSOR_UTIL_RATIO", "Activity of the tensor pipe, from 0 to 1.",
           _parts, _activity("tensor")),
    Family(f"{_PROF}DRAM_UTIL_RATIO", "Activity of the memory interface, from 0 to 1.",
           _parts, _activity("dram")),
    Family(f"{_PROF}PCIE_TX_BYTES", "PCIe traffic sent, in bytes per second.",
           _card, _own("pcie_bytes_per_second", direction="tx")),
    Family(f"{_PROF}PCIE_RX_BYTES", "PCIe traffic received, in bytes per second.",
           _card, _own("pcie_bytes_per_second", direction="rx")),
)
# fmt: on

# Each family's name before 4.9, and its unit then if that was another.
_BEFORE_4_9 = {
    f"{_DEV}SM_CLOCK_HERTZ": (f"{_DEV}SM_CLOCK", "MHz"),
    f"{_DEV}MEMORY_CLOCK_HERTZ": (f"{_DEV}MEM_CLOCK", "MHz"),
    f"{_DEV}MEMORY_TEMP_CELSIUS": (f"{_DEV}MEMORY_TEMP", None),
    f"{_DEV}GPU_TEMP_CELSIUS": (f"{_DEV}GPU_TEMP", None),
    f"{_DEV}BOARD_POWER_WATTS": (f"{_DEV}POWER_USAGE", None),
    f"{_DEV}GPU_ENERGY_JOULES_TOTAL": (f"{_DEV}TOTAL_ENERGY_CONSUMPTION", "mJ"),
    f"{_DEV}PCIE_REPLAY_TOTAL": (f"{_DEV}PCIE_REPLAY_COUNTER", None),
    f"{_DEV}GPU_UTIL_RATIO": (f"{_DEV}GPU_UTIL", "percent"),
    f"{_DEV}MEMORY_UTIL_RATIO": (f"{_DEV}MEM_COPY_UTIL", "percent"),
    f"{_DEV}ENC_UTIL_RATIO": (f"{_DEV}ENC_UTIL", "percent"),
    f"{_DEV}DEC_UTIL_RATIO": (f"{_DEV}DEC_UTIL", "percent"),
    f"{_DEV}XID_ERROR": (f"{_DEV}XID_ERRORS", None),
    f"{_DEV}FB_FREE_BYTES": (f"{_DEV}FB_FREE", "MiB"),
    f"{_DEV}FB_USED_BYTES": (f"{_DEV}FB_USED", "MiB"),
    f"{_DEV}FB_RESERVED_BYTES": (f"{_DEV}FB_RESERVED", "MiB"),
    f"{_DEV}ROW_REMAP_UNCORRECTABLE_TOTAL": (f"{_DEV}UNCORRECTABLE_REMAPPED_ROWS", None),
    f"{_DEV}ROW_REMAP_CORRECTABLE_TOTAL": (f"{_DEV}CORRECTABLE_REMAPPED_ROWS", None),
    f"{_DEV}ROW_REMAP_FAILED": (f"{_DEV}ROW_REMAP_FAILURE", None),
    f"{_PROF}GR_ENGINE_UTIL_RATIO": (f"{_PROF}GR_ENGINE_ACTIVE", None),
    f"{_PROF}TENSOR_UTIL_RATIO": (f"{_PROF}PIPE_TENSOR_ACTIVE", None),
    f"{_PROF}DRAM_UTIL_RATIO": (f"{_PROF}DRAM_ACTIVE", None),
}
_TO_UNIT: dict[str, Callable[[float], float | None]] = {
    "MHz": lambda hertz: times(hertz, 1e-6),
    "mJ": lambda joules: round(1000 * joules),
    "percent": lambda ratio: times(ratio, 100),
    "MiB": lambda count: count // MIB,
}


def _older(family: Family) -> Family:
    name, unit = _BEFORE_4_9[family.name]
    if unit is None:
        return family._replace(name=name)

    def value(subject: object) -> float | None:
        found = family.value(subject)
        return None if found is None else _TO_UNIT[unit](found)

    figure = family.help.partition(",")[0]
    return family._replace(name=name, help=f"{figure}, in {unit}.", value=value)


SCHEMA = schema("dcgm", (*(_older(row) for row in _TABLE if row.name in _BEFORE_4_9), *_TABLE))
