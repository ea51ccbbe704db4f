"""Call one source off the collector's thread, and never twice at once."""

import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import suppress

from msgspec.structs import replace

from gpucollect._io.threads import DaemonThreads
from gpucollect._ledger.report import Report
from gpucollect._ledger.validate import Checked
from gpucollect._model.problems import ProblemError
from gpucollect._model.records import Reading, failed
from gpucollect._plugins.checks import check_opened
from gpucollect._plugins.specs import Source, SourceSpec, Unavailable
from gpucollect._runtime.known_devices import KnownDevices
from gpucollect._runtime.processes.procfs import Procfs
from gpucollect._runtime.readings import to_report
from gpucollect._runtime.time_limit import TimeLimited

# A driver can be installed after we start, so an inactive source is asked again, but rarely.
_RECHECK_INACTIVE_SECONDS = 30.0
# A late result is fresh if it was asked for in the previous cycle of a once-a-minute scrape.
_LATE_RESULT_SECONDS = 75.0
# Sources get a little less than the deadline, so that their own account of a time-out arrives.
_SOURCE_SHARE_OF_TIMEOUT = 0.9
_LATE = ProblemError(
    "no answer before the deadline", code="timed-out", fix="raise --timeout if it is only slow"
)


class UnavailableInWorker(Unavailable):
    """A worker opens its source when it is first read, so this comes from `read`."""


class Runner:
    """Owns one source. The collector calls `start` on every runner, then `finish` on each."""

    def __init__(
        self,
        spec: SourceSpec,
        open_source: Callable[[], Source],
        procfs: Procfs,
        relayed: Collection[str] = (),
    ) -> None:
        self.estimate = TimeLimited(spec.estimate) if spec.estimate else None
        self._spec = replace(spec, estimate=self.estimate)
        self._restarts: int | None = None
        self._open_source = open_source
        self._procfs = procfs
        self._relayed = relayed
        self._source: Source | None = None
        self._thread = DaemonThreads(f"gpucollect-{spec.name}")
        self._call: Future[Report] | None = None
        self._started = 0.0
        self._overdue = False
        self._late: tuple[float, Report] | None = None
        self._inactive: Report | None = None
        self._known_devices = KnownDevices(expects_all=spec.vendor is not None)

    def start(self, timeout: float) -> None:
        now = time.monotonic()
        if self._call is not None:
            if not self._call.done():
                return
            self._late = self._started, self._call.result()
        elif self._inactive and now - self._started < _RECHECK_INACTIVE_SECONDS:
            return
        self._started, self._overdue = now, False
        deadline = now + timeout * _SOURCE_SHARE_OF_TIMEOUT
        try:
            self._call = self._thread.submit(lambda: self._answer(deadline))
        except RuntimeError as error:  # The process is out of threads, perhaps only for now.
            self._call = Future()
            self._call.set_result(self._report(failed(error)))

    def finish(self, deadline: float) -> Report:
        if self._call is None:
            assert self._inactive is not None
            return self._inactive
        # A call that missed an earlier deadline must not slow down every later scrape.
        report = None
        if not self._overdue:
            with suppress(TimeoutError):
                report = self._call.result(deadline - time.monotonic())
        if report is None:
            self._overdue, report = True, self._without_answer()
        else:
            self._call = self._late = None
            self._inactive = None if report.active else report
            if self._inactive:
                self._thread.close()
        return replace(report, reading=self._known_devices.complete(report.reading))

    def close(self) -> None:
        """Close the source, after its call if one is stuck. `join` waits for that."""
        self._thread.submit(self._close_source)
        self._thread.close()
        if self.estimate:
            self.estimate.rest()

    def join(self, deadline: float) -> None:
        if self._call is None or self._call.done():
            self._thread.close(deadline - time.monotonic())

    def _close_source(self) -> None:
        source, self._source = self._source, None
        if source is not None:
            with suppress(Exception, SystemExit):
                source.close()

    def _answer(self, deadline: float) -> Report:
        try:
            return self._read(deadline)
        except BaseException as error:  # Even SystemExit is only this source's failure.
            return self._report(failed(error))

    def _read(self, deadline: float) -> Report:
        try:
            if self._source is None:
                self._source = check_opened(self._open_source())
            answer: object = self._source.read(max(deadline - time.monotonic(), 0.001))
        except Unavailable as reason:
            if self._source is not None and not isinstance(reason, UnavailableInWorker):
                raise
            self._close_source()
            return replace(self._report(Reading(error=str(reason) or None)), active=False)
        if isinstance(answer, Checked):  # Only a worker's supervisor counts restarts.
            self._restarts = getattr(self._source, "restarts", None)
        report = self._report(answer)
        if not self._spec.host_pids:
            return report
        return replace(report, reading=self._procfs.with_tenants(report.reading, self._started))

    def _without_answer(self) -> Report:
        now = time.monotonic()
        if self._late:
            asked, report = self._late
            # A source that takes far longer than last time is no longer slow, but hung.
            as_slow_as_before = now - self._started <= 2 * report.duration_seconds
            if as_slow_as_before and now - asked <= _LATE_RESULT_SECONDS:
                return report
        return self._report(failed(_LATE))

    def _report(self, reading: object) -> Report:
        report = to_report(self._spec, reading, self._relayed)
        seconds = time.monotonic() - self._started
        return replace(report, duration_seconds=seconds, restarts=self._restarts)
