"""Ask the controller once about each new job, on a thread, so that no scrape causes a call."""

import shutil
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from gpucollect import Allocation, Problem, Reading, Tenant, Unavailable, run_command
from gpucollect_slurm._folders import Folder, homes, is_empty, job_folders
from gpucollect_slurm._scontrol import Answer, Grant, parse
from gpucollect_slurm._settings import Settings

_LOOK_SECONDS = 2.0
_RETRY_SECONDS = 30.0
_RECHECK_SECONDS = 60.0
_ANSWER_SECONDS = 30.0
_NO_SUCH_JOB = "Invalid job id"
_UNREACHABLE = Problem(code="slurm-controller", fix="check that `scontrol ping` works as this user")
_HIDDEN = (
    "the controller does not show it to this user; with PrivateData=jobs, run gpucollect as a "
    "Slurm operator"
)


class _Refusal(NamedTuple):
    """The controller answered, but not with what the job holds. To ask again would not help."""

    reason: str


class Slurm:
    def __init__(self, settings: Settings) -> None:
        failure = Unavailable if _is_as_usual(settings) else RuntimeError
        if not homes(settings.cgroup_path):
            raise failure(f"no control group of Slurm's is under {settings.cgroup_path}")
        if not shutil.which(settings.scontrol):
            raise failure(f"{settings.scontrol} is not found; see --slurm.scontrol")
        self._settings = settings
        self._devices = [n.strip() for names in settings.devices for n in names.split(",")]
        self._answers: dict[Folder, Answer | _Refusal] = {}
        self._failure: str | None = None
        self._rechecked = time.monotonic()
        self._closed, self._has_looked = threading.Event(), threading.Event()
        self._is_first_read = True
        threading.Thread(target=self._follow, name="gpucollect-slurm", daemon=True).start()

    def read(self, timeout: float) -> Reading:
        if self._is_first_read:  # A command that collects only once has no later chance.
            self._is_first_read = False
            self._has_looked.wait(timeout * 0.8)
        folders = job_folders(self._settings.cgroup_path).values()
        answers = {folder: self._answers.get(folder) for folder in folders}
        refusals = {f: a for f, a in answers.items() if isinstance(a, _Refusal)}
        left_behind = {f for f, one in refusals.items() if one.reason == _HIDDEN and is_empty(f)}
        live = {folder: one for folder, one in answers.items() if folder not in left_behind}
        failure = self._failure if None in live.values() else None
        return Reading(
            allocations=tuple(held for pair in live.items() for held in self._held(*pair)),
            jobs=tuple(one.job for one in live.values() if isinstance(one, Answer)),
            error=failure and f"what new jobs hold is not known: {failure}",
            cause=_UNREACHABLE if failure else None,
            warnings=tuple(
                f"what job {folder.job} holds is not known: {one.reason}"
                for folder, one in refusals.items()
                if folder in live
            ),
        )

    def close(self) -> None:
        self._closed.set()

    def _held(self, folder: Folder, answer: Answer | _Refusal | None) -> Iterator[Allocation]:
        """A job that we know nothing of may hold any card."""
        for grant in answer.grants if isinstance(answer, Answer) else [Grant(None)]:
            names = dict(enumerate(self._devices))
            yield Allocation(
                device_id=None,
                tenant=Tenant(hpc_job=folder.job),
                vendor=self._settings.vendor or None,
                number=None if names else grant.number,
                numbered_by=self._settings.order,
                alias=None if grant.number is None else names.get(grant.number) or None,
                exclusive=grant.is_whole,
                shares=grant.parts,
                compute_ratio=min(grant.parts / grant.out_of, 1) if grant.out_of else None,
            )

    def _follow(self) -> None:
        pause = 0.0
        while not self._closed.wait(pause):
            with suppress(OSError):  # `read` meets the same error, and reports it.
                self._ask_about_new_jobs()
            self._has_looked.set()
            pause = _RETRY_SECONDS if self._failure else _LOOK_SECONDS

    def _ask_about_new_jobs(self) -> None:
        folders = job_folders(self._settings.cgroup_path).values()
        self._answers = {f: self._answers[f] for f in folders if f in self._answers}
        for folder in (*(f for f in folders if f not in self._answers), *self._emptied()):
            if not self._closed.is_set():
                try:
                    self._answers[folder] = self._ask(folder)
                except (OSError, RuntimeError) as error:
                    self._failure = str(error)
                    return
        self._failure = None

    def _emptied(self) -> list[Folder]:
        """A holder with no process at all may have ended and left its folder behind."""
        if time.monotonic() - self._rechecked < _RECHECK_SECONDS:
            return []
        self._rechecked = time.monotonic()
        held = (f for f, one in self._answers.items() if isinstance(one, Answer) and one.grants)
        return list(filter(is_empty, held))

    def _ask(self, folder: Folder) -> Answer | _Refusal:
        own = folder.node, self._settings.collector.node_name or "", socket.gethostname()
        node_names = [form for name in own if name for form in (name, name.partition(".")[0])]
        command = self._settings.scontrol, "-d", "show", "job", folder.job
        try:
            return parse(run_command(command, _ANSWER_SECONDS), folder.job, node_names)
        except ValueError as error:
            return _Refusal(str(error))
        except RuntimeError as error:
            if _NO_SUCH_JOB not in str(error):
                raise
            return _Refusal(_HIDDEN)


def _is_as_usual(settings: Settings) -> bool:
    """Whoever gives a setting expects Slurm, so its absence is then an error."""
    return settings == Settings(collector=settings.collector)
