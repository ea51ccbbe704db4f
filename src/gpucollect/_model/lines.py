"""The lines that a report adds up, whether they come from Prometheus or a history file."""

from datetime import datetime
from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from gpucollect._model.records import Tenant

Kind = Literal["tenant", "unheld", "unknown"]


class Period(Struct, frozen=True):
    """The end is not part of it. Its days are those of the start's zone."""

    start: datetime
    end: datetime

    @property
    def seconds(self) -> float:
        return self.end.timestamp() - self.start.timestamp()


class Subject(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """Whose time on which card. A history file stores these fields under these names."""

    kind: Kind
    node: str
    vendor: str
    device_id: str
    model: str | None = None
    partition: str | None = None
    namespace: str | None = None
    pod: str | None = None
    container: str | None = None
    hpc_job: str | None = None
    uid: str | None = None
    user: str | None = None
    workload: str | None = None
    workload_kind: str | None = None
    labels: tuple[tuple[str, str], ...] = ()
    job: str | None = None
    """As its scheduler lists it."""
    account: str | None = None
    node_count: int | None = None
    """On how many nodes its job holds devices, if that is more than one."""

    @property
    def name(self) -> str:
        return Tenant(
            namespace=self.namespace or "",
            pod=self.pod or "",
            container=self.container or "",
            hpc_job=self.job or "",
            user=self.user or "",
        ).name


class Peaks(Struct, frozen=True, kw_only=True, gc=False):
    """The most that a tenant used and held in a line's time, and the size of its card."""

    memory_used_bytes: float | None = None
    utilization_ratio: float | None = None
    memory_allocated_bytes: float | None = None
    compute_allocated_ratio: float | None = None
    share_ratio: float | None = None
    card_memory_bytes: float | None = None
    is_estimated: bool = False
    idle_duration_seconds: float | None = None
    """At the line's end, if the tenant was still there."""
    sampled_seconds: float | None = None
    """The card-seconds in which peaks were looked for, where that can be less than those held."""


def most(one: float | None, other: float | None) -> float | None:
    """The higher peak, of those that are known."""
    return other if one is None else one if other is None else max(one, other)


class Line(Struct, frozen=True, kw_only=True, gc=False):
    """Card-seconds and joules between two Unix times."""

    subject: Subject
    start: float
    end: float
    held: float = 0
    busy: float = 0
    idle: float = 0
    unknown: float = 0
    estimated: float = 0
    joules: float | None = None
    peaks: Peaks | None = None
    lead_seconds: float = 0
    """Its figures are also of this much time before `start`, which is booked with it."""

    def between(self, start: float, end: float) -> Self | None:
        """The part that falls between these times, as if it were spread evenly."""
        if start <= self.start and self.end <= end:
            return self
        start, end = max(start, self.start), min(end, self.end)
        if end <= start:
            return None
        return self.scaled(start, end, (end - start) / (self.end - self.start))

    def scaled(self, start: float, end: float, part: float) -> Self:
        """This part of its figures, between these times."""
        scaled = {name: getattr(self, name) * part for name in SECONDS}
        if (peaks := self.peaks) and peaks.idle_duration_seconds:
            idle = max(peaks.idle_duration_seconds - (self.end - end), 0)
            peaks = replace(peaks, idle_duration_seconds=idle)
        joules = self.joules and self.joules * part
        return replace(self, start=start, end=end, joules=joules, peaks=peaks, **scaled)


SECONDS = "held", "busy", "idle", "unknown", "estimated"
