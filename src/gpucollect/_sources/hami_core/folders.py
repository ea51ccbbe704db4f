"""Find each container's cache file. The container owns its folder, so anything can be there."""

import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from gpucollect._model.records import Reading, Tenant, Usage
from gpucollect._sources.hami_core.cache import read_cache
from gpucollect._text import describe

_FOLDER = re.compile(r"([0-9a-f-]{32,36})_(.+)")
_MOST_ENTRIES = 256


class CacheFolders:
    def __init__(self, root: Path) -> None:
        self._root = root

    def read(self, timeout: float) -> Reading:
        deadline = time.monotonic() + timeout
        usage: list[Usage] = []
        warnings: list[str] = []
        for path in sorted(self._root.iterdir()):
            if time.monotonic() > deadline:
                return Reading(usage=tuple(usage), error="time ran out before every file was read")
            if name := _FOLDER.fullmatch(path.name):
                try:
                    usage += _read_folder(path, Tenant(pod=name[1], container=name[2]))
                except FileNotFoundError:  # The pod has just gone.
                    continue
                except (OSError, ValueError) as error:
                    warnings.append(f"{path.name} is skipped: {describe(error)}")
        return Reading(usage=tuple(usage), warnings=tuple(warnings))

    def close(self) -> None:
        """No file stays open."""


def _read_folder(path: Path, tenant: Tenant) -> list[Usage]:
    with _opened(path, os.O_DIRECTORY, None) as folder:
        with os.scandir(folder) as entries:
            files = [
                (entry.stat(follow_symlinks=False).st_mtime_ns, entry.name)
                for entry in islice(entries, _MOST_ENTRIES)
                if entry.name.endswith(".cache") and entry.is_file(follow_symlinks=False)
            ]
        if not files:  # It appears when a process first uses CUDA.
            return []
        with _opened(max(files)[1], 0, folder) as file:
            status = os.fstat(file)
            if not stat.S_ISREG(status.st_mode):
                raise ValueError("its cache is not a regular file")
            return read_cache(
                lambda start, size: os.pread(file, size, start), status.st_size, tenant
            )


@contextmanager
def _opened(name: str | Path, flags: int, folder: int | None) -> Iterator[int]:
    """Open a file without following a link, or waiting on a FIFO that was swapped in."""
    flags |= os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    descriptor = os.open(name, flags, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
