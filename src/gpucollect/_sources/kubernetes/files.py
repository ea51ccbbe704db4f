"""The `kubernetes` source over saved files."""

from collections.abc import Sequence

from gpucollect._kube.files import Files
from gpucollect._kube.scheduler.reading import ObjectReader
from gpucollect._model.records import Reading


class FileSource:
    """Reads the files again whenever one of them changes."""

    def __init__(self, names: Sequence[str], reader: ObjectReader) -> None:
        self._files, self._reader = Files(names), reader
        self._stamps: list[object] | None = None
        self._reading = Reading()

    def read(self, timeout: float) -> Reading:
        stamps = self._files.stamps()
        if stamps != self._stamps or self._files.may_pass:
            self._reading, self._stamps = self._reader.of_contents(self._files.contents()), stamps
        return self._reading

    def close(self) -> None:
        """No file stays open."""
