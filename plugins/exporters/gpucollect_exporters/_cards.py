"""From one scrape to a `Reading`: find this node's cards, and the samples that are current."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from gpucollect import Device, Partition, Problem, Reading, Tenant, Usage
from gpucollect.upstream import Point, Scrape, Settings, as_exported
from gpucollect_exporters._conditions import CardConditions
from gpucollect_exporters._figures import Figures
from gpucollect_exporters._labels import filled, first, is_pci_address
from gpucollect_exporters._mapping import OF_CARDS, OF_PARTITIONS, OF_TENANTS, QUANTITIES, Mapping
from gpucollect_exporters._tenants import labelled_with, measured_use

_PLACE_LABEL = re.compile(r"node|host|cluster", re.IGNORECASE)
_CLUSTER_LABEL = re.compile(r"cluster", re.IGNORECASE)
_SAME_SCRAPE_SECONDS = 2.0
_MAIN_FIGURES = ("utilization", "memory-used", "partition-utilization")
_STALE = Problem(
    code="stale-samples",
    fix="check that the exporter still refreshes its samples and that the clocks agree; if it is "
    "only slow, raise the source's max-age",
)


class ScrapeReader:
    """Reads one scrape. A user's mapping `expects_all` its figures, in case of a typing mistake."""

    def __init__(
        self,
        source: str,
        mapping: Mapping,
        settings: Settings,
        scrape: Scrape,
        expects_all: bool,
        earlier: dict[tuple[str | None, str], CardConditions] | None = None,
    ) -> None:
        """`earlier` carries each card's events from one scrape to the next."""
        self._conditions = {} if earlier is None else earlier
        self.source, self.mapping, self.settings = source, mapping, settings
        self._scrape, self.expects_all = scrape, expects_all
        self._damaged = {one.subject for one in scrape.problems if one.code == "skipped-line"}

    def reading(self, now: float) -> Reading:
        scrape = self._scrape
        if not self.settings.whole_cluster:
            own = self.settings.of_this_node(scrape, self.mapping.labels.host)
            node = None if own is None else self.settings.node_name or ""
            return self._reading(own or scrape.points, node, list(scrape.warnings), now)

        def read(part: Scrape, node: str | None) -> Reading:
            return self._reading(part.points, node, [], now)

        return self.settings.across_nodes(scrape, read, self.mapping.labels.host)

    def _reading(
        self, points: Sequence[Point], node: str | None, warnings: list[str], now: float
    ) -> Reading:
        """A `node` of `None` means that the samples may be of any node."""
        unplaced = node is None
        cards = _grouped(points, self.mapping.labels.id)
        if unplaced and any(map(is_pci_address, cards)):
            advice = f"set --{self.source}.node-label"
            return Reading(error=f"its IDs are PCI addresses, which every node has; {advice}")
        read = [self._card(*card, now, node, warnings) for card in cards.items()]
        devices = [device for device, _ in read]
        warnings += self._never_found([device for device in devices if device.up], warnings)
        error = self._problem(points, devices)
        return Reading(
            devices=tuple(devices),
            usage=tuple(row for _, rows in read for row in rows),
            unplaced=unplaced,
            error=error,
            cause=devices[0].cause if error and devices else None,
            warnings=tuple(dict.fromkeys(warnings)),
        )

    def _card(
        self, name: str, points: list[Point], now: float, node: str | None, warnings: list[str]
    ) -> tuple[Device, list[Usage]]:
        device = self._identity(name, points, node)
        max_age = self.settings.max_age.total_seconds()
        fresh = [p for p in points if p.time is None or abs(now - p.time) <= max_age]
        if not fresh:
            limit = f"--{self.source}.max-age, {max_age:g} s"
            error = f"its samples are stale by more than {limit}"
            return replace(device, up=False, error=error, cause=_STALE), []
        if self.settings.prometheus_url:
            if place := _disputed_label(fresh, _PLACE_LABEL if node is None else _CLUSTER_LABEL):
                advice = f"set --{self.source}.node-label or --{self.source}.selector"
                error = f"series with different {place} labels have this ID; {advice}"
                return Device(id=name, vendor=device.vendor, up=False, error=error), []
            fresh = _without_ended_series(fresh)

        fresh = as_exported(fresh)
        figures = Figures(self.mapping, fresh, OF_CARDS, self._damaged)
        slices = _grouped(fresh, self.mapping.labels.partition)
        partitions = tuple(self._partition(*one, warnings) for one in slices.items())
        known = self._conditions.setdefault((node, name), CardConditions(self.mapping))
        conditions = known.update(fresh)
        device = replace(device, **figures.values, partitions=partitions, conditions=conditions)
        if not (figures.values.keys() - {"has_other_work"} or device.partitions):
            causes = "; ".join(figures.problems) or "none of its samples holds a reading"
            return replace(device, up=False, error=causes), []
        warnings += figures.problems
        usage: list[Usage] = []
        for partition, own in slices.items() or [(None, fresh)]:
            row = Usage(device_id=name, vendor=device.vendor, partition=partition, tenant=Tenant())
            usage += measured_use(self.mapping, own, row)
        named = () if slices else labelled_with(self.mapping, fresh)
        return replace(device, labelled_with=named), usage

    def _identity(self, name: str, points: Sequence[Point], node: str | None) -> Device:
        oldest_first = sorted(points, key=lambda point: point.time or 0)
        newest = {key: value for point in oldest_first for key, value in point.labels.items()}
        labels = replace(points[0], labels=newest | {"node_name": node or ""})
        templates = self.mapping.labels
        index = first(templates.index, labels) or ""
        return Device(
            id=name,
            vendor=self.mapping.vendor,
            aliases=tuple(a for a in dict.fromkeys(filled(templates.aliases, labels)) if a != name),
            model=first(templates.model, labels),
            index=int(index) if index.isdecimal() and len(index) < 10 else None,
            driver_version=first(templates.driver_version, labels),
            pci_bus_id=first(templates.pci_bus_id, labels),
        )

    def _partition(self, name: str, points: Sequence[Point], warnings: list[str]) -> Partition:
        figures = Figures(self.mapping, points, OF_PARTITIONS, self._damaged)
        warnings += figures.problems
        profile = first(self.mapping.labels.partition_profile, points[0])
        named = labelled_with(self.mapping, points)
        return Partition(id=name, profile=profile, labelled_with=named, **figures.values)

    def _never_found(self, devices: Sequence[Device], warnings: Sequence[str]) -> list[str]:
        """A warning for each expected figure that nothing has, unless one gives the cause."""
        explained = {warning.partition(":")[0] for warning in warnings}
        advice = ", `where` and the ID's labels" if self.expects_all else " on the exporter"
        found = []
        for key, rules in self.mapping.rules.items():
            is_expected = key in _MAIN_FIGURES or (self.expects_all and key not in OF_TENANTS)
            if rules and is_expected and key not in explained and _is_lacking(key, devices):
                kind = "partition" if key in OF_PARTITIONS else "card"
                own = dict.fromkeys(name for rule in rules for name in rule.names)
                names = ", ".join(prefix + name for prefix in self.mapping.prefixes for name in own)
                found.append(f"{key}: no {kind} has a value; check {names}{advice}")
        return found

    def _problem(self, points: Sequence[Point], devices: Sequence[Device]) -> str | None:
        if not points:
            rule = next(rule for rules in self.mapping.rules.values() for rule in rules)
            example = self.mapping.prefixes[0] + rule.metric[0]
            return f"no samples such as {example}; check that the exporter runs and finds its cards"
        if not devices:
            return f"no sample has the labels for an ID: {' or '.join(self.mapping.labels.id)}"
        if not any(device.up for device in devices):
            return f"no card can be read: {devices[0].error}"
        return None


def _is_lacking(key: str, devices: Sequence[Device]) -> bool:
    """Whether some should have this figure and none has. A cut-up card has no utilization."""
    subjects: Sequence[Device | Partition] = devices
    if key in OF_PARTITIONS:
        subjects = [partition for device in devices for partition in device.partitions]
    elif key == "utilization":
        subjects = [device for device in devices if not device.partitions]
    return {getattr(one, QUANTITIES[key].field) for one in subjects} == {None}


def _grouped(points: Iterable[Point], templates: Sequence[str]) -> dict[str, list[Point]]:
    groups: dict[str, list[Point]] = defaultdict(list)
    for point in points:
        if name := first(templates, point):
            groups[name].append(point)
    # A scheduler that only numbers a card's partitions has 9 before 10.
    return dict(sorted(groups.items(), key=lambda group: (len(group[0]), group[0])))


def _disputed_label(points: Iterable[Point], pattern: re.Pattern[str]) -> str | None:
    seen: dict[str, str] = {}
    pairs = (pair for point in points for pair in point.labels.items())
    return next((k for k, v in pairs if pattern.search(k) and seen.setdefault(k, v) != v), None)


def _without_ended_series(points: Sequence[Point]) -> list[Point]:
    """A range query also finds series that have ended, such as a removed partition's."""

    def groups(point: Point) -> tuple[tuple[str | None, ...], ...]:
        return ("name", point.name), ("job", point.labels.get("job"))

    newest: dict[tuple[str | None, ...], float] = defaultdict(float)
    for point in points:
        for group in groups(point):
            newest[group] = max(newest[group], point.time or 0)
    return [
        point
        for point in points
        if all((point.time or 0) >= newest[group] - _SAME_SCRAPE_SECONDS for group in groups(point))
    ]
