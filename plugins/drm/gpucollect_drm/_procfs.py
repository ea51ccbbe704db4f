"""Find the processes that have a card open, without touching the card."""

import os
import re
import time
from pathlib import Path
from typing import NamedTuple

from gpucollect import Problem
from gpucollect_drm._files import names, text

_DEVICES = "/dev/dri/"
_KFD = "/dev/kfd"
_DRM_MAJOR = 226
_RENDER_MINORS = range(128, 192)
# The kernel gives the first PID namespace this fixed number.
_HOST_NAMESPACE = "pid:[4026531836]"
_SEAT_MANAGERS = "systemd-logind", "elogind", "seatd"
_HIDEPID = re.compile(r" proc \S*hidepid=")

_DENIED = Problem(
    code="processes-hidden",
    message="some processes' open files cannot be read, so their use of the cards is not seen",
    fix="run as root or with CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH; in a pod, be privileged. "
    "A security module can refuse even root",
)
_TOO_MANY = Problem(
    code="processes-hidden",
    message="the host has too many open files to search in time, so some use is not seen",
    fix="raise --timeout",
)


class Descriptor(NamedTuple):
    pid: int
    node: str
    """The host's name for the device file, such as `renderD128`."""
    fdinfo: str
    """The path of the driver's account of it."""


class Search:
    """One pass over all open files.

    Nothing is kept for the next pass. A process can open a card under the number of a file that
    it has closed, and whoever is missed would be called idle.
    """

    def __init__(self, procfs: str, deadline: float) -> None:
        self.descriptors: list[Descriptor] = []
        self.kfd_users: set[int] = set()
        self.problem: Problem | None = None
        self._procfs = procfs
        pids = sorted(int(name) for name in names(procfs) if name.isdecimal())
        for pid in pids:
            if time.monotonic() > deadline:
                self.problem = _TOO_MANY
                break
            try:
                self._look_into(pid)
            except (FileNotFoundError, ProcessLookupError):
                continue  # It has ended.
            except OSError:
                if Path(procfs, str(pid)).exists():  # One that has just ended is refused too.
                    self.problem = _DENIED
        self.descriptors.sort(key=lambda one: self._only_keeps_files(one.pid))
        # Only the host has kernel threads, and `hidepid` hides them with other users' processes.
        sees_kernel = "kthreadd" in text(f"{procfs}/2/comm") + text(f"{procfs}/2/stat")
        if not sees_kernel and _HIDEPID.search(text(f"{procfs}/self/mounts")):
            self.problem = _DENIED
        is_the_hosts = sees_kernel or (bool(pids) and self._is_in_host_namespace())
        self.is_whole = is_the_hosts and self.problem is None

    def _look_into(self, pid: int) -> None:
        folder = os.open(f"{self._procfs}/{pid}/fd", os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in os.listdir(folder):  # noqa: PTH208
                try:
                    target = os.readlink(name, dir_fd=folder)
                except FileNotFoundError:
                    continue  # It has been closed.
                if target.startswith(_DEVICES):
                    node = _node(name, folder) or target.removeprefix(_DEVICES).split(" ")[0]
                    fdinfo = f"{self._procfs}/{pid}/fdinfo/{name}"
                    self.descriptors.append(Descriptor(pid, node, fdinfo))
                elif target.startswith(_KFD):
                    self.kfd_users.add(pid)
        finally:
            os.close(folder)

    def _only_keeps_files(self, pid: int) -> bool:
        """A seat's manager opens the card for a desktop, and systemd stores a copy for it."""
        return pid == 1 or text(f"{self._procfs}/{pid}/comm") in _SEAT_MANAGERS

    def _is_in_host_namespace(self) -> bool:
        try:
            return str(Path(self._procfs, "self/ns/pid").readlink()) == _HOST_NAMESPACE
        except OSError:  # This is the host's /proc, mounted elsewhere.
            return text(f"{self._procfs}/1/cgroup").endswith("/init.scope")


def _node(name: str, folder: int) -> str | None:
    """A container can be given a device file under another's name, so its number decides."""
    try:
        device = os.stat(name, dir_fd=folder).st_rdev
    except OSError:
        return None
    minor = os.minor(device)
    # Beyond the first 64 cards, both kinds of node share one range of numbers.
    if os.major(device) != _DRM_MAJOR or minor >= _RENDER_MINORS.stop:
        return None
    return f"{'renderD' if minor in _RENDER_MINORS else 'card'}{minor}"
