"""A node in this process: a scripted driver, with the real kubelet and Kubernetes sources."""

from gpucollect import Collector, Device, Process, Reading
from gpucollect._sources import kubelet, kubernetes
from support import GIB, cluster
from support.nvml import uuid
from support.sources import spec


def gpu(index, *processes, busy=0, gib=40, **changes):
    """`processes` are (PID, GiB, utilization). The card has in use what they have."""
    fields = {
        "id": uuid(index),
        "vendor": "nvidia",
        "index": index,
        "aliases": (f"nvidia{index}",),
        "memory_total_bytes": gib * GIB,
        "memory_used_bytes": sum(size for _, size, _ in processes) * GIB,
        "utilization_ratio": busy,
        "processes": tuple(
            Process(pid=pid, memory_bytes=size * GIB, utilization_ratio=ratio)
            for pid, size, ratio in processes
        ),
    }
    return Device(**fields | changes)


class Node:
    def __init__(self, folder, procfs, kubelet_server):
        self._folder, self.procfs, self.kubelet = folder, procfs, kubelet_server
        self.cards = [gpu(0), gpu(1)]

    def snapshot(self, *objects, **more):
        """Without objects there is no API server, and without pods no kubelet."""
        files = [cluster.save(self._folder, *objects)]
        settings = {"kubernetes": {"files": files, **more}} if objects else {}
        if self.kubelet.pods:
            settings["kubelet"] = {"socket": str(self.kubelet.socket)}
        driver = spec(Reading(devices=self.cards), "nvidia", vendor="nvidia", host_pids=True)
        sources = driver, kubernetes.SOURCE, kubelet.SOURCE
        with Collector(sources, node="n1", settings=settings, procfs=self.procfs.root) as collector:
            return collector.snapshot()


def tenants(snapshot):
    return [device.tenants for device in snapshot.devices]


def holders(snapshot):
    """Each placed holder's name, with its card's index and its GiB."""
    index = {device.id: device.index for device in snapshot.devices}
    return sorted(
        (
            a.tenant.name.removeprefix("team/"),
            index[a.device_id],
            a.memory_bytes and a.memory_bytes / GIB,
        )
        for a in snapshot.allocations
        if a.device_id
    )


def use(snapshot):
    return {
        row.tenant.pod: (row.memory_bytes and row.memory_bytes / GIB, row.utilization_ratio)
        for row in snapshot.usage
    }


def codes(snapshot):
    return [problem.code for problem in snapshot.problems]
