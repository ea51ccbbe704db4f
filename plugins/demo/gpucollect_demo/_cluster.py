"""Several simulated nodes, and the Kubernetes objects that would describe them."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from gpucollect import Allocation, Device, Reading, Tenant
from gpucollect_demo._node import simulate

# Nodes take turns to have all the cards, the GPUs, the NPUs, and two quiet GPUs.
_CARDS = (slice(None), slice(0, 5), slice(5, None), slice(3, 5))
_OUT_OF_STEP_SECONDS = 37
_SICK_EVERY = 48
_SHARED_GPU = "GPU-simulated-1"
_CHIP = "Ascend910B3"
_NPU = f"huawei.com/{_CHIP}"
_TAINT = {"key": "nvidia.com/gpu", "effect": "NoSchedule"}


def simulate_cluster(seconds: float, count: int) -> Reading:
    nodes = [_node(seconds, number) for number in range(count)]
    return Reading(
        devices=tuple(device for node in nodes for device in node.devices),
        allocations=tuple(held for node in nodes for held in node.allocations or ()),
    )


def _node(seconds: float, number: int) -> Reading:
    reading = simulate(seconds + number * _OUT_OF_STEP_SECONDS, is_sick=number % _SICK_EVERY == 0)
    name = f"demo-{number}"

    def renamed(tenant: Tenant) -> Tenant:
        return replace(tenant, pod=f"{tenant.pod.removesuffix('-0')}-{number}")

    devices = {d.id: replace(d, node=name) for d in reading.devices[_CARDS[number % len(_CARDS)]]}
    for device in devices.values():
        if device.processes:
            own = (replace(p, tenant=p.tenant and renamed(p.tenant)) for p in device.processes)
            devices[device.id] = replace(device, processes=tuple(own))
    held = (one for one in reading.allocations or () if one.device_id in devices)
    return Reading(
        devices=tuple(devices.values()),
        allocations=tuple(replace(one, node=name, tenant=renamed(one.tenant)) for one in held),
    )


def objects(reading: Reading, node: str) -> Iterator[dict[str, Any]]:
    """The nodes, a pod for each allocation, and one pod that waits for a node."""
    cards = {(device.node or node, device.id): device for device in reading.devices}
    offers: dict[str, Counter[str]] = {}
    chips: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for (name, _), device in cards.items():
        offers.setdefault(name, Counter()).update(_offered(device))
        chips[name] += [_registered(device)] if device.vendor == "ascend" else []
    spec = {"taints": [_TAINT]}
    for name, amounts in offers.items():
        status = {"allocatable": dict(amounts)}
        notes = {f"hami.io/node-register-{_CHIP}": json.dumps(chips[name])} if chips[name] else {}
        metadata = {"name": name, "annotations": notes}
        yield {"kind": "Node", "metadata": metadata, "spec": spec, "status": status}
    for held in reading.allocations or ():
        device = cards[held.node or node, held.device_id or ""]
        pod = _pod(held.tenant, _limits(held, device), held.node or node)
        if device.vendor == "ascend":
            mib, cores = (held.memory_bytes or 0) >> 20, round(100 * (held.compute_ratio or 0))
            grant = f"{device.id},{_CHIP},{mib},{cores}:;"
            pod["metadata"]["annotations"] = {f"hami.io/{_CHIP}-devices-allocated": grant}
        yield pod
    waiting = Tenant(namespace="research", pod="sweep-0", container="trainer")
    pod, count = _pod(waiting, {"nvidia.com/gpu": 2}, ""), len(offers)
    pod["spec"]["tolerations"] = [_TAINT | {"operator": "Exists"}]
    message = f"0/{count} nodes are available: {count} Insufficient nvidia.com/gpu."
    pod["status"]["conditions"] = [{"type": "PodScheduled", "status": "False", "message": message}]
    yield pod


def _registered(chip: Device) -> dict[str, Any]:
    """As HAMi's register has it."""
    sizes = {"count": 4, "devmem": (chip.memory_total_bytes or 0) >> 20, "devcore": 100}
    return {"id": chip.id, "index": chip.index, "health": True, **sizes}


def _offered(device: Device) -> dict[str, int] | Sequence[str]:
    mib = (device.memory_total_bytes or 0) >> 20
    if device.vendor == "ascend":
        return {_NPU: 4, f"{_NPU}-memory": mib}
    if device.id == _SHARED_GPU:
        return {"nvidia.com/vgpu": 10, "nvidia.com/gpumem": mib, "nvidia.com/gpucores": 100}
    return [f"nvidia.com/mig-{part.profile}" for part in device.partitions] or ["nvidia.com/gpu"]


def _limits(held: Allocation, device: Device) -> dict[str, int]:
    mib = (held.memory_bytes or 0) >> 20
    if device.vendor == "ascend":
        return {_NPU: 1, f"{_NPU}-memory": mib}
    if device.id == _SHARED_GPU:
        cores = round(100 * (held.compute_ratio or 0))
        return {"nvidia.com/vgpu": 1, "nvidia.com/gpumem": mib, "nvidia.com/gpucores": cores}
    profile = next((part.profile for part in device.partitions if part.id == held.partition), None)
    return {f"nvidia.com/mig-{profile}" if profile else "nvidia.com/gpu": 1}


def labels_of(tenant: Tenant) -> dict[str, str]:
    return {"team": "science" if tenant.namespace in ("research", "nlp") else "product"}


def _pod(tenant: Tenant, limits: dict[str, int], node: str) -> dict[str, Any]:
    container = {"name": tenant.container, "resources": {"limits": limits}}
    return {
        "kind": "Pod",
        "metadata": {
            "namespace": tenant.namespace,
            "name": tenant.pod,
            "labels": labels_of(tenant),
        },
        "spec": {"nodeName": node, "containers": [container]},
        "status": {"phase": "Running" if node else "Pending"},
    }
