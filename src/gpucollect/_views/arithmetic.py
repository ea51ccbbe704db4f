"""How one of a tenant's figures was reached, or why there is none."""

import math
from typing import Literal, NamedTuple

from gpucollect._model.records import Allocation, Device, Method, Partition, Process, Usage
from gpucollect._views import words

Quantity = Literal["memory", "utilization"]


class Card(NamedTuple):
    """One device's part of a snapshot."""

    device: Device
    allocations: list[Allocation]
    usage: list[Usage]
    pids_hidden: bool

    def holding(self, row: Usage) -> Allocation | None:
        own = (
            h for h in self.allocations if (h.tenant, h.partition) == (row.tenant, row.partition)
        )
        return next(own, None)

    def processes(self, row: Usage) -> list[Process]:
        return [
            process
            for process in self.device.processes or ()
            if process.tenant == row.tenant
            and (process.partition == row.partition or None in (process.partition, row.partition))
        ]

    def partition(self, row: Usage) -> Partition | None:
        return next((p for p in self.device.partitions if p.id == row.partition), None)


class Working:
    def __init__(self, card: Card, row: Usage, quantity: Quantity) -> None:
        self._card, self._row, self._quantity = card, row, quantity
        self._show = words.size if quantity == "memory" else words.ratio

    def text(self) -> str:
        value, method = self._of(self._row), self._method(self._row)
        if value is None:
            return f"no figure: {self._why_missing()}"
        how = {
            "measured": self._measured,
            "exclusive": self._exclusive,
            "proportional": self._proportional,
        }.get(method, self._fallback)
        exact = f" ({value} bytes)" if self._quantity == "memory" and value >= 1 << 20 else ""
        return f"{self._show(value)}{exact}, {method}: {how()}"

    def _of(self, record: Usage | Process | Device | Partition) -> float | None:
        if self._quantity == "utilization":
            return record.utilization_ratio
        return (
            record.memory_bytes if isinstance(record, Usage | Process) else record.memory_used_bytes
        )

    def _method(self, row: Usage) -> Method:
        return row.memory_method if self._quantity == "memory" else row.utilization_method

    def _measured(self) -> str:
        row, processes = self._row, self._card.processes(self._row)
        known = [value for value in map(self._of, processes) if value is not None]
        value = self._of(row) or 0
        if processes and len(known) == len(processes):
            terms = " + ".join(f"{self._show(self._of(p))} (pid {p.pid})" for p in processes)
            if math.isclose(sum(known), value, rel_tol=0, abs_tol=1e-9):
                return terms
            if row.source is None or row.self_reported:
                factor = words.ratio(value / sum(known))
                return f"({terms}) x {factor}, since the tenants' samples add up to too much"
        if row.source and not (row.self_reported and self._card.device.processes_complete):
            own_count = ", from the container's own count" if row.self_reported else ""
            return f"as source {row.source} reports it{own_count}"
        return "every process on the device is known, and none is its own"

    def _exclusive(self) -> str:
        partition = self._card.partition(self._row)
        if partition is None:
            whole = f"the device's {self._show(self._of(self._card.device))}"
            return f"it holds the whole device, so it gets {self._less_others(whole, None)}"
        whole = f"the partition's {self._show(self._of(partition))}"
        if self._quantity == "utilization":
            whole += f" x {words.ratio(partition.compute_ratio)} of the device's compute"
        return f"it is alone in the partition, and gets {self._less_others(whole, partition.id)}"

    def _less_others(self, whole: str, partition: str | None) -> str:
        taken = sum(
            self._of(other) or 0
            for other in self._card.usage
            if other is not self._row and partition in (None, other.partition)
            if self._method(other) in ("measured", "exclusive")
        )
        return f"({whole} - {self._show(taken)} measured for others)" if taken else whole

    def _proportional(self) -> str:
        card, own = self._card, self._card.holding(self._row)
        sharers = [row for row in card.usage if self._method(row) == "proportional"]
        held = list(filter(None, map(card.holding, sharers)))
        left = sum(self._of(row) or 0 for row in sharers)
        whole = self._less_others(f"the device's {self._show(self._of(card.device))}", None)
        for field, show in (("memory_bytes", words.size), ("compute_ratio", words.ratio)):
            mine, total = getattr(own, field, 0) or 0, sum(getattr(h, field) or 0 for h in held)
            slack = 1 if self._quantity == "memory" else 1e-9
            if total and abs(left * mine / total - (self._of(self._row) or 0)) <= slack:
                what = "allocated" if field == "memory_bytes" else "of compute given"
                return f"{whole} x its {show(mine)} / {show(total)} {what} to sharers; an estimate"
        return f"source {card.device.source} estimates it from {whole}"

    def _fallback(self) -> str:
        device = self._card.device
        if self._of(device) is not None:
            return "the allocations sum to 0, so nothing can be split; this is not idleness"
        return f"this is not idleness; the device's figure cannot be read: {device.error}"

    def _why_missing(self) -> str:
        device, holding = self._card.device, self._card.holding(self._row)
        if holding and not holding.running:
            return "the container is not running"
        if device.up is None:
            return "no active source reads the device"
        if device.up is False:
            return f"the device cannot be read: {device.error}"
        if self._quantity == "utilization" and (reason := self._why_no_utilization()):
            return reason
        if self._card.processes(self._row):
            return f"source {device.source} gives no {self._quantity} for each of its processes"
        if holding and holding.exclusive and self._of(device) is None and not holding.partition:
            return f"the device reports no {self._quantity}"
        return self._why_unseen()

    def _why_no_utilization(self) -> str | None:
        if partition := self._card.partition(self._row):
            if partition.utilization_ratio is None:
                return "MIG has utilization only by GPM, on Hopper and later"
            return "it shares the partition, and MIG has no utilization for each process"
        if self._card.device.source == "nvidia" and self._card.processes(self._row):
            return "the driver has none for its processes, as when it books MPS work to the server"
        return None

    def _why_unseen(self) -> str:
        device = self._card.device
        if device.source == "ascend":
            return "an allocation on the chip has no known size, so the chip cannot be split"
        if device.processes is None:
            advice = "; for a mapping, --exporters.estimate splits it" * (device.source != "nvidia")
            return f"it shares the device, and source {device.source} lists no processes{advice}"
        if any(not row.tenant.namespace and row.tenant.pod for row in self._card.usage):
            return "its processes may be those of a pod that is known only by its UID"
        if self._card.pids_hidden:
            return "it shares the device, and its processes cannot be seen without the host's PIDs"
        if not device.processes:
            return "the device works, but its driver lists no process"
        return "a listed process could not be placed and may be its own; one that exits does this"
