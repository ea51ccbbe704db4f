"""The one table of vendors and schedulers: the built-in entries, and those that plugins add."""

import re
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import asdict, replace

from gpucollect._model.records import Allocation
from gpucollect._vendors import guesses, others
from gpucollect._vendors.ascend import ASCEND
from gpucollect._vendors.described import Described, NoAccelerator
from gpucollect._vendors.entry import MIB, Entry, HamiType, Labels, held
from gpucollect._vendors.nvidia import HAMI_MEMORY, NVIDIA, VOLCANO
from gpucollect._vendors.records import Resource, Vendor, counted_by

NODE_KEYS = ("hami.io/vgpu-node", "volcano.sh/vgpu-node")
"""The pod annotations in which HAMi and Volcano note the node that they chose."""
INSTANCES_KEY = "hami.io/vgpu-mig-allocations"

_BUILT_IN = (NVIDIA, ASCEND, *others.VENDORS)
_TYPES = [kind._replace(vendor=entry.name) for entry in _BUILT_IN for kind in entry.hami_types]
_BY_REGISTER_KEY = {key: kind for kind in _TYPES for key in kind.register_keys}
_BY_POD_KEY = {
    key: kind
    for kind in _TYPES
    for key in (f"hami.io/{kind.word}-devices-allocated", *kind.other_pod_keys)
}
CORDON_KEY = "hami.io/device-cordon"
_DRA_NAMES = ("uuid", "serial", "pciBusID", "pciAddress", "pciAddr", "pcieBusID")
"""The attributes that may name a DRA device, the best first."""


class Held(NamedTuple):
    """What a resource or a DRA device stands for, before its tenant is filled in."""

    allocation: Allocation
    is_device: bool
    """Otherwise it is unrecognized: it may as well be a network card or a licence."""


class VendorTable:
    """Where several entries know a name, a user's counts, then a built-in one, then a plugin's."""

    def __init__(
        self,
        added: Iterable[Vendor] = (),
        volcano_memory_factor: int = 1,
        hami_memory_factor: int = 1,
    ) -> None:
        vendors = list(added)
        self._described = [Entry(**asdict(v)) for v in vendors if isinstance(v, Described)]
        self._added = [Entry(**asdict(v)) for v in vendors if not isinstance(v, Described)]
        self.entries = (*_BUILT_IN, *self._added, *self._described)
        self.derived_types = [self._extended(kind) for kind in _TYPES if kind.derived]
        self._factors = {VOLCANO.amounts[0]: volcano_memory_factor, HAMI_MEMORY: hami_memory_factor}
        self._listings = lru_cache(1024)(self._find_listings)
        self.resource = lru_cache(1024)(self._meaning)
        """What an amount of this resource means. `None`: nothing marks it as an accelerator."""
        self._held_through = lru_cache(1024)(self._find_held)

    def _find_listings(self, name: str) -> list[tuple[Entry, Resource]]:
        found = []
        for entry in (*self._described, *_BUILT_IN, *self._added):
            for listed in (one for one in _resources_of(entry) if _matches(one, name)):
                # A plugin's `acme.example/*` must not make devices of `acme.example/gpu-memory`.
                is_vague = entry in self._added and listed.unit == "devices" and listed.name != name
                if entry in _BUILT_IN and name in self._factors:
                    listed = replace(listed, scale=MIB * self._factors[name])
                if not (is_vague and guesses.LIKELY_AMOUNT.fullmatch(name)):
                    found.append((entry, listed))
        return found

    def entry(self, vendor: str | None) -> Entry:
        """An entry without rules stands in for a vendor that the table lacks."""
        named = (one for one in self.entries if vendor and vendor in (one.name, one.company))
        return next(named, Entry(name=vendor or ""))

    def _meaning(self, name: str) -> Resource | None:
        if self._is_no_accelerator(name):
            return None
        if listings := self._listings(name):
            return listings[0][1]
        return Resource(name, "units") if guesses.LIKELY_ACCELERATOR.fullmatch(name) else None

    def _is_no_accelerator(self, name: str) -> bool:
        if listings := self._listings(name):
            return isinstance(listings[0][1], NoAccelerator)
        return "/" not in name or bool(guesses.NO_ACCELERATOR.fullmatch(name))

    def is_unknown(self, name: str) -> bool:
        """Whether it may stand for accelerators, in a unit that we do not know."""
        return not (self._listings(name) or self._is_no_accelerator(name))

    def counts_devices(self, name: str) -> bool:
        return (meaning := self.resource(name)) is not None and meaning.unit == "devices"

    def vendor_held(self, resource: str) -> str | None:
        """Whose device a container holds by asking for this resource."""
        listings = self._listings(resource) if self.resource(resource) else ()
        holding = (entry.name for entry, one in listings if one.unit == "devices" or one.sufficient)
        return next(filter(None, holding), None)

    def counts_an_amount(self, resource: str) -> bool:
        """Whether its IDs stand for units of memory or compute, which are picked from any card."""
        if self._listings(resource):
            return not self.counts_devices(resource)
        return bool(guesses.LIKELY_AMOUNT.fullmatch(resource))

    def held_through(self, resources: Collection[str]) -> dict[str, Held]:
        """Those of a container's resources that give it a device, or may.

        An amount beside a count of the same domain only says how much of those devices it gets.
        """
        found = {name: one for name in resources if (one := self._held_through(name))}
        counts = {name for name in found if not self.counts_an_amount(name)}
        domains = {name.partition("/")[0] for name in counts}
        return {n: found[n] for n in found if n in counts or n.partition("/")[0] not in domains}

    def _find_held(self, name: str) -> Held | None:
        meaning = self.resource(name)
        if self._is_no_accelerator(name) or (
            meaning and meaning.per_device and not meaning.sufficient
        ):
            return None
        listed = [entry for entry, _ in self._listings(name)]
        vendor = next((entry.name for entry in listed if entry.name), None)
        is_described = any(entry in self._described for entry in listed)
        is_device = bool(vendor or is_described or guesses.SAYS_CARD.fullmatch(name))
        vendor = vendor or self._vendor_named_in(name.partition("/")[0])
        return Held(held(vendor, resource=name, tentative=True), is_device)

    def _vendor_named_in(self, domain: str) -> str | None:
        words = set(re.split(r"[.-]", domain))
        return next(
            (one.name for one in self.entries if words & {one.name, one.company} - {""}), None
        )

    def read_id(self, name: str, resource: str) -> Allocation | None:
        """Resources can be renamed, so any vendor may know the ID; the likeliest goes first."""
        vendor = self.vendor_held(resource)
        entries = sorted(self.entries, key=lambda entry: entry.name != vendor)
        return next(filter(None, (entry.read_id(name, "", {}) for entry in entries)), None)

    def read_dra_device(
        self, driver: str, name: str, attributes: Labels | None = None, memory: int | None = None
    ) -> Held | None:
        """What holding all of this DRA device means. `None`: it is no accelerator of the host."""
        known = attributes or {}
        if not is_accelerator_driver(driver) or is_passed_through(name, known):
            return None
        readings = (entry.read_dra_device(driver, name, known, memory) for entry in self.entries)
        if found := next(filter(None, readings), None):
            return Held(replace(found, resource=driver, tentative=True), True)
        owners = [
            e.name for e in _BUILT_IN if e.dra_drivers and re.fullmatch(e.dra_drivers, driver)
        ]
        is_part = "partition" in known.get("type", "")  # It has the address of its card.
        found = held(
            owners[0] if owners else self._vendor_named_in(driver),
            alias=next(filter(None, map(known.get, _DRA_NAMES)), None),
            exclusive=attributes is not None and not is_part,
            memory_bytes=memory if is_part else None,
            resource=driver,
            tentative=True,
        )
        return Held(found, bool(owners or guesses.DRIVER_SAYS_CARD.fullmatch(driver)))

    def replicas(
        self, resource: str, labels: Labels, annotations: Iterable[str], offered: Collection[str]
    ) -> int | None:
        """How many of this resource one card or slice of a node is. `None`: that is not known."""
        entry, meaning = self.entry(self.vendor_held(resource)), self.resource(resource)
        if meaning is None or any(map(self.type_of_register, annotations)):
            return None
        if count := entry.replicas(resource, labels, offered):
            return count
        is_single = meaning.whole or entry.slice_ratio(resource, labels, "") is not None
        return 1 if is_single and not self.shares_cards(labels, ()) else None

    def index_aliases(self, vendor: str, index: int | str | None) -> tuple[str, ...]:
        alias = self.entry(vendor).index_alias
        return (alias.format(index),) if alias and index is not None else ()

    def bytes_per_unit(self, kind: HamiType) -> int:
        return MIB * (self._factors[kind.amounts[0]] if kind.unit_setting else 1)

    def type_of_register(self, key: str) -> HamiType | None:
        """The HAMi type whose cards a node lists under this annotation."""
        if key in _BY_REGISTER_KEY:
            return self._extended(_BY_REGISTER_KEY[key])
        for entry in _BUILT_IN:
            if entry.register_prefix and key.startswith(entry.register_prefix):
                kind = entry.type_named(key.removeprefix(entry.register_prefix), None)
                return kind and self._extended(kind._replace(vendor=entry.name))
        match = re.fullmatch(r"hami\.io/node-(.+)-register", key)
        return match and self._type_named(match[1], ())

    def shares_cards(self, labels: Labels, annotations: Iterable[str]) -> bool:
        """Whether this node counts replicas under the name of a whole card, as HAMi does too."""
        signs = (pair for entry in _BUILT_IN for pair in entry.sharing_labels.items())
        is_labelled = any(key in labels and str(labels[key]) not in unless for key, unless in signs)
        return is_labelled or any(map(self.type_of_register, annotations))

    def type_of_allocation(
        self, key: str, registered: Iterable[HamiType], resources: Collection[str]
    ) -> HamiType | None:
        """The HAMi type of a pod's annotation. A word of the operator's is known by its uses."""
        if key in _BY_POD_KEY:
            return self._extended(_BY_POD_KEY[key])
        match = re.fullmatch(r"hami\.io/(.+)-devices-allocated", key)
        if match is None:
            return None
        same_word = (kind for kind in registered if kind.word == match[1])
        return next(same_word, None) or self._type_named(match[1], resources)

    def _type_named(self, word: str, resources: Collection[str]) -> HamiType:
        for entry in _BUILT_IN:
            if kind := entry.type_named(word, resources):
                return self._extended(kind._replace(vendor=entry.name))
        # A word that the table lacks belongs to the plugin whose vendor or resource spells it.
        vendor = word.lower()
        owners = [entry.name for entry in self._added if entry.name == vendor] or [
            entry.name
            for entry in self._added
            if any(vendor in re.split(r"[./]", name.lower()) for name in counted_by(entry))
        ]
        return self._extended(HamiType(word, (), cores="registered", vendor=(*owners, vendor)[0]))

    def _extended(self, kind: HamiType) -> HamiType:
        own = (one for one in (*self._added, *self._described) if one.name == kind.vendor)
        more = (name for one in own for name in counted_by(one))
        return kind._replace(resources=tuple(dict.fromkeys((*kind.resources, *more))))


def is_accelerator_driver(driver: str) -> bool:
    return not guesses.OTHER_DRA_DRIVERS.fullmatch(driver)


def is_passed_through(name: str, attributes: Labels) -> bool:
    """Whether this DRA device is for a virtual machine, and so has no driver on the host."""
    return "vfio" in name or attributes.get("type") == "vfio"


def is_made_up(device_id: str, node: str) -> bool:
    """Where a vendor's device plugin gives HAMi no IDs, HAMi names the cards after their node."""
    return device_id.startswith(f"{node}-")


def _resources_of(entry: Entry) -> Iterator[Resource]:
    yield from entry.resources
    yield from (Resource(name) for kind in entry.hami_types for name in kind.resources)


def _matches(resource: Resource, name: str) -> bool:
    if isinstance(resource.name, str):
        return fnmatchcase(name, resource.name)
    return resource.name.fullmatch(name) is not None
