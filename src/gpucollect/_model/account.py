"""The ledger over time: counters that start at 0 and never fall. Seconds are card-seconds."""

from collections.abc import Mapping

from msgspec import Struct

from gpucollect._model.records import Job, Pod, Tenant


class TenantAccount(Struct, frozen=True, kw_only=True):
    """What one tenant has held and used of one device, or of one partition of it."""

    device_id: str
    vendor: str
    node: str | None = None
    tenant: Tenant
    partition: str | None = None
    uid: str = ""
    """The tenant's `uid` when the count began. It tells two tenants of one name apart."""

    held_seconds: float = 0
    busy_seconds: float = 0
    idle_seconds: float = 0
    unknown_seconds: float = 0
    estimated_seconds: float | None = None
    """The part of `held_seconds` in which its use was an estimate. `None` until there is one."""
    energy_joules: float | None = None
    """`None` until the device has told of its energy."""
    faults: Mapping[str, int] = {}
    """How often each of the device's conditions has hit it."""

    share_ratio: float | None = None
    """This and the next three are as the latest collection found them. 0: it holds nothing."""
    utilization_ratio: float | None = None
    is_estimated: bool = False
    idle_duration_seconds: float | None = None
    gone_at: float | None = None
    """When it was first missed, by the account's clock."""


class DeviceAccount(Struct, frozen=True, kw_only=True):
    """One device's time and energy. With its tenants', those who have gone too, they add up."""

    id: str
    vendor: str
    node: str | None = None

    observed_seconds: float = 0
    unheld_seconds: float = 0
    unknown_seconds: float = 0
    unattributed_energy_joules: float | None = None
    tenants: tuple[TenantAccount, ...] = ()

    knows_holders: bool = False
    """The latest collection knew every holder and its share."""
    idle_watts: float | None = None
    """The least that it has drawn with no work."""
    meter: tuple[str | None, float, float] | None = None
    """Its own energy counter: the source that last read it, the joules, and the clock then."""
    conditions: Mapping[str, int] | None = None
    """The faults that have been counted. `None` until the device has been read."""
    gone_at: float | None = None


class Account(Struct, frozen=True, kw_only=True):
    """The counters as of one snapshot. Whatever has gone stays in them for five minutes."""

    clock: float
    """When the snapshot was taken, by the clock that the counters follow."""
    devices: tuple[DeviceAccount, ...] = ()
    pods: tuple[Pod, ...] = ()
    """These and `jobs` describe the tenants that have gone."""
    jobs: tuple[Job, ...] = ()
