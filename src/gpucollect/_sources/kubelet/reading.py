"""From the kubelet's reply to allocations. All are tentative: a scheduler's record beats them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from gpucollect._kube.scheduler.hami.vendors import vendor_of_resource
from gpucollect._model.records import Reading, Tenant
from gpucollect._vendors.device_ids import Held, parse_device_id, parse_dra_name

# Their IDs count units of memory or compute, and are picked from any card.
_AMOUNT = re.compile(r"(mem|memory|memory-percentage|cores?)$", re.IGNORECASE)
_DYNAMIC_VNPU = "huawei.com/npu-core"


def to_reading(reply: Any, taught: Mapping[str, str]) -> Reading:
    allocations = []
    for pod in reply.pod_resources:
        nameless: set[Held] = set()
        for container in pod.containers:
            tenant = Tenant(namespace=pod.namespace, pod=pod.name, container=container.name)
            for held in _held_by(container, taught):
                if held.device_id or held.alias:
                    allocations.append(held.by(tenant))
                else:
                    nameless.add(held)
        whole_pod = Tenant(namespace=pod.namespace, pod=pod.name)
        allocations += [held.by(whole_pod) for held in nameless]
    return Reading(allocations=tuple(replace(held, tentative=True) for held in allocations))


def _held_by(container: Any, taught: Mapping[str, str]) -> Iterator[Held]:
    names: dict[str, str] = {}
    for devices in container.devices:
        if devices.resource_name == _DYNAMIC_VNPU:  # Only the pod's annotations name the chip.
            yield Held("ascend")
        elif not _AMOUNT.search(devices.resource_name):
            names |= dict.fromkeys(devices.device_ids, devices.resource_name)
    for name, resource in names.items():
        if held := parse_device_id(name):
            yield held
        elif vendor := vendor_of_resource(resource, taught):
            card, is_replica, _ = name.partition("::")
            yield Held(vendor, alias=card or None, exclusive=not is_replica)
    claimed = (one for claim in container.dynamic_resources for one in claim.claim_resources)
    for one in claimed:
        if held := parse_dra_name(one.driver_name, one.device_name):
            yield held._replace(exclusive=held.exclusive and not one.share_id)
