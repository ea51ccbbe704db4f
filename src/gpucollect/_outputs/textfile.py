"""Replace a file in one step, so that a reader never sees half of it."""

import os
import shutil
from pathlib import Path


def write_atomically(path: Path, data: bytes) -> None:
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
