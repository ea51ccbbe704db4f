"""Read files within a limit, notice that they change, and replace them in one step."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from gpucollect._io.limits import SETTINGS_FILE_BYTES

Stamp = tuple[int, int, int]

_CHUNK = 64 << 10
_SHARED_MEMORY = "/dev/shm"


def decode(data: bytes) -> str:
    """Read a file as editors and shells save it: UTF-8 or UTF-16, with or without a BOM."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start} is not UTF-8 or UTF-16 text") from None


def read_at_most(read: Callable[[int], bytes], limit: int, subject: str = "it") -> bytes:
    """Call `read` until it gives nothing. Passing the limit is a `ValueError` at once."""
    data = BytesIO()
    while chunk := read(_CHUNK):
        data.write(chunk)
        if data.tell() > limit:
            raise ValueError(f"{subject} is over {limit >> 20} MiB")
    return data.getvalue()


def read_file(path: Path, limit: int = SETTINGS_FILE_BYTES) -> bytes:
    if path.stat().st_size > limit:
        raise ValueError(f"it is over {limit >> 20} MiB")
    with path.open("rb") as file:  # A pipe or a device has no size.
        return read_at_most(file.read, limit)


def file_in_memory() -> BinaryIO:
    """A file without a name. An exporter's file system is often read-only, /tmp included."""
    if hasattr(os, "memfd_create"):  # Python from conda-forge is built without it.
        return os.fdopen(os.memfd_create("gpucollect"), "r+b", buffering=0)
    folder = _SHARED_MEMORY if os.access(_SHARED_MEMORY, os.W_OK) else None
    return tempfile.TemporaryFile(buffering=0, dir=folder)


def stamp(file: Path) -> Stamp | None:
    """A value that differs once the file is rewritten or replaced. `None` if it is missing."""
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def write_atomically(path: Path, data: bytes) -> None:
    """A reader never sees half of the file."""
    if path.exists() and not path.is_file():  # Renaming over /dev/null or a pipe would remove it.
        path.write_bytes(data)
        return
    target = path.resolve()
    # node_exporter reads every *.prom file in its folder, so the draft has another ending.
    draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
