"""Find what could be given back: idle holders, and workloads that hold far more than they use."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from gpucollect._model.bill import Finding, Waste
from gpucollect._model.lines import Line, Peaks, Period, Subject, most
from gpucollect._model.sums import sum_if_known, unseen_nodes
from gpucollect._report.coverage import Watch
from gpucollect._report.prices import PriceList, Prices
from gpucollect._vendors.sizes import Piece, smallest_piece

_HEADROOM = 1.2
_FAR_BELOW = 0.5
_AT_THE_LIMIT = 0.95
_MOST_UNKNOWN = 0.1
# A holder that was seen this near to the period's end is still there.
_PRESENT_SECONDS = 300
# A workload that has not run for this long has nothing to give back.
_ENDED_SECONDS = 86400


class _Card(NamedTuple):
    subject: Subject
    share: float
    idle_seconds: float
    idle_card_seconds: float
    """Over the whole period. It bounds the last idle spell, in which its share may have grown."""


class _Workload:
    """One container of a workload, over all of its pods."""

    def __init__(self, line: Line) -> None:
        self.latest = line
        self.first, self.unknown = inf, 0.0
        self.held_by_share: dict[float | None, float] = defaultdict(float)
        self.sampled: float | None = None
        self.models: set[str | None] = set()
        self.nodes: set[str] = set()
        self.memory: float | None = None
        self.compute: float | None = None
        self.is_estimated = self.is_at_limit = False
        self._present: dict[str, dict[tuple[str | None, ...], Line]] = defaultdict(dict)
        self._idle: dict[tuple[str | None, ...], float] = defaultdict(float)

    def add(self, line: Line, end: float) -> None:
        subject, peaks = line.subject, line.peaks
        self.first, self.unknown = min(self.first, line.start), self.unknown + line.unknown
        self.held_by_share[peaks.share_ratio if peaks else None] += line.held
        self.models.add(subject.model)
        self.nodes.add(subject.node)
        place = subject.pod, subject.node, subject.device_id, subject.partition
        if line.idle:
            self._idle[place] += line.idle
        if line.end >= end - _PRESENT_SECONDS:
            cards = self._present[subject.name]
            cards[place] = line if line.end >= cards.get(place, line).end else cards[place]
        if peaks is None:
            return
        # Of pods that run side by side, the one that holds the most stands for the workload.
        if self.latest.peaks is None or _recency(line) > _recency(self.latest):
            self.latest = line
        if peaks.sampled_seconds is not None:
            self.sampled = (self.sampled or 0) + peaks.sampled_seconds
        self.memory = most(self.memory, peaks.memory_used_bytes)
        self.compute = most(self.compute, peaks.utilization_ratio)
        self.is_estimated |= bool(peaks.is_estimated or line.estimated)
        self.is_at_limit |= any(part >= _AT_THE_LIMIT for part in _parts_used(peaks))

    def holders(self) -> dict[str, list[_Card]]:
        """Those that are there at the end, with each of their cards. A reused name is one."""
        return {
            name: [
                _Card(one.subject, share, one.peaks.idle_duration_seconds or 0, self._idle[place])
                for place, one in cards.items()
                if one.peaks and (share := one.peaks.share_ratio)
            ]
            for name, cards in self._present.items()
        }


def _recency(line: Line) -> tuple[float, float]:
    return line.end, (line.peaks and line.peaks.share_ratio) or 0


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
    watch, end, price_list = Watch(period), period.end.timestamp(), PriceList(prices)
    workloads: dict[tuple[str | None, ...], _Workload] = {}
    for line in watch.within(lines):
        price_list.per_hour((subject := line.subject).vendor, subject.model)
        if subject.kind == "tenant" and line.held:
            key = _name(subject), subject.workload_kind, subject.vendor
            (workloads.get(key) or workloads.setdefault(key, _Workload(line))).add(line, end)
    findings: list[Finding] = []
    for workload in workloads.values():
        found = list(_idle(workload, idle_for, period.seconds, price_list))
        if not found and workload.latest.end > end - _ENDED_SECONDS:
            found = list(filter(None, [_oversized(workload, least_history, price_list)]))
        findings += found
    findings.sort(key=lambda one: (-(one.cost or 0), -(one.card_hours or 0), one.name))
    unpriced = {one.model for one in findings if prices and one.card_hours and one.cost is None}
    return Waste(
        period=period,
        findings=findings,
        coverage=watch.coverage(),
        currency=prices.currency if prices else None,
        unpriced=sorted(unpriced),
        unused_prices=price_list.unused,
    )


def _name(subject: Subject) -> str:
    return replace(subject, pod=subject.workload or subject.pod).name


def _valued(finding: Finding, hours: Sequence[tuple[Subject, float]], prices: PriceList) -> Finding:
    """With the card-hours that would have been free, on whichever cards, and their cost."""
    rates = ((prices.per_hour(card.vendor, card.model), own) for card, own in hours)
    cost = sum_if_known(rate and rate * own for rate, own in rates)
    total = round(sum(own for _, own in hours), 9)
    return replace(finding, card_hours=total, cost=cost and round(cost, 9))


def _idle(
    workload: _Workload, idle_for: float, longest: float, prices: PriceList
) -> Iterator[Finding]:
    for name, cards in workload.holders().items():
        idle = [card for card in cards if card.idle_seconds >= idle_for]
        if idle and not unseen_nodes(idle[0].subject.node_count, (c.subject.node for c in cards)):
            kept = len(cards) - len(idle)
            finding = Finding(
                kind="idle",
                name=name,
                namespace=idle[0].subject.namespace,
                model=", ".join(sorted({c.subject.model or c.subject.vendor for c in idle})),
                cards_held=round(sum(card.share for card in cards), 9),
                idle_seconds=min(card.idle_seconds for card in idle),
                request=f"{kept} of its {len(cards)} cards" if kept else "no card",
            )
            yield _valued(finding, [(c.subject, _idle_hours(c, longest)) for c in idle], prices)


def _idle_hours(card: _Card, longest: float) -> float:
    return min(card.share * min(card.idle_seconds, longest), card.idle_card_seconds or inf) / 3600


def _oversized(workload: _Workload, least_history: float, prices: PriceList) -> Finding | None:
    subject, latest = workload.latest.subject, workload.latest.peaks or Peaks()
    peaks = replace(latest, memory_used_bytes=workload.memory, utilization_ratio=workload.compute)
    parts = _parts_used(peaks)
    if parts and min(parts) > _FAR_BELOW:
        return None
    holders = workload.holders().values()
    present = [card.share for cards in holders for card in cards]
    finding = Finding(
        kind="no-advice",
        name=_name(subject),
        namespace=subject.namespace,
        model=subject.model or subject.vendor,
        cards_held=round(sum(present) or latest.share_ratio or 0, 9),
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
        (workload.compute or 0) * _HEADROOM,
        reserves_compute=bool(peaks.compute_allocated_ratio),
        is_whole=peaks.share_ratio == 1,
        is_partition=subject.partition is not None,
        is_pod=subject.pod is not None,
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
    spells = workload.held_by_share.items()  # Its request may have changed in the period.
    seconds = sum(held * max(1 - needed / (then or share), 0) for then, held in spells)
    finding = replace(finding, kind="oversized", request=piece.request)
    return _valued(finding, [(subject, seconds / 3600)], prices)


def _doubt(workload: _Workload, peaks: Peaks, least_history: float) -> str | None:
    is_unknown = None in (workload.memory, workload.compute)
    held = sum(workload.held_by_share.values())
    unsampled = 0 if workload.sampled is None else held - workload.sampled
    is_unknown |= max(workload.unknown, unsampled) > _MOST_UNKNOWN * held
    sizes = peaks.memory_allocated_bytes, peaks.card_memory_bytes, peaks.share_ratio
    span, node_count = workload.latest.end - workload.first, workload.latest.subject.node_count
    reasons = {
        "not all of its nodes are seen": unseen_nodes(node_count, workload.nodes),
        "its use is an estimate": workload.is_estimated,
        "its use is not known": is_unknown,
        "the size of what it holds is not known": not all(sizes),
        "a peak is at its limit": workload.is_at_limit,
        "it runs on several models of card": len(workload.models - {None}) > 1,
        "there is too little history": span < least_history * _AT_THE_LIMIT,
    }
    return next(filter(reasons.get, reasons), None)
