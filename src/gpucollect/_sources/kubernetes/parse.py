"""HAMi's annotations on objects that the caller already has."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from gpucollect._documents import without_nulls
from gpucollect._model import Allocation, Device, Reading, Tenant
from gpucollect._model import Pod as PodRecord
from gpucollect._sources.kubernetes.contents import Contents
from gpucollect._sources.kubernetes.hami.pods import node_of
from gpucollect._sources.kubernetes.objects import Pod
from gpucollect._sources.kubernetes.reading import Options, to_reading


def parse_hami(
    objects: Mapping[str, Any] | Iterable[Mapping[str, Any]],
    *,
    vendor_resources: Mapping[str, str] | None = None,
) -> Reading:
    """The cards that nodes register and the allocations that pods hold, in bytes and ratios.

    `objects` is decoded JSON as the API server spells it: a node, a pod, a `List`, or a list of
    any of those, from any number of nodes. Each record names its node. A bad annotation costs
    only its own object, and is named in `warnings`. With no pod among them, `allocations` is
    `None`. `vendor_resources` maps further resource names to their vendors. Volcano's and
    Huawei's annotations are read too, as are any DRA claims and slices among the objects.
    """
    if isinstance(objects, str | bytes):
        raise TypeError("parse_hami takes decoded objects; pass the text through json.loads")
    contents = Contents()
    contents.add([without_nulls(objects if isinstance(objects, Mapping) else [*objects])], "input")
    pods_by_node: dict[str, list[Pod]] = defaultdict(list)
    for pod in contents.pods.values():
        # A pod that waits for a node holds nothing, but a hand-written one may just name none.
        if node_of(pod) or not pod.status.phase:
            pods_by_node[node_of(pod)].append(pod)

    dra, options = contents.dra(), Options(vendor_resources or {})
    known: list[PodRecord] = []
    devices: list[Device] = []
    allocations = [Allocation(device_id=None, tenant=Tenant())] * contents.skipped_pods
    for name in sorted({*contents.nodes, *pods_by_node}):
        part = to_reading(name, contents.nodes.get(name), pods_by_node[name], dra, options)
        devices += (replace(device, node=name or None) for device in part.devices)
        allocations += (replace(held, node=name or None) for held in part.allocations or ())
        known += (replace(pod, node=name or None) for pod in part.pods)
        contents.warnings += part.warnings
    return Reading(
        devices=tuple(devices),
        allocations=tuple(allocations) if contents.pods or allocations else None,
        pods=tuple(known),
        warnings=tuple(dict.fromkeys(contents.warnings)),
    )
