"""A made-up Kubernetes node, for testing who is given what."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from msgspec.structs import replace

from gpucollect._model.records import Reading, Tenant
from gpucollect._plugins.specs import Source, SourceSpec
from gpucollect._runtime.collector import Collector
from gpucollect._sources import kubelet, kubernetes
from gpucollect._sources.kubelet.reading import to_reading, to_supplies
from gpucollect._testing.builders import NODE, tenant
from gpucollect._testing.series import TIMEOUT_SECONDS, Series, render
from gpucollect._vendors.table import VendorTable

_HOST_NAMESPACE, _OTHER_NAMESPACE = 4026531836, 4026532501
_KTHREADD = 2


class Node:
    """A stand-in for a node's `/proc`, pods and kubelet, with its files in `folder`.

    gpucollect reads them by the same rules as real ones. Without `host_pids`, it is as if the
    collector ran in a container that sees no other process.
    """

    def __init__(
        self, folder: str | os.PathLike[str], *, name: str = NODE, host_pids: bool = True
    ) -> None:
        self.procfs: Path = Path(folder) / "proc"
        """For `check_source`, or for `--path.procfs`."""
        self._name, self._host_pids = name, host_pids
        self._objects = Path(folder) / "objects.json"
        self._pods: dict[tuple[str, str], dict[str, Any]] = {}
        self._held: dict[Tenant, Mapping[str, Sequence[str]]] = {}
        self._offers: dict[str, Sequence[str]] = {}
        (self.procfs / "self/ns").mkdir(parents=True)
        namespace = _HOST_NAMESPACE if host_pids else _OTHER_NAMESPACE
        (self.procfs / "self/ns/pid").symlink_to(f"pid:[{namespace}]")
        self._write_process(_KTHREADD, "/", "kthreadd", {})
        self.pod("kube-system/kube-proxy")  # A node without any pod is warned of.

    def offer(self, resource: str, *ids: str) -> None:
        """Have a device plugin offer these IDs. That tells into how many shares a card is cut."""
        self._offers[resource] = ids
        self._save()

    def pod(
        self,
        name: str,
        devices: Mapping[str, Sequence[str]] | None = None,
        *,
        limits: Mapping[str, object] | None = None,
        annotations: Mapping[str, str] | None = None,
    ) -> None:
        """Start a container, named as for `tenant`. Call it again for a pod's next container.

        `devices` has the IDs that the kubelet gave it, by resource. `limits` is what else it
        asks for.
        """
        holder, devices = tenant(name), devices or {}
        if any(isinstance(ids, str) for ids in devices.values()):
            raise TypeError("give each resource a list of IDs, not one string")
        if holder in self._held:
            raise ValueError(f"{holder.name} is running already")
        self._held[holder] = devices
        amounts = {resource: len(ids) for resource, ids in devices.items()} | dict(limits or {})
        item = self._pods.setdefault((holder.namespace, holder.pod), self._new_pod(holder))
        item["metadata"]["annotations"] |= annotations or {}
        resources = {"limits": {resource: str(amount) for resource, amount in amounts.items()}}
        item["spec"]["containers"].append({"name": holder.container, "resources": resources})
        status = {"containerID": f"containerd://{_container_id(holder)}", "state": {"running": {}}}
        item["status"]["containerStatuses"].append({"name": holder.container, **status})
        self._save()

    def process(
        self, pid: int, *, pod: str = "", job: str = "", files: Mapping[str, str] | None = None
    ) -> None:
        """Run a process in a pod's container, in a Slurm job, or else on the host.

        `files` has the path of each file that it has open, with the text of its `fdinfo`. Call it
        again to change those.
        """
        if pid == _KTHREADD:
            raise ValueError(f"pid {pid} is the kernel's")
        cgroup = "/user.slice/user-0.slice/session-1.scope"
        if pod:
            if (holder := tenant(pod)) not in self._held:
                raise ValueError(f"{holder.name} is not running; call pod() first")
            cgroup = f"/kubepods/pod{_uid(holder)}/{_container_id(holder)}"
        if job:
            cgroup = f"{cgroup if pod else ''}/system.slice/slurmstepd.scope/job_{job}/step_0"
        self._write_process(pid, cgroup, "python", files or {})

    def collector(
        self, *sources: SourceSpec, settings: Mapping[str, object] | None = None
    ) -> Collector:
        """A collector of these sources on this node. It sees later changes too."""
        return Collector(
            (*sources, kubernetes.SOURCE, replace(kubelet.SOURCE, open=self._open_kubelet)),
            node=self._name,
            settings={"kubernetes": {"files": [self._objects]}, **(settings or {})},
            timeout=TIMEOUT_SECONDS,
            procfs=self.procfs,
        )

    def render(self, *sources: SourceSpec, settings: Mapping[str, object] | None = None) -> Series:
        """The series of one collection from these sources on this node."""
        with self.collector(*sources, settings=settings) as collector:
            return render(collector.snapshot())

    def _new_pod(self, holder: Tenant) -> dict[str, Any]:
        names = {"namespace": holder.namespace, "name": holder.pod, "uid": _uid(holder)}
        return {
            "kind": "Pod",
            "metadata": {**names, "annotations": {}},
            "spec": {"nodeName": self._name, "containers": []},
            "status": {"phase": "Running", "containerStatuses": []},
        }

    def _save(self) -> None:
        counts = {resource: str(len(ids)) for resource, ids in self._offers.items()}
        status = {"capacity": counts, "allocatable": counts}
        node = {"kind": "Node", "metadata": {"name": self._name}, "status": status}
        self._objects.write_text(
            json.dumps({"kind": "List", "items": [node, *self._pods.values()]})
        )

    def _write_process(self, pid: int, cgroup: str, name: str, files: Mapping[str, str]) -> None:
        if not self._host_pids:
            return
        folder = self.procfs / str(pid)
        shutil.rmtree(folder, ignore_errors=True)
        for part in ("fd", "fdinfo"):
            (folder / part).mkdir(parents=True)
        texts = {"cgroup": f"0::{cgroup}\n", "comm": f"{name}\n", "status": "Uid:\t0\t0\t0\t0\n"}
        for number, (path, fdinfo) in enumerate(files.items(), 3):
            (folder / f"fd/{number}").symlink_to(path)
            texts[f"fdinfo/{number}"] = f"pos:\t0\nflags:\t02100002\n{fdinfo}"
        for file, text in texts.items():
            (folder / file).write_text(text)

    def _open_kubelet(self, settings: kubelet.Settings) -> Source:
        vendors = VendorTable(settings.collector.vendors)
        return SimpleNamespace(read=lambda timeout: self._ask_kubelet(vendors), close=lambda: None)

    def _ask_kubelet(self, vendors: VendorTable) -> Reading:
        """Its replies are objects of the same shape as gRPC's, so a test needs no socket."""
        pods = {
            key: SimpleNamespace(namespace=key[0], name=key[1], containers=[]) for key in self._pods
        }
        for holder, held in self._held.items():
            own = SimpleNamespace(
                name=holder.container, devices=_listed(held), dynamic_resources=[]
            )
            pods[holder.namespace, holder.pod].containers.append(own)
        reading = to_reading(SimpleNamespace(pod_resources=pods.values()), vendors)
        supplies = to_supplies(SimpleNamespace(devices=_listed(self._offers)), vendors)
        return replace(reading, supplies=supplies)


def _listed(devices: Mapping[str, Sequence[str]]) -> list[SimpleNamespace]:
    return [SimpleNamespace(resource_name=name, device_ids=ids) for name, ids in devices.items()]


def _uid(holder: Tenant) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{holder.namespace}/{holder.pod}"))


def _container_id(holder: Tenant) -> str:
    return hashlib.sha256(holder.name.encode()).hexdigest()
