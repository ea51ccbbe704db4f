"""Read the kernel's small files. One that is absent or refused is unknown."""

import os
import re
from pathlib import Path

_LARGEST_FILE = 64 << 10
_NUMBER = re.compile(r"-?[0-9]{1,20}")


def read(file: Path | str) -> bytes:
    descriptor = os.open(file, os.O_RDONLY)
    try:
        return os.read(descriptor, _LARGEST_FILE)
    finally:
        os.close(descriptor)


def data(file: Path | str) -> bytes:
    try:
        return read(file)
    except OSError:
        return b""


def text(file: Path | str) -> str:
    # A copy of sysfs can be padded with NULs to the size that its files claim.
    return data(file).decode(errors="replace").strip("\0 \t\r\n")


def number(file: Path | str) -> int | None:
    return as_number(text(file))


def as_number(word: str) -> int | None:
    return int(word) if _NUMBER.fullmatch(word) else None


def pairs(file: Path | str, separator: str) -> dict[str, str]:
    """A file with a name and a value on each line."""
    parts = (line.partition(separator) for line in text(file).splitlines())
    return {name: value.strip() for name, found, value in parts if found}


def names(folder: Path | str) -> list[str]:
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208
    except OSError:
        return []
