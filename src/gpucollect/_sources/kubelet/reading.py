"""From the kubelet's reply to allocations. All are tentative: a scheduler's record beats them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from gpucollect._model.records import Reading, Supply, Tenant
from gpucollect._vendors.schedulers import SCHEDULERS, PodNotes
from gpucollect._vendors.table import Held, VendorTable

_REPLICA = re.compile(r"::\d+$")
# gpushare and its offspring put this between a card's name and the number of a unit of its memory.
_UNIT_MARK = "-_-"
# A container that has more IDs of an unknown resource holds an amount of something.
_MOST_DEVICES = 64


def to_reading(reply: Any, vendors: VendorTable) -> Reading:
    found = [one for pod in reply.pod_resources for one in _held_by_pod(pod, vendors)]
    return Reading(
        allocations=tuple(one.allocation for one in found if one.is_device),
        unrecognized=tuple(one.allocation for one in found if not one.is_device),
    )


def to_supplies(reply: Any, vendors: VendorTable) -> tuple[Supply, ...]:
    """Each device that a plugin offers, with the number of its replicas."""
    named = (one.allocation for one in _read_devices(reply.devices, vendors, most=None))
    counts = Counter((one.resource, one.alias or one.device_id, one.uncertain) for one in named)
    return tuple(
        Supply(resource=resource, device=name, count=count, replicas=None if is_slot else count)
        for (resource, name, is_slot), count in counts.items()
        if resource and name
    )


def _held_by_pod(pod: Any, vendors: VendorTable) -> Iterator[Held]:
    whole_pod = Tenant(namespace=pod.namespace, pod=pod.name)
    notes = PodNotes(pod.namespace, pod.name, {}, {})
    is_placeholder = any(scheduler.kept_card(notes) is not None for scheduler in SCHEDULERS)
    nameless: dict[Held, None] = {}
    for container, (held, is_device) in _by_container(pod, vendors):
        name = held.device_id or held.alias
        if name and not is_placeholder:
            yield Held(replace(held, tenant=replace(whole_pod, container=container)), is_device)
        else:
            # Only the API server knows for whom a placeholder keeps its card.
            unnamed = {"device_id": None, "alias": None, "exclusive": False}
            held = replace(held, tenant=whole_pod, candidates=(name,) if name else (), **unnamed)
            nameless[Held(held, is_device)] = None
    yield from nameless


def _by_container(pod: Any, vendors: VendorTable) -> Iterator[tuple[str, Held]]:
    users: dict[tuple[str, tuple[Held, ...]], list[str]] = defaultdict(list)
    for container in pod.containers:
        own = _read_devices(container.devices, vendors, most=_MOST_DEVICES)
        yield from ((container.name, one) for one in own)
        for claim in container.dynamic_resources:
            users[claim.claim_name, tuple(_read_claim(claim, vendors))].append(container.name)
    for (_, devices), names in users.items():
        # Each container is listed with all of a claim's devices, whichever of them it named.
        owners = [""] if len(names) > 1 and len(devices) > 1 else names
        yield from ((owner, one) for owner in owners for one in devices)


def _read_devices(entries: Iterable[Any], vendors: VendorTable, most: int | None) -> Iterator[Held]:
    ids: dict[str, dict[str, None]] = defaultdict(dict)
    for entry in entries:
        ids[entry.resource_name] |= dict.fromkeys(entry.device_ids)
    for resource, unnamed in vendors.held_through([name for name in ids if ids[name]]).items():
        is_too_many = most and len(ids[resource]) > most and vendors.is_unknown(resource)
        has_units = any(_UNIT_MARK in name for name in ids[resource])
        if is_too_many or has_units or vendors.counts_an_amount(resource):
            yield unnamed  # Only its annotations can name the device.
            continue
        for name in ids[resource]:
            if known := vendors.read_id(name, resource):
                yield Held(replace(known, resource=resource, tentative=True), True)
            else:
                card = _REPLICA.sub("", name)
                held = replace(unnamed.allocation, alias=card or None, exclusive=card == name)
                yield Held(held, unnamed.is_device)


def _read_claim(claim: Any, vendors: VendorTable) -> Iterator[Held]:
    for one in claim.claim_resources:
        if found := vendors.read_dra_device(one.driver_name, one.device_name):
            held = found.allocation
            yield Held(
                replace(held, exclusive=held.exclusive and not one.share_id), found.is_device
            )
