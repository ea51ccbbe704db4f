"""What happened on a card between two looks at its counters."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

from gpucollect._model.lines import SECONDS, Kind, Line, Subject
from gpucollect._model.records import Tenant

Counters = Mapping[str, float]
"""By the names of their fields in the account."""

OF_A_DEVICE = "observed_seconds", "unheld_seconds", "unknown_seconds", "unattributed_energy_joules"
OF_A_TENANT = (*(f"{name}_seconds" for name in SECONDS), "energy_joules")
# Sums of floats drift, and some stores keep only twelve digits or so.
_DRIFT_SECONDS = 0.01
_DRIFT_PART = 1e-9


class Who(NamedTuple):
    """The labels that tell one tenant's counters from the others on its card."""

    namespace: str
    pod: str
    container: str
    hpc_job: str
    user: str
    partition: str
    uid: str

    @classmethod
    def of(cls, tenant: Tenant, partition: str | None, uid: str) -> Self:
        names = tenant.namespace, tenant.pod, tenant.container, tenant.hpc_job, tenant.user
        return cls(*names, partition or "", uid)


class Frame(NamedTuple):
    """One card's counters at one moment."""

    time: float
    device: Counters
    tenants: Mapping[Who, Counters]

    @property
    def observed(self) -> float:
        return self.device.get("observed_seconds", 0)

    def start_of_run(self) -> "Frame":
        """The counters as their exporter began them."""
        return Frame(self.time - self.observed, {}, {})


class Step:
    """The rise of each counter from one frame to a later one of the same run."""

    def __init__(self, earlier: Frame, later: Frame) -> None:
        self.start, self.end = earlier.time, later.time
        self.device = _rise(earlier.device, later.device)
        self.tenants = {
            who: _rise(earlier.tenants.get(who, {}), counters)
            for who, counters in later.tenants.items()
        }
        drift = _DRIFT_SECONDS + _DRIFT_PART * later.observed
        if (rest := self._rest()) < -drift:
            # A newcomer has more time than has passed, so the store had only lost its samples.
            self.tenants = {w: rise for w, rise in self.tenants.items() if w in earlier.tenants}
            rest = self._rest()
        self.missed = rest if abs(rest) > drift else 0
        """The time of tenants whose counters are not in the frames, as when they came and went."""

    def _rest(self) -> float:
        parts = [self.device.get(name, 0) for name in ("unheld_seconds", "unknown_seconds")]
        parts += (rise.get("held_seconds", 0) for rise in self.tenants.values())
        return self.device.get("observed_seconds", 0) - sum(parts)

    def lines(self, describe: Callable[[Kind, Who | None], Subject]) -> Iterator[Line]:
        start, end = self.start, self.end
        for who, rise in self.tenants.items():
            if any(rise.values()):
                seconds: dict[str, Any] = {name: rise.get(f"{name}_seconds", 0) for name in SECONDS}
                subject, joules = describe("tenant", who), rise.get("energy_joules")
                yield Line(subject=subject, start=start, end=end, joules=joules, **seconds)
        unheld = self.device.get("unheld_seconds", 0)
        unknown = self.device.get("unknown_seconds", 0)
        rest = self.device.get("unattributed_energy_joules")
        part = unknown / (unheld + unknown) if unknown else 0
        if unheld or (rest and not unknown):
            subject, joules = describe("unheld", None), rest and rest * (1 - part)
            yield Line(subject=subject, start=start, end=end, held=unheld, joules=joules)
        if unknown:
            subject, joules = describe("unknown", None), rest and rest * part
            yield Line(
                subject=subject, start=start, end=end, held=unknown, unknown=unknown, joules=joules
            )
        if (missed := self.missed) > 0:  # Their energy went with their counters.
            subject = describe("unknown", None)
            yield Line(subject=subject, start=start, end=end, held=missed, unknown=missed)


def has_fallen(earlier: Counters, later: Counters) -> bool:
    """A store that rounds can make a counter fall by a hair, which is no new start."""
    return any(later.get(name, value) < value * (1 - 1e-3) for name, value in earlier.items())


def _rise(earlier: Counters, later: Counters) -> Counters:
    if not earlier or has_fallen(earlier, later):
        return later
    return {name: max(value - earlier.get(name, 0), 0) for name, value in later.items()}
