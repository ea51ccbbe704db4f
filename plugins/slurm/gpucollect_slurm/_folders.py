"""Find this node's jobs by their control groups, which exist even while a job runs nothing."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_JOB = re.compile(r"job_(\d+)|(s[0-9A-Z]{13})")
_NODE = re.compile(r"(.+)_slurmstepd\.scope|slurm_(.+)")
# Under cgroup v1 each controller has a copy, and a site may use any of them.
_HOMES = ("system.slice/*slurmstepd.scope", "slurm", "*/slurm", "*/slurm_*")


class Folder(NamedTuple):
    job: str
    path: Path
    inode: int
    """A job that is requeued keeps its ID, and gets a new folder."""
    node: str
    """Slurm's name for the node, where the path has it."""


def homes(root: Path) -> list[Path]:
    return [home for pattern in _HOMES for home in sorted(root.glob(pattern))]


def job_folders(root: Path) -> dict[str, Folder]:
    found: dict[str, Folder] = {}
    for home in homes(root):
        node = _NODE.fullmatch(home.name)
        for parent in (home, *home.glob("uid_*")):
            for path in _listing(parent):
                if job := _JOB.fullmatch(path.name):
                    with suppress(FileNotFoundError):
                        name, own = job[1] or job[2], node[1] or node[2] if node else ""
                        found.setdefault(name, Folder(name, path, path.stat().st_ino, own))
    return found


def is_empty(folder: Folder) -> bool:
    """Whether it is known to have no process, like a folder that an ended job left behind."""
    with suppress(OSError):
        lists = [file.read_text().strip() for file in folder.path.rglob("cgroup.procs")]
        return bool(lists) and not any(lists)
    return False


def _listing(folder: Path) -> list[Path]:
    """A folder that may not be read is an error, since its jobs would pass for none."""
    try:
        return list(folder.iterdir())
    except FileNotFoundError:
        return []
