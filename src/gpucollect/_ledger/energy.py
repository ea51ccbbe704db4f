"""The energy that a card used between two collections, and each tenant's part of it."""

from collections.abc import Sequence
from typing import NamedTuple

from gpucollect._model.account import DeviceAccount
from gpucollect._model.records import Device

# Datacentre cards draw 10 to 25 % of their full power with no work.
_USUAL_IDLE_PART = 0.2
_MOST_WATTS = 20_000
# An exporter's counter can be this old when it is read, and catch up in one step.
_METER_LAG_SECONDS = 60


class Energy(NamedTuple):
    joules: float | None = None
    meter: tuple[str | None, float, float] | None = None
    is_divisible: bool = False
    """It was used by this card alone, and within this interval."""


def energy_used(
    account: DeviceAccount, before: Device | None, now: Device, seconds: float, clock: float
) -> Energy:
    """The rise of the card's counter if a card can draw that much, or else the integral of power.

    `seconds` is 0 for an interval that is not accounted for.
    """
    if now.power_scope == "module":  # Its siblings may report the very same energy.
        return Energy()
    is_own = seconds > 0 and now.power_scope is None
    meter = (now.source, now.energy_joules, clock) if now.energy_joules else None  # 0 is none.
    if meter and account.meter and meter[0] == account.meter[0]:
        (_, joules, _), (_, earlier, read_at) = meter, account.meter
        # A driver that is loaded again starts it at 0. A small fall is only an older sample.
        rise = joules if joules < earlier / 2 else joules - earlier
        if abs(rise) <= _MOST_WATTS * (abs(clock - read_at) + _METER_LAG_SECONDS):
            is_unbroken = bool(before and before.energy_joules)
            return Energy(
                max(rise, 0), meter if rise >= 0 else account.meter, is_own and is_unbroken
            )
    if before and seconds and before.power_watts is not None and now.power_watts is not None:
        return Energy((before.power_watts + now.power_watts) / 2 * seconds, meter, is_own)
    has_figure = meter or now.power_watts is not None
    return Energy(0 if has_figure else None, meter or account.meter)


def idle_watts(account: DeviceAccount, now: Device) -> float | None:
    if now.utilization_ratio != 0 or not now.power_watts:
        return account.idle_watts
    return min(now.power_watts, account.idle_watts or now.power_watts)


def divided(
    joules: float,
    idle_joules: float | None,
    shares: Sequence[float],
    loads: Sequence[float | None],
    device: Device,
) -> list[float]:
    """The idle draw goes by share and the rest by utilization; all by share if one is unknown."""
    strangers = (p.utilization_ratio or 0 for p in device.processes or () if p.tenant is None)
    total = sum(filter(None, loads)) + sum(strangers)
    if None in loads or not total:
        return [joules * share for share in shares]
    idle = joules * _USUAL_IDLE_PART if idle_joules is None else min(idle_joules, joules)
    pairs = zip(shares, loads, strict=True)
    return [idle * share + (joules - idle) * (load or 0) / total for share, load in pairs]
