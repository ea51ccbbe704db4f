"""The figures that these exporters give for a card, and for a container on it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from gpucollect import Allocation, Device, Occupancy, Snapshot, Tenancy, Tenant

_NVIDIA = "gpucollect_nvidia_"


class Container(NamedTuple):
    """One tenant on one card, with all of its partitions there and any jobs that run in it."""

    device: Device
    tenant: Tenant
    parts: list[Tenancy]
    position: int
    """Which of the tenant's cards this is."""

    @property
    def held(self) -> list[Allocation]:
        return [part.allocation for part in self.parts if part.allocation]

    @property
    def allocated_bytes(self) -> float | None:
        return total(one.memory_bytes for one in self.held)

    @property
    def limit_bytes(self) -> float | None:
        """The jobs in a container share its limit."""
        first = self.parts[0].tenant
        return total(part.usage.memory_limit_bytes for part in self.parts if part.tenant == first)

    def used(self, field: str) -> float | None:
        """A container whose processes are all its jobs' has no figure beside theirs."""
        has_jobs = any(part.tenant != self.tenant for part in self.parts)
        return total(
            value
            for part in self.parts
            if (value := getattr(part.usage, field)) is not None
            or not (has_jobs and part.tenant == self.tenant and not part.processes)
        )


class CardFigures:
    def __init__(self, occupancy: Occupancy, containers: list[Container]) -> None:
        self.device, self.containers = occupancy.device, containers
        self.limit_bytes = schedulable_bytes(self.device) or occupancy.memory_total_bytes
        self.used_bytes = occupancy.memory_used_bytes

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
        is_heard = self._own and (f"{_NVIDIA}xid_unwatched",) not in self._own
        return 0 if self.device.vendor == "nvidia" and self.device.up and is_heard else None

    @cached_property
    def _own(self) -> dict[tuple[object, ...], float]:
        return {(s.name, *sorted(s.labels.items())): s.value for s in self.device.samples}


def cards_of(snapshot: Snapshot) -> Iterator[CardFigures]:
    cards_seen: Counter[tuple[str | None, Tenant]] = Counter()
    for occupancy in sorted(snapshot.by_device(), key=lambda one: _order(one.device)):
        device, containers = occupancy.device, dict[Tenant, Container]()
        # These schemas have no label for a user of the host, nor for a job inside a pod.
        tenancies = (part for part in occupancy.tenancies if part.tenant.kind != "user")
        for part in sorted(tenancies, key=lambda part: part.allocation is None):  # Holders first.
            tenant = replace(part.tenant, hpc_job="") if part.tenant.pod else part.tenant
            if tenant not in containers:
                containers[tenant] = Container(device, tenant, [], cards_seen[device.node, tenant])
                cards_seen[device.node, tenant] += 1
            containers[tenant].parts.append(part)
        yield CardFigures(occupancy, list(containers.values()))


def schedulable_bytes(device: Device) -> int | None:
    """A closed card has nothing allocatable, but HAMi's own series go on giving its size."""
    registered = device.registration.memory_bytes if device.registration else None
    return device.memory_allocatable_bytes or registered


def _order(device: Device) -> tuple[str, str, int, str]:
    return device.node or "", device.vendor, device.index or 0, device.id


def total(values: Iterable[float | None]) -> float | None:
    """`None` if there are none, or any is unknown."""
    found = list(values)
    return sum(filter(None, found)) if found and None not in found else None


def cores(held: Allocation) -> float | None:
    """As HAMi recorded them, or for another scheduler's allocation, in percent."""
    if held.cores is not None or held.compute_ratio is None:
        return held.cores
    return round(100 * held.compute_ratio)
