"""Lines from one snapshot after another, for the history file and the demo."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpucollect._model.account import DeviceAccount
from gpucollect._model.groups import Occupancy, Tenancy
from gpucollect._model.lines import Kind, Line, Peaks, Subject, most
from gpucollect._model.snapshot import Snapshot
from gpucollect._report.frames import OF_A_DEVICE, OF_A_TENANT, Counters, Frame, Step, Who
from gpucollect._report.subjects import Card, subject_of


class Recorder:
    """Remembers the counters that it saw last, so a snapshot that it misses loses nothing."""

    def __init__(self) -> None:
        self._frames: dict[Card, Frame] = {}
        self._models: dict[Card, str | None] = {}
        self._known: _Known | None = None
        self._clock: float | None = None

    def lines(self, snapshot: Snapshot) -> list[Line]:
        if snapshot.account is None:
            return []
        known = _Known(snapshot)
        elapsed = None if self._clock is None else snapshot.account.clock - self._clock
        lines: list[Line] = []
        frames, models = {}, {}
        for account in snapshot.account.devices:
            card = Card(account.node or "", account.vendor, account.id)
            frame = frames[card] = _frame(account, snapshot.time)
            model = models[card] = known.model(card) or self._models.get(card)
            earlier = self._frames.get(card)
            if earlier is None or elapsed is None or frame.observed < earlier.observed:
                earlier = frame.start_of_run()
            else:  # The wall clock may have been set meanwhile.
                earlier = earlier._replace(time=frame.time - elapsed)
            lines += self._with_peaks(Step(earlier, frame), card, model, known)
        self._frames, self._models, self._clock = frames, models, snapshot.account.clock
        self._known = known
        return lines

    def _with_peaks(
        self, step: Step, card: Card, model: str | None, known: "_Known"
    ) -> Iterator[Line]:
        """Both ends count, since no line ends at a tenant's first sample."""
        peaks: dict[Subject, Peaks | None] = {}

        def describe(kind: Kind, who: Who | None) -> Subject:
            subject = known.subject(card, model, kind, who)
            if who:
                before = self._known.peaks(card, who) if self._known else None
                peaks[subject] = _higher(before, known.peaks(card, who))
            return subject

        return (replace(line, peaks=peaks.get(line.subject)) for line in step.lines(describe))


def _higher(before: Peaks | None, now: Peaks | None) -> Peaks | None:
    if before is None or now is None:
        return now or (before and replace(before, idle_duration_seconds=None))
    return replace(
        now,
        memory_used_bytes=most(before.memory_used_bytes, now.memory_used_bytes),
        utilization_ratio=most(before.utilization_ratio, now.utilization_ratio),
    )


def _frame(account: DeviceAccount, time: float) -> Frame:
    tenants = {
        Who.of(row.tenant, row.partition, row.uid): _counters(row, OF_A_TENANT)
        for row in account.tenants
    }
    return Frame(time, _counters(account, OF_A_DEVICE), tenants)


def _counters(row: object, names: tuple[str, ...]) -> Counters:
    return {name: value for name in names if (value := getattr(row, name)) is not None}


class _Known:
    """What a snapshot says of its cards and tenants, besides their counters."""

    def __init__(self, snapshot: Snapshot) -> None:
        assert snapshot.account is not None
        self._cards = {(c.device.node or "", c.device.id): c for c in snapshot.by_device()}
        pods = (*snapshot.account.pods, *snapshot.pods)
        self._pods = {(pod.node, pod.namespace, pod.name): pod for pod in pods}
        self._jobs = {(job.node, job.id): job for job in (*snapshot.account.jobs, *snapshot.jobs)}

    def _card(self, card: Card) -> Occupancy | None:
        return self._cards.get((card.node, card.device_id))

    def model(self, card: Card) -> str | None:
        found = self._card(card)
        return found.device.model if found else None

    def subject(self, card: Card, model: str | None, kind: Kind, who: Who | None) -> Subject:
        if who is None:
            return subject_of(kind, card, model)
        pod = self._pods.get((card.node, who.namespace, who.pod))
        return subject_of(kind, card, model, who, pod, self._jobs.get((card.node, who.hpc_job)))

    def peaks(self, card: Card, who: Who) -> Peaks | None:
        if (found := self._card(card)) is None:
            return None
        for tenancy in found.tenancies:
            is_same = who == Who.of(tenancy.tenant, tenancy.usage.partition, who.uid)
            if is_same and who.uid in ("", tenancy.tenant.uid or who.uid):
                return _peaks(tenancy, found)
        return None


def _peaks(tenancy: Tenancy, card: Occupancy) -> Peaks:
    usage, held = tenancy.usage, tenancy.allocation
    return Peaks(
        memory_used_bytes=usage.memory_bytes,
        utilization_ratio=usage.utilization_ratio,
        memory_allocated_bytes=held.memory_bytes if held else None,
        compute_allocated_ratio=held.compute_ratio if held else None,
        share_ratio=held.share_ratio if held else None,
        card_memory_bytes=card.device.memory_allocatable_bytes or card.memory_total_bytes,
        is_estimated="proportional" in (usage.memory_method, usage.utilization_method),
        idle_duration_seconds=usage.idle_duration_seconds,
    )
