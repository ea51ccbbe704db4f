"""All that the core knows about vendors: their annotation keys, resource names and units."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

NODE_KEY = "hami.io/vgpu-node"
VOLCANO_NODE_KEY = "volcano.sh/vgpu-node"
VOLCANO = "volcano"

Taught = Mapping[str, str]
"""The vendor of each resource name, or pattern with `*`, that a plugin declares."""


class Derived(NamedTuple):
    """Cards that HAMi makes up from the node's capacity, as `<node>-<id_word>-<n>`."""

    id_word: str
    resource: str
    units_per_card: int = 1
    memory_resource: str | None = None
    mib: int = 0
    """MiB in one unit of `memory_resource`, or in each card if there is no such resource."""


class Kind(NamedTuple):
    """One of HAMi's device types."""

    vendor: str
    word: str
    """As in the pod annotation `hami.io/<word>-devices-allocated`."""
    resources: tuple[str, ...]
    """The resources that count its devices."""
    register_keys: tuple[str, ...] = ()
    other_pod_keys: tuple[str, ...] = ()
    derived: Derived | None = None
    cores: int | Literal["registered", "template", "opaque"] = 100
    """The cores figure that stands for a whole card, or where to find it."""
    mib_if_id_has: str | None = ""
    """The memory figure is MiB only on IDs that contain this. `None`: it never is."""
    whole_cards: bool = False


# fmt: off
KINDS = (
    Kind("nvidia", "vgpu", ("nvidia.com/gpu", "nvidia.com/vgpu"),
         ("hami.io/node-nvidia-register", "4pd.io/node-nvidia-register"), ("4pd.io/vgpu-ids-new",)),
    Kind("nvidia", VOLCANO, ("volcano.sh/vgpu-number",), ("volcano.sh/node-vgpu-register",),
         ("volcano.sh/vgpu-ids-new",)),
    Kind("cambricon", "cambricon-mlu", ("cambricon.com/vmlu", "cambricon.com/mlu"),
         derived=Derived("cambricon-mlu", "cambricon.com/mlu.smlu.vcore", 100,
                         "cambricon.com/mlu.smlu.vmemory", 256)),
    Kind("hygon", "dcu", ("hygon.com/dcunum",),
         ("hami.io/node-dcu-register", "4pd.io/node-dcu-register")),
    Kind("metax", "metax-sgpu", ("metax-tech.com/sgpu",), ("metax-tech.com/node-gpu-devices",)),
    Kind("metax", "metax-gpu", ("metax-tech.com/gpu",), whole_cards=True,
         derived=Derived("metax", "metax-tech.com/gpu", mib=65536)),
    Kind("iluvatar", "iluvatar-vgpu", ("iluvatar.ai/vgpu",)),
    Kind("mthreads", "mthreads-vgpu", ("mthreads.com/vgpu",), cores=16,
         derived=Derived("mthreads", "mthreads.com/sgpu-core", 16,
                         "mthreads.com/sgpu-memory", 512)),
    Kind("enflame", "enflame-vgpu",
         ("enflame.com/drs-gcu", "enflame.com/vgcu", "enflame.com/gcu-memory",
          "enflame.com/gcu-core"),
         ("enflame.com/gcu-drs-capacity",), mib_if_id_has="-enflame-drs-"),
    Kind("enflame", "enflame-gcu", ("enflame.com/gcu",), mib_if_id_has=None, whole_cards=True,
         derived=Derived("GCU", "enflame.com/gcu")),
    Kind("kunlun", "kunlun", ("kunlunxin.com/xpu",), other_pod_keys=("hami.io/kunlun-allocated",),
         whole_cards=True, derived=Derived("kunlun", "kunlunxin.com/xpu", mib=98304)),
    Kind("kunlun", "xpu", ("kunlunxin.com/vxpu",), ("hami.io/node-register-xpu",)),
    Kind("amd", "amd", ("amd.com/gpu",), ("hami.io/node-amd-register",), cores="registered"),
    Kind("aws", "aws-neuron", ("aws.amazon.com/neuron", "aws.amazon.com/neuroncore"),
         cores="opaque", mib_if_id_has=None,
         derived=Derived("AWSNeuron", "aws.amazon.com/neuron")),
    Kind("biren", "Biren", ("birentech.com/gpu",), ("hami.io/node-biren-register",),
         cores="opaque", mib_if_id_has=None),
    Kind("vastai", "Vastai", ("vastaitech.com/va",), ("hami.io/node-va-register",),
         cores="opaque", mib_if_id_has=None),
)
# fmt: on

# Devices handed out by other means than HAMi, and types whose word the operator chooses.
_OTHER_RESOURCES = {
    "nvidia": re.compile(r"nvidia\.com/(gpu\.shared|mig-.+)"),
    "ascend": re.compile(r"huawei\.com/(Ascend.+|npu|npu-core)"),
    "iluvatar": re.compile(r"iluvatar\.ai/.*gpu"),
}
_ILUVATAR_WORD = re.compile(r"(MR|BI)-V\d+\w*")
_POD_KEY = re.compile(r"hami\.io/(.+)-devices-allocated")
_ASCEND_REGISTER = re.compile(r"hami\.io/node-register-(.+)")
_OTHER_REGISTER = re.compile(r"hami\.io/node-(.+)-register")

_BY_RESOURCE = {name: kind.vendor for kind in KINDS for name in kind.resources}
_BY_REGISTER_KEY = {key: kind for kind in KINDS for key in kind.register_keys}
_BY_POD_KEY = {
    key: kind
    for kind in KINDS
    for key in (f"hami.io/{kind.word}-devices-allocated", *kind.other_pod_keys)
}


def kind_of_register(key: str) -> Kind | None:
    if key in _BY_REGISTER_KEY:
        return _BY_REGISTER_KEY[key]
    if match := _ASCEND_REGISTER.fullmatch(key):
        return _ascend(match[1])
    match = _OTHER_REGISTER.fullmatch(key)
    return _by_word(match[1], ()) if match else None


def kind_of_allocation(key: str, registered: Iterable[Kind], resources: list[str]) -> Kind | None:
    """The key names the vendor. A word of the operator's own is known by its other uses."""
    if key in _BY_POD_KEY:
        return _BY_POD_KEY[key]
    match = _POD_KEY.fullmatch(key)
    if match is None:
        return None
    same_word = (kind for kind in registered if kind.word == match[1])
    return next(same_word, None) or _by_word(match[1], resources)


def vendor_of_resource(name: str, taught: Taught) -> str | None:
    others = (vendor for vendor, pattern in _OTHER_RESOURCES.items() if pattern.fullmatch(name))
    learnt = (vendor for pattern, vendor in taught.items() if fnmatchcase(name, pattern))
    return _BY_RESOURCE.get(name) or next(others, None) or next(learnt, None)


def with_taught(kind: Kind, taught: Taught) -> Kind:
    """A word that the table lacks belongs to the plugin whose vendor or resource spells it."""
    vendor = kind.vendor
    if not kind.resources and vendor not in taught.values():
        spelt = (v for name, v in taught.items() if vendor in re.split(r"[./]", name.lower()))
        vendor = next(spelt, vendor)
    names = (name for name, owner in taught.items() if owner == vendor)
    return kind._replace(vendor=vendor, resources=tuple(dict.fromkeys((*kind.resources, *names))))


def aliases_of(kind: Kind, card_id: str) -> tuple[str, ...]:
    """Early Ascend plugins named a chip `<word>-<its number on the node>`, not by its UUID."""
    word, _, number = card_id.rpartition("-")
    by_number = word == kind.word or word.startswith("Ascend")
    if kind.vendor == "ascend" and by_number and number.isdecimal():
        return (f"ascend-{number}",)
    return ()


def _by_word(word: str, resources: Iterable[str]) -> Kind:
    if word.lower().startswith("ascend") or f"huawei.com/{word}" in resources:
        return _ascend(word)
    resource = f"iluvatar.ai/{word}-vgpu"
    if _ILUVATAR_WORD.fullmatch(word) or resource in resources:
        return Kind("iluvatar", word, (resource,))
    return Kind(word.lower(), word, (), cores="registered")


def _ascend(word: str) -> Kind:
    # HAMi 2.3 had two fixed keys, which did not spell the resource's word.
    word = {"ascend": "Ascend910", "ascend310p": "Ascend310P"}.get(word, word)
    return Kind("ascend", word, (f"huawei.com/{word}",), cores="template")
