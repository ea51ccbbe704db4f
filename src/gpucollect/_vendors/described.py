"""The resources that a user describes under `[resources]` in the config file."""

import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from gpucollect._vendors.ascend import ASCEND
from gpucollect._vendors.nvidia import NVIDIA
from gpucollect._vendors.others import VENDORS
from gpucollect._vendors.records import Resource, Vendor

_NAME = re.compile(r"[\w.*-]+/[\w.*-]+", re.ASCII)
_SIZE = re.compile(r"([1-9]\d{0,5})? ?(?:([kmgt])(i?)b?|b|bytes?)")
_UNITS = 'cards, shares, compute, other, or a size such as "MiB" or "256MiB"'


class Described(Vendor, frozen=True, kw_only=True):
    """What a user says beats what we think we know."""


class NoAccelerator(Resource, frozen=True):
    """A resource that has nothing to do with cards."""


class _Description(Struct, kw_only=True, forbid_unknown_fields=True, rename="kebab"):
    unit: str
    vendor: str = ""
    per_device: bool = False
    whole_card: Annotated[int, Meta(ge=1)] = 100


def described_vendors(tables: Mapping[str, object]) -> list[Vendor]:
    """A mistake is a `ValueError` that names the resource."""
    vendors: list[Vendor] = []
    # The first entry that fits a name counts, so an exact one comes before any pattern.
    for name, given in sorted(tables.items(), key=lambda pair: "*" in pair[0]):
        try:
            if not _NAME.fullmatch(name):
                raise ValueError('give a whole name in quotes, as in [resources."a.io/gpu"]')
            table = given if isinstance(given, dict) else {"unit": given}
            spelt = {key.replace("_", "-"): value for key, value in table.items()}
            one = msgspec.convert(spelt, _Description)
            vendors.append(Described(name=_vendor(one.vendor), resources=[_resource(name, one)]))
        except ValueError as error:
            raise ValueError(f"resources: {name}: {error}") from None
    return vendors


def _vendor(given: str) -> str:
    """A vendor that no card has would keep the resource from casting doubt on any."""
    name, known = given.strip().lower(), [one.name for one in (NVIDIA, ASCEND, *VENDORS)]
    for other in known if name not in known else ():
        if other == name.partition(".")[0] or sorted(other) == sorted(name):
            raise ValueError(f"vendor: {given!r} is not known; did you mean {other}?")
    return name


def _resource(name: str, given: _Description) -> Resource:
    unit = given.unit.strip().lower()
    if size := _SIZE.fullmatch(unit):
        count, letter, is_binary = size.groups()
        power = "kmgt".index(letter) + 1 if letter else 0
        scale = int(count or 1) * (1024 if is_binary else 1000) ** power
        return Resource(name, "bytes", scale, given.per_device)
    match unit.removesuffix("s"):
        case "card" | "device":
            return Resource(name, whole=True)
        case "share":
            return Resource(name)
        case "compute" | "percent":
            return Resource(name, "percent", Fraction(100, given.whole_card), given.per_device)
        case "other":
            return NoAccelerator(name, "units")
    raise ValueError(f"unit: {given.unit!r} is not {_UNITS}")
