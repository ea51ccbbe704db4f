"""dcgm-exporter's default set, for NVIDIA cards."""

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
    }
    if partition:
        labels |= {"GPU_I_ID": partition.id, "GPU_I_PROFILE": text(partition.profile)}
    return labels | _sole_tenant(card, partition)


def _sole_tenant(card: CardFigures, partition: Partition | None) -> Labels:
    """A figure that several tenants cause is nobody's, so it keeps one series that names none."""
    name = partition.id if partition else None
    inside = [c for c in card.containers if any(name in (None, p.usage.partition) for p in c.parts)]
    if len(inside) == 1 and _stands_for(inside[0], name):
        tenant = inside[0].tenant
        names = {name: getattr(tenant, name) for name in _OF_A_TENANT}
        return names | ({"hpc_job": tenant.hpc_job} if tenant.hpc_job else {})
    # Under honor_labels, a series without these would be given the exporter's own.
    return {} if card.device.tenants is None else dict.fromkeys(_OF_A_TENANT, "")


def _stands_for(container: Container, partition: str | None) -> bool:
    """Slurm's allocations are not known, so a job need only use the card."""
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


def _own(ending: str, factor: float = 1, **labels: str) -> Callable[[CardFigures], float | None]:
    return lambda card: times(card.nvidia(ending, **labels), factor)


def _activity(unit: str) -> Callable[[_Part], float | None]:
    return lambda part: part.card.nvidia("activity_ratio", unit=unit, **part.where)


def _engine_activity(part: _Part) -> float | None:
    return part.figures.utilization_ratio if part.where else _activity("engine")(part)


def _mib(count: float | None) -> float | None:
    return None if count is None else count // MIB


def _free(part: _Part) -> float | None:
    size, used = part.figures.memory_total_bytes, part.figures.memory_used_bytes
    exact = None if part.where else part.card.nvidia("memory_free_bytes")
    return _mib(size - used if exact is None and size and used is not None else exact)


def _reserved(part: _Part) -> float | None:
    return None if part.where else _mib(part.card.nvidia("memory_reserved_bytes"))


_DEV, _PROF = "DCGM_FI_DEV_", "DCGM_FI_PROF_"
# fmt: off
_TABLE = (
    Family(f"{_DEV}SM_CLOCK", "SM clock, in MHz.", _card, _own("clock_hertz", 1e-6, clock="sm")),
    Family(f"{_DEV}MEM_CLOCK", "Memory clock, in MHz.",
           _card, _own("clock_hertz", 1e-6, clock="memory")),
    Family(f"{_DEV}MEMORY_TEMP", "Temperature of the memory, in Celsius.",
           _card, _own("memory_temperature_celsius")),
    Family(f"{_DEV}GPU_TEMP", "Temperature of the chip, in Celsius.",
           _card, lambda c: c.device.temperature_celsius),
    Family(f"{_DEV}POWER_USAGE", "Power draw, in watts.", _card, lambda c: c.device.power_watts),
    Family(f"{_DEV}TOTAL_ENERGY_CONSUMPTION", "Energy since the driver was loaded, in mJ.",
           _card, lambda c: c.device.energy_joules and round(1000 * c.device.energy_joules),
           "counter"),
    Family(f"{_DEV}PCIE_REPLAY_COUNTER", "PCIe packets that had to be sent again.",
           _card, _own("pcie_replays_total"), "counter"),
    Family(f"{_DEV}GPU_UTIL", "Time that the card was busy, in percent.",
           _card, lambda c: times(c.device.utilization_ratio, 100)),
    Family(f"{_DEV}MEM_COPY_UTIL", "Time that memory was read or written, in percent.",
           _card, _own("memory_busy_ratio", 100)),
    Family(f"{_DEV}ENC_UTIL", "Use of the video encoder, in percent.",
           _card, _own("encoder_utilization_ratio", 100)),
    Family(f"{_DEV}DEC_UTIL", "Use of the video decoder, in percent.",
           _card, _own("decoder_utilization_ratio", 100)),
    Family(f"{_DEV}XID_ERRORS", "The last XID code, or 0.", _xid, lambda c: c.last_xid),
    Family(f"{_DEV}FB_FREE", "Free memory, in MiB.", _parts, _free),
    Family(f"{_DEV}FB_USED", "Memory in use, in MiB.",
           _parts, lambda p: _mib(p.figures.memory_used_bytes)),
    Family(f"{_DEV}FB_RESERVED", "Memory that the driver keeps, in MiB.", _parts, _reserved),
    Family(f"{_DEV}VGPU_LICENSE_STATUS", "In a vGPU guest, 1 if it holds a licence.",
           _card, _own("vgpu_licensed")),
    Family(f"{_DEV}UNCORRECTABLE_REMAPPED_ROWS", "Rows replaced after uncorrectable errors.",
           _card, _own("remapped_rows_total", cause="uncorrectable"), "counter"),
    Family(f"{_DEV}CORRECTABLE_REMAPPED_ROWS", "Rows replaced after correctable errors.",
           _card, _own("remapped_rows_total", cause="correctable"), "counter"),
    Family(f"{_DEV}ROW_REMAP_FAILURE", "1 if replacing a row has ever failed.",
           _card, _own("row_remap_failed")),
    Family(f"{_PROF}GR_ENGINE_ACTIVE", "Time that any engine was active, from 0 to 1.",
           _parts, _engine_activity),
    Family(f"{_PROF}PIPE_TENSOR_ACTIVE", "Activity of the tensor pipe, from 0 to 1.",
           _parts, _activity("tensor")),
    Family(f"{_PROF}DRAM_ACTIVE", "Activity of the memory interface, from 0 to 1.",
           _parts, _activity("dram")),
    Family(f"{_PROF}PCIE_TX_BYTES", "PCIe traffic sent, in bytes per second.",
           _card, _own("pcie_bytes_per_second", direction="tx")),
    Family(f"{_PROF}PCIE_RX_BYTES", "PCIe traffic received, in bytes per second.",
           _card, _own("pcie_bytes_per_second", direction="rx")),
)
# fmt: on

SCHEMA = schema("dcgm", _TABLE)
