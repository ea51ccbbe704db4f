"""Nodes and pods from files that kubectl saved."""

import sys
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from gpucollect._io.documents import load_documents
from gpucollect._io.files import read_at_most, read_file, stamp
from gpucollect._io.limits import OBJECTS_FILE_BYTES
from gpucollect._kube.contents import Contents
from gpucollect._kube.scheduler.hami.pods import node_of
from gpucollect._kube.scheduler.reading import ClusterReader, NodeReader, Options
from gpucollect._model.records import Allocation, Reading, Tenant
from gpucollect._text import describe, unknown_name

NO_PODS = "the files hold no pods, so every card reads as free; was -A left out?"


class Files:
    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._streams: dict[str, bytes] = {}
        self.may_pass = False
        """The last failure can end with no change to the file."""

    def stamps(self) -> list[object]:
        return [_stamp(name) for name in self._names]

    def contents(self) -> Contents:
        """A file that cannot be read adds an error and costs only itself."""
        contents, self.may_pass = Contents(), False
        for name in self._names:
            try:
                contents.add(load_documents(self._bytes_of(name), appended=True), name)
            except OSError as error:
                contents.errors.append(describe(error))
                self.may_pass = True
            except ValueError as error:
                contents.errors.append(f"{name}: {error}")
        return contents

    def _bytes_of(self, name: str) -> bytes:
        """Standard input and pipes can be read only once, so what they gave is kept."""
        path = Path(name).expanduser()
        if name not in self._streams:
            if name != "-" and path.is_file():
                return read_file(path, OBJECTS_FILE_BYTES)
            self._streams[name] = (
                read_at_most(sys.stdin.buffer.read, OBJECTS_FILE_BYTES)
                if name == "-"
                else read_file(path, OBJECTS_FILE_BYTES)
            )
        return self._streams[name]


class FileSource:
    """Reads the files again whenever one of them changes. A `node` of `None` means all."""

    def __init__(self, names: Sequence[str], node: str | None, options: Options) -> None:
        self._files = Files(names)
        self._node = node
        self._options = options
        self._stamps: list[object] | None = None
        self._reading = Reading()

    def read(self, timeout: float) -> Reading:
        stamps = self._files.stamps()
        if stamps != self._stamps or self._files.may_pass:
            self._reading, self._stamps = self._to_reading(self._files.contents()), stamps
        return self._reading

    def close(self) -> None:
        """No file stays open."""

    def _to_reading(self, contents: Contents) -> Reading:
        if self._node is None:
            reading = self._of_cluster(contents)
        else:
            reading = self._of_node(self._node, contents)
        errors = list(filter(None, (*contents.errors, reading.error)))
        warnings = [*contents.warnings, *reading.warnings]
        if not (contents.pods or errors):
            warnings.append(NO_PODS)
        if reading.allocations is not None:
            # Whatever was lost may have held a card, so the estimates of the rest may be too high.
            lost = [Allocation(device_id=None, tenant=Tenant())]
            lost *= len(contents.errors) + contents.skipped_pods
            reading = replace(reading, allocations=(*reading.allocations, *lost))
        return replace(reading, error="; ".join(errors) or None, warnings=tuple(warnings))

    def _of_cluster(self, contents: Contents) -> Reading:
        pods = contents.pods.values() if contents.pods or not contents.errors else None
        return ClusterReader(self._options).reading(contents.nodes.values(), pods, contents.dra())

    def _of_node(self, name: str, contents: Contents) -> Reading:
        node, pods = contents.nodes.get(name), list(contents.pods.values())
        has_pods = any(node_of(pod) == name for pod in pods)
        others = {*contents.nodes, *filter(None, map(node_of, pods))}
        error = None
        if others and not (node or has_pods):
            error = f"{unknown_name('node', name, others)} (see --node-name)"
        # With a file unread, finding no pods does not show that the cards are free.
        known = pods if has_pods or not (error or contents.errors) else None
        reading = NodeReader(name, self._options).reading(node, known, contents.dra())
        return replace(reading, error=error)


def _stamp(name: str) -> object:
    path = Path(name).expanduser()
    found = stamp(path)
    # A pipe is read only once, so what is written to it later is no change.
    return found if found is None or path.is_file() else False
