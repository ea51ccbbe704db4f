"""HAMi-WebUI's families, in MiB and percent."""

from gpucollect import Allocation, Device
from gpucollect_compat._cards import CardFigures, Container, cores, schedulable_bytes, total
from gpucollect_compat._table import MIB, Family, Found, Labels, over, schema, text, times

_PROVIDERS = {"nvidia": "NVIDIA", "ascend": "Ascend", "hygon": "DCU", "cambricon": "MLU"}
# What WebUI writes for every Ascend chip: "not available".
_NO_DRIVER_VERSION = "暂无"
# A 310P's memory is not split in proportion to its AI Cores.
_310P_CORES = {3072 * MIB: 13, 6144 * MIB: 25, 12288 * MIB: 50}


def _common(card: CardFigures) -> Labels:
    vendor = card.device.vendor
    return {
        "node": text(card.device.node),
        "provider": _PROVIDERS.get(vendor) or vendor.capitalize(),
        "device_type": card.type,
        "device_uuid": card.device.id,
    }


def _card(card: CardFigures) -> Found:
    device = card.device
    driver = _NO_DRIVER_VERSION if device.vendor == "ascend" else text(device.driver_version)
    number = "" if device.index is None else f"{device.vendor}-{device.index}"
    number = card.device_file if device.vendor == "nvidia" else number
    yield _common(card) | {"driver_version": driver, "device_no": number}, card


def _tasks(card: CardFigures) -> Found:
    common = _common(card)
    if card.device.vendor == "ascend" and card.device.registration:
        common["provider"] = card.type or common["provider"]
    for container in card.containers:
        if (tenant := container.tenant).kind == "pod":
            names = {"pod_name": tenant.pod, "container_name": tenant.container}
            yield common | names | {"namespace_name": tenant.namespace}, container


def _holders(card: CardFigures) -> Found:
    for labels, container in _tasks(card):
        if container.held:
            pod = container.parts[0].pod
            key = f"{container.tenant.container}:{pod.uids[0] if pod and pod.uids else ''}"
            yield labels | {"container_pod_uuid": key}, container


def _percent(part: float | None, whole: float | None) -> float | None:
    return _rounded(times(over(part, whole), 100))


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 1)


def _cores_held(container: Container) -> float | None:
    return total(_cores(held, container.device) for held in container.held)


def _cores(held: Allocation, device: Device) -> float:
    """With nothing reserved there is no cap either, which WebUI shows as the whole card."""
    if held.cores or device.vendor != "ascend":
        return cores(held) or 100 * held.shares
    if "310P" in (device.model or "") and held.memory_bytes in _310P_CORES:
        return _310P_CORES[held.memory_bytes]
    size = schedulable_bytes(device) or device.memory_total_bytes
    share = held.compute_ratio or over(held.memory_bytes, size) or 1
    return int(100 * share + 0.5)


def _health(card: CardFigures) -> float | None:
    """An XID code, so 0 is healthy. A card that is unwell for another cause has no code."""
    return card.last_xid or (0 if card.device.healthy and card.device.up else None)


def _busy(card: CardFigures) -> float | None:
    return times(card.device.utilization_ratio, 100)


def _busy_by(container: Container) -> float | None:
    return times(container.used("utilization_ratio"), 100)


def _slots(card: CardFigures) -> float | None:
    return card.device.registration.slots if card.device.registration else None


# fmt: off
_TABLE = (
    Family("hami_vgpu_count", "Containers that may share the card.", _card, _slots),
    Family("hami_vmemory_size", "Memory that the scheduler may hand out, in MiB.",
           _card, lambda c: over(c.limit_bytes, MIB)),
    Family("hami_vcore_size", "Cores that the scheduler may hand out.",
           _card, lambda c: c.all_cores),
    Family("hami_memory_size", "Physical memory, in MiB.",
           _card, lambda c: over(c.device.memory_total_bytes, MIB)),
    Family("hami_core_size", "Always 100.", _card, lambda c: 100),
    Family("hami_vmemory_scaling", "Schedulable over physical memory.",
           _card, lambda c: _rounded(over(c.limit_bytes, c.device.memory_total_bytes))),
    Family("hami_vcore_scaling", "Schedulable cores over 100.", _card, lambda c: c.all_cores / 100),
    Family("hami_memory_used", "Memory in use on the card, in MiB.",
           _card, lambda c: over(c.used_bytes, MIB)),
    Family("hami_memory_util", "Memory in use, in percent of the physical.",
           _card, lambda c: _percent(c.used_bytes, c.device.memory_total_bytes)),
    *(Family(f"hami_core_{ending}", "Time that the card was busy, in percent.", _card, _busy)
      for ending in ("used", "util", "used_avg", "util_avg")),
    Family("hami_device_temperature", "Temperature of the chip, in Celsius.",
           _card, lambda c: c.device.temperature_celsius),
    Family("hami_device_memory_temperature", "Temperature of the memory, in Celsius.",
           _card, lambda c: c.nvidia("memory_temperature_celsius")),
    Family("hami_device_power", "Power draw, in watts.", _card, lambda c: c.device.power_watts),
    Family("hami_device_fan_speed_p", "Fan speed, in percent.",
           _card, lambda c: times(c.nvidia("fan_speed_ratio"), 100)),
    Family("hami_device_hardware_health", "The last XID code; 0 is healthy.", _card, _health),
    Family("hami_device_last_xid_error_code", "The last XID code, or 0.",
           _card, lambda c: c.last_xid),

    Family("hami_container_vgpu_allocated", "Shares that the container holds of the card.",
           _holders, lambda c: total(held.shares for held in c.held)),
    Family("hami_container_vmemory_allocated", "Memory that the container holds, in MiB.",
           _holders, lambda c: over(c.allocated_bytes, MIB)),
    Family("hami_container_vcore_allocated", "Cores that the container holds, in percent.",
           _holders, _cores_held),
    Family("hami_container_memory_used", "Memory that the container uses, in MiB.",
           _tasks, lambda c: over(c.used("memory_bytes"), MIB)),
    Family("hami_container_memory_util", "Memory used, in percent of what the container holds.",
           _tasks, lambda c: _percent(c.used("memory_bytes"), c.allocated_bytes)),
    Family("hami_container_core_used", "The container's use of the whole card, in percent.",
           _tasks, _busy_by),
    Family("hami_container_core_util", "Compute used, in percent of what the container holds.",
           _tasks, lambda c: _percent(_busy_by(c), _cores_held(c))),
)
# fmt: on

SCHEMA = schema("webui", _TABLE, needs_cluster=True)
