"""Divide a card's figures in proportion to allocated memory."""

import math
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import asdict, replace

from gpucollect._model.records import Allocation, Basis, Device, Usage

Key = TypeVar("Key")


class Share(Struct, frozen=True, kw_only=True):
    """One tenant's part of a card's figures."""

    memory_bytes: int | None
    utilization_ratio: float | None


def split_by_memory(
    allocated: Mapping[Key, float],
    *,
    memory_bytes: int | None = None,
    utilization_ratio: float | None = None,
) -> dict[Key, Share]:
    """Give each key its allocation's fraction of the card's memory use and utilization.

    The bytes add up to `memory_bytes` exactly. A figure of `None` gives shares of `None`, and
    allocations that sum to 0 give shares of 0. An impossible input is a `ValueError`.
    """
    for key, amount in allocated.items():
        _require_amount(f"the allocation of {key!r}", amount)
    _require_amount("memory_bytes", memory_bytes or 0)
    if not 0 <= (utilization_ratio or 0) <= 1:
        raise ValueError(f"utilization_ratio must be from 0 to 1, got {utilization_ratio}")

    weights = _whole_numbers(allocated.values())
    unknown = [None] * len(weights)
    memory = unknown if memory_bytes is None else _split_bytes(int(memory_bytes), weights)
    busy = unknown if utilization_ratio is None else _split_ratio(utilization_ratio, weights)
    return {
        key: Share(memory_bytes=memory[position], utilization_ratio=busy[position])
        for position, key in enumerate(allocated)
    }


def _require_amount(name: str, value: float | None) -> None:
    if value is None or not 0 <= value < math.inf:
        raise ValueError(f"{name} must be finite and not negative, got {value}")


def _whole_numbers(amounts: Iterable[float]) -> list[int]:
    """In the same proportions, so that 0.25 and 0.75 weigh as 1 and 3 do."""
    exact = [Fraction(str(amount)) for amount in amounts]
    scale = math.lcm(*(amount.denominator for amount in exact))
    return [int(amount * scale) for amount in exact]


def _split_bytes(amount: int, weights: list[int]) -> list[int]:
    """Round down, then hand the spare bytes to those who lost the most by it."""
    total = sum(weights)
    if not total:
        return [0] * len(weights)
    parts = [amount * weight // total for weight in weights]
    by_loss = sorted(range(len(weights)), key=lambda i: -(amount * weights[i] % total))
    for position in by_loss[: amount - sum(parts)]:
        parts[position] += 1
    return parts


def _split_ratio(ratio: float, weights: list[int]) -> list[float]:
    # Going through the decimal text makes a third of 0.6 read 0.2, not 0.19999999999999998.
    numerator, denominator = Decimal(repr(float(ratio))).as_integer_ratio()
    total = sum(weights) or 1
    return [numerator * weight / (denominator * total) for weight in weights]


def estimate_by_memory(device: Device, holders: Sequence[Allocation]) -> list[Usage]:
    """An `estimate` that splits a device by allocated memory. It gives nothing where it cannot.

    If no holder states its memory, their shares of compute stand in.
    """
    rule, field = "split-by-memory", "memory_bytes"
    if all(holder.memory_bytes is None and holder.compute_ratio for holder in holders):
        rule, field = "split-by-compute", "compute_ratio"
    weights = {holder.tenant: getattr(holder, field) for holder in holders}
    if None in weights.values() or not (total := sum(weights.values())):
        return []  # With one size unknown, every share would be a guess.
    rows, memory, busy = [], device.memory_used_bytes, device.utilization_ratio
    for key, share in split_by_memory(weights, memory_bytes=memory, utilization_ratio=busy).items():
        basis = Basis(rule=rule, part=weights[key], total=total)
        row = Usage(device_id=device.id, tenant=key, **asdict(share))
        rows.append(replace(row, memory_basis=basis, utilization_basis=basis))
    return rows
