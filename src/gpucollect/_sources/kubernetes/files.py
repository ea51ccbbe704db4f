"""The `kubernetes` source over saved files."""

from collections.abc import Sequence
from concurrent.futures import Future, wait

from gpucollect._io.threads import DaemonThreads
from gpucollect._kube.files import Files
from gpucollect._kube.scheduler.reading import ObjectReader
from gpucollect._model.problems import Problem
from gpucollect._model.records import Reading


class FileSource:
    """Reads the files again whenever one of them changes."""

    def __init__(self, names: Sequence[str], reader: ObjectReader) -> None:
        self._files, self._reader = Files(names), reader
        self._stamps: list[object] | None = None
        self._thread = DaemonThreads("gpucollect-files")
        self._call: Future[Reading] | None = None

    def read(self, timeout: float) -> Reading:
        stamps = self._files.stamps()
        is_due = stamps != self._stamps or self._files.may_pass
        if self._call is None or (self._call.done() and (is_due or self._call.exception())):
            self._stamps = stamps
            self._call = self._thread.submit(
                lambda: self._reader.of_contents(self._files.contents())
            )
        if wait([self._call], timeout).done:
            return self._call.result()
        advice = self._files.how_to_hasten()
        cause = Problem(code="timed-out", fix=advice)
        return Reading(error=f"{self._files.current} is still being read; {advice}", cause=cause)

    def close(self) -> None:
        self._thread.close(1 if self._call and self._call.done() else 0)
