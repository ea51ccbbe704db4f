"""What a mapping says: which series hold each figure, and in which unit."""

from collections.abc import Iterable
from collections.abc import Mapping as Table
from fractions import Fraction
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from gpucollect.upstream import Point

FORMAT_VERSION = 1

Range = tuple[float, float]


class Quantity(NamedTuple):
    field: str
    """Of the `Device`, the `Partition` or the `Usage`."""
    units: Table[str, Fraction]
    possible: Range


def _units(**factors: int | str) -> dict[str, Fraction]:
    return {name: Fraction(factor) for name, factor in factors.items()}


_BYTES = _units(bytes=1, KiB=2**10, MiB=2**20, GiB=2**30, kB=10**3, MB=10**6, GB=10**9)
_SHARED = {
    "utilization": Quantity("utilization_ratio", _units(percent="0.01", ratio=1), (0, 1)),
    "memory-used": Quantity("memory_used_bytes", _BYTES, (0, 2**46)),
    "memory-total": Quantity("memory_total_bytes", _BYTES, (1, 2**46)),
}
OF_CARDS = _SHARED | {
    "temperature": Quantity("temperature_celsius", _units(C=1, mC="1e-3"), (-100, 250)),
    "power": Quantity("power_watts", _units(W=1, mW="1e-3", uW="1e-6"), (0, 20_000)),
    "energy": Quantity("energy_joules", _units(J=1, mJ="1e-3", uJ="1e-6", Wh=3600), (0, 1e15)),
    "healthy": Quantity("healthy", _units(boolean=1), (0, 1)),
    "other-utilization": _SHARED["utilization"]._replace(field="has_other_work"),
}
OF_PARTITIONS = {f"partition-{key}": quantity for key, quantity in _SHARED.items()}
OF_TENANTS = {
    "tenant-utilization": _SHARED["utilization"],
    "tenant-memory-used": _SHARED["memory-used"]._replace(field="memory_bytes"),
}
QUANTITIES = OF_CARDS | OF_PARTITIONS | OF_TENANTS

_MetricName = Annotated[str, Meta(pattern=r"^[a-zA-Z_:][a-zA-Z0-9_:]*\Z")]
_Prefix = Annotated[str, Meta(pattern=r"^([a-zA-Z_:][a-zA-Z0-9_:]*)?\Z")]
_Resource = Annotated[str, Meta(pattern=r"^[a-z0-9.-]+/[a-zA-Z0-9*._-]+\Z")]
_Label = Annotated[str, Meta(pattern=r"^[a-zA-Z_][a-zA-Z0-9_]*\Z")]
_Template = Annotated[
    str, Meta(pattern=r"^([a-zA-Z_][a-zA-Z0-9_]*|[^{}]*(\{[a-zA-Z_][a-zA-Z0-9_]*\}[^{}]*)+)\Z")
]


class _Table(Struct, frozen=True, kw_only=True, rename="kebab"):
    pass


class Rule(_Table, frozen=True, kw_only=True):
    """One way to get a figure."""

    metric: Annotated[tuple[_MetricName, ...], Meta(min_length=1)]
    unit: str
    scale: Annotated[float, Meta(gt=0, lt=1e18)] = 1
    where: dict[_Label, str | tuple[str, ...]] = {}
    plus: tuple[_MetricName, ...] = ()
    plus_if_present: tuple[_MetricName, ...] = ()
    minus: tuple[_MetricName, ...] = ()
    divide_by: _MetricName | None = None
    parts: tuple[_Label, ...] = ()
    merge: Literal["sum", "mean", "max", "min"] | None = None
    no_reading: tuple[float | Range, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        divisors = (self.divide_by,) if self.divide_by else ()
        return (*self.metric, *self.plus, *self.plus_if_present, *self.minus, *divisors)


class ConditionRule(_Table, frozen=True, kw_only=True):
    """One way to tell that something ails a card."""

    code: Annotated[str, Meta(pattern=r"^([a-zA-Z0-9_-]|\{value\})+\Z")]
    metric: Annotated[tuple[_MetricName, ...], Meta(min_length=1)]
    kind: Literal["state", "count", "event"] = "state"
    severity: Literal["info", "warning", "critical"] = "warning"
    message: str = ""
    fix: str = ""
    where: dict[_Label, str | tuple[str, ...]] = {}
    values: tuple[float | Range, ...] = ()
    bits: Annotated[int, Meta(ge=0)] = 0
    no_reading: tuple[float | Range, ...] = ()


class Labels(_Table, frozen=True, kw_only=True):
    """The first template whose labels are all there gives the value. Every alias counts."""

    id: Annotated[tuple[_Template, ...], Meta(min_length=1)]
    aliases: tuple[_Template, ...] = ()
    host: tuple[_Label, ...] = ()
    model: tuple[_Template, ...] = ()
    index: tuple[_Template, ...] = ()
    driver_version: tuple[_Template, ...] = ()
    pci_bus_id: tuple[_Template, ...] = ()
    partition: tuple[_Template, ...] = ()
    partition_profile: tuple[_Template, ...] = ()
    namespace: tuple[_Template, ...] = ("namespace", "pod_namespace")
    pod: tuple[_Template, ...] = ("pod", "pod_name")
    container: tuple[_Template, ...] = ("container", "container_name")


class Mapping(_Table, frozen=True, kw_only=True):
    version: int = FORMAT_VERSION
    vendor: Annotated[str, Meta(min_length=1)]
    prefixes: Annotated[tuple[_Prefix, ...], Meta(min_length=1)] = ("",)
    estimate: bool = False
    resources: tuple[_Resource, ...] = ()
    no_reading: tuple[float | Range, ...] = ()
    renamed: dict[str, dict[_MetricName, _MetricName]] = {}
    """For each unit, the new name of each metric that a newer exporter serves in that unit."""
    labels: Labels
    rules: dict[str, tuple[Rule, ...]] = {}
    """By the key in `QUANTITIES`, in the order in which they are tried."""
    conditions: tuple[ConditionRule, ...] = ()

    @property
    def families(self) -> set[str]:
        names = {name for rules in self.rules.values() for rule in rules for name in rule.names}
        names.update(*(rule.metric for rule in self.conditions))
        return {prefix + name for prefix in self.prefixes for name in names}


def meets(point: Point, where: Table[str, str | tuple[str, ...]]) -> bool:
    return all(
        point.label(key) in ((wanted,) if isinstance(wanted, str) else wanted)
        for key, wanted in where.items()
    )


def is_among(value: float, marks: Iterable[float | Range]) -> bool:
    return any(m[0] <= value <= m[1] if isinstance(m, tuple) else value == m for m in marks)
