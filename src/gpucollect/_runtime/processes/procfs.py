"""Look a driver's process IDs up in the host's /proc."""

import os
import re
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from gpucollect._model.problems import HOST_PIDS_HIDDEN, PROCESSES_HIDDEN, Problem
from gpucollect._model.records import Device, Process, Reading, Tenant
from gpucollect._model.tables import Description
from gpucollect._runtime.processes.cgroup import Membership, parse_cgroup
from gpucollect._runtime.processes.names import HostNames
from gpucollect._vendors.entry import Entry

_HIDDEN = Problem(
    code=HOST_PIDS_HIDDEN,
    message="host PIDs are not visible, so processes are not matched to containers; "
    "set hostPID: true (docker: --pid=host)",
    fix="set hostPID: true in the pod's spec, or run docker with --pid=host; mounting the host's "
    "/proc is not enough for newer drivers",
)

# The kernel gives the first PID namespace this fixed number.
_HOST_NAMESPACE = "pid:[4026531836]"
_START_TIME_FIELD = 22
_CLOCK_TOLERANCE_SECONDS = 0.02
_LARGEST_FILE = 64 << 10
_USER_ID = re.compile(r"^Uid:\s+(\d{1,10})", re.MULTILINE)
_SESSION = re.compile(r"/user-(\d{1,10})\.slice/")


class Procfs:
    def __init__(
        self,
        root: str | os.PathLike[str],
        vendors: Sequence[Entry] = (),
        *,
        rootfs: str | os.PathLike[str] = "/",
        host_users: bool = False,
    ) -> None:
        self._names, self._host_users = HostNames(Path(rootfs)), host_users
        self._device_files = tuple(path for vendor in vendors for path in vendor.device_files)
        self._proxies = tuple(name for vendor in vendors for name in vendor.proxies)
        self._root = str(Path(root))
        self._known: dict[int, tuple[str, Membership]] = {}

    def _in_host_namespace(self) -> bool | None:
        """Whether this process has the host's PIDs. `None`: this procfs does not say."""
        try:
            return str(Path(self._root, "self/ns/pid").readlink()) == _HOST_NAMESPACE
        except OSError:
            return self._is_the_hosts() or None

    def with_tenants(self, reading: Reading, asked: float) -> Reading:
        """`asked` is the monotonic time before the driver was called."""
        on_host = self._in_host_namespace()
        # Older drivers give host PIDs to a container, where they name unrelated processes.
        verify = on_host is False and not self._is_the_hosts()
        listed_at = self._uptime_at(asked)
        pids = {process.pid for device in reading.devices for process in device.processes or ()}
        known, self._known = self._known, {}
        found = {
            pid: self._as_before(pid, known) or self._look_up(pid, listed_at, verify=verify)
            for pid in pids
        }
        # Newer drivers hide other namespaces' processes, so a short list would prove nothing.
        sees_all = any(found.values()) if on_host is None else on_host
        # A /proc that is mounted with hidepid lacks other users' processes, and the kernel's too.
        missing = [pid for pid in pids if sees_all and not found[pid]]
        exited = set(filter(self._has_exited, missing)) if missing and self._is_the_hosts() else ()
        facts = {pid: self._facts(member) for pid, member in found.items() if member}
        self._names.rest()
        is_whole = sees_all and all(one.code != PROCESSES_HIDDEN for one in reading.problems)
        devices = tuple(_with_members(d, facts, exited, is_whole) for d in reading.devices)
        if sees_all or not any(device.up for device in devices):
            return replace(reading, devices=devices)
        # While the cards are idle nothing is lost yet, but their first tenant would find out.
        is_in_use = any(device.processes or device.utilization_ratio for device in devices)
        hidden = _HIDDEN if is_in_use else replace(_HIDDEN, severity="advice")
        return replace(reading, devices=devices, problems=(*reading.problems, hidden))

    def descriptions(self, pids: Iterable[int]) -> dict[int, Description]:
        """Command lines can hold secrets, so they are for a terminal and enter no snapshot."""
        found = {}
        for pid in pids:
            number, name = self._user_id(pid), self._text(f"{pid}/comm").strip()
            command = self._text(f"{pid}/cmdline").rstrip("\0").replace("\0", " ") or name
            found[pid] = Description("" if number is None else self._names.user(number), command)
        self._names.rest()
        return found

    def _facts(self, member: Membership) -> dict[str, Any]:
        """The fields of a `Process` that follow from where it runs."""
        tenant, number = member.tenant, member.user_id
        facts: dict[str, Any] = {"cgroup": member.path, "proxy": member.is_proxy}
        if tenant is None and self._host_users and number is not None:
            tenant = Tenant(user=self._names.user(number), uid=f"user {number}")
        elif tenant and tenant.hpc_job and number is not None:
            facts["user"] = self._names.user(number)
        elif tenant and tenant.kind == "container":
            owner = _SESSION.search(member.path)
            name = self._names.container(tenant.container, int(owner[1]) if owner else None)
            facts["container_name"] = name
        return facts | {"tenant": tenant}

    def _user_id(self, pid: int) -> int | None:
        found = _USER_ID.search(self._text(f"{pid}/status"))
        return found and int(found[1])

    def _is_the_hosts(self) -> bool:
        """Only the host has kernel threads."""
        return "kthreadd" in self._text("2/comm") + self._text("2/stat") or (
            self._text("1/cgroup").rstrip().endswith("/init.scope")
            and not Path(self._root, "self").exists()
        )

    def _has_exited(self, pid: int) -> bool:
        return not os.path.lexists(f"{self._root}/{pid}")

    def _uptime_at(self, moment: float) -> float | None:
        with suppress(IndexError, ValueError):
            return float(self._text("uptime").split()[0]) - (time.monotonic() - moment)
        return None

    def _text(self, name: str) -> str:
        try:
            return _read(f"{self._root}/{name}", None)
        except OSError:
            return ""

    def _as_before(
        self, pid: int, known: Mapping[int, tuple[str, Membership]]
    ) -> Membership | None:
        """If its control group is the same, so is its tenant, even if the PID has been reused."""
        if pid not in known or self._text(f"{pid}/cgroup") != known[pid][0]:
            return None
        member = known[pid][1]
        # Several users can share a service's control group.
        if self._host_users and not member.tenant and member.user_id != self._user_id(pid):
            return None
        self._known[pid] = known[pid]
        return known[pid][1]

    def _look_up(self, pid: int, listed_at: float | None, *, verify: bool) -> Membership | None:
        try:
            # The open folder stays with its process: after an exit, reads fail, reused PID or not.
            folder = os.open(Path(self._root, str(pid)), os.O_RDONLY | os.O_DIRECTORY)
        except OSError:
            return None
        try:
            if _is_newer(folder, listed_at) or (verify and not self._uses_accelerator(pid)):
                return None
            text = _read("cgroup", folder)
            if member := parse_cgroup(text):
                is_proxy = self._text(f"{pid}/comm").startswith(self._proxies)
                member = member._replace(is_proxy=is_proxy, user_id=self._user_id(pid))
                self._known[pid] = text, member
            return member
        except OSError:
            return None
        finally:
            os.close(folder)

    def _uses_accelerator(self, pid: int) -> bool:
        for descriptor in Path(self._root, f"{pid}/fd").iterdir():
            with suppress(OSError):
                if str(descriptor.readlink()).startswith(self._device_files):
                    return True
        return False


def _read(name: str, folder: int | None) -> str:
    descriptor = os.open(name, os.O_RDONLY | os.O_NONBLOCK, dir_fd=folder)
    try:
        return os.read(descriptor, _LARGEST_FILE).decode(errors="replace")
    finally:
        os.close(descriptor)


def _is_newer(folder: int, listed_at: float | None) -> bool:
    """A process that started after the driver was asked has inherited the PID."""
    if listed_at is None:
        return False
    # The second field is the process's name, which may hold spaces and brackets.
    fields = _read("stat", folder).rpartition(")")[2].split()
    ticks = fields[_START_TIME_FIELD - 3 :][:1]
    if not (ticks and ticks[0].isdecimal()):
        return True
    return int(ticks[0]) / os.sysconf("SC_CLK_TCK") > listed_at + _CLOCK_TOLERANCE_SECONDS


def _with_members(
    device: Device, facts: Mapping[int, dict[str, Any]], exited: Collection[int], sees_all: bool
) -> Device:
    if device.processes is None:
        return device
    processes = tuple(
        _located(one, facts.get(one.pid), one.pid in exited) for one in device.processes
    )
    # One that was at work as it ended may be anybody's, and the next may be starting already.
    is_at_rest = device.utilization_ratio == 0
    settled = (
        one.pid in facts or (one.exited and (is_at_rest or one.utilization_ratio == 0))
        for one in processes
    )
    return replace(device, processes=processes, processes_complete=sees_all and all(settled))


def _located(process: Process, facts: dict[str, Any] | None, has_exited: bool) -> Process:
    if facts is None:
        return replace(process, exited=True) if has_exited else process
    return replace(process, **facts | {"tenant": process.tenant or facts["tenant"]})
