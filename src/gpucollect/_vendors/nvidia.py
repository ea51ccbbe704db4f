"""NVIDIA's cards, as its device plugin, its DRA driver, GKE, HAMi and Volcano hand them out."""

import re
from collections.abc import Collection

from gpucollect._model.records import Allocation
from gpucollect._vendors.entry import GIB, MIB, Entry, HamiType, Labels, LenientGib, held
from gpucollect._vendors.records import Resource

_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
# A time-slicing or MPS replica, in NVIDIA's spelling and in GKE's.
_REPLICA = re.compile(r"::\d+$|/vgpu\d+$")
_CARD = re.compile(rf"(GPU-{_UUID})(-\d+)?")
_ALIAS = re.compile(rf"MIG-(GPU-{_UUID})/\d+/\d+|MIG-{_UUID}|nvidia\d+(?:/gi\d+)?")
_DRA_DRIVERS = ("gpu.nvidia.com", "hami-core-gpu.project-hami.io")
_GKE_REPLICAS = "cloud.google.com/gke-max-shared-clients-per-gpu"
_MIG_PROFILE = re.compile(r"(\d)g\.\d+gb")
_FOUR_SLICES = re.compile(r"\bA30\b|RTX.PRO|\b(1g\.6|2g\.12|4g\.24|2g\.48|4g\.96)gb")
"""The models that have four slices and not seven, and the profiles that only they have."""


class _Nvidia(Entry, frozen=True, kw_only=True):
    def read_id(self, name: str, key: str, labels: Labels) -> Allocation | None:
        base = _REPLICA.sub("", name)
        if card := _CARD.fullmatch(base):
            is_slot = bool(card[2])  # HAMi and Volcano number each card's slots.
            return held("nvidia", card[1], exclusive=card[1] == name, uncertain=is_slot)
        alias = _ALIAS.fullmatch(base)
        return alias and held("nvidia", alias[1], alias=base, exclusive=base == name)

    def read_dra_device(
        self, driver: str, name: str, attributes: Labels, memory_bytes: int | None
    ) -> Allocation | None:
        uuid, parent = attributes.get("uuid", ""), attributes.get("parentUUID", "")
        if parent.startswith("GPU-"):
            # With dynamic MIG the instance has no UUID yet when the slice is written.
            alias = uuid or None
            return held(
                "nvidia", parent, alias=alias, exclusive=bool(uuid), memory_bytes=memory_bytes
            )
        if uuid.startswith("MIG-"):
            return held("nvidia", alias=uuid, exclusive=True)
        if _CARD.fullmatch(uuid) or (uuid and driver in _DRA_DRIVERS):
            return held("nvidia", uuid, exclusive=True, compute_ratio=1.0)
        if driver not in _DRA_DRIVERS:
            return None
        minor = re.fullmatch(r"(hami-)?gpu-(\d+)", name)
        is_whole = minor is not None and not minor[1]
        return held("nvidia", alias=minor and f"nvidia{minor[2]}", exclusive=is_whole)

    def replicas(self, resource: str, node_labels: Labels, offered: Collection[str]) -> int | None:
        if f"{resource}.shared" in offered:  # Then the label is about those, and these are whole.
            return 1
        keys = f"{resource.removesuffix('.shared')}.replicas", _GKE_REPLICAS
        text = next((str(node_labels[key]) for key in keys if key in node_labels), "")
        count = int(text) if re.fullmatch(r"[0-9]{1,6}", text) else 0
        return count if count > 1 else None

    def slice_ratio(self, resource: str, node_labels: Labels, models: str) -> float | None:
        product = str(node_labels.get("nvidia.com/gpu.product", ""))
        profile = resource.removeprefix("nvidia.com/mig-")
        if node_labels.get("nvidia.com/mig.strategy") == "single" and "-MIG-" in product:
            profile = product.partition("-MIG-")[2]
        elif size := node_labels.get("cloud.google.com/gke-gpu-partition-size"):
            profile = str(size)
        elif profile == resource:
            return None
        slices = _MIG_PROFILE.fullmatch(profile)
        # An H100 and an RTX PRO both have 1g.24gb.
        if slices is None or (profile == "1g.24gb" and not (product or models.strip())):
            return 0
        return int(slices[1]) / (4 if _FOUR_SLICES.search(f"{product} {models} {profile}") else 7)


HAMI_MEMORY = "nvidia.com/gpumem"
VOLCANO = HamiType(
    "volcano",
    ("volcano.sh/vgpu-number",),
    ("volcano.sh/vgpu-memory", "volcano.sh/vgpu-cores"),
    register_keys=("volcano.sh/node-vgpu-register",),
    other_pod_keys=("volcano.sh/vgpu-ids-new",),
    unregistered_cores=100,
    unit_setting="--kubernetes.volcano-memory-factor",
    model_prefix="NVIDIA-",
)
NVIDIA = _Nvidia(
    name="nvidia",
    category="gpu",
    sharing_labels={
        "nvidia.com/gpu.replicas": ("0", "1"),
        "cloud.google.com/gke-gpu-sharing-strategy": (),
    },
    device_files=("/dev/nvidia",),
    proxies=("nvidia-cuda-mps",),
    resources=(
        Resource("nvidia.com/gpu", whole=True),
        Resource(re.compile(r"nvidia\.com/(gpu\.shared|mig-.+)")),
        Resource(HAMI_MEMORY, "bytes", MIB, per_device=True),
        Resource(re.compile(r"nvidia\.com/gpu(cores|mem-percentage)"), "percent", per_device=True),
        Resource("volcano.sh/vgpu-memory", "bytes", MIB, per_device=True),
        Resource("volcano.sh/vgpu-memory-percentage", "percent", per_device=True),
        Resource("volcano.sh/vgpu-cores", "percent", per_device=True),
        LenientGib(
            "aliyun.com/gpu-mem",
            "bytes",
            GIB,
            sufficient=True,
            cards_counted_by="aliyun.com/gpu-count",
        ),
        Resource("aliyun.com/gpu-core.percentage", "percent", per_device=True),
    ),
    hami_types=(
        HamiType(
            "vgpu",
            ("nvidia.com/gpu", "nvidia.com/vgpu"),
            ("nvidia.com/gpumem", "nvidia.com/gpucores"),
            register_keys=("hami.io/node-nvidia-register", "4pd.io/node-nvidia-register"),
            other_pod_keys=("4pd.io/vgpu-ids-new",),
            cordons=True,
            model_prefix="NVIDIA-",
        ),
        VOLCANO,
    ),
    explanations={
        "no-partition-figure": "MIG has utilization only by GPM, on Hopper and later",
        "no-process-utilization": "under MPS the driver books all work to the server",
    },
)
