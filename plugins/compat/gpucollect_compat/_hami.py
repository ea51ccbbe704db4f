"""HAMi's scheduler and vGPUmonitor, under their names since release 2.9 and before it."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from gpucollect import Allocation, held_at_once
from gpucollect_compat._cards import CardFigures, Container, cores
from gpucollect_compat._table import MIB, Family, Found, Labels, Subjects, over, schema, text, times

_ZONE = {"zone": "vGPU"}
_VENDOR_WORDS = {"nvidia": "NVIDIA", "ascend": "Ascend"}
_LEGACY_LABELS = {
    "namespace": "podnamespace",
    "pod": "podname",
    "container": "ctrname",
    "container_index": "containeridx",
    "vdevice_index": "vdeviceid",
    "device_index": "deviceidx",
}


class _Share(NamedTuple):
    """One pod's part of one card."""

    card: CardFigures
    held: Sequence[Allocation]


def _card_labels(card: CardFigures) -> Labels:
    device = card.device
    registered = device.registration.index if device.registration else None
    return _ZONE | {
        "node": text(device.node),
        "device_uuid": device.id,
        "device_index": text(device.index if registered is None else registered),
        "device_type": card.type,
    }


def _card(card: CardFigures) -> Found:
    yield _card_labels(card), card


def _untyped_card(card: CardFigures) -> Found:
    yield {k: v for k, v in _card_labels(card).items() if k != "device_type"}, card


def _card_with_cores(card: CardFigures) -> Found:
    yield _card_labels(card) | {"device_cores": str(card.all_cores)}, card


def _overview(card: CardFigures) -> Found:
    limit = {"device_memory_limit": text(card.limit_bytes and card.limit_bytes // MIB)}
    return ((labels | limit, card) for labels, _ in _card_with_cores(card))


def _shares(card: CardFigures) -> Found:
    for held in card.pods:
        if (tenant := held[0].tenant).kind == "pod":
            labels = {"namespace": tenant.namespace, "pod": tenant.pod, "container_index": "0"}
            place = {"node": text(card.device.node), "device_uuid": card.device.id}
            yield _ZONE | labels | place, _Share(card, held)


def _shares_with_cores(card: CardFigures) -> Found:
    for labels, share in _shares(card):
        yield labels | {"device_used_core": text(_cores_of(share))}, share


def _host(card: CardFigures) -> Found:
    device = card.device
    word = _VENDOR_WORDS.get(device.vendor, device.vendor)
    own = {"device_index": text(device.index), "node_name": text(device.node)}
    yield _card_labels(card) | own | {"device_type": f"{word}-{device.model or ''}"}, card


def _containers(card: CardFigures) -> Found:
    for container in card.containers:
        if (tenant := container.tenant).kind == "pod":
            labels = {name: getattr(tenant, name) for name in ("namespace", "pod", "container")}
            place = {"vdevice_index": str(container.position), "device_uuid": card.device.id}
            yield _ZONE | labels | place, container


def _allocated(card: CardFigures) -> float | None:
    return card.device.memory_allocated_bytes


def _cores_taken(card: CardFigures) -> float | None:
    if card.device.tenants is None:
        return None
    return held_at_once([held for pod in card.pods for held in pod], lambda held: cores(held) or 0)


def _memory_of(share: _Share) -> float | None:
    return held_at_once(share.held, lambda held: held.memory_bytes)


def _cores_of(share: _Share) -> float | None:
    return held_at_once(share.held, cores)


def _since_2_9(card: CardFigures, count: float | None) -> float | None:
    """AMD's compute units became percent, under the new names only."""
    if card.device.vendor == "amd" and card.all_cores and count is not None:
        return math.ceil(100 * count / card.all_cores)
    return count


def _memory_used(container: Container) -> float | None:
    return container.used("memory_bytes")


def _memory_limit(container: Container) -> float | None:
    return container.limit_bytes or container.allocated_bytes


class _Row(NamedTuple):
    name: str | None
    legacy_name: str | None
    help: str
    subjects: Subjects
    value: Callable[[Any], float | None]


# fmt: off
_TABLE = (
    _Row("hami_gpu_memory_limit_bytes", "GPUDeviceMemoryLimit",
         "Memory that the scheduler may hand out, in bytes.", _card, lambda c: c.limit_bytes),
    _Row("hami_gpu_memory_allocated_bytes", "GPUDeviceMemoryAllocated",
         "Memory handed out, in bytes.", _card_with_cores, _allocated),
    _Row("hami_gpu_core_limit_ratio", None,
         "The card's cores: 100, or a count of AI Cores.",
         _card, lambda c: _since_2_9(c, c.all_cores)),
    _Row(None, "GPUDeviceCoreLimit",
         "The card's cores: 100, or the vendor's count.", _card, lambda c: c.all_cores),
    _Row("hami_gpu_core_allocated_ratio", None,
         "Cores handed out, from 0 to 100.", _card, lambda c: _since_2_9(c, _cores_taken(c))),
    _Row(None, "GPUDeviceCoreAllocated", "Cores handed out.", _card, _cores_taken),
    _Row("hami_gpu_shared_count", "GPUDeviceSharedNum",
         "Shares that are held of the card.", _card, lambda c: c.device.shares),
    _Row("hami_node_gpu_overview", "nodeGPUOverview",
         "Memory handed out, in bytes, with the card's limits as labels.", _overview, _allocated),
    _Row("hami_node_gpu_memory_allocated_ratio", None,
         "Fraction of memory handed out, from 0 to 1.",
         _card, lambda c: over(_allocated(c), c.limit_bytes)),
    _Row(None, "nodeGPUMemoryPercentage",
         "Fraction of memory handed out, from 0 to 1.",
         _untyped_card, lambda c: over(_allocated(c), c.limit_bytes)),
    _Row("hami_vgpu_memory_allocated_bytes", "vGPUMemoryAllocated",
         "Memory that the pod holds on the card, in bytes.", _shares, _memory_of),
    _Row("hami_vgpu_core_allocated_ratio", None,
         "Cores that the pod holds on the card, from 0 to 100.",
         _shares, lambda s: _since_2_9(s.card, _cores_of(s))),
    _Row(None, "vGPUCoreAllocated", "Cores that the pod holds on the card.", _shares, _cores_of),
    _Row(None, "vGPUPodsDeviceAllocated",
         "Memory that the pod holds on the card, in bytes.", _shares_with_cores, _memory_of),
    _Row(None, "vGPUMemoryPercentage",
         "The pod's fraction of the card's memory, from 0 to 1.",
         _shares, lambda s: over(_memory_of(s), s.card.limit_bytes)),
    _Row(None, "vGPUCorePercentage", "Cores that the pod holds on the card.", _shares, _cores_of),

    _Row("hami_host_gpu_memory_used_bytes", "HostGPUMemoryUsage",
         "Memory in use on the card, in bytes.", _host, lambda c: c.used_bytes),
    _Row("hami_host_gpu_utilization_ratio", "HostCoreUtilization",
         "Time that the card was busy, from 0 to 100.",
         _host, lambda c: times(c.device.utilization_ratio, 100)),
    _Row("hami_host_gpu_memory_controller_utilization_ratio", None,
         "Time that memory was read or written, from 0 to 100.",
         _host, lambda c: times(c.nvidia("memory_busy_ratio"), 100)),
    _Row("hami_vgpu_memory_used_bytes", "vGPU_device_memory_usage_in_bytes",
         "Memory that the container uses, in bytes.", _containers, _memory_used),
    _Row("hami_vgpu_memory_limit_bytes", "vGPU_device_memory_limit_in_bytes",
         "Memory that the container is held to, in bytes.", _containers, _memory_limit),
    _Row("hami_container_device_memory_bytes", "Device_memory_desc_of_container",
         "Memory that the container uses, in bytes.", _containers, _memory_used),
    _Row("hami_container_device_utilization_ratio", "Device_utilization_desc_of_container",
         "The container's use of the whole card, from 0 to 100.",
         _containers, lambda c: times(c.used("utilization_ratio"), 100)),
)
# fmt: on


@cache
def _with_legacy_labels(subjects: Subjects) -> Subjects:
    is_of_pods = subjects in (_shares, _shares_with_cores)
    names = _LEGACY_LABELS | {"node": "nodename" if is_of_pods else "nodeid"}

    def renamed(card: CardFigures) -> Found:
        for labels, subject in subjects(card):
            kept = ((key, value) for key, value in labels.items() if key != "node_name")
            yield {names.get(key) or key.replace("_", ""): value for key, value in kept}, subject

    return renamed


CURRENT = schema("hami", [Family(r.name, r.help, r.subjects, r.value) for r in _TABLE if r.name])
LEGACY = schema(
    "hami-legacy",
    [
        Family(row.legacy_name, row.help, _with_legacy_labels(row.subjects), row.value)
        for row in _TABLE
        if row.legacy_name
    ],
)
