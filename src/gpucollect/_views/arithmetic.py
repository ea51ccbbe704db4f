"""Put into words the `Basis` of one of a tenant's figures."""

from gpucollect._model.groups import Tenancy
from gpucollect._model.records import BASIS_FIELD, METHOD_FIELD, Basis, Quantity
from gpucollect._vendors.table import VendorTable
from gpucollect._views.words import ratio, size

_ESTIMATE = "to sharers; an estimate"
_WORDING = {
    "processes": "{terms}",
    "reported": "as source {reporter} reports it",
    "no-process": "every process on the device is known, and none is its own",
    "whole-device": "it holds the whole device, so it gets {rest}",
    "sole-user": "every process on the device is its own, so it gets {rest}",
    "whole-partition": "it is alone in the partition, and gets {rest}",
    "split-by-memory": "{rest} x its {bytes} allocated " + _ESTIMATE,
    "split-by-compute": "{rest} x its {ratios} of compute given " + _ESTIMATE,
    "estimate": "source {source} estimates it from {rest}",
    "unread": "this is not idleness; the device's figure cannot be read: {error}",
    "nothing-allocated": "the allocations sum to 0, so nothing can be split; this is not idleness",
    "not-running": "the container is not running",
    "no-reader": "no active source reads the device",
    "device-down": "the device cannot be read: {error}",
    "no-partition-figure": "source {source} gives no utilization for the partition",
    "shared-partition": "it may share the partition, which has no utilization for each process",
    "unexplained-load": "the device is busier than its tenants' figures say, so they prove nothing",
    "work-outside-job": "a process outside any job works on its card, and may be its own",
    "proxy-at-work": "the driver books work to a server that does it for others, as under MPS",
    "withheld-by-agent": "its node's agent gives no figure; run `gpucollect explain` there",
    "other-engines": "engines that utilization leaves out are at work, such as those for video",
    "no-process-memory": "source {source} gives no memory for each of its processes",
    "no-process-utilization": "source {source} gives no utilization for each of its processes",
    "no-device-figure": "the device reports none",
    "not-estimated": "source {source} could not split the device, as when a size is not known",
    "no-process-list": "it shares the device, and source {source} lists no processes",
    "unnamed-pod": "its processes may be those of a pod that is known only by its UID",
    "no-process-listed": "the device works, but its driver lists no process",
    "process-not-placed": "a listed process could not be placed and may be its own; "
    "one that exits does this",
}
_UNSEEN = "it shares the device, and its processes cannot be seen without the host's PIDs"


def working(tenancy: Tenancy, quantity: Quantity, *, pids_hidden: bool) -> str:
    row, device = tenancy.usage, tenancy.device
    value, basis = getattr(row, quantity), getattr(row, BASIS_FIELD[quantity])
    show = size if quantity == "memory_bytes" else ratio
    terms = " + ".join(f"{show(getattr(p, quantity))} (pid {p.pid})" for p in tenancy.processes)
    text = _WORDING.get(basis.rule, _WORDING["estimate"]).format(
        terms=terms,
        rest=_rest(basis, quantity),
        bytes=f"{size(basis.part)} / {size(basis.total)}",
        ratios=f"{ratio(basis.part)} / {ratio(basis.total)}",
        source=device.source,
        reporter=row.source,
        error=device.error,
    )
    if basis.part and basis.total and not basis.rule.startswith("split-by-"):
        text += f", by its weight of {basis.part:g} in {basis.total:g}"
    if basis.rule == "reported" and row.self_reported:
        text += ", from the container's own count"
    if basis.rule in ("processes", "reported") and basis.factor != 1:
        text = f"({text}) x {ratio(basis.factor)}, since the tenants' samples add up to too much"
    if pids_hidden and basis.rule in ("no-process-listed", "process-not-placed"):
        text = _UNSEEN
    if note := VendorTable().entry(device.vendor).explanations.get(basis.rule):
        text += f"; {note}"
    if value is None:
        return f"no figure: {text}"
    exact = f" ({value} bytes)" if quantity == "memory_bytes" and value >= 1 << 20 else ""
    return f"{show(value)}{exact}, {getattr(row, METHOD_FIELD[quantity])}: {text}"


def _rest(basis: Basis, quantity: Quantity) -> str:
    show = size if quantity == "memory_bytes" else ratio
    text = f"the device's {show(basis.whole)}"
    if basis.rule == "whole-partition":
        text = f"the partition's {show(basis.whole)}"
        text += f" x {ratio(basis.factor)} of the device's compute" if show is ratio else ""
    return f"({text} - {show(basis.taken)} measured for others)" if basis.taken else text
