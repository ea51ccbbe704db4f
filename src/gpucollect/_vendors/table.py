"""The one table of vendors and schedulers: the built-in entries, and those that plugins add."""

import re
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache

from msgspec.structs import asdict, replace

from gpucollect._model.records import Allocation
from gpucollect._vendors import others
from gpucollect._vendors.ascend import ASCEND
from gpucollect._vendors.entry import MIB, Entry, HamiType, Labels
from gpucollect._vendors.nvidia import NVIDIA, VOLCANO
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
_AMOUNT_ENDING = re.compile(r"(mem|memory|memory-percentage|cores?)$", re.IGNORECASE)


class VendorTable:
    """Where a built-in entry and a plugin's both know a name, the built-in one counts."""

    def __init__(self, added: Iterable[Vendor] = (), volcano_memory_factor: int = 1) -> None:
        self._added = [Entry(**asdict(vendor)) for vendor in added]
        self.entries = (*_BUILT_IN, *self._added)
        self.derived_types = [self._extended(kind) for kind in _TYPES if kind.derived]
        self._volcano_unit = MIB * volcano_memory_factor
        self._listings = lru_cache(1024)(self._find_listings)

    def _find_listings(self, name: str) -> list[tuple[Entry, Resource]]:
        listed = ((entry, one) for entry in self.entries for one in _resources_of(entry))
        return [(entry, one) for entry, one in listed if _matches(one, name)]

    def entry(self, vendor: str | None) -> Entry:
        """An entry without rules stands in for a vendor that the table lacks."""
        named = (one for one in self.entries if vendor and vendor in (one.name, one.company))
        return next(named, Entry(name=vendor or ""))

    def resource(self, name: str) -> Resource | None:
        """What an amount of this resource means. `None`: it is no accelerator."""
        for entry, listed in self._listings(name):
            if name == VOLCANO.amounts[0]:
                return replace(listed, scale=self._volcano_unit)
            # A plugin's `acme.example/*` must not make devices of `acme.example/gpu-memory`.
            is_vague = entry in self._added and listed.unit == "devices" and listed.name != name
            if not (is_vague and _matches(others.LIKELY_AMOUNT, name)):
                return listed
        return _guess(name)

    def vendor_held(self, resource: str) -> str | None:
        """Whose device a container holds by asking for this resource."""
        listings = self._listings(resource)
        holding = (entry.name for entry, one in listings if one.unit == "devices" or one.sufficient)
        return next(filter(None, holding), None)

    def counts_an_amount(self, resource: str) -> bool:
        """Whether its IDs stand for units of memory or compute, which are picked from any card."""
        is_listed = any(listed.unit != "devices" for _, listed in self._listings(resource))
        return is_listed or bool(_AMOUNT_ENDING.search(resource))

    def read_id(self, name: str, resource: str) -> Allocation | None:
        """Resources can be renamed, so any vendor may know the ID; the likeliest goes first."""
        vendor = self.vendor_held(resource)
        entries = sorted(self.entries, key=lambda entry: entry.name != vendor)
        return next(filter(None, (entry.read_id(name, "", {}) for entry in entries)), None)

    def read_dra_device(
        self, driver: str, name: str, attributes: Labels | None = None, memory: int | None = None
    ) -> Allocation | None:
        """What holding this DRA device means. `None`: it is no accelerator that can be read."""
        category, _, domain = driver.partition(".")
        # A passed-through card has no driver on the host.
        if category not in ("gpu", "npu") or "vfio" in name:
            return None
        entry = self.entry(domain.partition(".")[0])
        return entry.read_dra_device(driver, name, attributes, memory)

    def index_aliases(self, vendor: str, index: int | str | None) -> tuple[str, ...]:
        alias = self.entry(vendor).index_alias
        return (alias.format(index),) if alias and index is not None else ()

    def bytes_per_unit(self, kind: HamiType) -> int:
        return self._volcano_unit if kind.word == VOLCANO.word else MIB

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
        more = (name for one in self._added if one.name == kind.vendor for name in counted_by(one))
        return kind._replace(resources=tuple(dict.fromkeys((*kind.resources, *more))))


def is_accelerator_driver(driver: str) -> bool:
    return not others.OTHER_DRA_DRIVERS.fullmatch(driver)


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


@lru_cache(1024)
def _guess(name: str) -> Resource | None:
    guesses = others.LIKELY_AMOUNT, others.LIKELY_DEVICES
    return next((guess for guess in guesses if _matches(guess, name)), None)
