"""Sort npu-exporter's samples by chip, and reduce duplicates to the newest."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from gpucollect.upstream import Point
from gpucollect_ascend._names import NODE_INFO

# npu-exporter's marks for a failed read, besides negative numbers.
_INT32_MAX = 2147483647
_UINT32_MAX = 4294967295
_310P_MODELS = ("310P", "I2")
# Labels that relabelling commonly adds to say where a target runs.
_PLACE_LABEL = re.compile(r"node|host|cluster", re.IGNORECASE)
# Samples of one group share a timestamp. One that lags its group is left over in Prometheus.
_SAME_REFRESH_SECONDS = 2.0

Host = tuple[tuple[str, str], ...]


class Clock(NamedTuple):
    now: float
    max_age: float


def taken_at(point: Point) -> float:
    """A sample without a timestamp was taken just now."""
    return math.inf if point.time is None else point.time


def lags(point: Point, leader: Point | None) -> bool:
    """Prometheus keeps a timestamped series for minutes after it ends, while its group goes on."""
    if leader is None or leader.time is None or point.time is None:
        return False
    return point.time < leader.time - _SAME_REFRESH_SECONDS


def plausible(value: float) -> float | None:
    return value if 0 <= value < _UINT32_MAX and value != _INT32_MAX else None


class Chip:
    """Every sample of one chip, newest first."""

    def __init__(
        self, name: str, points: list[Point], clock: Clock, host: Host, driver: str | None
    ) -> None:
        self.name = name
        self.points = points
        self.clock = clock
        self.host = host
        self.driver_version = driver
        self._by_family: dict[str, list[Point]] = defaultdict(list)
        for point in points:
            self._by_family[point.name].append(point)

    @property
    def is_in_two_places(self) -> bool:
        """Two scrape jobs may see one chip, but they agree on its node, number and address."""
        seen: dict[str, str] = {}
        return any(
            seen.setdefault(label, value) != value
            for point in filter(self.is_fresh, self.points)
            for label, value in point.labels.items()
            if label in ("id", "pcie_bus_info") or _PLACE_LABEL.search(label)
        )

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
        """With a clock far ahead of ours, a frozen sample would pass for fresh, so that fails."""
        return point.time is None or abs(self.clock.now - point.time) <= self.clock.max_age

    def fresh(self, family: str) -> list[Point]:
        return [point for point in self._by_family.get(family, ()) if self.is_fresh(point)]

    def value(self, family: str) -> float | None:
        """The newest sample, unless it is stale or marks a failure. No older one stands in."""
        point = self.newest(family)
        return plausible(point.value) if point and self.is_fresh(point) else None


def group_by_chip(points: Iterable[Point], clock: Clock, *, all_nodes: bool) -> list[Chip]:
    """Chips are told apart by `vdie_id`. A sample without one joins on its host and `id`."""

    def host(point: Point) -> Host:
        pairs = sorted(point.labels.items()) if all_nodes else ()
        return tuple(p for p in pairs if p[0] == "instance" or _PLACE_LABEL.search(p[0]))

    ordered = sorted(points, key=taken_at, reverse=True)
    uuids: dict[tuple[Host, str], str] = {}
    drivers: dict[Host, str | None] = {}
    for point in ordered:
        if point.name == NODE_INFO:
            drivers.setdefault(host(point), point.labels.get("driverVersion"))
        elif "vdie_id" in point.labels and "id" in point.labels:
            uuids.setdefault((host(point), point.labels["id"]), point.labels["vdie_id"])

    grouped: dict[str, list[Point]] = defaultdict(list)
    for point in ordered:
        number = point.labels.get("id", "")
        name = point.labels.get("vdie_id") or uuids.get((host(point), number))
        if not name and number and not all_nodes:  # Across nodes, a bare number names no chip.
            name = numbered(number)
        if name and point.name != NODE_INFO:
            grouped[name].append(point)
    # Of the hosts that two scrape jobs make of one node, all its chips must pick the same.
    chips = [
        Chip(name, own, clock, min(map(host, own)), drivers.get(host(own[0])))
        for name, own in grouped.items()
    ]
    return sorted(chips, key=lambda chip: (chip.index or 0, chip.name))


def numbered(number: object) -> str:
    """A chip's name by its number on the node, which is all that old releases know it by."""
    return f"ascend-{number}"
