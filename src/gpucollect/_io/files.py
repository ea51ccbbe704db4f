"""Tell that a file has changed without reading it."""

from pathlib import Path

Stamp = tuple[int, int, int]


def stamp(file: Path) -> Stamp:
    """It differs once the file is rewritten or replaced. A missing file is an `OSError`."""
    status = file.stat()
    return status.st_ino, status.st_size, status.st_ctime_ns


def stamp_if_there(file: Path) -> Stamp | None:
    try:
        return stamp(file)
    except OSError:
        return None
