"""The devices that a vendor's own device plugin notes on a pod."""

from msgspec.structs import replace

from gpucollect._io.limits import check_annotation
from gpucollect._kube import containers
from gpucollect._kube.objects import Container, Pod
from gpucollect._kube.scheduler.groups import Groups
from gpucollect._kube.scheduler.requests import Requests, share_asked
from gpucollect._model.records import Allocation
from gpucollect._vendors.entry import Entry
from gpucollect._vendors.table import VendorTable


def annotated_allocations(pod: Pod, vendor: Entry, vendors: VendorTable) -> list[Allocation]:
    """The annotation names no container, so that is known only if just one asks for a device."""
    key = next(filter(pod.metadata.annotations.get, vendor.annotations), None)
    if key is None:
        return []
    domains = {name.partition("/")[0] for name in vendor.annotations}  # Resources can be renamed.
    asking = [
        container
        for container in containers.live_containers(pod)
        if any(
            name.partition("/")[0] in domains or vendors.vendor_held(name) == vendor.name
            for name in containers.resources_of(container)
        )
    ]
    text = check_annotation(pod.metadata.annotations[key])
    # The annotation outlives an init container, and can be copied.
    names = dict.fromkeys(filter(None, map(str.strip, text.split(",")))) if asking else {}
    owner, found = asking[0] if len(asking) == 1 else None, []
    for name in names:
        held = vendor.read_id(name, key, pod.metadata.labels)
        if held is None:
            raise ValueError(f"{key}: {name[:80]!r} is not the name of a chip, card or slice")
        if owner and not (held.exclusive or held.memory_bytes or held.compute_ratio):
            # The ID does not tell the share's size, so the container's request does.
            held = with_size_asked(held, pod, owner, len(names), vendors)
        found.append(containers.holding(held, pod, owner))
    return found


def with_size_asked(
    held: Allocation, pod: Pod, owner: Container, devices: int, vendors: VendorTable
) -> Allocation:
    """`held` as one of a container's `devices`, with its part of the amounts that it asked for."""
    asked = Requests(pod, vendors, Groups(()), None).accelerators_of(owner)
    cards, size = share_asked(asked, vendors)
    compute, memory = cards and min(cards / devices, 1), size and size // devices
    return replace(held, compute_ratio=compute, memory_bytes=memory)
