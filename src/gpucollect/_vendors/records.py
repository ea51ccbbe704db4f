"""What a plugin can say about its vendor."""

import re
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Literal

from msgspec import Struct

Unit = Literal["devices", "bytes", "percent", "units"]


class Resource(Struct, frozen=True):
    """A Kubernetes resource, and what an amount of it means."""

    name: str | re.Pattern[str]
    """Such as `acme.example/gpu`, where `*` matches any text; or a compiled expression."""
    unit: Unit = "devices"
    """`devices`, `bytes`, `percent` of one card, or `units`, which are shown as they are."""
    scale: int | Fraction = 1
    """How many of `unit` a 1 in a manifest is, such as `2**20` for MiB."""
    per_device: bool = False
    """A container gets this amount of each device that it asks for."""
    whole: bool = False
    """Each of these devices is a whole card, not a slot or a slice."""
    sufficient: bool = False
    """This amount gets a container a device, even if it asks for no count of devices."""


class Vendor(Struct, frozen=True, kw_only=True):
    """How a vendor's devices appear in Kubernetes and on a host."""

    name: str
    """As in `Device.vendor`."""
    resources: Sequence[Resource] = ()
    id_patterns: Sequence[str] = ()
    """Regular expressions for the IDs that its device plugin hands out. The group `device` is a
    device's ID or alias. If a group `share` matches, the holder has only a share of that device."""
    annotations: Sequence[str] = ()
    """Pod annotations that list, with commas, the IDs that the pod really got."""
    device_files: Sequence[str] = ()
    """How the paths of its device files start, such as `/dev/acme`."""


def vendors_from(owners: Mapping[str, str]) -> list[Vendor]:
    """Vendors that have only resources which count devices, from each resource's vendor."""
    return [Vendor(name=vendor, resources=[Resource(name)]) for name, vendor in owners.items()]


def counted_by(vendor: Vendor) -> list[str]:
    """The names, with `*`, of the resources that count its devices."""
    return [r.name for r in vendor.resources if r.unit == "devices" and isinstance(r.name, str)]
