"""Describe the pods and jobs that hold or use a device, from all that the sources know of them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from gpucollect._ledger.report import Report
from gpucollect._model.records import Allocation, Device, Job, Pod, Usage

Rows = Sequence[Allocation | Usage]


def pods_among(rows: Rows, reports: Sequence[Report], node: str) -> tuple[Pod, ...]:
    wanted = {(row.node, row.tenant.namespace, row.tenant.pod) for row in rows}
    found: dict[tuple[str, str, str], Pod] = {}
    for pod in (pod for report in _agents_first(reports) for pod in report.reading.pods):
        if (key := (pod.node or node, pod.namespace, pod.name)) in wanted:
            labels = pod.labels or found.get(key, pod).labels
            found[key] = replace(pod, node=key[0], labels=labels)
    return tuple(found[key] for key in sorted(found))


def jobs_among(
    rows: Rows, reports: Sequence[Report], devices: Iterable[Device], node: str
) -> tuple[Job, ...]:
    """A job that no scheduler describes is its processes' user's."""
    wanted = sorted({(row.node or node, row.tenant.hpc_job) for row in rows if row.tenant.hpc_job})
    known = {(j.node or node, j.id): j for r in _agents_first(reports) for j in r.reading.jobs}
    users: dict[tuple[str | None, str], set[str]] = defaultdict(set)
    for device in devices if wanted else ():
        for process in device.processes or ():
            if process.tenant and process.user:
                users[device.node, process.tenant.hpc_job].add(process.user)

    def described(home: str, name: str) -> Job:
        job, own = known.get((home, name)) or Job(id=name), users[home, name]
        return replace(job, node=home, user=job.user or (min(own) if len(own) == 1 else None))

    return tuple(described(*key) for key in wanted)


def _agents_first(reports: Sequence[Report]) -> list[Report]:
    """A later record replaces an earlier one, and an agent's is second-hand."""
    return sorted(reports, key=lambda report: report.spec.role != "relay")
