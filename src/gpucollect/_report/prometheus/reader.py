"""Add up the counters' rises exactly, while fetching few of their samples.

On most cards and days nothing begins again, and the counters' last values are enough. The
identity held + unheld + unknown = observed proves it. Where it does not, the window is cut into
smaller ones, down to one whose every sample is fetched. PromQL's `increase` would not do: it
extrapolates, and loses what came before a series' first sample.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import islice, pairwise

from msgspec.structs import replace

from gpucollect._io.threads import DaemonThreads
from gpucollect._ledger.account import LONGEST_GAP_SECONDS
from gpucollect._model.lines import Kind, Line, Period, Subject
from gpucollect._report.frames import Frame, Step, Who, has_fallen
from gpucollect._report.period import days_of
from gpucollect._report.prometheus.counters import (
    LOOKBACK_SECONDS,
    Counters,
    Ending,
    View,
    in_batches,
)
from gpucollect._report.prometheus.descriptions import Descriptions
from gpucollect._report.subjects import Card
from gpucollect._upstream.prometheus import PAST_QUERIES_AT_ONCE, PastPrometheus

# A step that began this little before a day is one scrape, and belongs to that day whole.
_SCRAPE_SECONDS = 120
_RAW_SECONDS = 1800
_PARTS = 4
_DAYS_AHEAD = PAST_QUERIES_AT_ONCE - 1


def read_lines(
    server: PastPrometheus, period: Period, progress: Callable[[int, int], None], *, peaks: bool
) -> Iterator[Line]:
    days = [(start, end) for _, start, end in days_of(period)]
    counters = Counters(server)

    def fetch(start: float, end: float) -> tuple[dict[View, Ending], Descriptions]:
        known = Descriptions(server, counters.labels, start, end)
        if endings := counters.endings(start, end, ()):
            known.read()
        if endings and peaks:
            known.read_peaks()
        return endings, known

    reader = _Reader(counters, period.start.timestamp(), peaks)
    # Prometheus gives each query one core, so it works on the next days while we add this one up.
    with closing(DaemonThreads("gpucollect-report", _DAYS_AHEAD)) as threads:
        calls = (threads.submit(partial(fetch, *day)) for day in days)
        ahead = deque(islice(calls, _DAYS_AHEAD))
        for done, day in enumerate(days):
            progress(done, len(days))
            endings, known = ahead.popleft().result()
            ahead.extend(islice(calls, 1))
            yield from reader.day(*day, endings, known)
    progress(len(days), len(days))


class _Reader:
    _known: Descriptions

    def __init__(self, counters: Counters, start: float, peaks: bool) -> None:
        self._counters = counters
        self._start = self._midnight = start
        self._wants_peaks = peaks
        before = counters.endings(start - LOOKBACK_SECONDS, start, ())
        self._latest = {view: one.latest for view, one in before.items() if one.latest}
        self._counted: dict[Card, list[tuple[float, float]]] = defaultdict(list)
        self._models: dict[Card, str] = {}

    def day(
        self, start: float, end: float, endings: dict[View, Ending], known: Descriptions
    ) -> Iterator[Line]:
        self._midnight, self._known = start, known
        # A card may have no model while it is down.
        self._models = known.models = self._models | known.models
        # A cluster exporter that has lost a node's agent may give its cards other IDs.
        of_agents = {view.card for view in endings if not self._is_cluster(view)}
        nodes = {card[:2] for card in of_agents}
        cards = {v.card for v in endings if v.card in of_agents or v.card[:2] not in nodes}
        # Under the other ID the day is not to be counted either, by a later step that leaps it.
        seen = {card[:2] for card in cards}
        for card in {view.card for view in (*self._latest, *endings)} - cards:
            if card[:2] in seen:
                _claim(self._counted[card], start, end)
        self._latest |= {
            v: e.latest for v, e in endings.items() if e.latest and v.card not in cards
        }
        return self._window(start, end, cards, endings, is_day=True)

    def _window(
        self,
        start: float,
        end: float,
        cards: Collection[Card],
        endings: dict[View, Ending],
        *,
        is_day: bool = False,
    ) -> Iterator[Line]:
        unsettled: dict[tuple[float, ...], list[Card]] = defaultdict(list)
        for card, views in self._by_card(endings, cards).items():
            best = [view for view in views if self._is_cluster(view) == self._is_cluster(views[0])]
            steps = (self._plain_step(view, endings[view], start) for view in best)
            if step := next(filter(None, steps), None):
                yield from self._lines(card, step)
                self._latest |= {v: frame for v in views if (frame := endings[v].latest)}
            else:
                # Only a day is cut at a restart: below it, a crash loop would be peeled one by one.
                last = endings[views[0]].latest if is_day else None
                unsettled[_edges(start, end, last)].append(card)
        endings.clear()
        for edges, own in unsettled.items():
            for some in in_batches(own):
                if end - start <= _RAW_SECONDS:
                    yield from self._from_samples(start, end, some)
                    continue
                for pair in pairwise(edges):
                    yield from self._window(*pair, some, self._counters.endings(*pair, some))

    def _plain_step(self, view: View, ending: Ending, start: float) -> Step | None:
        earlier, later = self._latest.get(view), ending.last
        if earlier is None or ending.latest is None or ending.has_resets:
            return None
        is_one_run = later.observed > later.time - earlier.time
        if not is_one_run or earlier.time < start - LOOKBACK_SECONDS:
            return None
        step = Step(earlier, later)
        return None if step.missed or has_fallen(earlier.device, later.device) else step

    def _from_samples(self, start: float, end: float, cards: Collection[Card]) -> Iterator[Line]:
        frames = self._counters.frames(start, end, cards)
        for card, views in self._by_card(frames, cards).items():
            steps = [(view, step) for view in views for step in self._steps(view, frames[view])]
            # What one target saw scrape by scrape is better than another's leap over an outage.
            steps.sort(key=lambda one: (self._is_cluster(one[0]), _is_leap(one[1])))
            for _, step in steps:
                yield from self._lines(card, step)

    def _steps(self, view: View, frames: Sequence[Frame]) -> Iterator[Step]:
        for frame in frames:
            earlier = self._latest.get(view)
            if earlier and frame.time <= earlier.time:
                continue
            self._latest[view] = frame
            began = frame.start_of_run()
            if earlier and not _has_restarted(earlier, frame):
                yield Step(earlier, frame)
            elif began.time >= self._start - _SCRAPE_SECONDS:
                yield Step(began, frame)

    def _lines(self, card: Card, step: Step) -> Iterator[Line]:
        """The step's lines, for the part of its time that no other target's has covered."""
        whos: dict[Subject, Who] = {}

        def describe(kind: Kind, who: Who | None) -> Subject:
            subject = self._known.subject(card, kind, who)
            if who and self._wants_peaks:
                whos[subject] = who
            return subject

        for start, end in _claim(self._counted[card], step.start, step.end):
            lead = self._midnight - start
            is_days_first = 0 < lead <= _SCRAPE_SECONDS and self._midnight < end
            for line in filter(None, (one.between(start, end) for one in step.lines(describe))):
                if is_days_first:
                    line = replace(line, start=self._midnight, lead_seconds=lead)
                who = whos.get(line.subject)
                yield self._known.with_peaks(line, card, who) if who else line

    def _by_card(self, views: Iterable[View], cards: Collection[Card]) -> dict[Card, list[View]]:
        """An agent comes first, since a cluster exporter has its figures a scrape later."""
        grouped = defaultdict(list)
        for view in sorted(views, key=lambda view: (self._is_cluster(view), view)):
            if view.card in cards:
                grouped[view.card].append(view)
        return grouped

    def _is_cluster(self, view: View) -> bool:
        return view.target in self._known.cluster_exporters


def _edges(start: float, end: float, last: Frame | None) -> tuple[float, ...]:
    """Where to cut a window: around the start of the run that `last` is of, or else evenly."""
    if last and start < (began := last.start_of_run().time) < end:
        # Cards that restarted at about one time share their queries.
        near = round(began / LOOKBACK_SECONDS) * LOOKBACK_SECONDS
        cuts = near - 2 * LOOKBACK_SECONDS, near + 2 * LOOKBACK_SECONDS
        return start, *(cut for cut in cuts if start < cut < end), end
    return tuple(round(start + (end - start) * part / _PARTS) for part in range(_PARTS + 1))


def _is_leap(step: Step) -> bool:
    return step.end - step.start > LOOKBACK_SECONDS


def _has_restarted(earlier: Frame, later: Frame) -> bool:
    """After an outage, a new run's counters can have passed the old one's."""
    if has_fallen(earlier.device, later.device):
        return True
    fits_the_gap = later.observed <= later.time - earlier.time
    # An exporter that was only suspended has counted next to nothing meanwhile.
    rise = later.observed - earlier.observed
    return fits_the_gap and rise > min(earlier.observed / 2, LONGEST_GAP_SECONDS)


def _claim(
    counted: list[tuple[float, float]], start: float, end: float
) -> list[tuple[float, float]]:
    """Add an interval to a sorted list of separate ones, and give the parts of it that are new."""
    touching = [one for one in counted if one[0] <= end and start <= one[1]]
    edges = [start, *(edge for one in touching for edge in one), end]
    joined = min(edges), max(edges)
    counted[:] = sorted([*(one for one in counted if one not in touching), joined])
    return [(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b]
