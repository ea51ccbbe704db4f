"""What ails a card, from its readings and its XIDs."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from gpucollect import Condition, Metric, Sample
from gpucollect_nvidia import _metrics as metrics

_RESET = "move its work away and reset the card (nvidia-smi --gpu-reset), or reboot"
_RESET_OR_REPLACE = f"{_RESET}; if it comes back, have the card replaced"
_CHECK_POWER = "check the power supplies and the card's power cables"
_ECC = Condition(
    code="uncorrected-ecc",
    severity="critical",
    message="its memory has had errors that ECC could not correct, since the last reset",
    fix=_RESET_OR_REPLACE,
)
_HEAT = Condition(
    code="thermal-throttling",
    message="heat is holding its clocks down",
    fix="check the fans, the airflow and the inlet temperature",
)
# A power cap is left out, since any card at full load meets it.
_THROTTLING = {
    "sw_thermal": _HEAT,
    "hw_thermal": _HEAT,
    "hw_power_brake": Condition(
        code="power-brake", message="the power supply is holding its clocks down", fix=_CHECK_POWER
    ),
}
_SLOWDOWN = Condition(
    code="hardware-slowdown",
    message="the hardware has cut its clocks to half or less",
    fix=f"check the cooling, then {_CHECK_POWER}",
)
_REMAPPING = {
    metrics.REMAP_PENDING.name: Condition(
        code="row-remap-pending", message="a bad memory row is waiting to be replaced", fix=_RESET
    ),
    metrics.REMAP_FAILED.name: Condition(
        code="row-remap-failed",
        severity="critical",
        message="a bad memory row could not be replaced",
        fix="take the card out of service, and have it replaced",
    ),
}
_SLOWEST_WORKING_STATE = 2

APPLICATION_XIDS = frozenset((13, 31, 43, 45, 68, 109))
"""NVIDIA's device plugin withdraws a card on any other."""
_XIDS = {
    48: "a memory error that ECC could not correct",
    62: "a micro-controller halted",
    63: "a bad memory row or page was marked for replacement",
    64: "a bad memory row or page could not be marked for replacement",
    74: "an NVLink error",
    79: "the card fell off the bus",
    92: "many corrected memory errors",
    94: "a memory error that was contained in one application",
    95: "a memory error that was not contained",
    119: "the card's GSP did not answer in time",
    120: "an error in the card's GSP",
}
_MILD_XIDS = {
    63: "reset the card when it is next free",
    92: "if it keeps coming, have the card tested",
    94: "restart that application, and reset the card when it is next free",
}


class Link(NamedTuple):
    """The best PCIe link that the card and its host can have."""

    lanes: int | None = None
    generation: int | None = None


def of_xid(code: int, partition: str | None, count: int) -> Condition:
    advice = _RESET_OR_REPLACE if code in _XIDS else f"the kernel log says more; {_RESET}"
    return Condition(
        code=f"xid-{code}",
        severity="warning" if code in _MILD_XIDS else "critical",
        message=f"the driver reported XID {code}: {_XIDS.get(code, '')}".removesuffix(": "),
        fix=_MILD_XIDS.get(code, advice),
        partition=partition,
        count=count,
    )


class States:
    """One card's conditions that last while they are true."""

    def __init__(self) -> None:
        self._by_reading: dict[str, tuple[Condition, ...]] = {}

    def update(
        self, samples: Iterable[Sample], best: Link, *, is_busy: bool, failed: Collection[str]
    ) -> tuple[Condition, ...]:
        """A reading that `failed` cures nothing. Its fault would count again when it came back."""
        raised: dict[str, list[Sample]] = {}
        for one in samples:
            if one.value:
                raised.setdefault(one.name, []).append(one)

        def of(metric: Metric) -> list[Sample]:
            return raised.get(metric.name, [])

        found = {
            "ECC": _memory_errors(of(metrics.ECC)),
            "throttle reasons": _throttling({s.labels["reason"] for s in of(metrics.THROTTLED)}),
            "remapped rows": (one for name, one in _REMAPPING.items() if name in raised),
            "fields": _advice(one.labels["action"] for one in of(metrics.RECOVERY)),
            "PCIe width": _link({n: own[0].value for n, own in raised.items()}, best, is_busy),
        }
        self._by_reading |= {what: tuple(own) for what, own in found.items() if what not in failed}
        return tuple(one for own in self._by_reading.values() for one in own)


def _memory_errors(counters: Iterable[Sample]) -> Iterator[Condition]:
    for one in counters:
        if one.labels == {"type": "uncorrected", "scope": "volatile"}:
            yield replace(_ECC, count=int(one.value))


def _throttling(reasons: Collection[str]) -> Iterable[Condition]:
    causes = dict.fromkeys(one for reason, one in _THROTTLING.items() if reason in reasons)
    return causes or ([_SLOWDOWN] if "hw_slowdown" in reasons else [])


def _advice(actions: Iterable[str]) -> Iterator[Condition]:
    for action in actions:
        if action != "recover_imex_domain" and not action.startswith("unknown"):
            yield Condition(
                code="recovery-needed",
                severity="critical",
                message=f"the driver advises the action {action}",
                fix="move its work away, and reboot" if "reboot" in action else _RESET,
            )


def _link(values: Mapping[str, float], best: Link, is_busy: bool) -> Iterator[Condition]:
    """A resting card saves power with a slower link, and some with a narrower one."""
    if values.get(metrics.PERFORMANCE_STATE.name, 0) > _SLOWEST_WORKING_STATE:
        return
    lanes, generation = (values.get(m.name) for m in (metrics.PCIE_WIDTH, metrics.PCIE_GENERATION))
    shortfalls = []
    if lanes and lanes < (best.lanes or 0):
        shortfalls.append(f"{lanes:g} of {best.lanes} lanes")
    if is_busy and generation and generation < (best.generation or 0):
        shortfalls.append(f"generation {generation:g} of {best.generation}")
    if shortfalls:
        yield Condition(
            code="degraded-link",
            message=f"its PCIe link runs at {' and '.join(shortfalls)}",
            fix="unless its slot is built that way, reseat the card and its riser",
        )
