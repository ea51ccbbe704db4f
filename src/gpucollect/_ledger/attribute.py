"""Decide each tenant's use of one device: measured, else exclusive, else estimated."""

from collections.abc import Collection, Iterable, Mapping

from msgspec.structs import replace

from gpucollect._ledger.measure import Figure, Measurements
from gpucollect._ledger.validate import conform
from gpucollect._ledger.witness import Witnessed
from gpucollect._model.records import (
    BASIS_FIELD,
    METHOD_FIELD,
    Allocation,
    Basis,
    Method,
    Quantity,
    Slot,
    Tenant,
    Usage,
)
from gpucollect._model.sums import sum_if_known, tidy
from gpucollect._plugins.specs import Estimate
from gpucollect._text import describe

Figures = dict[Slot, Figure]

_DEVICE_FIELD = {"memory_bytes": "memory_used_bytes", "utilization_ratio": "utilization_ratio"}
_ROUNDING = 1e-9


class Attribution:
    """One device's `usage` rows, and the `problems` that its estimate caused."""

    def __init__(
        self,
        witnessed: Witnessed,
        holdings: Mapping[Slot, Allocation],
        estimate: Estimate | None,
        ambiguous: Collection[Tenant] = (),
    ) -> None:
        """An `ambiguous` holder may be one of the measured tenants, so it gets no remainder."""
        self._witnessed = witnessed
        self.problems: list[str] = []
        self._device, self._holdings = witnessed.device, holdings
        self._estimate = estimate
        self._measurements = Measurements(witnessed, holdings)
        self._running = {
            s: h for s, h in holdings.items() if h.running and h.tenant not in ambiguous
        }

        memory, busy = self._decide("memory_bytes"), self._decide("utilization_ratio")
        busy = {
            slot: one
            for slot, one in busy.items()
            if one.value or slot[0] not in witnessed.not_idle
        }
        slots = sorted({*holdings, *self._measurements.users}, key=lambda s: (s[0], s[1] or ""))
        self.usage = [self._row(slot, memory, busy) for slot in slots]

    def _row(self, slot: Slot, memory: Figures, busy: Figures) -> Usage:
        size, memory_method, memory_basis = memory.get(slot) or self._none(slot, "memory_bytes")
        ratio, method, basis = busy.get(slot) or self._none(slot, "utilization_ratio")
        return Usage(
            device_id=self._device.id,
            vendor=self._device.vendor,
            node=self._device.node,
            tenant=slot[0],
            partition=slot[1],
            memory_bytes=None if size is None else int(size),
            utilization_ratio=ratio,
            memory_method=memory_method,
            utilization_method=method,
            memory_basis=memory_basis,
            utilization_basis=basis,
            **self._measurements.details(slot),
        )

    def _decide(self, quantity: Quantity) -> Figures:
        figures = self._measurements.figures(quantity)
        for partition in self._device.partitions:
            whole = getattr(partition, _DEVICE_FIELD[quantity])
            factor = partition.compute_ratio if quantity == "utilization_ratio" else 1
            if whole is None or factor is None:
                continue
            basis = Basis(rule="whole-partition", whole=whole, factor=factor)
            figures |= self._exclusive(quantity, partition.id, basis, figures)
            # A slice has no figures for each process, but its only user causes all of its load.
            user = self._measurements.sole_user(partition.id)
            if user and user[1] == partition.id and user not in figures:
                figures[user] = Figure(tidy(whole * factor), "exclusive", basis)
        if {*self._running, *self._measurements.users} <= figures.keys():
            return figures
        basis = Basis(rule="whole-device", whole=getattr(self._device, _DEVICE_FIELD[quantity]))
        figures |= self._exclusive(quantity, None, basis, figures)
        if quantity == "utilization_ratio" and basis.whole is not None:
            user = None if self._device.partitions else self._measurements.sole_user(None)
            if user and user not in figures:
                figures[user] = Figure(basis.whole, "exclusive", replace(basis, rule="sole-user"))
        rest = _less(basis, figures.values(), self._strangers(quantity, None) or 0)
        return figures | self._estimated(quantity, rest, figures)

    def _strangers(self, quantity: Quantity, partition: str | None) -> float | None:
        """What the driver gives to processes of the host, and to those that have ended."""
        amounts = []
        for process in self._device.processes or ():
            is_nobodys = process.tenant is None and (process.cgroup or process.exited)
            if is_nobodys and partition in (None, process.partition):
                # Work that ended a moment ago may well have been the holder's.
                is_in_doubt = process.exited and quantity == "utilization_ratio"
                amount = getattr(process, quantity)
                amounts.append(None if is_in_doubt and amount else amount)
        return sum_if_known(amounts)

    def _exclusive(
        self, quantity: Quantity, partition: str | None, basis: Basis, figures: Figures
    ) -> Figures:
        """The sole holder of a partition, or of the device, gets what all others leave."""

        def within(slots: Iterable[Slot]) -> list[Slot]:
            return [slot for slot in slots if partition in (None, slot[1])]

        holders = within(self._running)
        if len(holders) != 1 or holders[0][1] != partition or quantity in self._witnessed.proxied:
            return {}
        # Nobody can have used a part of nothing.
        holder, strangers = holders[0], self._strangers(quantity, partition) if basis.whole else 0
        if strangers is None:
            return {}
        basis = _less(basis, (figures[slot] for slot in within(figures)), strangers)
        unmeasured = {holder, *within(self._measurements.users)} - figures.keys()
        left = _left(basis)
        if left is None or unmeasured != {holder} or not self._running[holder].exclusive:
            return {}
        return {holder: Figure(left, "exclusive", basis)}

    def _estimated(self, quantity: Quantity, rest: Basis, figures: Figures) -> Figures:
        waiting = {s: h for s, h in self._running.items() if s not in figures and s[1] is None}
        if self._estimate is None or not waiting:
            return {}
        left = _left(rest)
        remainder = replace(self._device, **{_DEVICE_FIELD[quantity]: left})
        try:
            rows = list(self._estimate(remainder, tuple(waiting.values())))
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self.problems.append(f"its estimate failed: {describe(error)}")
            return {}

        estimated: Figures = {}
        for row in filter(None, (conform(row, Usage, self.problems) for row in rows)):
            value, slot = getattr(row, quantity), (row.tenant, None)
            if value is None or slot not in waiting:
                continue
            if getattr(row, METHOD_FIELD[quantity]) == "fallback":
                rule = "unread" if left is None else "nothing-allocated"
                estimated[slot] = Figure(value, "fallback", Basis(rule=rule))
            else:
                stated = getattr(row, BASIS_FIELD[quantity]) or Basis(rule="estimate")
                basis = replace(rest, rule=stated.rule, part=stated.part, total=stated.total)
                estimated[slot] = Figure(value, "proportional", basis)
        if sum(figure.value for figure in estimated.values()) > (left or 0) + _ROUNDING:
            self.problems.append(f"its estimate hands out more {quantity} than the device reports")
            return {}
        return estimated

    def _none(self, slot: Slot, quantity: Quantity) -> tuple[None, Method, Basis]:
        return None, "unknown", Basis(rule=self._why_none(slot, quantity))

    def _why_none(self, slot: Slot, quantity: Quantity) -> str:
        device, held, is_memory = self._device, self._holdings.get(slot), quantity == "memory_bytes"
        if held and not held.running:
            return "not-running"
        if not device.up:
            return "no-reader" if device.up is None else "device-down"
        if not is_memory and (rule := self._witnessed.not_idle.get(slot[0])):
            return rule
        part = next((p for p in device.partitions if p.id == slot[1] and not is_memory), None)
        has_no_figure = getattr(device, _DEVICE_FIELD[quantity]) is None and not slot[1]
        users = self._measurements.users
        # The first reason that applies is the one that is given.
        reasons = {
            "no-partition-figure": part and part.utilization_ratio is None,
            "shared-partition": part,
            "unexplained-load": self._witnessed.unexplained and not is_memory,
            f"no-process-{quantity.partition('_')[0]}": self._measurements.has_processes(slot),
            "no-device-figure": held and held.exclusive and has_no_figure,
            "not-estimated": self._estimate and slot in self._running and not slot[1],
            "no-process-list": device.processes is None,
            "unnamed-pod": any(tenant.kind == "unnamed-pod" for tenant, _ in users),
            "no-process-listed": not device.processes,
        }
        return next(filter(reasons.get, reasons), "process-not-placed")


def _less(basis: Basis, others: Iterable[Figure], strangers: float) -> Basis:
    return replace(basis, taken=sum(figure.value for figure in others) + strangers)


def _left(basis: Basis) -> float | None:
    if basis.whole is None:
        return None
    # Multiplying keeps the type: 0 bytes stay an integer, and a ratio stays a float.
    return max(tidy(basis.whole * basis.factor - basis.taken), basis.whole * 0)
