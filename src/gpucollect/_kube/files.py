"""Nodes and pods from files that kubectl saved."""

import sys
from collections.abc import Sequence
from pathlib import Path

from gpucollect._io.documents import is_json, load_documents
from gpucollect._io.files import read_at_most, read_file, stamp
from gpucollect._io.limits import OBJECTS_FILE_BYTES
from gpucollect._kube.contents import Contents
from gpucollect._text import describe

_AS_JSON = "save it with `-o json`, since JSON costs a fraction of what YAML does"
_NO_PODS = "the files hold no pods, so every card reads as free; was -A left out?"


class Files:
    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._streams: dict[str, bytes] = {}
        self.may_pass = False
        """The last failure can end with no change to the file."""
        self.current = names[0] if names else ""
        """The file that is being read, or was last."""
        self._is_yaml = False

    def how_to_hasten(self) -> str:
        return f"{_AS_JSON}, or raise --timeout" if self._is_yaml else "raise --timeout"

    def stamps(self) -> list[object]:
        return [_stamp(name) for name in self._names]

    def contents(self) -> Contents:
        """A file that cannot be read adds an error and costs only itself."""
        contents, self.may_pass = Contents(), False
        for name in self._names:
            try:
                self.current, self._is_yaml = name, False
                data = self._bytes_of(name)
                self._is_yaml = not is_json(data)
                contents.add(load_documents(data, appended=True), name, may_be_cut=self._is_yaml)
            except MemoryError:
                advice = _AS_JSON if self._is_yaml else "save fewer objects, or allow more memory"
                contents.errors.append(f"{name}: there is not enough memory to read it; {advice}")
                self.may_pass = True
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
