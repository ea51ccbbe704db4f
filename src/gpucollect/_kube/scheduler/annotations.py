"""The devices that a vendor's own device plugin notes on a pod."""

from gpucollect._io.limits import check_annotation
from gpucollect._kube import containers
from gpucollect._kube.objects import Pod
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
    names = map(str.strip, check_annotation(pod.metadata.annotations[key]).split(","))
    found = []
    # The annotation outlives an init container, and can be copied.
    for name in dict.fromkeys(filter(None, names)) if asking else ():
        held = vendor.read_id(name, key, pod.metadata.labels)
        if held is None:
            raise ValueError(f"{key}: {name[:80]!r} is not the name of a chip, card or slice")
        found.append(containers.holding(held, pod, asking[0] if len(asking) == 1 else None))
    return found
