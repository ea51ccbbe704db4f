"""A snapshot regrouped as these exporters see it: by card, then by container or pod."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gpucollect import Allocation, Device, Snapshot, Tenant, Usage

_NVIDIA = "gpucollect_nvidia_"


@dataclass
class Container:
    """One tenant on one card, in however many partitions of it."""

    device: Device
    tenant: Tenant
    position: int
    """Among the tenant's cards."""
    pod_uid: str
    held: list[Allocation] = field(default_factory=list)
    used: list[Usage] = field(default_factory=list)

    @property
    def allocated_bytes(self) -> float | None:
        return total(one.memory_bytes for one in self.held)

    @property
    def used_bytes(self) -> float | None:
        return total(row.memory_bytes for row in self.used)

    @property
    def utilization_ratio(self) -> float | None:
        return total(row.utilization_ratio for row in self.used)


@dataclass
class Card:
    device: Device
    containers: list[Container] = field(default_factory=list)

    @property
    def limit_bytes(self) -> int | None:
        size = total(part.memory_total_bytes for part in self.device.partitions)
        return (
            self.device.memory_allocatable_bytes
            or self.device.memory_total_bytes
            or (int(size) if size else None)
        )

    @property
    def used_bytes(self) -> float | None:
        """With MIG on, an unprivileged reader gets the instances' memory but not the card's."""
        own = self.device.memory_used_bytes
        return (
            total(part.memory_used_bytes for part in self.device.partitions) if own is None else own
        )

    @property
    def all_cores(self) -> int:
        """In the vendor's unit for a card that HAMi has registered, else in percent."""
        return self.device.registration.cores if self.device.registration else 100

    @property
    def type(self) -> str:
        registration = self.device.registration
        return (registration and registration.type) or self.device.model or ""

    @property
    def device_file(self) -> str:
        """A node agent's series do not carry the minor number, so there the index stands in."""
        own = (alias for alias in self.device.aliases if alias.startswith("nvidia"))
        return next(own, "" if self.device.index is None else f"nvidia{self.device.index}")

    @cached_property
    def pods(self) -> list[list[Allocation]]:
        grouped: dict[tuple[str, str], list[Allocation]] = defaultdict(list)
        for container in self.containers:
            grouped[container.tenant.namespace, container.tenant.pod] += container.held
        return list(filter(None, grouped.values()))

    def nvidia(self, ending: str, **labels: str) -> float | None:
        """One of the NVIDIA plugin's own figures."""
        return self._own.get((_NVIDIA + ending, *sorted(labels.items())))

    @cached_property
    def last_xid(self) -> int | None:
        """0 if the driver was read and has reported none."""
        seen = [
            (sample.value, sample.labels.get("xid", ""))
            for sample in self.device.samples
            if sample.name == f"{_NVIDIA}xid_last_seen_timestamp_seconds"
        ]
        if seen and (code := max(seen)[1]).isdecimal():
            return int(code)
        return 0 if self.device.vendor == "nvidia" and self.device.up and self._own else None

    @cached_property
    def _own(self) -> dict[tuple[object, ...], float]:
        return {(s.name, *sorted(s.labels.items())): s.value for s in self.device.samples}


def cards_of(snapshot: Snapshot) -> Iterator[Card]:
    rows: dict[tuple[str | None, str | None], list[Allocation | Usage]] = defaultdict(list)
    for row in snapshot.allocations + snapshot.usage:
        rows[row.node, row.device_id].append(row)
    uids = {(p.node, p.namespace, p.name): p.uids[0] for p in snapshot.pods if p.uids}
    positions: Counter[tuple[str | None, Tenant]] = Counter()
    for device in sorted(snapshot.devices, key=lambda d: (d.node, d.vendor, d.index or 0, d.id)):
        card, own = Card(device), {}
        for row in rows[device.node, device.id]:
            if (tenant := row.tenant) not in own:
                uid = uids.get((device.node, tenant.namespace, tenant.pod), "")
                own[tenant] = Container(device, tenant, positions[device.node, tenant], uid)
                positions[device.node, tenant] += 1
            if isinstance(row, Allocation):
                own[tenant].held.append(row)
            else:
                own[tenant].used.append(row)
        card.containers += own.values()
        yield card


def total(values: Iterable[float | None]) -> float | None:
    """`None` if there are none, or any is unknown."""
    found = list(values)
    return sum(filter(None, found)) if found and None not in found else None


def peak(pod: Sequence[Allocation], amount: Callable[[Allocation], float | None]) -> float | None:
    """Init containers run one by one before the others, so a pod holds its largest stage."""
    stages = defaultdict(list)
    for held in pod:
        stages[held.tenant if held.init else None].append(amount(held))
    totals = [total(stage) for stage in stages.values()]
    return None if None in totals else max(one or 0 for one in totals)


def cores(held: Allocation) -> float | None:
    """As HAMi recorded them, or for another scheduler's allocation, in percent."""
    if held.cores is not None or held.compute_ratio is None:
        return held.cores
    return round(100 * held.compute_ratio)
