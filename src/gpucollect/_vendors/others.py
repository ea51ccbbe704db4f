"""The vendors whose entries are little more than data."""

import re
from collections.abc import Collection
from typing import Any

import msgspec
from msgspec import Struct

from gpucollect._vendors.entry import GIB, MIB, Derived, Entry, HamiType, LenientGib
from gpucollect._vendors.records import Resource

_METAX_FIELDS = {"uuid": "id", "model": "type", "totalDevCount": "count", "healthy": "health"}
_METAX_FIELDS |= {"totalVRam": "devmem", "totalCompute": "devcore"}


def _metax_register(text: str, node: str) -> list[Any]:
    return [
        {"index": None} | {_METAX_FIELDS.get(name, name): value for name, value in entry.items()}
        if isinstance(entry, dict)
        else entry
        for entry in msgspec.json.decode(text, type=list[Any])
    ]


class _DrsDevice(Struct):
    index: int
    capacity: int = 0


class _DrsCapacity(Struct):
    devices: list[_DrsDevice]
    profiles: dict[str, Any]


def _enflame_register(text: str, node: str) -> list[Any]:
    """Enflame lists slicing profiles, and HAMi takes the largest for the card's size."""
    drs = msgspec.json.decode(text, type=_DrsCapacity, strict=False)
    profiles = (re.fullmatch(r"\d+g\.(\d{1,6})gb", name) for name in drs.profiles)
    gib = max((int(profile[1]) for profile in profiles if profile), default=0)
    common = {"devmem": gib * 1024, "devcore": 100, "health": True}
    return [
        {"id": f"{node}-enflame-drs-{one.index}", "index": one.index, "count": one.capacity}
        | common
        for one in drs.devices
    ]


class _Iluvatar(Entry, frozen=True, kw_only=True):
    def type_named(self, word: str, resources: Collection[str] | None) -> HamiType | None:
        stem = f"iluvatar.ai/{word}"
        if re.fullmatch(r"(MR|BI)-V\d+\w*", word) or f"{stem}-vgpu" in (resources or ()):
            return HamiType(word, (f"{stem}-vgpu",), (f"{stem}.vMem", f"{stem}.vCore"))
        return None


_MLU = "cambricon.com/mlu.smlu.vmemory", "cambricon.com/mlu.smlu.vcore"
_DCU = "hygon.com/dcumem", "hygon.com/dcucores"
_HCU = "hygon.com/hcumem", "hygon.com/hcucores"
_METAX = "metax-tech.com/vmemory", "metax-tech.com/vcore"
_MTT = "mthreads.com/sgpu-memory", "mthreads.com/sgpu-core"
_GCU = "enflame.com/gcu-memory", "enflame.com/gcu-core"
_FROM_THE_SECOND = "a process's time on the engines shows from the second collection on"
_OTHER_COUNTS = (
    r"google\.com/tpu|cloud-tpus\.google\.com/v\d.*|graphcore\.ai/ipu|qualcomm\.com/qaic.*"
    r"|npu\.intel\.com/accel|aws\.amazon\.com/neurondevice"
)

# A resource that a HAMi type names counts devices, unless it is listed as something else.
# fmt: off
VENDORS = (
    Entry(name="amd", device_files=("/dev/kfd", "/dev/dri/"),
        id_patterns=(r"(?P<device>[\da-f:]+\.\d|amdgpu_xcp_\d+)(?P<share>-slice-\d+)",),
        explanations={"no-process-utilization": f"ROCm's work is not timed; {_FROM_THE_SECOND}",
                      "no-partition-figure": "the driver's files have only the whole card's"},
        resources=(Resource("amd.com/gpu", whole=True),
                   Resource(re.compile(r"amd\.com/[a-z]px_nps\d")),
                   Resource("amd.com/gpumem", "bytes", MIB, per_device=True),
                   Resource("amd.com/gpucores", "percent", per_device=True),
                   Resource("amd.com/gpumem-percentage", "percent", per_device=True)),
        hami_types=(HamiType("amd", ("amd.com/gpu",), ("amd.com/gpumem", None),
                             ("hami.io/node-amd-register",), cores="registered", cordons=True),)),
    Entry(name="aws", dra_drivers=r"neuron\.aws\.com", resources_overlap=True,
        hami_types=(HamiType("aws-neuron", ("aws.amazon.com/neuron", "aws.amazon.com/neuroncore"),
                             cores="opaque", mib_if_id_has=None,
                             derived=Derived("AWSNeuron", "aws.amazon.com/neuron")),)),
    Entry(name="biren",
        hami_types=(HamiType("Biren", ("birentech.com/gpu",), cores="opaque", mib_if_id_has=None,
                             register_keys=("hami.io/node-biren-register",)),)),
    Entry(name="cambricon",
        resources=(Resource(_MLU[0], "bytes", 256 * MIB), Resource(_MLU[1], "percent"),
                   Resource("cambricon.com/mlu", whole=True),
                   Resource(re.compile(r"cambricon\.com/mlu\d+"), whole=True)),
        hami_types=(HamiType("cambricon-mlu", ("cambricon.com/vmlu", "cambricon.com/mlu"), _MLU,
                             derived=Derived("cambricon-mlu", _MLU[1], 100, _MLU[0], 256)),)),
    Entry(name="enflame",
        resources=(LenientGib(_GCU[0], "bytes", GIB, per_device=True),
                   Resource(_GCU[1], "percent", per_device=True),
                   Resource("enflame.com/vgcu-percentage", "percent", per_device=True)),
        hami_types=(HamiType("enflame-vgpu", ("enflame.com/drs-gcu", "enflame.com/vgcu", *_GCU),
                             register_keys=("enflame.com/gcu-drs-capacity",),
                             read_register=_enflame_register, mib_if_id_has="-enflame-drs-"),
                    HamiType("enflame-gcu", ("enflame.com/gcu",), mib_if_id_has=None,
                             whole_cards=True, derived=Derived("GCU", "enflame.com/gcu")))),
    Entry(name="hygon", dra_drivers=r"dra\.hygon\.com",
        resources=(Resource("hygon.com/*[dh]cumem", "bytes", MIB, per_device=True),
                   Resource("hygon.com/*[dh]cucores", "percent", per_device=True),
                   Resource("hygon.com/[dh]cu", whole=True),
                   Resource(re.compile(r"hygon\.com/(.*[dh]cunum|[dh]cu-share-.+)"))),
        hami_types=(HamiType("dcu", ("hygon.com/dcunum",), _DCU,
                             ("hami.io/node-dcu-register", "4pd.io/node-dcu-register")),
                    HamiType("hcu", ("hygon.com/hcunum",), _HCU, ("hami.io/node-hcu-register",)))),
    Entry(name="intel", id_patterns=(r"(?P<device>card\d+)-(?P<share>\d+)",),
        explanations={"no-process-utilization": _FROM_THE_SECOND},
        resources=(Resource("gpu.intel.com/memory.max", "bytes"),
                   Resource(re.compile(r"gpu\.intel\.com/(millicores|tiles)"), "units"),
                   Resource(re.compile(r"gpu\.intel\.com/(i915|xe)"), whole=True))),
    _Iluvatar(name="iluvatar",
        resources=(Resource(re.compile(r"iluvatar\.ai/(.+\.vMem|vcuda-memory)"), "bytes",
                            256 * MIB),
                   Resource(re.compile(r"iluvatar\.ai/(.+\.vCore|vcuda-core)"), "percent"),
                   Resource("iluvatar.ai/*gpu")),
        hami_types=(HamiType("iluvatar-vgpu", ("iluvatar.ai/vgpu",)),)),
    Entry(name="kunlun",
        resources=(Resource("kunlunxin.com/vxpu-memory", "bytes", MIB, per_device=True),),
        hami_types=(HamiType("kunlun", ("kunlunxin.com/xpu",), whole_cards=True,
                             other_pod_keys=("hami.io/kunlun-allocated",),
                             derived=Derived("kunlun", "kunlunxin.com/xpu", mib=98304)),
                    HamiType("xpu", ("kunlunxin.com/vxpu",), ("kunlunxin.com/vxpu-memory", None),
                             ("hami.io/node-register-xpu",)))),
    Entry(name="metax",
        resources=(LenientGib(_METAX[0], "bytes", GIB, per_device=True),
                   Resource(_METAX[1], "percent", per_device=True),
                   Resource("metax-tech.com/gpu", whole=True)),
        hami_types=(HamiType("metax-sgpu", ("metax-tech.com/sgpu",), _METAX,
                             ("metax-tech.com/node-gpu-devices",), read_register=_metax_register),
                    HamiType("metax-gpu", ("metax-tech.com/gpu",), whole_cards=True,
                             derived=Derived("metax", "metax-tech.com/gpu", mib=65536)))),
    Entry(name="mthreads",
        resources=(Resource(_MTT[0], "bytes", 512 * MIB), Resource(_MTT[1], "units")),
        hami_types=(HamiType("mthreads-vgpu", ("mthreads.com/vgpu",), _MTT, cores=16,
                             derived=Derived("mthreads", _MTT[1], 16, _MTT[0], 512)),)),
    Entry(name="vastai",
        hami_types=(HamiType("Vastai", ("vastaitech.com/va",), cores="opaque", mib_if_id_has=None,
                             register_keys=("hami.io/node-va-register",)),)),
    # The units of these are known, but whose devices they are is left for a plugin to say.
    Entry(name="", device_files=("/dev/accel/",),
        resources=(Resource("tencent.com/vcuda-memory", "bytes", 256 * MIB),
                   Resource("tencent.com/vcuda-core", "percent"),
                   Resource("koordinator.sh/gpu-memory", "bytes"),
                   Resource(re.compile(r"koordinator\.sh/gpu(-core|-memory-ratio)?"), "percent"),
                   Resource("habana.ai/gaudi", whole=True),
                   Resource(re.compile(_OTHER_COUNTS)))),
)
# fmt: on
