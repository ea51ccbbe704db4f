"""Read a user's TOML file."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpucollect._io.files import decode, read_file


@contextmanager
def toml_document(path: str) -> Iterator[dict[str, Any]]:
    """A failure to read it, or a `ValueError` from the block, is a `ValueError` that names it."""
    try:
        yield tomllib.loads(decode(read_file(Path(path).expanduser())))
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    except RecursionError:
        raise ValueError(f"{path}: it is nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
