"""The few fields of nodes and pods that we need. The rest, `env` above all, is never decoded."""

from typing import Any

from msgspec import Struct, field

Quantities = dict[str, str | int | float]


class _Part(Struct, rename="camel", kw_only=True, gc=False):
    pass


class Owner(_Part):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    controller: bool = False


class Metadata(_Part):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str | int = ""
    creation_timestamp: Any = None
    owner_references: list[Owner] = []
    labels: dict[str, Any] = {}
    annotations: dict[str, Any] = {}

    def __post_init__(self) -> None:
        # It holds a copy of the whole manifest, secrets in `env` included.
        self.annotations.pop("kubectl.kubernetes.io/last-applied-configuration", None)


class Named(_Part):
    metadata: Metadata = field(default_factory=Metadata)

    @property
    def namespace(self) -> str:
        return self.metadata.namespace or "default"

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.metadata.name}"


class ClaimUse(_Part):
    name: str = ""
    request: str = ""


class Resources(_Part):
    limits: Quantities = {}
    requests: Quantities = {}
    claims: list[ClaimUse] = []


class ClaimReference(_Part):
    """In the spec. For a claim made from a template, the real name is in the status."""

    name: str = ""
    resource_claim_name: str = ""


class RequestMapping(_Part):
    container_name: str = ""
    resource_name: str = ""
    request_name: str = ""


class ExtendedClaim(_Part):
    """The claim that the scheduler makes when a device class stands in for a resource name."""

    resource_claim_name: str = ""
    request_mappings: list[RequestMapping] = []


class Container(_Part):
    name: str = ""
    resources: Resources = field(default_factory=Resources)
    restart_policy: str = ""


class _Present(_Part):
    """An object that matters only by being there."""


class Terminated(_Part):
    exit_code: int = 0


class ContainerState(_Part):
    running: _Present | None = None
    terminated: Terminated | None = None


class ContainerStatus(_Part):
    name: str = ""
    container_id: str = field(default="", name="containerID")
    state: ContainerState = field(default_factory=ContainerState)
    allocated_resources: Quantities | None = None
    resources: Resources | None = None


class Condition(_Part):
    type: str = ""
    status: str | bool = ""
    reason: str = ""
    message: str | None = None


class Toleration(_Part):
    key: str | None = None
    operator: str | None = None
    value: Any = None
    effect: str | None = None


class PodSpec(_Part):
    node_name: str = ""
    scheduler_name: str = ""
    init_containers: list[Container] = []
    containers: list[Container] = []
    resource_claims: list[ClaimReference] = []
    resources: Resources | None = None
    overhead: Quantities | None = None
    node_selector: dict[str, Any] | None = None
    tolerations: list[Toleration] | None = None

    def __post_init__(self) -> None:
        if self.node_name:  # They only tell why a pod waits, and every pod has tolerations.
            self.node_selector = self.tolerations = None


class PodStatus(_Part):
    phase: str = ""
    init_container_statuses: list[ContainerStatus] = []
    container_statuses: list[ContainerStatus] = []
    ephemeral_container_statuses: list[ContainerStatus] = []
    resource_claim_statuses: list[ClaimReference] = []
    extended_resource_claim_status: ExtendedClaim | None = None
    conditions: list[Condition] = []

    def __post_init__(self) -> None:
        self.conditions = [
            one
            for one in self.conditions
            if one.type == "PodResizePending"
            or (one.type == "PodScheduled" and str(one.status) != "True")
        ]


class Pod(Named):
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)


class Taint(_Part):
    key: str = ""
    value: str | int | bool = ""
    effect: str = ""


class NodeSpec(_Part):
    unschedulable: bool = False
    taints: list[Taint] = []


class NodeStatus(_Part):
    capacity: Quantities = {}
    allocatable: Quantities | None = None
    conditions: list[Condition] = []


class Node(Named):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)


class ClaimedDevice(_Part):
    request: str = ""
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False
    share_id: str = field(default="", name="shareID")
    consumed_capacity: Quantities = {}


class ClaimedDevices(_Part):
    results: list[ClaimedDevice] = []


class ClaimAllocation(_Part):
    devices: ClaimedDevices = field(default_factory=ClaimedDevices)


class ClaimStatus(_Part):
    allocation: ClaimAllocation | None = None
    reserved_for: list[_Present] = []


class CapacityRequests(_Part):
    requests: Quantities = {}


class DeviceRequest(_Part):
    device_class_name: str = ""
    allocation_mode: str = ""
    count: int = 1
    admin_access: bool = False
    capacity: CapacityRequests | None = None
    exactly: "DeviceRequest | None" = None
    """Where versions after v1beta1 keep the other fields."""
    first_available: "list[DeviceRequest]" = []


class DeviceRequests(_Part):
    requests: list[DeviceRequest] = []


class ClaimSpec(_Part):
    devices: DeviceRequests = field(default_factory=DeviceRequests)


class ResourceClaim(Named):
    spec: ClaimSpec = field(default_factory=ClaimSpec)
    status: ClaimStatus = field(default_factory=ClaimStatus)


class Attribute(_Part):
    string: str = ""


class Capacity(_Part):
    value: str | int | float = ""


class CounterUse(_Part):
    counter_set: str = ""


class SliceDevice(_Part):
    name: str = ""
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, Capacity] = {}
    consumes_counters: list[CounterUse] = []
    allow_multiple_allocations: bool = False
    taints: list[Taint] = []
    basic: "SliceDevice | None" = None
    """Where v1beta1 keeps the other fields."""


class Pool(_Part):
    name: str = ""
    generation: int = 0


class SliceSpec(_Part):
    driver: str = ""
    node_name: str = ""
    pool: Pool = field(default_factory=Pool)
    devices: list[SliceDevice] = []


class ResourceSlice(Named):
    spec: SliceSpec = field(default_factory=SliceSpec)
