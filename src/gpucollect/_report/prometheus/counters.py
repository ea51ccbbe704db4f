"""Fetch the counters as frames: one at the end of a window, or every one in it."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from math import isfinite
from typing import NamedTuple

from gpucollect._report.frames import OF_A_DEVICE, OF_A_TENANT, Frame, Who
from gpucollect._report.prometheus.labels import Labels, Target, TenantLabels, card_of, target_of
from gpucollect._report.subjects import Card
from gpucollect._upstream.prometheus import PastPrometheus, Series

_OF_A_DEVICE = {f"gpucollect_device_{name}_total": name for name in OF_A_DEVICE}
_OF_A_TENANT = {f"gpucollect_container_{name}_total": name for name in OF_A_TENANT}
_FIELDS = _OF_A_DEVICE | _OF_A_TENANT
_OBSERVED = "gpucollect_device_observed_seconds_total"
_HELD = "gpucollect_container_held_seconds_total"
_BUSY = "gpucollect_container_busy_seconds_total"
_CARDS_IN_A_QUERY = 100
# Prometheus takes a series for alive this long after a sample. A longer step is an outage.
LOOKBACK_SECONDS = 300


class View(NamedTuple):
    """One card, as one scrape target shows it."""

    card: Card
    target: Target


class Ending(NamedTuple):
    """The last value of each of a view's counters in a window."""

    last: Frame
    latest: Frame | None
    """Its latest scrape, without the tenants that were gone by then. `None`: that is not known."""
    has_resets: bool


class Counters:
    def __init__(self, server: PastPrometheus) -> None:
        self._server = server
        self.labels = TenantLabels()

    def endings(self, start: float, end: float, cards: Collection[Card]) -> dict[View, Ending]:
        """With no `cards`, those of every card."""
        window = f"[{end - start:.0f}s]"
        # Prometheus reads every sample in a range. A card that is still there needs none of them.
        ranged = _FIELDS if cards else [_OBSERVED, *_OF_A_TENANT]
        found = self._ask(f"last_over_time({self._selector(ranged, cards)}{window})", end)
        if not found:
            return {}
        if rest := _FIELDS.keys() - ranged:
            found += self._ask(self._selector(rest, cards), end)
        devices: dict[View, dict[str, float]] = defaultdict(dict)
        tenants: dict[View, dict[Who, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
        doubtful = set()
        for view, who, field, series in self._placed(found):
            counters = tenants[view][who] if who else devices[view]
            # A counter is there twice if a new exporter pod has taken the address of the old one.
            if not isfinite(value := series.last) or field in counters:
                doubtful.add(view)
            counters[field] = value
        del found

        def stamps(name: str) -> list[Series]:
            return self._ask(f"timestamp({self._selector([name], cards)})", end)

        times = {_view(one.metric): one.last for one in stamps(_OBSERVED)}
        present = {
            (_view(one.metric), self.labels.who(one.metric), one.last) for one in stamps(_HELD)
        }
        # Only a tenant that holds nothing can begin again without upsetting the sum of shares.
        with_guests = {v.card for v, own in tenants.items() if any(map(_is_guest, own.values()))}
        wider = f"[{end - start + LOOKBACK_SECONDS:.0f}s]"  # A step begins before its window.
        reset = {
            _view(one.metric)
            for some in in_batches(with_guests)
            for one in self._ask(f"resets({self._selector([_BUSY], some)}{wider}) > 0", end)
        }
        endings = {}
        for view, device in devices.items():
            if "observed_seconds" not in device:  # The server has looked back beyond the window.
                continue
            time = times.get(view, end)
            there = {who: own for who, own in tenants[view].items() if (view, who, time) in present}
            latest = Frame(time, device, there) if view in times and view not in doubtful else None
            endings[view] = Ending(Frame(time, device, tenants[view]), latest, view in reset)
        return endings

    def frames(self, start: float, end: float, cards: Collection[Card]) -> dict[View, list[Frame]]:
        found = self._ask(f"{self._selector(_FIELDS, cards)}[{end - start:.0f}s]", end)
        devices: dict[View, dict[float, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
        tenants: dict[tuple[View, float], dict[Who, dict[str, float]]] = defaultdict(dict)
        spoilt: dict[View, set[float]] = defaultdict(set)
        for view, who, field, series in self._placed(found):
            bad = []
            for time, text in series.values:
                counters = tenants[view, time].setdefault(who, {}) if who else devices[view][time]
                if isfinite(value := float(text)):
                    counters[field] = value
                else:
                    bad.append(time)
            # A scrape with a NaN is passed over, unless that series never has a number.
            if 0 < len(bad) < len(series.values):
                spoilt[view].update(bad)
        return {
            view: [Frame(t, own[t], tenants[view, t]) for t in sorted(own.keys() - spoilt[view])]
            for view, own in devices.items()
        }

    def _ask(self, expression: str, time: float) -> list[Series]:
        return self._server.series(expression, time)

    def _selector(self, names: Collection[str], cards: Collection[Card]) -> str:
        pattern = "|".join(sorted({re.escape(card.device_id) for card in cards}))
        return self._server.selector(names, {"device_uuid": pattern} if cards else {})

    def _placed(self, found: list[Series]) -> Iterable[tuple[View, Who | None, str, Series]]:
        self.labels.learn(one.metric for one in found if one.metric["__name__"] == _OBSERVED)
        known: dict[tuple[object, ...], tuple[View, Who | None]] = {}
        for series in found:
            name = series.metric.pop("__name__")
            key = name in _OF_A_TENANT, *series.metric.items()
            if (place := known.get(key)) is None:
                who = self.labels.who(series.metric) if name in _OF_A_TENANT else None
                place = known[key] = _view(series.metric), who
            yield *place, _FIELDS[name], series


def in_batches(cards: Iterable[Card]) -> list[set[Card]]:
    """As many at a time as one query can name."""
    listed, most = sorted(cards), _CARDS_IN_A_QUERY
    return [set(listed[first : first + most]) for first in range(0, len(listed), most)]


def _view(labels: Labels) -> View:
    return View(card_of(labels), target_of(labels))


def _is_guest(counters: Mapping[str, float]) -> bool:
    return not counters.get("held_seconds")
