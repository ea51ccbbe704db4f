"""Nodes and pods from files that kubectl saved."""

import sys
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from gpucollect._documents import load_documents
from gpucollect._limits import OBJECTS_FILE_BYTES, read_at_most, read_file
from gpucollect._model import Allocation, Reading, Tenant
from gpucollect._sources.kubernetes.contents import Contents
from gpucollect._sources.kubernetes.hami.pods import node_of
from gpucollect._sources.kubernetes.reading import Options, to_reading
from gpucollect._stamp import stamp_if_there
from gpucollect._text import describe, unknown_name


class FileSource:
    """Reads the files again whenever one of them changes."""

    def __init__(self, names: Sequence[str], node: str, options: Options) -> None:
        self._names = names
        self._node = node
        self._options = options
        self._streams: dict[str, bytes] = {}
        self._stamps: list[object] | None = None
        self._reading = Reading()

    def read(self, timeout: float) -> Reading:
        stamps = [_stamp(name) for name in self._names]
        if stamps != self._stamps:
            contents, may_pass = Contents(), False
            for name in self._names:
                try:
                    contents.add(load_documents(self._bytes_of(name)), name)
                except OSError as error:
                    contents.errors.append(describe(error))
                    may_pass = True  # With no change to the file, so it is read again.
                except ValueError as error:
                    contents.errors.append(f"{name}: {error}")
            self._reading = self._to_reading(contents)
            self._stamps = None if may_pass else stamps
        return self._reading

    def close(self) -> None:
        """No file stays open."""

    def _bytes_of(self, name: str) -> bytes:
        """Standard input and pipes can be read only once, so what they gave is kept."""
        path = Path(name).expanduser()
        if name not in self._streams:
            if name != "-" and path.is_file():
                return read_file(path, OBJECTS_FILE_BYTES)
            self._streams[name] = (
                read_at_most(sys.stdin.buffer, OBJECTS_FILE_BYTES)
                if name == "-"
                else read_file(path, OBJECTS_FILE_BYTES)
            )
        return self._streams[name]

    def _to_reading(self, contents: Contents) -> Reading:
        node, pods = contents.nodes.get(self._node), list(contents.pods.values())
        errors = list(contents.errors)
        has_pods = any(node_of(pod) == self._node for pod in pods)
        others = {*contents.nodes, *filter(None, map(node_of, pods))}
        if others and not (node or has_pods):
            errors.append(f"{unknown_name('node', self._node, others)} (see --node-name)")
        # With a file unread, finding no pods does not show that the cards are free.
        known = pods if has_pods or not errors else None
        reading = to_reading(self._node, node, known, contents.dra(), self._options)
        warnings = [*contents.warnings, *reading.warnings]
        if not (pods or errors):
            warnings.append("the files hold no pods, so every card reads as free; was -A left out?")
        if reading.allocations is not None:
            # Whatever was lost may have held a card, so the estimates of the rest may be too high.
            lost = [Allocation(device_id=None, tenant=Tenant())]
            lost *= len(contents.errors) + contents.skipped_pods
            reading = replace(reading, allocations=(*reading.allocations, *lost))
        return replace(reading, error="; ".join(errors) or None, warnings=tuple(warnings))


def _stamp(name: str) -> object:
    path = Path(name).expanduser()
    found = stamp_if_there(path)
    # A pipe is read only once, so what is written to it later is no change.
    return found if found is None or path.is_file() else False
