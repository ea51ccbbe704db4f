"""A simulated month on two nodes, for `report --demo` and `waste --demo`."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import gpucollect_ascend
from gpucollect import (
    Allocation,
    Device,
    Pod,
    Process,
    Reading,
    Snapshot,
    SourceSpec,
    Tenant,
    build_snapshot,
)
from gpucollect_demo._cluster import labels_of

GIB = 1 << 30
PRICES = {"currency": "USD", "kwh": 0.12, "card_hour": {"A100": 2.0, "910B3": 1.4}}
_MONTH_HOURS = 30 * 24
_SCHEDULER_DOWN = range(200, 206)
_NPUS = "npu-0", "npu-1"
_CARDS = *(f"gpu-{number}" for number in range(6)), *_NPUS
_SOURCE = SourceSpec(name="demo", open=lambda _: _, estimate=gpucollect_ascend.estimate)


class _Workload(NamedTuple):
    """`load` is by the hours before the end, and is `None` while it does not run."""

    name: str
    kind: str
    cards: tuple[str, ...]
    share: float
    memory_gib: float
    load: Callable[[float], float | None]


def _daily(low: float, high: float) -> Callable[[float], float]:
    return lambda hours: round(low + (high - low) * (1 + math.sin(hours * math.tau / 24)) / 2, 3)


def _runs(load: float, length: int, every: int) -> Callable[[float], float | None]:
    return lambda hours: load if hours % every < length else None


def _notebook(hours: float) -> float:
    return 0.6 if hours > 100 and hours % 24 < 4 else 0


_WORKLOADS = (
    _Workload("research/pretrain", "Job", _CARDS[:3], 1, 71, _runs(0.92, 140, 168)),
    _Workload("research/notebook", "StatefulSet", ("gpu-3",), 1, 30, _notebook),
    _Workload("chat/assistant", "Deployment", ("gpu-4",), 0.6, 44, _daily(0.1, 0.5)),
    _Workload("vision/detect", "Deployment", ("gpu-4",), 0.4, 5, _daily(0.02, 0.1)),
    _Workload("vision/embed", "Deployment", ("gpu-5",), 1, 12, _daily(0.05, 0.2)),
    _Workload("nlp/finetune", "CronJob", ("npu-0",), 1, 53, _runs(0.9, 14, 24)),
    _Workload("nlp/translate", "Deployment", ("npu-1",), 0.5, 12, _daily(0.1, 0.3)),
    _Workload("nlp/classify", "Deployment", ("npu-1",), 0.25, 6, _daily(0.05, 0.1)),
)


def history(start: float, end: float) -> Iterator[Snapshot]:
    """A snapshot for each hour, as far as a month back from the end."""
    hours = min((end - start) / 3600, _MONTH_HOURS)
    for back in [hours, *range(math.ceil(hours) - 1, -1, -1)]:
        readings = {"demo": _reading(back)}
        yield build_snapshot(readings, node="demo", sources=[_SOURCE], time=end - back * 3600)


def _reading(hours: float) -> Reading:
    running = [(one, load) for one in _WORKLOADS if (load := one.load(hours)) is not None]
    held = tuple(
        Allocation(
            device_id=card,
            node=_node(card),
            tenant=_tenant(one),
            memory_bytes=int(one.share * _size(card)),
            compute_ratio=one.share,
        )
        for one, _ in running
        for card in one.cards
    )
    is_known = hours not in _SCHEDULER_DOWN
    return Reading(
        devices=tuple(_device(c, [pair for pair in running if c in pair[0].cards]) for c in _CARDS),
        allocations=held if is_known else None,
        pods=tuple(_pod(one) for one, _ in running),
    )


def _node(card: str) -> str:
    return "demo-npu" if card in _NPUS else "demo-gpu"


def _size(card: str) -> int:
    return (64 if card in _NPUS else 80) * GIB


def _tenant(workload: _Workload) -> Tenant:
    namespace, name = workload.name.split("/")
    return Tenant(namespace=namespace, pod=f"{name}-0", container="main")


def _pod(workload: _Workload) -> Pod:
    tenant = _tenant(workload)
    return Pod(
        namespace=tenant.namespace,
        name=tenant.pod,
        node=_node(workload.cards[0]),
        workload=tenant.pod.removesuffix("-0"),
        workload_kind=workload.kind,
        labels=labels_of(tenant),
    )


def _device(card: str, running: list[tuple[_Workload, float]]) -> Device:
    is_npu, busy = card in _NPUS, round(sum(load for _, load in running), 3)
    processes = tuple(
        Process(
            pid=number,
            tenant=_tenant(one),
            memory_bytes=int(one.memory_gib * GIB),
            utilization_ratio=load,
        )
        for number, (one, load) in enumerate(running, 1000)
    )
    return Device(
        id=f"simulated-{card}",
        aliases=(card,),
        node=_node(card),
        vendor="ascend" if is_npu else "nvidia",
        model="910B3" if is_npu else "NVIDIA A100-SXM4-80GB",
        memory_total_bytes=_size(card),
        memory_used_bytes=sum(process.memory_bytes or 0 for process in processes),
        utilization_ratio=busy,
        power_watts=60 + 340 * busy,
        processes=None if is_npu else processes,
        processes_complete=not is_npu,
    )
