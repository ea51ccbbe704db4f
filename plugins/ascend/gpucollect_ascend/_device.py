"""One chip's samples as a `Device`. MiB and percent end here."""

from collections.abc import Iterator
from typing import Literal

from gpucollect import Condition, Device, Problem, Sample
from gpucollect_ascend import _names as names
from gpucollect_ascend._chips import Chip, lags, numbered, taken_at

MIB = 1 << 20
_A3_MODEL = "Ascend910-"
# These report DDR beside their HBM, so a failed HBM read would make them look like a 310P.
_MODELS_WITH_BOTH = ("910A", "910Pro", "910Premium")
_STALE = Problem(
    code="stale-samples",
    fix="check that the exporter still refreshes its samples and that the clocks agree; if it is "
    "only slow, raise --ascend.max-age",
)


def to_device(chip: Chip) -> Device:
    used_family, total_family = _memory_families(chip)
    total, used = chip.value(total_family), chip.value(used_family)
    # Release 5 writes 0 for every failed read. No chip has 0 MiB, so that total gives them away.
    zero_is_failure = total == 0
    if zero_is_failure or (total is not None and used is not None and used > total):
        used = None

    def reading(family: str) -> float | None:
        value = chip.value(family)
        return None if zero_is_failure and value == 0 else value

    percent = reading(names.UTILIZATION)
    utilization = percent / 100 if percent is not None and percent <= 100 else None
    faults = _faults(chip)
    health = chip.value(names.HEALTH) if faults else reading(names.HEALTH)
    power = chip.value(names.POWER)
    figures = {names.UTILIZATION: utilization, used_family: used}
    failures = [_why_unknown(chip, family) for family, value in figures.items() if value is None]
    is_stale = any(point and not chip.is_fresh(point) for point in map(chip.newest, figures))
    return Device(
        id=chip.name,
        vendor=names.VENDOR,
        aliases=() if chip.index is None else (numbered(chip.index),),
        model=chip.model or None,
        index=chip.index,
        driver_version=chip.driver_version,
        pci_bus_id=chip.label("pcie_bus_info").lower() or None,
        up=not failures,
        error="; ".join(failures) or None,
        cause=_STALE if is_stale else None,
        healthy=bool(health) if health in (0, 1) else None,
        memory_total_bytes=round(total * MIB) if total else None,
        memory_used_bytes=None if used is None else round(used * MIB),
        utilization_ratio=utilization,
        temperature_celsius=reading(names.TEMPERATURE),
        # The driver counts tenths of a watt; the digits after those are float32 noise.
        power_watts=round(power, 3) if power else None,
        power_scope=_power_scope(chip),
        samples=tuple(_samples(chip, faults)),
        conditions=tuple(map(_condition, faults)),
    )


def _memory_families(chip: Chip) -> tuple[str, str]:
    """HBM where the chip has it, even if it cannot be read now: its DDR is other memory."""
    total = chip.newest(names.HBM_TOTAL)
    # Old releases give a 310P an HBM pair of zeros.
    witness = total or chip.newest(names.HBM_USED)
    has_ddr = chip.newest(names.DDR_TOTAL) or chip.newest(names.DDR_USED)
    has_hbm = (witness and witness.value != 0) or chip.model.startswith(_MODELS_WITH_BOTH)
    if has_ddr and not has_hbm:
        return names.DDR_USED, names.DDR_TOTAL
    return names.HBM_USED, names.HBM_TOTAL


def _why_unknown(chip: Chip, family: str) -> str:
    point = chip.newest(family)
    if point is None:
        return f"{family} is missing"
    if not chip.is_fresh(point):
        age = chip.clock.now - taken_at(point)
        when = f"{age:.0f} s old" if age > 0 else f"dated {-age:.0f} s ahead"
        return f"{family} is stale: {when}, and --ascend.max-age is {chip.clock.max_age:g} s"
    return f"{family} reads {point.value:.10g}, which marks a failed read"


def _faults(chip: Chip) -> list[int]:
    """Codes above 2^31 are normal here, so the usual marks of failure do not apply."""
    health = chip.newest(names.HEALTH)
    codes = {
        int(point.value)
        for point in map(chip.newest, names.ERROR_CODES)
        if point and chip.is_fresh(point) and not lags(point, health) and 0 < point.value < 2**64
    }
    return sorted(codes)


def _condition(fault: int) -> Condition:
    """npu-exporter does not say how grave a fault is, and the mildest makes a chip unhealthy."""
    return Condition(
        code=f"fault-{fault:08X}",
        message=f"the chip reports the fault code {fault:08X}",
        fix="`npu-smi info -t health` describes it; look it up in Huawei's list of fault codes",
    )


def _samples(chip: Chip, faults: list[int]) -> Iterator[Sample]:
    if megahertz := chip.value(names.FREQUENCY):
        yield Sample(name=names.FREQUENCY_METRIC.name, value=megahertz * 1e6)
    for code in faults:
        yield Sample(name=names.FAULT_METRIC.name, value=1, labels={"code": f"{code:08X}"})


def _power_scope(chip: Chip) -> Literal["module"] | None:
    """The two chips of an A3 module appear to repeat one figure, though Huawei says per chip."""
    return "module" if chip.model.startswith(_A3_MODEL) else None
