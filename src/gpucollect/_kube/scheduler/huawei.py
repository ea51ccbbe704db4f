"""What Huawei's own device plugin records on a pod."""

import re

from gpucollect._io.limits import check_annotation
from gpucollect._kube import containers
from gpucollect._kube.objects import Pod
from gpucollect._model.records import Allocation
from gpucollect._vendors.device_ids import Held, parse_ascend_name, vnpu_of, whole_chip

# With Volcano, the kubelet's choice and huawei.com/kltDev can name other chips than these.
_REAL_KEY = "huawei.com/AscendReal"
_DYNAMIC_KEY = "huawei.com/npu-core"
_QUOTA_LABEL = "huawei.com/scheduler.softShareDev.hbmQuota"
_DYNAMIC = re.compile(r"(\d{1,6})(?:-vir(\d{1,3})(\w*))?")


def allocations(pod: Pod) -> list[Allocation]:
    """The annotations name no container, so it is known only if just one asks for a chip."""
    annotations = pod.metadata.annotations
    key = _REAL_KEY if annotations.get(_REAL_KEY) else _DYNAMIC_KEY
    names = [
        name
        for part in check_annotation(annotations.get(key, "")).split(",")
        if (name := part.strip())
    ]
    asking = [
        container
        for container in containers.live_containers(pod)
        if any(name.startswith("huawei.com/") for name in containers.resources_of(container))
    ]
    if not asking:  # The annotation outlives an init container, and can be copied.
        return []
    container = asking[0] if len(asking) == 1 else None
    held = []
    for name in dict.fromkeys(names):
        chip = parse_ascend_name(name) if key == _REAL_KEY else _dynamic(name)
        if chip is None:
            raise ValueError(f"{key}: {name[:80]!r} is not the name of a chip or vNPU")
        held.append(containers.holding(_with_quota(chip, pod).by(), pod, container))
    return held


def _dynamic(name: str) -> Held | None:
    match = _DYNAMIC.fullmatch(name)
    if match is None:
        return None
    return vnpu_of(match[1], "", int(match[2]), match[3]) if match[2] else whole_chip(match[1])


def _with_quota(chip: Held, pod: Pod) -> Held:
    mib = str(pod.metadata.labels.get(_QUOTA_LABEL, ""))
    if chip.exclusive or chip.memory_bytes or not (mib.isdecimal() and len(mib) < 10):
        return chip
    return chip._replace(memory_bytes=int(mib) << 20)
