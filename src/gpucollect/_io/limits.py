"""How much input is accepted. docs/operations.md has the same table, with the reasons."""

from pathlib import Path
from typing import IO

UPSTREAM_BODY_BYTES = 64 << 20
UPSTREAM_LINE_BYTES = 64 << 10
SERIES_PER_SOURCE = 500_000
API_PAGE_BYTES = 128 << 20
API_EVENT_BYTES = 8 << 20
OBJECTS_FILE_BYTES = 512 << 20
SETTINGS_FILE_BYTES = 4 << 20
ANNOTATION_BYTES = 256 << 10
NESTING = 100
YAML_ALIASED_NODES = 1_000_000
REQUEST_HEAD_BYTES = 32 << 10
CONNECTIONS = 512

TOO_DEEP = f"it is nested too deeply: over {NESTING} levels"

_CHUNK = 1 << 20


def scale(*, cluster: bool) -> int:
    """How many times the limits on an upstream's reply and on a reading are raised."""
    return 16 if cluster else 1


def read_at_most(stream: IO[bytes], limit: int) -> bytes:
    """All of it, or a `ValueError` as soon as it passes the limit."""
    data = bytearray()
    while chunk := stream.read(_CHUNK):
        data += chunk
        if len(data) > limit:
            raise ValueError(f"it is over {limit >> 20} MiB")
    return bytes(data)


def read_file(path: Path, limit: int = SETTINGS_FILE_BYTES) -> bytes:
    if path.stat().st_size > limit:
        raise ValueError(f"it is over {limit >> 20} MiB")
    with path.open("rb") as file:  # A pipe or a device has no size.
        return read_at_most(file, limit)


def check_annotation(value: object) -> str:
    if not isinstance(value, str | int | float):
        raise ValueError("it is not text")
    if len(text := str(value)) > ANNOTATION_BYTES:
        raise ValueError(f"it is over {ANNOTATION_BYTES >> 10} KiB")
    return text
