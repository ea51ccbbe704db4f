"""The output: which snapshots are pushed, and in how many requests.

Counters are cumulative, so a push that fails is dropped. The next one has the totals.
"""

import time

from gpucollect import Snapshot
from gpucollect.upstream import UpstreamError
from gpucollect_otlp import _variables
from gpucollect_otlp._client import Client
from gpucollect_otlp._families import values_of
from gpucollect_otlp._messages import encode
from gpucollect_otlp._settings import Settings
from gpucollect_otlp._streams import Streams

# About 1 MiB before compression, which is within every receiver's usual limit.
_POINTS_PER_REQUEST = 5000
# Collections come on a beat of their own, and one that is a little early must not be passed over.
_EARLY = 0.1
_CLOSE_SECONDS = 0.9
# Receivers keep time in milliseconds, and an end must come after the last value.
_TICK_SECONDS = 0.002


class Otlp:
    def __init__(self, settings: Settings) -> None:
        _variables.check_wanted()
        self._client = Client(settings)
        _variables.check_temporality()
        self._interval = _variables.interval_seconds(settings)
        self._push_seconds = _variables.push_seconds()
        self._resource = _variables.resource()
        self._streams = Streams()
        self._due = float("-inf")
        self._latest: Snapshot | None = None
        self._pushed: Snapshot | None = None
        self._error = self._warning = ""

    def send(self, snapshot: Snapshot) -> None:
        self._latest = snapshot
        if not self._client.is_paused and self._is_due(snapshot):
            self._push(snapshot, time.monotonic() + self._push_seconds)
        if self._error:  # Between two pushes, the earlier one's outcome stands.
            raise UpstreamError(self._error)

    def close(self) -> None:
        """Push the last totals, and end every series as Prometheus does when a target goes."""
        deadline, last, self._latest = time.monotonic() + _CLOSE_SECONDS, self._latest, None
        if last is not None and not self._client.is_paused:
            if last is not self._pushed:
                self._push(last, deadline)
            if not self._client.is_paused and time.monotonic() < deadline:
                self._streams.advance((), max(time.time(), last.time + _TICK_SECONDS))
                self._error = self._deliver(last, deadline)
        self._client.receiver.close()

    def _is_due(self, snapshot: Snapshot) -> bool:
        clock = snapshot.account.clock if snapshot.account else snapshot.time
        if clock < self._due:
            return False
        self._due += self._interval
        if self._due <= clock:
            self._due = clock + self._interval * (1 - _EARLY)
        return True

    def _push(self, snapshot: Snapshot, deadline: float) -> None:
        self._pushed = snapshot
        self._streams.advance(values_of(snapshot), snapshot.time)
        self._error = self._deliver(snapshot, deadline)

    def _deliver(self, snapshot: Snapshot, deadline: float) -> str:
        """What went wrong, if anything did."""
        host = {"host.name": snapshot.node} if snapshot.node != "unknown" else {}
        points, problem = list(self._streams.points.items()), ""
        for first in range(0, len(points), _POINTS_PER_REQUEST):
            batch = points[first : first + _POINTS_PER_REQUEST]
            try:
                rejected, words = self._client.deliver(
                    encode(host | self._resource, batch), deadline
                )
            except UpstreamError as error:
                return str(error)
            self._streams.delivered(series for series, _ in batch)
            if rejected:
                text = f"it rejected {rejected} of {len(batch)} points: {words}".removesuffix(": ")
                problem = self._client.receiver.failure(text)
            elif words and words != self._warning:
                self._warning = words
                _variables.log.warning("output otlp: %s", self._client.receiver.failure(words))
        return problem
