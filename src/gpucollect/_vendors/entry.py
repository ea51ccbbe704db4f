"""One vendor's entry in the table. A vendor whose rules are more than data overrides a method."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from gpucollect._model.records import Allocation, Tenant
from gpucollect._vendors.records import Resource, Vendor

MIB, GIB = 1 << 20, 1 << 30

Labels = Mapping[str, Any]


class LenientGib(Resource, frozen=True):
    """A resource in GiB whose scheduler takes a large amount for MiB, and a larger for bytes."""

    cards_counted_by: str = ""
    """Where the unit is a node's setting: the resource that tells among how many cards it is."""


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
    unregistered_cores: int = 0
    """What its scheduler hands out of each card, if its register has no figure."""
    mib_if_id_has: str | None = ""
    """The memory figure is MiB only on IDs that contain this. `None`: it never is."""
    whole_cards: bool = False
    cordons: bool = False
    """The scheduler heeds the node's list of cordoned cards."""
    unit_setting: str = ""
    """The flag that gives the MiB in one unit of its registers and annotations."""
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
    dra_drivers: str = ""
    """A regular expression for its DRA drivers, where their names do not say GPU or NPU."""
    resources_overlap: bool = False
    """Its device plugin offers each card under several resources at once."""
    proxies: Sequence[str] = ()
    """How the commands start that run other processes' work on its cards."""
    index_alias: str = ""
    """The alias, with `{}` for the index, by which its schedulers name a device."""
    register_prefix: str = ""
    """Starts the node annotations of HAMi types whose word the operator chose."""
    sharing_labels: Mapping[str, Collection[str]] = {}
    """Node labels that mean replicas under a whole card's name, unless they have these values."""
    explanations: Mapping[str, str] = {}
    """What `explain` adds to a reason for a missing figure, by the `Basis.rule`."""

    def read_id(self, name: str, key: str, labels: Labels) -> Allocation | None:
        """What holding this ID means, or `None` if it is not this vendor's.

        An ID from a pod's annotation comes with that annotation's `key` and the pod's `labels`.
        """
        forms = self.id_patterns or (["(?P<device>.+)"] if key else [])
        match = next(filter(None, (re.fullmatch(form, name) for form in forms)), None)
        is_whole = match is not None and match.groupdict().get("share") is None
        return match and held(self.name, alias=match["device"] or None, exclusive=is_whole)

    def read_dra_device(
        self, driver: str, name: str, attributes: Labels, memory_bytes: int | None
    ) -> Allocation | None:
        """What holding this DRA device means, if its attributes or its name mark it as ours."""
        return None

    def replicas(self, resource: str, node_labels: Labels, offered: Collection[str]) -> int | None:
        """How many of this resource one card or slice is, if the node's labels say so."""
        return None

    def type_named(self, word: str, resources: Collection[str] | None) -> HamiType | None:
        """A HAMi type whose word the operator chose, if the word or the resources are ours.

        `resources` is `None` where the word is known to be this vendor's.
        """
        return None

    def slice_ratio(self, resource: str, node_labels: Labels, models: str) -> float | None:
        """A slice's part of a card's compute, or 0 if unknown. `None`: the resource is no slice."""
        return None
