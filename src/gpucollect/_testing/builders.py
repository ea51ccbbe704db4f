"""Plausible records, so that a test spells out only what it is about."""

from types import SimpleNamespace
from typing import Any

from gpucollect._model.records import Allocation, Device, Reading, Tenant, Usage
from gpucollect._plugins.specs import SourceSpec

NODE = "test-node"
_CARD = "card-0"


def device(id: str = _CARD, **fields: Any) -> Device:
    """A 16 GiB card of the vendor `test`, with 4 GiB in use and half busy."""
    usual: dict[str, Any] = {
        "vendor": "test",
        "memory_total_bytes": 16 << 30,
        "memory_used_bytes": 4 << 30,
        "utilization_ratio": 0.5,
    }
    return Device(id=id, **usual | fields)


def tenant(name: str) -> Tenant:
    """From `pod`, `namespace/pod` or `namespace/pod/container`; `default` and `main` fill in."""
    match name.split("/"):
        case [pod]:
            return Tenant(namespace="default", pod=pod, container="main")
        case [namespace, pod]:
            return Tenant(namespace=namespace, pod=pod, container="main")
        case [namespace, pod, container]:
            return Tenant(namespace=namespace, pod=pod, container=container)
    raise ValueError(f"{name!r} must look like namespace/pod/container")


def allocation(holder: str, device_id: str = _CARD, **fields: Any) -> Allocation:
    """What `holder`, written as for `tenant`, holds of a device."""
    return Allocation(device_id=device_id, tenant=tenant(holder), **fields)


def usage(user: str, device_id: str = _CARD, **fields: Any) -> Usage:
    """What `user`, written as for `tenant`, was measured to use of a device."""
    return Usage(device_id=device_id, tenant=tenant(user), **fields)


def fixed_source(
    *records: Device | Allocation | Usage | Reading, name: str = "fixed", **fields: Any
) -> SourceSpec:
    """A source that always reports these records, or this one `Reading`.

    `fields` go to its `SourceSpec`. With no `Allocation`, it says nothing about allocations.
    """
    reading = _as_reading(records)
    source = SimpleNamespace(read=lambda timeout: reading, close=lambda: None)
    return SourceSpec(name=name, open=lambda settings: source, **fields)


def _as_reading(records: tuple[object, ...]) -> Reading:
    if len(records) == 1 and isinstance(records[0], Reading):
        return records[0]
    if not all(isinstance(record, Device | Allocation | Usage) for record in records):
        raise TypeError("give Device, Allocation and Usage records, or one Reading")
    return Reading(
        devices=tuple(r for r in records if isinstance(r, Device)),
        allocations=tuple(r for r in records if isinstance(r, Allocation)) or None,
        usage=tuple(r for r in records if isinstance(r, Usage)),
    )
