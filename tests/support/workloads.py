"""The processes on `make e2e`'s node, and the figures of their tenants. Its replays share this."""

from support import GIB, MIB
from support.nvml import card, uuid

CARDS = range(8)
MEASURED = ("measured", "measured")


def cards(processes):
    """The stand-in driver's cards. A process has a `pid`, a `card`, `mib` and `percent`."""
    for index in CARDS:
        here = [one for one in processes if one["card"] == index]
        yield card(
            index,
            minor=index,
            memory=f"{80 * GIB} {512 * MIB} {sum(one['mib'] for one in here) * MIB}",
            utilization=sum(one["percent"] for one in here),
            compute=" ".join(f"{one['pid']}:{one['mib'] * MIB}" for one in here),
            samples=" ".join(f"{one['pid']}:{one['percent']}:100" for one in here),
        )


def _place(labels):
    name = "/".join(filter(None, map(labels.get, ("pod", "container", "hpc_job", "user"))))
    return name, {uuid(index): index for index in CARDS}[labels["device_uuid"]]


def use(series):
    """(MiB, percent) for every (tenant, card). Methods follow, unless both are `measured`."""
    found = {}
    for info in series.find("container_info"):
        labels = dict(info.labels)
        methods = labels.pop("memory_method"), labels.pop("utilization_method")
        labels.pop("container_name", None)
        mib = (one.value / MIB for one in series.find("container_memory_used_bytes", **labels))
        busy = series.find("container_utilization_ratio", **labels)
        figures = next(mib, None), next((round(one.value * 100, 6) for one in busy), None)
        found[_place(labels)] = figures if methods == MEASURED else figures + methods
    return found


def held_mib(series):
    """What every (tenant, card) holds, where that has a size."""
    found = series.find("container_memory_allocated_bytes")
    return {_place(one.labels): one.value / MIB for one in found}


def shares(series):
    """The part of the card that every (tenant, card) keeps from others."""
    return {_place(one.labels): one.value for one in series.find("container_share_ratio")}


def owners(series):
    """Each job's user, account and partition."""
    found = (one.labels for one in series.find("job_info"))
    return {job["hpc_job"]: (job["user"], job.get("account", ""), job["queue"]) for job in found}


def by_card(series, name, unit=1):
    """A figure of each card, in order. It is None where the card has no series."""
    found = {one.labels["device_uuid"]: one.value / unit for one in series.find(name)}
    return [found.get(uuid(index)) for index in CARDS]
