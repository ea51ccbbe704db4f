"""Read a tenant off the text of /proc/PID/cgroup."""

import re
from typing import NamedTuple

from gpucollect._model.records import SHORT_ID, Tenant

# A pod's UID, with dashes or systemd's underscores, or a static pod's hash.
_POD = re.compile(
    r"(?:^|[/:-])pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|[0-9a-f]{32})(?=$|[./:])"
)
_CONTAINER = re.compile(r"(conmon-)?(?<![0-9a-f])(?<!libpod_pod_)([0-9a-f]{64})(?![0-9a-f])")
_JOB = re.compile(
    # From Slurm 26.05 a job's folder has an opaque ID and no number.
    r"slurm[^/]*/(?:uid_\d+/)?(?:job_(\d+)|(s[0-9A-Z]{13}))(?=$|/)"
    r"|/(?:pbs[^/]*/(?:jobid|jobs)|pbspro|torque)/(\d[^/]*)"
    r"|/pbspro-(\d[^/]*)\.slice"
    r"|/lsf/[^/]+/job\.(\d+(?:\[\d+\])?)\."
)
# systemd writes a dash or a bracket in a slice's name like this.
_ESCAPED = re.compile(r"\\x(2d|5b|5d)")
# The monitor of an LXC container is in lxc.monitor.NAME, outside it.
_LXC = re.compile(r"/lxc(?:\.payload[./]|/)([^/]+)")


class Membership(NamedTuple):
    path: str
    tenant: Tenant | None
    """`None` for a process of the host."""
    is_proxy: bool = False
    user_id: int | None = None


def parse_cgroup(text: str) -> Membership | None:
    """A pod is named by its UID. `None` if the text holds no control group."""
    paths = [parts[2] for line in text.splitlines() if len(parts := line.split(":", 2)) == 3]
    if not paths:
        return None
    for find in (_pod, _job, _container, _lxc):
        for path in paths:
            if tenant := find(path):
                return Membership(path, tenant)
    return Membership(max(paths, key=len), None)


def _pod(path: str) -> Tenant | None:
    # The first is the host's. A later one was made by the workload, which can name it anything.
    pod = _POD.search(path)
    if pod is None or _job(path[: pod.start()]):
        return None
    uid = pod[1].replace("_", "-")
    rest = path[pod.end() :]
    job = _job(rest) or Tenant()
    return Tenant(pod=uid, uid=uid, container=_container_id(rest), hpc_job=job.hpc_job)


def _job(path: str) -> Tenant | None:
    job = _JOB.search(path)
    if job is None:
        return None
    name = next(filter(None, job.groups()))
    return Tenant(hpc_job=_ESCAPED.sub(lambda found: chr(int(found[1], 16)), name))


def _container(path: str) -> Tenant | None:
    name = _container_id(path)
    return Tenant(container=name) if name else None


def _lxc(path: str) -> Tenant | None:
    found = _LXC.search(path)
    return found and Tenant(container=found[1])


def _container_id(path: str) -> str:
    """conmon watches a container from outside it."""
    found = _CONTAINER.search(path)
    return found[2][:SHORT_ID] if found and not found[1] else ""
