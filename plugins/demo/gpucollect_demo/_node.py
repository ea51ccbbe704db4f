"""The simulated node's raw readings. Every tenant's share is left for the ledger to work out."""

import math

from msgspec.structs import replace

from gpucollect import Allocation, Condition, Device, Partition, Process, Reading, Tenant

_MIB = 1 << 20
_GIB = 1 << 30
_WAVE_SECONDS = 120

_AILMENTS = (
    Condition(
        code="thermal-throttling",
        message="heat is holding its clocks down",
        fix="check the fans, the airflow and the inlet temperature",
    ),
)

_Card = tuple[Device, list[Allocation]]


def simulate(seconds: float, *, is_sick: bool = True) -> Reading:
    """The node, `seconds` after it started."""
    makers = (_whole, _shared, _mig, _held_but_idle, _idle, _shared_chip, _whole_chip)
    cards = [make(seconds) for make in makers]
    if is_sick:
        hot = replace(cards[0][0], temperature_celsius=94, conditions=_AILMENTS)
        cards[0] = hot, cards[0][1]
    return Reading(
        devices=tuple(device for device, _ in cards),
        allocations=tuple(allocation for _, held in cards for allocation in held),
    )


def _whole(seconds: float) -> _Card:
    card = _gpu(0, seconds, used=71 * _GIB, busy=_wave(seconds, 0.92, 0.06))
    return card, [_holds(card, "research/pretrain-0/trainer", 80 * _GIB, 1.0)]


def _shared(seconds: float) -> _Card:
    names = ("chat/assistant-0/server", "search/embed-0/model")
    loads = (_wave(seconds, 0.40, 0.15), _wave(seconds + 40, 0.15, 0.10))
    processes = (
        Process(pid=4101, memory_bytes=30 * _GIB, utilization_ratio=loads[0], tenant=_of(names[0])),
        Process(pid=4230, memory_bytes=9 * _GIB, utilization_ratio=loads[1], tenant=_of(names[1])),
        Process(pid=977, memory_bytes=512 * _MIB, utilization_ratio=0.0),  # It runs on the host.
    )
    card = _gpu(1, seconds, used=39 * _GIB + 512 * _MIB, busy=round(sum(loads), 2))
    card = replace(card, processes=processes, processes_complete=True)
    return card, [_holds(card, names[0], 40 * _GIB, 0.6), _holds(card, names[1], 16 * _GIB, 0.3)]


def _mig(seconds: float) -> _Card:
    def instance(name: str, sevenths: int, gib: int, used_mib: int, busy: float) -> Partition:
        return Partition(
            id=f"MIG-simulated-{name}",
            profile=f"{sevenths}g.{gib}gb",
            compute_ratio=sevenths / 7,
            memory_total_bytes=gib * _GIB,
            memory_used_bytes=used_mib * _MIB,
            utilization_ratio=busy,
        )

    large = instance("a", 3, 40, 26_000, _wave(seconds, 0.70, 0.14))
    medium = instance("b", 2, 20, 7_400, _wave(seconds + 70, 0.35, 0.21))
    spare = instance("c", 1, 10, 12, 0.0)
    card = _gpu(2, seconds, used=(26_000 + 7_400 + 12) * _MIB, busy=0.4)
    # With MIG on, the driver has no utilization for the card as a whole.
    card = replace(card, utilization_ratio=None, partitions=(large, medium, spare))
    return card, [
        replace(_holds(card, name, part.memory_total_bytes, part.compute_ratio), partition=part.id)
        for name, part in (("vision/detect-0/model", large), ("speech/decode-0/model", medium))
    ]


def _held_but_idle(seconds: float) -> _Card:
    card = replace(_gpu(3, seconds, used=0, busy=0.0), processes=(), processes_complete=True)
    return card, [_holds(card, "research/notebook-0/jupyter", 80 * _GIB, 1.0)]


def _idle(seconds: float) -> _Card:
    return replace(_gpu(4, seconds, used=0, busy=0.0), processes=(), processes_complete=True), []


def _shared_chip(seconds: float) -> _Card:
    chip = _npu(0, used=30_000 * _MIB, busy=_wave(seconds, 0.60, 0.15))
    return chip, [
        _holds(chip, "nlp/classify-0/infer", 16 * _GIB, 0.25),
        _holds(chip, "nlp/translate-0/infer", 32 * _GIB, 0.5),
    ]


def _whole_chip(seconds: float) -> _Card:
    chip = _npu(1, used=54_600 * _MIB, busy=_wave(seconds + 20, 0.85, 0.10))
    return chip, [_holds(chip, "nlp/finetune-0/trainer", 64 * _GIB, 1.0)]


def _gpu(index: int, seconds: float, *, used: int, busy: float) -> Device:
    card = _device(f"GPU-simulated-{index}", "nvidia", "H100 80GB", index, 80 * _GIB, used, busy)
    # The card's typical draw, not this moment's, so that the counter never runs backwards.
    typical_watts = 400 if used else 70
    return replace(card, energy_joules=round(typical_watts * seconds, 3))


def _npu(index: int, *, used: int, busy: float) -> Device:
    return _device(f"NPU-simulated-{index}", "ascend", "Ascend 910B3", index, 64 * _GIB, used, busy)


def _device(
    name: str, vendor: str, model: str, index: int, total: int, used: int, busy: float
) -> Device:
    return Device(
        id=name,
        vendor=vendor,
        model=f"Simulated {model}",
        index=index,
        driver_version="simulated",
        healthy=True,
        memory_total_bytes=total,
        memory_allocatable_bytes=total,
        memory_used_bytes=used,
        utilization_ratio=busy,
        temperature_celsius=round(32 + 42 * busy),
        power_watts=round(70 + 480 * busy),
    )


def _holds(device: Device, name: str, memory: int | None, compute: float | None) -> Allocation:
    return Allocation(
        device_id=device.id, tenant=_of(name), memory_bytes=memory, compute_ratio=compute
    )


def _of(name: str) -> Tenant:
    namespace, pod, container = name.split("/")
    return Tenant(namespace=namespace, pod=pod, container=container)


def _wave(seconds: float, mean: float, swing: float) -> float:
    return round(mean + swing * math.sin(2 * math.pi * seconds / _WAVE_SECONDS), 2)
