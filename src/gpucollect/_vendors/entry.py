"""One vendor's entry in the table. A vendor whose rules are more than data overrides a method."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, NamedTuple

from gpucollect._model.records import Allocation, Tenant
from gpucollect._vendors.records import Resource, Vendor

MIB, GIB = 1 << 20, 1 << 30

Labels = Mapping[str, Any]


class LenientGib(Resource, frozen=True):
    """Its scheduler takes a large amount to be in MiB, and a very large one in bytes."""


class Derived(NamedTuple):
    """Cards that HAMi makes up from the node's capacity, as `<node>-<id_word>-<n>`."""

    id_word: str
    resource: str
    units_per_card: int = 1
    memory_resource: str | None = None
    mib: int = 0
    """MiB in one unit of `memory_resource`, or in each card if there is no such resource."""


class HamiType(NamedTuple):
    """One of the device types of HAMi, or of Volcano's copy of it."""

    word: str
    """As in the pod annotation `hami.io/<word>-devices-allocated`."""
    resources: tuple[str, ...]
    """The resources that count its devices."""
    amounts: tuple[str | None, str | None] = (None, None)
    """The resources that its memory and cores figures are amounts of."""
    register_keys: tuple[str, ...] = ()
    other_pod_keys: tuple[str, ...] = ()
    derived: Derived | None = None
    cores: int | Literal["registered", "template", "opaque"] = 100
    """The cores figure that stands for a whole card, or where to find it."""
    mib_if_id_has: str | None = ""
    """The memory figure is MiB only on IDs that contain this. `None`: it never is."""
    whole_cards: bool = False
    model_prefix: str = ""
    """What HAMi puts in front of the driver's name for the card."""
    soft_slice_key: str = ""
    """A pod annotation which says that a chip without a template is shared all the same."""
    numbered_id: str = ""
    """A regular expression for the IDs whose one group is the card's index."""
    read_register: Callable[[str, str], list[Any]] | None = None
    """Turns a register of the vendor's own format, and the node's name, into HAMi's entries."""
    vendor: str = ""
    """The table fills this in."""


def held(vendor: str | None, device_id: str | None = None, **fields: Any) -> Allocation:
    """An allocation whose tenant is still to be filled in."""
    return Allocation(vendor=vendor or None, device_id=device_id, tenant=Tenant(), **fields)


class Entry(Vendor, frozen=True, kw_only=True):
    hami_types: tuple[HamiType, ...] = ()
    company: str = ""
    """What its DRA driver is named after, if not after `name`."""
    category: str = ""
    """A word for `--resource` that its resources' names may lack."""
    index_alias: str = ""
    """The alias, with `{}` for the index, by which its schedulers name a device."""
    explanations: Mapping[str, str] = {}
    """What `explain` adds to a reason for a missing figure, by the `Basis.rule`."""

    def read_id(self, name: str) -> Allocation | None:
        """What holding this ID of a device plugin means. `None`: it is not this vendor's."""
        match = next(filter(None, (re.fullmatch(form, name) for form in self.id_patterns)), None)
        if match is None:
            return None
        is_whole = match.groupdict().get("share") is None
        return held(self.name, alias=match["device"] or None, exclusive=is_whole)

    def read_annotation(self, key: str, name: str, labels: Labels) -> Allocation | None:
        """The same for one of the names in a pod's annotation."""
        if self.id_patterns:
            return self.read_id(name)
        return held(self.name, alias=name, exclusive=True)

    def read_dra_device(
        self, driver: str, name: str, attributes: Labels | None, memory_bytes: int | None
    ) -> Allocation | None:
        """The same for a DRA device. `attributes` is `None` if its slice is not known."""
        if attributes is None:
            return held(self.name)
        return held(self.name, alias=attributes.get("uuid") or None, exclusive=True)

    def type_named(self, word: str, resources: Collection[str]) -> HamiType | None:
        """A HAMi type whose word the operator chose, told by the word or by a pod's resources."""
        return None

    def type_registered_as(self, key: str) -> HamiType | None:
        """The same, told by the key of a node's annotation."""
        return None

    def shares_cards(self, node_labels: Labels) -> bool:
        """Whether such a node counts replicas under the name of a whole card."""
        return False

    def slice_ratio(self, resource: str, node_labels: Labels, models: str) -> float | None:
        """A slice's part of a card's compute, or 0 if unknown. `None`: the resource is no slice."""
        return None
