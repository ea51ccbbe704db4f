"""Decide each tenant's use of one device: measured, else exclusive, else estimated."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from gpucollect._ledger.holdings import Slot
from gpucollect._ledger.measure import Measurements
from gpucollect._ledger.report import Estimate
from gpucollect._ledger.validate import conform
from gpucollect._model.records import (
    METHOD_FIELD,
    Allocation,
    Device,
    Method,
    Quantity,
    Tenant,
    Usage,
)
from gpucollect._model.sums import tidy
from gpucollect._text import describe

Figures = dict[Slot, tuple[float, Method]]

_DEVICE_FIELD = {"memory_bytes": "memory_used_bytes", "utilization_ratio": "utilization_ratio"}
_ROUNDING = 1e-9
_UNKNOWN: tuple[None, Method] = (None, "unknown")


class Attribution:
    """One device's `usage` rows, and the `problems` that its estimate caused."""

    def __init__(
        self,
        device: Device,
        holdings: Mapping[Slot, Allocation],
        measured: Sequence[Usage],
        estimate: Estimate | None,
        ambiguous: Collection[Tenant] = (),
    ) -> None:
        """An `ambiguous` holder may be one of the measured tenants, so it gets no remainder."""
        self.problems: list[str] = []
        self._device = device
        self._estimate = estimate
        self._measurements = Measurements(device, measured, holdings)
        self._running = {
            s: h for s, h in holdings.items() if h.running and h.tenant not in ambiguous
        }

        memory, busy = self._decide("memory_bytes"), self._decide("utilization_ratio")
        slots = sorted({*holdings, *self._measurements.users}, key=lambda s: (s[0], s[1] or ""))
        self.usage = [self._row(slot, memory, busy) for slot in slots]

    def _row(self, slot: Slot, memory: Figures, busy: Figures) -> Usage:
        memory_bytes, memory_method = memory.get(slot, _UNKNOWN)
        utilization_ratio, utilization_method = busy.get(slot, _UNKNOWN)
        return Usage(
            device_id=self._device.id,
            vendor=self._device.vendor,
            node=self._device.node,
            tenant=slot[0],
            partition=slot[1],
            memory_bytes=None if memory_bytes is None else int(memory_bytes),
            utilization_ratio=utilization_ratio,
            memory_method=memory_method,
            utilization_method=utilization_method,
            **self._measurements.details(slot),
        )

    def _decide(self, quantity: Quantity) -> Figures:
        measured = self._measurements.figures(quantity)
        figures: Figures = {
            slot: (value, self._measurements.method(slot, quantity))
            for slot, value in measured.items()
        }
        for partition in self._device.partitions:
            whole = getattr(partition, _DEVICE_FIELD[quantity])
            if quantity == "utilization_ratio" and whole is not None:
                share = partition.compute_ratio
                whole = None if share is None else whole * share
            figures |= self._exclusive(partition.id, whole, figures)
            # A slice has no figures for each process, but its only user causes all of its load.
            user = self._measurements.sole_user(partition.id)
            if user and user[1] == partition.id and user not in figures and whole is not None:
                figures[user] = (tidy(whole), "exclusive")
        if self._running.keys() <= figures.keys():
            return figures
        whole = getattr(self._device, _DEVICE_FIELD[quantity])
        figures |= self._exclusive(None, whole, figures)
        return figures | self._estimated(quantity, _left(whole, figures.values()), figures)

    def _exclusive(self, partition: str | None, whole: float | None, figures: Figures) -> Figures:
        """The sole holder of a partition, or of the device, gets what measured guests leave."""

        def within(slots: Iterable[Slot]) -> list[Slot]:
            return [slot for slot in slots if partition in (None, slot[1])]

        holders = within(self._running)
        if len(holders) != 1 or holders[0][1] != partition:
            return {}
        holder = holders[0]
        unmeasured = {holder, *within(self._measurements.users)} - figures.keys()
        left = _left(whole, (figures[slot] for slot in within(figures)))
        if left is None or unmeasured != {holder} or not self._running[holder].exclusive:
            return {}
        return {holder: (left, "exclusive")}

    def _estimated(self, quantity: Quantity, left: float | None, figures: Figures) -> Figures:
        waiting = {s: h for s, h in self._running.items() if s not in figures and s[1] is None}
        if self._estimate is None or not waiting:
            return {}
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
            value = getattr(row, quantity)
            if value is not None and (row.tenant, None) in waiting:
                fell_back = getattr(row, METHOD_FIELD[quantity]) == "fallback"
                estimated[row.tenant, None] = (value, "fallback" if fell_back else "proportional")
        if sum(value for value, _ in estimated.values()) > (left or 0) + _ROUNDING:
            self.problems.append(f"its estimate hands out more {quantity} than the device reports")
            return {}
        return estimated


def _left(whole: float | None, taken: Iterable[tuple[float, Method]]) -> float | None:
    if whole is None:
        return None
    # Multiplying keeps the type: 0 bytes stay an integer, and a ratio stays a float.
    return max(tidy(whole - sum(value for value, _ in taken)), whole * 0)
