"""The ledger at one moment, and its stored form."""

import json
from collections import defaultdict
from typing import Literal, Self

import msgspec
from msgspec import Struct

from gpucollect._model.account import Account
from gpucollect._model.groups import Occupancy, Tenancy, group_by_device
from gpucollect._model.problems import Problem
from gpucollect._model.records import Allocation, Device, Job, Metric, Pod, Tenant, Usage

_SNAPSHOT_VERSION = 1


class SourceStatus(Struct, frozen=True, kw_only=True):
    """How one source fared in one collection."""

    name: str
    state: Literal["up", "down", "inactive"]
    error: str | None = None
    """Why it is down or inactive."""
    duration_seconds: float = 0.0
    warnings: tuple[str, ...] = ()
    rejected_values: int = 0
    unreadable_allocations: int | None = None
    age_seconds: float | None = None
    restarts: int | None = None
    """How often its worker has been replaced, if it has one."""

    @property
    def up(self) -> bool:
        return self.state == "up"


class OutputStatus(Struct, frozen=True, kw_only=True):
    """How one output fared with the latest snapshot that it was given."""

    name: str
    error: str | None = None

    @property
    def up(self) -> bool:
        return self.error is None


class Snapshot(Struct, frozen=True, kw_only=True):
    """The ledger at one moment. `usage` has a row for everyone who holds or uses a device."""

    version: Literal[1] = 1
    node: str
    mode: Literal["node", "cluster"] = "node"
    """A cluster's snapshot holds every node's records, and its own `node` is `unknown`."""
    time: float
    """Seconds since the Unix epoch."""
    devices: tuple[Device, ...] = ()
    allocations: tuple[Allocation, ...] = ()
    usage: tuple[Usage, ...] = ()
    pods: tuple[Pod, ...] = ()
    """The known pods among the tenants."""
    jobs: tuple[Job, ...] = ()
    """The batch jobs among the tenants."""
    sources: tuple[SourceStatus, ...] = ()
    metrics: tuple[Metric, ...] = ()
    """The declarations behind the devices' `samples`."""
    problems: tuple[Problem, ...] = ()
    """Everything that is wrong, which is what the log and `gpucollect explain` print."""
    account: Account | None = None
    """The counters, from a `Collector` or from `accumulate`. Equality leaves them out."""
    outputs: tuple[OutputStatus, ...] = ()
    """Those that `gpucollect serve` sends snapshots to."""
    unread_nodes: tuple[str, ...] = ()
    """Nodes that are known to have devices, of which no source gives any. Totals lack them."""

    def __eq__(self, other: object) -> bool:
        """Two looks at a node that has not changed are equal, though the counters have risen."""
        if type(other) is not type(self):
            return NotImplemented
        names = (name for name in self.__struct_fields__ if name != "account")
        return all(getattr(self, name) == getattr(other, name) for name in names)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((self.node, self.time))

    def by_device(self) -> list[Occupancy]:
        """Each device with its tenants."""
        return group_by_device(self.devices, self.allocations, self.usage, self.pods, self.jobs)

    def by_tenant(self) -> dict[tuple[str | None, Tenant], list[Tenancy]]:
        """What each tenant holds or uses. The key is its node and itself."""
        grouped = defaultdict(list)
        for tenancy in (t for occupancy in self.by_device() for t in occupancy.tenancies):
            grouped[tenancy.device.node, tenancy.tenant].append(tenancy)
        return dict(grouped)

    def to_json(self) -> bytes:
        """The snapshot as UTF-8 JSON, which `from_json` reads back without loss."""
        return msgspec.json.encode(self)

    @classmethod
    def from_json(cls, data: bytes | str) -> Self:
        """Read what this or an earlier release wrote. Anything else is a `ValueError`."""
        try:
            text = data if isinstance(data, str) else data.decode(json.detect_encoding(data))
            text = text.removeprefix("\ufeff")
            version = msgspec.json.decode(text, type=_Versioned).version
            if version == _SNAPSHOT_VERSION:
                return msgspec.json.decode(text, type=cls)
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            raise ValueError(f"not a gpucollect snapshot: {error}") from None
        raise ValueError(
            f"the snapshot has format version {version}, and this gpucollect reads "
            f"{_SNAPSHOT_VERSION}; upgrade gpucollect"
        )


class _Versioned(Struct):
    version: int
