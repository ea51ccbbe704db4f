"""Sort npu-exporter's samples by chip, and reduce duplicates to the newest."""

import math
from collections import defaultdict
from collections.abc import Iterable

from gpucollect.upstream import Point
from gpucollect_ascend._names import NODE_INFO

# npu-exporter's marks for a failed read, besides negative numbers.
_INT32_MAX = 2147483647
_UINT32_MAX = 4294967295
_310P_MODELS = ("310P", "I2")


def taken_at(point: Point) -> float:
    """A sample without a timestamp was taken just now."""
    return math.inf if point.time is None else point.time


def plausible(value: float) -> float | None:
    return value if 0 <= value < _UINT32_MAX and value != _INT32_MAX else None


class Chip:
    """Every sample of one chip, newest first."""

    def __init__(self, name: str, points: list[Point], driver: str | None, oldest: float) -> None:
        self.name = name
        self.points = points
        self.driver_version = driver
        self._oldest = oldest
        self._by_family: dict[str, list[Point]] = defaultdict(list)
        for point in points:
            self._by_family[point.name].append(point)

    @property
    def host(self) -> str:
        return _host(self.points[0])

    @property
    def index(self) -> int | None:
        number = self.label("id")
        return int(number) if number.isdecimal() and len(number) < 10 else None

    @property
    def model(self) -> str:
        return self.label("model_name") or self.label("name")

    @property
    def may_be_310p(self) -> bool:
        """Old releases name no model."""
        return not self.model or self.model.startswith(_310P_MODELS)

    def label(self, name: str) -> str:
        return next((p.labels[name] for p in self.points if name in p.labels), "")

    def newest(self, family: str) -> Point | None:
        return next(iter(self._by_family.get(family, ())), None)

    def is_fresh(self, point: Point) -> bool:
        return taken_at(point) >= self._oldest

    def fresh(self, family: str) -> list[Point]:
        return [point for point in self._by_family.get(family, ()) if self.is_fresh(point)]

    def value(self, family: str) -> float | None:
        """The newest sample, unless it is stale or marks a failure. No older one stands in."""
        point = self.newest(family)
        return plausible(point.value) if point and self.is_fresh(point) else None


def group_by_chip(points: Iterable[Point], *, oldest: float, all_nodes: bool) -> list[Chip]:
    """Chips are told apart by `vdie_id`. A sample without one joins on its host and `id`."""
    ordered = sorted(points, key=taken_at, reverse=True)
    uuids: dict[tuple[str, str], str] = {}
    drivers: dict[str, str | None] = {}
    for point in ordered:
        if point.name == NODE_INFO:
            drivers.setdefault(_host(point), point.labels.get("driverVersion"))
        elif "vdie_id" in point.labels and "id" in point.labels:
            uuids.setdefault((_host(point), point.labels["id"]), point.labels["vdie_id"])

    grouped: dict[str, list[Point]] = defaultdict(list)
    for point in ordered:
        number = point.labels.get("id", "")
        name = point.labels.get("vdie_id") or uuids.get((_host(point), number))
        if not name and number and not all_nodes:  # Across nodes, a bare number names no chip.
            name = numbered(number)
        if name and point.name != NODE_INFO:
            grouped[name].append(point)
    chips = [Chip(name, own, drivers.get(_host(own[0])), oldest) for name, own in grouped.items()]
    return sorted(chips, key=lambda chip: (chip.index or 0, chip.name))


def numbered(number: object) -> str:
    """A chip's name by its number on the node, which is all that old releases know it by."""
    return f"ascend-{number}"


def _host(point: Point) -> str:
    return point.labels.get("instance", "")
