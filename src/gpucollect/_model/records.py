"""The records that sources return and snapshots hold.

Figures are in base units, and `None` always means unknown. The bounds in the annotations are
what the ledger holds every reading to.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from numbers import Integral, Real
from operator import attrgetter
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from gpucollect._model.problems import Problem, ProblemError
from gpucollect._text import describe

LARGEST_INTEGER = 2**53
"""What every JSON reader can hold exactly."""

Name = Annotated[str, Meta(min_length=1)]
Count = Annotated[int, Meta(ge=0, le=2**53)]
Bytes = Annotated[int, Meta(ge=0, le=2**53)]
Ratio = Annotated[float, Meta(ge=0, le=1)]
Celsius = Annotated[float, Meta(ge=-100, le=300)]
Watts = Annotated[float, Meta(ge=0, le=20_000)]
Joules = Annotated[float, Meta(ge=0, le=1e15)]
Finite = Annotated[float, Meta(ge=-1e300, le=1e300)]
Method = Literal["measured", "exclusive", "proportional", "fallback", "unknown"]
"""From the firmest to the least firm."""
Quantity = Literal["memory_bytes", "utilization_ratio"]

METHOD_FIELD = {"memory_bytes": "memory_method", "utilization_ratio": "utilization_method"}
BASIS_FIELD = {"memory_bytes": "memory_basis", "utilization_ratio": "utilization_basis"}
UNKNOWN_NODE = "unknown"
SHORT_ID = 12
"""A container without a name goes by this many digits of its ID, as in `docker ps`."""


@cache
def _compared(record: type[Struct]) -> Callable[[Struct], Any]:
    details = "uid", "doubt", "idle_duration_seconds", "share_ratio", *BASIS_FIELD.values()
    return attrgetter(*(name for name in record.__struct_fields__ if name not in details))


class _Compared(Struct, frozen=True):
    """A record whose equality leaves out the fields that only say more about the same thing."""

    def __eq__(self, other: Any) -> bool:
        key = _compared(type(self))
        return key(self) == key(other) if type(other) is type(self) else NotImplemented

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(_compared(type(self))(self))


class Tenant(_Compared, frozen=True, kw_only=True):
    """A container, a batch job, both, or a user of the host. Other parts are empty."""

    namespace: str = ""
    pod: str = ""
    """The pod's name, or its UID if `namespace` is empty."""
    container: str = ""
    hpc_job: str = ""
    user: str = ""
    """Only for processes that are in no container and no job."""
    uid: str = ""
    """Its pod's UID, a job's ID and start, or a user's number. Equality and order leave it out."""

    @property
    def kind(self) -> Literal["pod", "unnamed-pod", "job", "container", "user", "unknown"]:
        """An `unnamed-pod` is known only by its UID, and a `container` is outside any pod."""
        if self.pod:
            return "pod" if self.namespace else "unnamed-pod"
        if self.hpc_job:
            return "job"
        return "container" if self.container else "user" if self.user else "unknown"

    @property
    def identity(self) -> str:
        """Which pod, job or lone container it is. With a `uid`, a late or reused name is safe."""
        by_name = f"{self.namespace}/{self.pod}".removeprefix("/")
        return self.uid or by_name or self.hpc_job or self.container or self.user

    @property
    def name(self) -> str:
        """What messages and tables call it."""
        if self.pod:
            pod = f"{self.namespace}/{self.pod}" if self.namespace else f"pod {self.pod}"
            name = f"{pod}/{self.container}".removesuffix("/")
            return f"job {self.hpc_job} in {name}" if self.hpc_job else name
        own = self.hpc_job or self.container or self.user
        return f"{self.kind} {own}" if own else "an unreadable pod"

    def __hash__(self) -> int:
        """The ledger hashes a tenant some twenty times, and these few fields make that quick."""
        return hash((self.pod, self.container, self.hpc_job, self.user))

    def __lt__(self, other: "Tenant") -> bool:
        key = _compared(type(self))
        return key(self) < key(other) if type(other) is type(self) else NotImplemented

    def __le__(self, other: "Tenant") -> bool:
        return self < other or self == other


Slot = tuple[Tenant, str | None]
"""A tenant and the partition it is in: the identity of a tenant's series on one device."""


class Metric(Struct, frozen=True, kw_only=True):
    """The declaration of one metric family."""

    name: str
    help: str
    type: Literal["gauge", "counter"] = "gauge"
    unit: str = ""


class Sample(Struct, frozen=True, kw_only=True):
    """One value of a declared `Metric`."""

    name: Name
    value: Finite
    labels: Mapping[str, str] = {}


class Process(Struct, frozen=True, kw_only=True):
    """A process on a device. Its utilization is a fraction of the whole device."""

    pid: Count
    memory_bytes: Bytes | None = None
    utilization_ratio: Ratio | None = None
    partition: Name | None = None
    tenant: Tenant | None = None
    cgroup: str | None = None
    """Its control group, if the collector found it. With no tenant, it runs on the host."""
    exited: bool = False
    """The driver lists it, but the host no longer has it."""
    proxy: bool = False
    """It runs other tenants' work under its own name, as an MPS server does."""
    user: str | None = None
    """Who runs it. The collector looks this up for a job's processes."""
    container_name: str | None = None
    """What Docker or Podman calls its container."""


class Partition(Struct, frozen=True, kw_only=True):
    """A hardware slice of a device, such as a MIG instance."""

    id: Name
    aliases: tuple[Name, ...] = ()
    """Its names among all of the node's devices, such as MIG UUIDs."""
    profile: str | None = None
    compute_ratio: Ratio | None = None
    """The slice's share of the device's compute."""
    memory_total_bytes: Bytes | None = None
    memory_used_bytes: Bytes | None = None
    utilization_ratio: Ratio | None = None
    """A fraction of the slice, not of the device."""
    labelled_with: tuple[Tenant, ...] = ()
    """As for a `Device`."""


class Registration(Struct, frozen=True, kw_only=True):
    """A device as HAMi's scheduler knows it, in that scheduler's own words and units."""

    id: Name
    type: str = ""
    index: Count | None = None
    slots: Count = 0
    """How many containers may share it."""
    cores: Count = 0
    """What stands for all of its compute: 100 percent, or a count of AI Cores or compute units."""
    memory_bytes: Bytes | None = None
    """Its registered size, which stays known while the scheduler hands none of it out."""
    unit_setting: str = ""
    """The flag that gives the scheduler's unit of memory, if its operator can choose that."""


class Condition(Struct, frozen=True, kw_only=True):
    """Something that ails a device, in words that suit any vendor's."""

    code: Name
    """A stable name, such as `thermal-throttling`. It becomes a label."""
    severity: Literal["info", "warning", "critical"] = "warning"
    """`critical`: work on the card is at risk. `info` is no fault, and is counted for nobody."""
    message: str = ""
    """One line."""
    fix: str = ""
    partition: Name | None = None
    """The one partition that it concerns, if not the whole device."""
    count: Count = 1
    """For an event, how often it has happened since the condition was raised."""


class Device(_Compared, frozen=True, kw_only=True):
    """One card or chip. Its key is (`node`, `id`)."""

    id: Name
    vendor: Name
    node: Name | None = None
    """Leave it out for the collector's own node."""
    aliases: tuple[Name, ...] = ()
    """Other names for the device on its node. Records that share a name are one device."""
    model: str | None = None
    index: Count | None = None
    driver_version: str | None = None
    pci_bus_id: str | None = None
    placeholder: bool = False
    """A scheduler made its ID up, so a source that does not report it has not failed."""
    registration: Registration | None = None
    closed: str | None = None
    """A state such as `cordoned`, in which none of it is free or allocatable."""
    labelled_with: tuple[Tenant, ...] = ()
    """Whom an exporter names beside it. This only places a holder of an unnamed device."""

    up: bool | None = True
    """Whether it could be read. `None`: the source lists the device but does not read it."""
    error: str | None = None
    cause: Problem | None = None
    """The code and the fix that go with `error`."""
    healthy: bool | None = None
    conditions: tuple[Condition, ...] = ()

    memory_total_bytes: Bytes | None = None
    memory_used_bytes: Bytes | None = None
    memory_allocatable_bytes: Bytes | None = None
    utilization_ratio: Ratio | None = None
    temperature_celsius: Celsius | None = None
    power_watts: Watts | None = None
    power_scope: Literal["board", "module"] | None = None
    """`board`: covers sibling chips, which report none. `module`: siblings may repeat it."""
    energy_joules: Joules | None = None

    partitions: tuple[Partition, ...] = ()
    processes: tuple[Process, ...] | None = None
    processes_complete: bool = False
    """Every process is listed with its tenant, so a holder without one is known to be idle."""
    has_other_work: bool = False
    """Engines that its utilization leaves out, as for video, are busy. No user is then idle."""
    same_window: bool = False
    """The tenants' utilization was measured over the same time as the device's."""
    samples: tuple[Sample, ...] = ()
    """Values of the metrics that the source's `SourceSpec` declares."""

    # The ledger works out the rest.
    source: str | None = None
    """The source that read it, or that should have."""
    memory_allocated_bytes: Bytes | None = None
    memory_unattributed_bytes: Bytes | None = None
    compute_allocated_ratio: Finite | None = None
    tenants: Count | None = None
    shares: Count | None = None
    doubt: str | None = None
    """Why `tenants` and the other totals of what is held are unknown. Equality leaves it out."""


class Allocation(_Compared, frozen=True, kw_only=True):
    """What one tenant holds of one device."""

    device_id: Name | None
    """`None`: the tenant holds a device, but which one cannot be told."""
    tenant: Tenant
    vendor: Name | None = None
    """Needed when no source reports the device."""
    node: Name | None = None
    partition: Name | None = None
    memory_bytes: Bytes | None = None
    compute_ratio: Ratio | None = None
    """Its share of the whole device's compute."""
    cores: Count | None = None
    """That share as HAMi recorded it, in the vendor's unit. 0 reserves nothing."""
    exclusive: bool = False
    """It holds all of the device or partition. Holding all the memory implies this."""
    running: bool = True
    """A tenant that is not running holds its allocation but takes no share of use."""
    init: bool = False
    """It is an init container, which ends before its pod's other containers start."""
    sidecars: tuple[str, ...] = ()
    """For an init container, the containers that started before it and run beside it."""
    shares: Count = 1
    """How many of the scheduler's slots on the device it takes."""
    alias: Name | None = None
    """What is held, by a name that counts only if a source reports a device or partition of it."""
    tentative: bool = False
    """It gives way to another source's firmer allocation of the same pod and vendor."""
    uncertain: bool = False
    """The scheduler may have chosen another card, as HAMi does behind the kubelet's back."""
    resource: Name | None = None
    """The resource or DRA driver by which it is held, where two sources may tell of it."""
    memory_ratio: Ratio | None = None
    """Its share of the device's memory, from a scheduler that does not count bytes."""
    candidates: tuple[Name, ...] = ()
    """Without a `device_id`, the only devices that it may hold. If empty, any of its vendor's."""
    number: Count | None = None
    """Without a `device_id`, its place from 0 among the node's cards, or a cut-up card's slices."""
    numbered_by: Literal["pci", "minor"] = "pci"
    """Whether `number` counts in the order of PCI addresses or of device files."""
    share_ratio: Ratio | None = None
    """The part of the device that it keeps from others, from the ledger. Equality leaves it out."""
    source: str | None = None
    """The source that reported it. The ledger fills this in."""


class Supply(Struct, frozen=True, kw_only=True):
    """Devices that an allocator offers under one resource, so that their holders ask for that."""

    resource: Name
    vendor: Name | None = None
    node: Name | None = None
    device: Name | None = None
    """A device or partition, by any of its names. `None`: the allocator only counts them."""
    count: Count = 1
    """How much of the resource there is."""
    replicas: Count | None = None
    """How many holders each device or partition takes, if that is known. 1 means all of it."""


class Basis(Struct, frozen=True, kw_only=True):
    """How a figure was reached, as (`whole` x `factor` - `taken`) x `part` / `total`."""

    rule: str
    """Which rule gave the figure, or why there is none. docs/attribution.md lists them."""
    whole: float | None = None
    """The device's or partition's figure, or the sum of the tenant's processes."""
    factor: float = 1
    taken: float = 0
    """What other tenants were measured to use."""
    part: Finite | None = None
    """The tenant's weight in a split, out of `total`."""
    total: Finite | None = None


class Usage(_Compared, frozen=True, kw_only=True):
    """What one tenant uses of one device. Utilization is a fraction of the whole device."""

    device_id: Name
    tenant: Tenant
    vendor: Name | None = None
    node: Name | None = None
    partition: Name | None = None
    memory_bytes: Bytes | None = None
    utilization_ratio: Ratio | None = None
    memory_method: Method = "unknown"
    utilization_method: Method = "unknown"
    memory_limit_bytes: Bytes | None = None
    """What the tenant is held to inside its container."""
    utilization_limit_ratio: Ratio | None = None
    self_reported: bool = False
    """It could be forged, so it counts only for a holder whose processes are hidden."""
    source: str | None = None
    """The source that reported figures for this very tenant. The ledger fills this in."""
    container_name: str | None = None
    """What Docker or Podman calls the tenant."""
    memory_basis: Basis | None = None
    """The ledger fills in the two bases, and equality leaves them out."""
    utilization_basis: Basis | None = None
    idle_duration_seconds: Finite | None = None
    """How long it has been seen idle without a break. `accumulate` fills this in."""


class Pod(Struct, frozen=True, kw_only=True):
    """Gives a name to any `Tenant` that has no namespace and one of `uids` as its pod."""

    namespace: Name
    name: Name
    node: Name | None = None
    uids: tuple[Name, ...] = ()
    """A static pod has two: the API server's, and the one in its control group."""
    containers: Mapping[str, str] = {}
    """Each container's name and its runtime's ID, which is empty before it starts."""
    stopped: tuple[str, ...] = ()
    """The containers that are not running."""
    holds_nothing: bool = False
    """Whatever tentative allocations say, as the kubelet's can of a finished pod."""
    placeholder: bool = False
    """A scheduler runs it to keep a card for other pods, so it is no tenant."""
    labels: Mapping[str, str] = {}
    """Those chosen for export."""
    workload: str | None = None
    """What made it, such as a Deployment. A pod that nothing made is its own workload."""
    workload_kind: str | None = None

    @property
    def uid(self) -> str:
        """The one in its control group, by which its processes are known before it has a name."""
        return self.uids[-1] if self.uids else ""


class Job(Struct, frozen=True, kw_only=True):
    """What a batch scheduler knows of the tenant whose `hpc_job` is `id`."""

    id: Name
    node: Name | None = None
    uid: str = ""
    """Its ID with its start, since IDs come round again."""
    known_as: str | None = None
    """What the scheduler's own listing calls it, where that is not `id`, such as `4_7`."""
    user: str | None = None
    account: str | None = None
    queue: str | None = None
    node_count: Count | None = None
    """On how many nodes it holds devices, if that is more than one."""


class Reading(Struct, frozen=True, kw_only=True):
    """What one source knows at one moment."""

    devices: tuple[Device, ...] = ()
    allocations: tuple[Allocation, ...] | None = None
    """`None` says nothing about allocations; an empty tuple says that there are none."""
    unrecognized: tuple[Allocation, ...] = ()
    """Holders of a `resource` that may be no device. They cast doubt on unscheduled cards."""
    supplies: tuple[Supply, ...] = ()
    usage: tuple[Usage, ...] = ()
    """Figures count as measured, unless they name another method."""
    pods: tuple[Pod, ...] = ()
    jobs: tuple[Job, ...] = ()
    pods_complete: bool = False
    """`pods` has every pod that is on `nodes` at this moment, so any other has been deleted."""
    nodes: tuple[Name, ...] | None = None
    """The nodes whose allocations it knows, if that is not all of them."""
    equipped_nodes: tuple[Name, ...] = ()
    """Nodes that are known to have devices. One for which no source gives any is warned of."""
    unplaced: bool = False
    """The devices may be on any node, and `Device.node` is a guess: other sources place them."""
    age_seconds: Finite | None = None
    """How old its facts are, for a source that serves its last known ones through an outage."""
    needs_restart: bool = False
    """Only a new process can mend it. In a worker, the worker is replaced after this reading."""
    error: str | None = None
    """The source is down for this reason. The rest of the reading is still used."""
    cause: Problem | None = None
    """The code and the fix that go with `error`."""
    warnings: tuple[str, ...] = ()
    """Each is logged once for as long as it lasts, so keep changing figures out of the text."""
    problems: tuple[Problem, ...] = ()
    """Warnings that have a code, a subject or a fix. One replaces a warning of the same text."""


def faults_among(conditions: Iterable[Condition]) -> list[Condition]:
    return [one for one in conditions if one.severity != "info"]


def divisible_bytes(device: Device) -> int | None:
    """What its holders' memory is a part of."""
    return device.memory_allocatable_bytes or device.memory_total_bytes


def failed(error: BaseException) -> Reading:
    """The reading of a source that raised this."""
    cause = error.problem if isinstance(error, ProblemError) else None
    return Reading(error=describe(error), cause=cause)


def as_builtin(value: object) -> object:
    """Let plugins hand over NumPy scalars, fractions and read-only mappings."""
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real):
        return float(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"got {type(value).__name__}")
