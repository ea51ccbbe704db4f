"""Builders for nodes and pods as HAMi annotates them."""

import json

from support.npu import vdie
from support.procfs import container_id, uid

GPU_KEY = "hami.io/vgpu-devices-allocated"
GPU_REGISTER = "hami.io/node-nvidia-register"
GPU = {"nvidia.com/gpu": "1"}
RUNNING = {"running": {}}
WAITING = {"waiting": {"reason": "PodInitializing"}}
DONE = {"terminated": {"exitCode": 0}}


def node(name="n1", annotations=None, capacity=None):
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "annotations": annotations or {}},
        "status": {"capacity": capacity or {}},
    }


def offering(name, allocatable, labels=None, **spec):
    """A node with a plain device plugin."""
    amounts = {key: str(amount) for key, amount in allocatable.items()}
    item = node(name, capacity=amounts) | {"spec": spec}
    item["metadata"]["labels"] = labels or {}
    item["status"]["allocatable"] = amounts
    return item


def in_namespace(namespace, item):
    return item | {"metadata": item["metadata"] | {"namespace": namespace}}


def register(*ids, devmem, devcore=100):
    card = {"count": 10, "devmem": devmem, "devcore": devcore, "health": True}
    return json.dumps([{"id": name, "index": index, **card} for index, name in enumerate(ids)])


def gpu_node(*ids, name="n1", devmem=81920):
    return node(name, {GPU_REGISTER: register(*ids, devmem=devmem)})


def npu_node(*numbers, name="n1", word="Ascend910B3", devmem=65536, devcore=20):
    cards = register(*map(vdie, numbers), devmem=devmem, devcore=devcore)
    return node(name, {f"hami.io/node-register-{word}": cards})


def container(name="main", limits=None, **more):
    return {"name": name, "image": "example", "resources": {"limits": limits or {}}, **more}


def pod(name, annotations, containers, *, init=(), on="n1", phase="Running", states=None):
    """`states` maps container names to states. Without it, only the phase tells."""

    def statuses(group):
        return [
            {
                "name": own,
                "state": states[own],
                "containerID": f"containerd://{container_id(name, own)}",
            }
            for own in (c["name"] for c in group)
            if own in (states or {})
        ]

    chosen = {"hami.io/vgpu-node": on} if annotations else {}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": "team",
            "uid": uid(name),
            "labels": chosen,
            "annotations": chosen | annotations,
        },
        "spec": {"nodeName": on, "initContainers": list(init), "containers": list(containers)},
        "status": {
            "phase": phase,
            "initContainerStatuses": statuses(init),
            "containerStatuses": statuses(containers),
        },
    }


def gpu_pod(name, card, mib, cores=0, **more):
    return pod(name, {GPU_KEY: f"{card},NVIDIA,{mib},{cores}:;"}, [container(limits=GPU)], **more)


def plain_pod(name, limits=GPU, **more):
    """One that no scheduler has annotated."""
    return pod(name, {}, [container(limits=limits)], **more)


def npu_pod(name, number, mib, word="Ascend910B3", **more):
    annotations = {f"hami.io/{word}-devices-allocated": f"{vdie(number)},{word},{mib},0:;"}
    return pod(name, annotations, [container(limits={f"huawei.com/{word}": "1"})], **more)


def save(folder, *objects, name="cluster.json"):
    path = folder / name
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    return path


def owned(item, owner, labels=None):
    """`owner` is `[API VERSION/]KIND/NAME`, or empty."""
    *version, kind, name = f"/{owner}".split("/")
    reference = {"apiVersion": "/".join(version[1:]) or "v1", "kind": kind, "name": name}
    own = item["metadata"] | {"creationTimestamp": "2026-11-01T00:00:00Z"}
    own["ownerReferences"] = [reference | {"controller": True}] if owner else []
    return item | {"metadata": own | {"labels": own["labels"] | (labels or {})}}
