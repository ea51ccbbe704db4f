"""Huawei's Ascend chips, as its own device plugin and HAMi hand them out."""

import re
from collections.abc import Collection

from msgspec.structs import replace

from gpucollect._model.records import Allocation
from gpucollect._vendors.entry import GIB, MIB, Entry, HamiType, Labels, held
from gpucollect._vendors.records import Resource

_HAMI_CHIP = re.compile(r"((?:[0-9A-F]{8}-){4}[0-9A-F]{8})-\d+")
_MODEL = r"(Ascend\d\w*|npu)(?:-(?:V|VPro|IPro))?"
_CHIP = re.compile(rf"{_MODEL}-(\d{{1,6}})(-\d+)?")
_VNPU = re.compile(rf"{_MODEL}-(\d{{1,3}})c((?:\.\w+)*)-\d+-(\d{{1,6}})(?:_\d+)?")
_VNPU_MEMORY = re.compile(r"[._](\d{1,4})g(?![a-z0-9])")
_DYNAMIC = re.compile(r"(\d{1,6})(?:-vir(\d{1,3})(\w*))?")
_DYNAMIC_KEY = "huawei.com/npu-core"
_QUOTA_LABEL = "huawei.com/scheduler.softShareDev.hbmQuota"


class _Ascend(Entry, frozen=True, kw_only=True):
    def read_id(self, name: str, key: str, labels: Labels) -> Allocation | None:
        if key == _DYNAMIC_KEY and (match := _DYNAMIC.fullmatch(name)):
            chip, cores, template = match.groups()
            return _vnpu(chip, "", int(cores), template) if cores else _chip(chip, is_whole=True)
        if match := _HAMI_CHIP.fullmatch(name):
            found = held("ascend", match[1], uncertain=True)
        elif match := _CHIP.fullmatch(name):
            found = _chip(match[2], is_whole=not match[3])
        elif match := _VNPU.fullmatch(name):
            found = _vnpu(match[4], match[1], int(match[2]), match[3])
        else:
            return None
        quota = re.fullmatch(r"\d{1,9}", str(labels.get(_QUOTA_LABEL, "")))
        if quota and not (found.exclusive or found.memory_bytes):
            return replace(found, memory_bytes=int(quota[0]) * MIB)
        return found

    def type_named(self, word: str, resources: Collection[str] | None) -> HamiType | None:
        is_asked_for = resources is None or f"huawei.com/{word}" in resources
        if not (is_asked_for or word.lower().startswith("ascend")):
            return None
        # HAMi 2.3 had two fixed keys, which did not spell the resource's word.
        word = {"ascend": "Ascend910", "ascend310p": "Ascend310P"}.get(word, word)
        return HamiType(
            word,
            (f"huawei.com/{word}",),
            (f"huawei.com/{word}-memory", None),
            cores="template",
            soft_slice_key="huawei.com/vnpu-mode",
            # Early releases named a chip by its number, with or without its node, and not by UUID.
            numbered_id=rf"(?:.+-)?(?:{re.escape(word)}|Ascend.*)-(\d+)",
        )


def _chip(number: str, is_whole: bool) -> Allocation:
    name = ASCEND.index_alias.format(int(number))
    return held("ascend", name, exclusive=is_whole, compute_ratio=1.0 if is_whole else None)


def _vnpu(number: str, model: str, cores: int, template: str) -> Allocation:
    """Only a 910B's templates state their memory, and their sizes give its AI Core count away."""
    memory = _VNPU_MEMORY.search(template)
    chip_cores = (24 if cores % 3 == 0 else 20) if memory else 8 if "310P" in model else 30
    return replace(
        _chip(number, is_whole=False),
        memory_bytes=int(memory[1]) * GIB if memory else None,
        compute_ratio=min(cores / chip_cores, 1.0) if memory or model else None,
    )


ASCEND = _Ascend(
    name="ascend",
    company="huawei",
    category="npu",
    dra_drivers=r"ascend\..*",
    index_alias="ascend-{}",
    register_prefix="hami.io/node-register-",
    device_files=("/dev/davinci",),
    # With Volcano, the kubelet's choice and huawei.com/kltDev can name other chips than these.
    annotations=("huawei.com/AscendReal", _DYNAMIC_KEY),
    resources=(
        Resource("huawei.com/*-memory", "bytes", MIB, per_device=True),
        Resource("huawei.com/Ascend*-core", "percent", per_device=True),
        Resource(_DYNAMIC_KEY, "units", sufficient=True),
        Resource(re.compile(r"huawei\.com/(Ascend\w+|npu)"), whole=True),
        Resource("huawei.com/Ascend*"),
    ),
)
