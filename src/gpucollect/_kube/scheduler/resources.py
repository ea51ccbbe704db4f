"""Which resource names stand for accelerators, and what their amounts mean."""

import re
from typing import Literal, NamedTuple

from gpucollect._kube.quantity import amount_of
from gpucollect._kube.scheduler.hami.vendors import VOLCANO, Kind, Taught, vendor_of_resource
from gpucollect._model.sums import Amount

Unit = Literal["devices", "bytes", "percent", "units"]

_MIB, _GIB = 1 << 20, 1 << 30
_LARGEST = 1 << 63


class Resource(NamedTuple):
    unit: Unit
    scale: int = 1
    """How many of `unit` one of the manifest's own units is."""
    per_device: bool = False
    """A container gets this much of each device that it asks for."""

    def amount(self, quantity: str | int | float) -> Amount:
        number = amount_of(quantity)
        if not -_LARGEST <= number <= _LARGEST:
            raise ValueError(f"{quantity!r} is more than Kubernetes can count")
        if self.scale == _GIB and number >= 1024:  # MetaX also takes bytes, and Enflame MiB.
            return number if number >= _MIB else number * _MIB
        return number * self.scale


_AMOUNTS = {
    r"(nvidia|amd)\.com/gpumem|hygon\.com/dcumem|huawei\.com/.+-memory|kunlunxin\.com/vxpu-memory"
    r"|volcano\.sh/vgpu-memory": Resource("bytes", _MIB, per_device=True),
    r"cambricon\.com/mlu\.smlu\.vmemory|iluvatar\.ai/(.+\.vMem|vcuda-memory)": Resource(
        "bytes", 256 * _MIB
    ),
    r"tencent\.com/vcuda-memory": Resource("bytes", 256 * _MIB),
    r"mthreads\.com/sgpu-memory": Resource("bytes", 512 * _MIB),
    r"metax-tech\.com/vmemory|enflame\.com/gcu-memory": Resource("bytes", _GIB, per_device=True),
    r"gpu\.intel\.com/memory\.max|koordinator\.sh/gpu-memory": Resource("bytes"),
    r"(nvidia|amd)\.com/gpu(cores|mem-percentage)|hygon\.com/dcucores|huawei\.com/Ascend.+-core"
    r"|volcano\.sh/vgpu-(cores|memory-percentage)|metax-tech\.com/vcore"
    r"|enflame\.com/(gcu-core|vgcu-percentage)": Resource("percent", per_device=True),
    r"cambricon\.com/mlu\.smlu\.vcore|iluvatar\.ai/(.+\.vCore|vcuda-core)"
    r"|tencent\.com/vcuda-core|koordinator\.sh/gpu(-core|-memory-ratio)?": Resource("percent"),
    r"mthreads\.com/sgpu-core|huawei\.com/npu-core|gpu\.intel\.com/(millicores|tiles)"
    r"|.+/.*gpu[-.]?(mem|core).*": Resource("units"),
}
_NO_ACCELERATOR = re.compile(
    r"nvidia\.com/(priority|.*(mlnx|hostdev|sriov|rdma|roce|bf_|host_net|ibp).*)|.*_monitoring"
    r"|nvidia\.com/(ib|nic|cx|eth)([-_\d].*)?"
    r"|.*deviceclass\.resource\.kubernetes\.io/.*"
)
_DEVICES = re.compile(
    r"(nvidia\.com|cambricon\.com|hygon\.com|metax-tech\.com|mthreads\.com|iluvatar\.(ai|com)"
    r"|enflame\.com|kunlunxin\.com|birentech\.com|vastaitech\.com|habana\.ai|graphcore\.ai"
    r"|tenstorrent\.com|furiosa\.ai|rebellions\.ai|[gn]pu\.intel\.com|cloud-tpus\.google\.com)/.+"
    r"|amd\.com/[a-z]px_nps\d|aws\.amazon\.com/neuron.*|qualcomm\.com/qaic.*"
    r"|.+/(.*[-._])?v?[gntx]pus?([-._].*)?"
)
# What HAMi's record of a pod, and its register of a node's cards, are amounts of.
_GRANTED = {
    "vgpu": ("nvidia.com/gpumem", "nvidia.com/gpucores"),
    VOLCANO: ("volcano.sh/vgpu-memory", "volcano.sh/vgpu-cores"),
    "cambricon-mlu": ("cambricon.com/mlu.smlu.vmemory", "cambricon.com/mlu.smlu.vcore"),
    "dcu": ("hygon.com/dcumem", "hygon.com/dcucores"),
    "metax-sgpu": ("metax-tech.com/vmemory", "metax-tech.com/vcore"),
    "mthreads-vgpu": ("mthreads.com/sgpu-memory", "mthreads.com/sgpu-core"),
    "xpu": ("kunlunxin.com/vxpu-memory", None),
    "amd": ("amd.com/gpumem", None),
}


class Catalogue(dict[str, Resource | None]):
    """Look a name up to learn what it is. `None`: no accelerator."""

    def __init__(self, taught: Taught, volcano_memory_factor: int = 1) -> None:
        self.taught = taught
        self.volcano_memory_factor = volcano_memory_factor

    def __missing__(self, name: str) -> Resource | None:
        self[name] = found = self._classified(name)
        return found

    def _classified(self, name: str) -> Resource | None:
        if name == _GRANTED[VOLCANO][0]:
            return Resource("bytes", _MIB * self.volcano_memory_factor, per_device=True)
        for pattern, resource in _AMOUNTS.items():
            if re.fullmatch(pattern, name):
                return resource
        is_known = _DEVICES.fullmatch(name) and not _NO_ACCELERATOR.fullmatch(name)
        return Resource("devices") if is_known or vendor_of_resource(name, self.taught) else None


def ordinary(name: str) -> Resource:
    """One that is shown only when asked for."""
    is_bytes = name in ("memory", "ephemeral-storage") or name.startswith("hugepages-")
    return Resource("bytes" if is_bytes else "units")


def granted_as(kind: Kind) -> tuple[str | None, str | None]:
    """The resources that HAMi's memory and cores figures for this type are amounts of."""
    if kind.vendor == "ascend":
        return f"huawei.com/{kind.word}-memory", None
    if kind.vendor == "iluvatar" and kind.word != "iluvatar-vgpu":
        return f"iluvatar.ai/{kind.word}.vMem", f"iluvatar.ai/{kind.word}.vCore"
    return _GRANTED.get(kind.word, (None, None))
