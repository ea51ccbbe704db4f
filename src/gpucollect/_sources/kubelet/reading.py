"""From the kubelet's reply to allocations. All are tentative: a scheduler's record beats them."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from gpucollect._model.records import Allocation, Reading, Tenant
from gpucollect._vendors.entry import held
from gpucollect._vendors.table import VendorTable


def to_reading(reply: Any, vendors: VendorTable) -> Reading:
    allocations = []
    for pod in reply.pod_resources:
        whole_pod, nameless = Tenant(namespace=pod.namespace, pod=pod.name), set()
        for container in pod.containers:
            for one in _held_by(container, vendors):
                if one.device_id or one.alias:
                    tenant = replace(whole_pod, container=container.name)
                    allocations.append(replace(one, tenant=tenant))
                else:
                    nameless.add(replace(one, tenant=whole_pod))
        allocations += nameless
    return Reading(allocations=tuple(replace(one, tentative=True) for one in allocations))


def _held_by(container: Any, vendors: VendorTable) -> Iterator[Allocation]:
    names: dict[str, str] = {}
    for devices in container.devices:
        resource = devices.resource_name
        if not vendors.counts_an_amount(resource):
            names |= dict.fromkeys(devices.device_ids, resource)
        elif (meaning := vendors.resource(resource)) and meaning.sufficient:
            yield held(vendors.vendor_held(resource))  # Only its annotations can name the device.
    for name, resource in names.items():
        if known := vendors.read_id(name, resource):
            yield known
        elif vendor := vendors.vendor_held(resource):
            card, is_replica, _ = name.partition("::")
            yield held(vendor, alias=card or None, exclusive=not is_replica)
    claimed = (one for claim in container.dynamic_resources for one in claim.claim_resources)
    for one in claimed:
        if known := vendors.read_dra_device(one.driver_name, one.device_name):
            yield replace(known, exclusive=known.exclusive and not one.share_id)
