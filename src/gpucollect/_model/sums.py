"""How figures add up, where some may be unknown and a pod's containers do not all run at once."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import TypeVar, cast, get_args

from gpucollect._model.records import (
    LARGEST_INTEGER,
    METHOD_FIELD,
    Allocation,
    Method,
    Quantity,
    Usage,
)

Number = TypeVar("Number", int, float)
Amount = int | Fraction
"""An exact Kubernetes quantity."""
Summand = TypeVar("Summand", bound=float | Fraction)

# A watch that expires is made anew in less time than this.
_FRESH_SECONDS = 60


def sum_if_known(values: Iterable[Number | None]) -> Number | None:
    """The sum, or `None` if any part is unknown or no record could hold it."""
    total: Number = 0
    for value in values:
        if value is None:
            return None
        total += value
    return total if total <= LARGEST_INTEGER else None


def total_use(rows: Sequence[Usage], quantity: Quantity) -> tuple[float | None, Method]:
    """The sum, with the least firm of its parts' methods."""
    total = sum_if_known(getattr(row, quantity) for row in rows)
    if total is None or not rows:
        return None, "unknown"
    return tidy(total), least_firm(getattr(row, METHOD_FIELD[quantity]) for row in rows)


def least_firm(methods: Iterable[Method]) -> Method:
    return max(methods, key=get_args(Method).index)


def both_methods(utilization: Method, memory: Method) -> str:
    return utilization if utilization == memory else f"{utilization}/{memory}"


def is_out_of_date(age_seconds: float | None, error: str | None) -> bool:
    return (age_seconds or 0) > (0 if error else _FRESH_SECONDS)


def is_idle(utilization: float | None, method: Method) -> bool:
    """A `fallback` zero stands for a card that could not be read."""
    return utilization == 0 and method != "fallback"


def idle_together(durations: Iterable[float | None]) -> float | None:
    """How long all have been idle at once. `None` if that is not known of each."""
    seconds = list(durations)
    return None if None in seconds else min(cast(list[float], seconds), default=None)


def tidy(ratio: float) -> float:
    """Drop the noise that float arithmetic leaves, as in 0.1 + 0.2."""
    return round(ratio, 12)


def pod_peak(amounts: Mapping[str, Summand], inits: Mapping[str, Collection[str]]) -> Summand:
    """The most that a pod needs at one time, as the scheduler counts it.

    `amounts` are by container. `inits` names each init container and the sidecars that start before
    it. The init containers run one by one, each beside those sidecars, and then all the others run.
    """
    stages = [{init, *sidecars} for init, sidecars in inits.items()]
    stages.append(amounts.keys() - inits.keys())
    return cast(Summand, max(sum(amounts.get(name, 0) for name in stage) for stage in stages))


def held_at_once(
    allocations: Iterable[Allocation], amount: Callable[[Allocation], float | None]
) -> float | None:
    """The total `amount` of these allocations, with each pod counted at its peak.

    A pod's init containers end before the others start, so a plain sum would be too much. The
    total is `None` if any amount is.
    """
    allocations = list(allocations)
    total = sum_if_known(map(amount, allocations))
    if total is None or not any(held.init for held in allocations):
        return total
    amounts: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(int))
    inits: dict[str, dict[str, tuple[str, ...]]] = defaultdict(dict)
    for held in allocations:
        pod = f"{held.tenant.namespace}/{held.tenant.pod}"
        amounts[pod][held.tenant.container] += amount(held) or 0
        if held.init:
            inits[pod][held.tenant.container] = held.sidecars
    return sum(pod_peak(amounts[pod], inits[pod]) for pod in amounts)


def unseen_nodes(node_count: int | None, seen: Iterable[str | None]) -> int:
    """How many of a job's nodes are not among these. It may be at work on those."""
    return max((node_count or 0) - len(set(filter(None, seen))), 0)
