"""Find what could be given back: idle holders, and workloads that hold far more than they use."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from math import inf

from msgspec.structs import replace

from gpucollect._model.bill import Finding, Waste
from gpucollect._model.lines import Line, Peaks, Period, Subject
from gpucollect._report.coverage import Watch
from gpucollect._report.prices import Prices
from gpucollect._vendors.sizes import Piece, smallest_piece

_HEADROOM = 1.2
_FAR_BELOW = 0.5
_AT_THE_LIMIT = 0.95
_MOST_UNKNOWN = 0.1
# A holder that was seen this near to the period's end is still there.
_PRESENT_SECONDS = 300
# A workload that has not run for this long has nothing to give back.
_ENDED_SECONDS = 86400


class _Workload:
    """One container of a workload, over all of its pods on one model of card."""

    def __init__(self, line: Line) -> None:
        self.latest = line
        self.first, self.held, self.unknown = inf, 0.0, 0.0
        self.memory: float | None = None
        self.compute: float | None = None
        self.is_estimated = self.is_at_limit = False
        self._present: dict[str, dict[tuple[str | None, ...], Line]] = defaultdict(dict)

    def add(self, line: Line, end: float) -> None:
        self.first = min(self.first, line.start)
        self.held, self.unknown = self.held + line.held, self.unknown + line.unknown
        if line.end >= end - _PRESENT_SECONDS:
            subject = line.subject
            cards = self._present[subject.name]
            place = subject.node, subject.device_id, subject.partition
            cards[place] = line if line.end >= cards.get(place, line).end else cards[place]
        if (peaks := line.peaks) is None:
            return
        if line.end > self.latest.end or self.latest.peaks is None:
            self.latest = line
        self.memory = _most(self.memory, peaks.memory_used_bytes)
        self.compute = _most(self.compute, peaks.utilization_ratio)
        self.is_estimated |= bool(peaks.is_estimated or line.estimated)
        self.is_at_limit |= any(part >= _AT_THE_LIMIT for part in _parts_used(peaks))

    def holders(self) -> dict[str, list[Peaks]]:
        """Those that are there at the end, with each of their cards. A reused name is one."""
        return {
            name: [one.peaks for one in cards.values() if one.peaks and one.peaks.share_ratio]
            for name, cards in self._present.items()
        }


def _most(one: float | None, other: float | None) -> float | None:
    return other if one is None else one if other is None else max(one, other)


def _parts_used(peaks: Peaks) -> list[float]:
    memory = peaks.memory_used_bytes, peaks.memory_allocated_bytes
    compute = peaks.utilization_ratio, peaks.compute_allocated_ratio
    return [used / held for used, held in (memory, compute) if held and used is not None]


def waste_of(
    lines: Iterable[Line],
    period: Period,
    prices: Prices | None,
    idle_for: float,
    least_history: float,
) -> Waste:
    watch, end = Watch(period), period.end.timestamp()
    workloads: dict[tuple[str | None, ...], _Workload] = {}
    for line in watch.within(lines):
        if (subject := line.subject).kind == "tenant" and line.held:
            key = _name(subject), subject.workload_kind, subject.vendor, subject.model
            (workloads.get(key) or workloads.setdefault(key, _Workload(line))).add(line, end)
    findings, unpriced = [], set()
    for workload in workloads.values():
        found = list(_idle(workload, idle_for, period.seconds))
        if not found and workload.latest.end > end - _ENDED_SECONDS:
            found = list(filter(None, [_oversized(workload, least_history)]))
        subject = workload.latest.subject
        entry = prices.key_for(subject.vendor, subject.model) if prices else None
        for one in found:
            if prices and entry is not None and one.card_hours:
                one = replace(one, cost=round(one.card_hours * prices.card_hour[entry], 9))
            elif prices and one.card_hours:
                unpriced.add(one.model)
            findings.append(one)
    findings.sort(key=lambda one: (-(one.cost or 0), -(one.card_hours or 0), one.name))
    return Waste(
        period=period,
        findings=findings,
        coverage=watch.coverage(),
        currency=prices.currency if prices else None,
        unpriced=sorted(unpriced),
    )


def _name(subject: Subject) -> str:
    return replace(subject, pod=subject.workload or subject.pod).name


def _idle(workload: _Workload, idle_for: float, longest: float) -> Iterator[Finding]:
    subject = workload.latest.subject
    for name, cards in workload.holders().items():
        spells = [(one.share_ratio or 0, one.idle_duration_seconds or 0) for one in cards]
        if idle := [(share, seconds) for share, seconds in spells if seconds >= idle_for]:
            kept = len(cards) - len(idle)
            yield Finding(
                kind="idle",
                name=name,
                namespace=subject.namespace,
                model=subject.model or subject.vendor,
                cards_held=round(sum(share for share, _ in spells), 9),
                idle_seconds=min(seconds for _, seconds in idle),
                card_hours=round(sum(share * min(s, longest) for share, s in idle) / 3600, 9),
                request=f"{kept} of its {len(cards)} cards" if kept else "no card",
            )


def _oversized(workload: _Workload, least_history: float) -> Finding | None:
    subject, latest = workload.latest.subject, workload.latest.peaks or Peaks()
    peaks = replace(latest, memory_used_bytes=workload.memory, utilization_ratio=workload.compute)
    parts = _parts_used(peaks)
    if parts and min(parts) > _FAR_BELOW:
        return None
    holders = workload.holders().values()
    present = [one for cards in holders for one in cards]
    finding = Finding(
        kind="no-advice",
        name=_name(subject),
        namespace=subject.namespace,
        model=subject.model or subject.vendor,
        cards_held=round(sum(one.share_ratio or 0 for one in present or [latest]), 9),
        peak_memory_bytes=peaks.memory_used_bytes,
        memory_allocated_bytes=peaks.memory_allocated_bytes,
        peak_utilization_ratio=peaks.utilization_ratio,
        compute_allocated_ratio=peaks.compute_allocated_ratio,
    )
    if reason := _doubt(workload, peaks, least_history):
        return replace(finding, reason=reason)
    piece = smallest_piece(
        subject.vendor,
        subject.model or "",
        (workload.memory or 0) * _HEADROOM,
        (workload.compute or 0) * _HEADROOM if peaks.compute_allocated_ratio else None,
        is_whole=peaks.share_ratio == 1,
        is_partition=subject.partition is not None,
    )
    if not workload.memory and not workload.compute:
        piece = Piece("no card", 0, 0)
    if piece is None:
        return None
    size, share = peaks.card_memory_bytes or inf, peaks.share_ratio or 0
    needed = max(piece.memory_bytes / size, piece.compute_ratio)
    if needed >= share * _AT_THE_LIMIT:
        return None
    if piece.is_slice and any(len(cards) > 1 for cards in holders):
        return replace(finding, reason="several cards work together, as slices cannot")
    hours = round(workload.held * (1 - needed / share) / 3600, 9)
    return replace(finding, kind="oversized", card_hours=hours, request=piece.request)


def _doubt(workload: _Workload, peaks: Peaks, least_history: float) -> str | None:
    is_unknown = None in (workload.memory, workload.compute)
    is_unknown |= workload.unknown > _MOST_UNKNOWN * workload.held
    sizes = peaks.memory_allocated_bytes, peaks.card_memory_bytes, peaks.share_ratio
    span = workload.latest.end - workload.first
    reasons = {
        "its use is an estimate": workload.is_estimated,
        "its use is not known": is_unknown,
        "the size of what it holds is not known": not all(sizes),
        "a peak is at its limit": workload.is_at_limit,
        "there is too little history": span < least_history * _AT_THE_LIMIT,
    }
    return next(filter(reasons.get, reasons), None)
