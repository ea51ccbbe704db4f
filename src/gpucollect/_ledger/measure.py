"""The `measured` method: figures that a source reports per slice or per process."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec.structs import replace

from gpucollect._ledger.witness import Witnessed
from gpucollect._model.records import (
    METHOD_FIELD,
    Basis,
    Method,
    Process,
    Quantity,
    Slot,
    Tenant,
    Usage,
)
from gpucollect._model.sums import sum_if_known, tidy

_DETAILS = (
    *("memory_limit_bytes", "utilization_limit_ratio", "idle_duration_seconds"),
    *("self_reported", "source"),
)


class Figure(NamedTuple):
    value: float
    method: Method
    basis: Basis


_NO_PROCESS = Figure(0, "measured", Basis(rule="no-process"))


class Measurements:
    """The measured rows of one device, grouped by slot."""

    def __init__(self, witnessed: Witnessed, held: Collection[Slot]) -> None:
        self._device = device = witnessed.device
        self._held = held
        self._sees_all = device.processes_complete and device.processes is not None
        self._sees_all_work = self._sees_all and not witnessed.has_unseen_work
        self._slices = self._by_slot(witnessed.usage)
        self._processes = self._by_slot(device.processes or ())
        self.users: set[Slot] = {*self._slices, *self._processes}

    def figures(self, quantity: Quantity) -> dict[Slot, Figure]:
        """The slots whose `quantity` is known. A slice's own figure beats its processes' sum."""
        known: dict[Slot, Figure] = {}
        figure_of = attrgetter(quantity)
        if self._sees_all if quantity == "memory_bytes" else self._sees_all_work:
            known = {slot: _NO_PROCESS for slot in self._held if slot not in self.users}
        for slot, processes in self._processes.items():
            if (value := sum_if_known(map(figure_of, processes))) is not None:
                known[slot] = Figure(value, "measured", Basis(rule="processes", whole=value))
        for slot, rows in self._slices.items():
            if (value := sum_if_known(map(figure_of, rows))) is not None:
                # A source that passes on another collector's figure also passes on its method.
                stated = (getattr(row, METHOD_FIELD[quantity]) for row in rows)
                method: Method = next((one for one in stated if one != "unknown"), "measured")
                known[slot] = Figure(value, method, Basis(rule="reported", whole=value))
        return known if quantity == "memory_bytes" else self._capped(known)

    def has_processes(self, slot: Slot) -> bool:
        return slot in self._processes

    def details(self, slot: Slot) -> dict[str, Any]:
        """What a source says of the slot besides its use."""
        rows = self._slices.get(slot, [])
        found = {name: getattr(rows[0], name) for name in _DETAILS} if rows else {}
        for row in (rows or self._processes.get(slot, []))[:1]:
            found["container_name"] = row.container_name
        return found

    def sole_user(self, partition: str | None) -> Slot | None:
        """The one tenant that is known to run all there is in the partition, or on the device."""
        if not self._sees_all_work:
            return None
        tenants = {p.tenant for p in self._device.processes or () if p.partition == partition}
        tenant = tenants.pop() if len(tenants) == 1 else None
        return self._slot(tenant, partition) if tenant else None

    def _capped(self, ratios: dict[Slot, Figure]) -> dict[Slot, Figure]:
        # A card figure from another time window says nothing about these, so only 1 binds them.
        card = self._device.utilization_ratio
        limit = card if self._device.same_window and card is not None else 1.0
        total = sum(figure.value for figure in ratios.values())
        scale = limit / total if total > limit else 1.0
        return {
            slot: Figure(tidy(value * scale), method, replace(basis, factor=scale))
            for slot, (value, method, basis) in ratios.items()
        }

    def _by_slot(self, rows: Iterable[Usage | Process]) -> dict[Slot, list[Usage | Process]]:
        grouped: dict[Slot, list[Usage | Process]] = defaultdict(list)
        for row in rows:
            if row.tenant is not None:
                grouped[self._slot(row.tenant, row.partition)].append(row)
        return grouped

    def _slot(self, tenant: Tenant, partition: str | None) -> Slot:
        """Where only one side names the partition, a tenant's use still meets its allocation."""
        if (tenant, partition) in self._held:
            return tenant, partition
        own = [slot for slot in self._held if slot[0] == tenant]
        if len(own) == 1 and None in (partition, own[0][1]):
            return own[0]
        return tenant, partition
