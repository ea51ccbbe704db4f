"""Nodes and pods from files that kubectl saved."""

import sys
from collections.abc import Sequence
from pathlib import Path

from gpucollect._io.documents import load_documents
from gpucollect._io.files import read_at_most, read_file, stamp
from gpucollect._io.limits import OBJECTS_FILE_BYTES
from gpucollect._kube.contents import Contents
from gpucollect._text import describe

_NO_PODS = "the files hold no pods, so every card reads as free; was -A left out?"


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
        contents.lost += len(contents.errors)
        if not (contents.pods or contents.errors):
            contents.warnings.append(_NO_PODS)
        return contents

    def _bytes_of(self, name: str) -> bytes:
        """Standard input and pipes can be read only once, so what they gave is kept."""
        if name == "-" and name not in self._streams:
            self._streams[name] = read_at_most(sys.stdin.buffer.read, OBJECTS_FILE_BYTES)
        elif name not in self._streams:
            if (path := Path(name).expanduser()).is_file():
                return read_file(path, OBJECTS_FILE_BYTES)
            self._streams[name] = read_file(path, OBJECTS_FILE_BYTES)
        return self._streams[name]


def _stamp(name: str) -> object:
    path = Path(name).expanduser()
    found = stamp(path)
    # A pipe is read only once, so what is written to it later is no change.
    return found if found is None or path.is_file() else False
