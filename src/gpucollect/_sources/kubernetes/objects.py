"""The few fields of nodes and pods that we need. The rest, `env` above all, is never decoded."""

from typing import Any

from msgspec import Struct, field

Quantities = dict[str, str | int | float]


class _Part(Struct, rename="camel", kw_only=True):
    pass


class Metadata(_Part):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str | int = ""
    annotations: dict[str, Any] = {}

    def __post_init__(self) -> None:
        # It holds a copy of the whole manifest, secrets in `env` included.
        self.annotations.pop("kubectl.kubernetes.io/last-applied-configuration", None)


class Resources(_Part):
    limits: Quantities = {}
    requests: Quantities = {}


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
    state: ContainerState = field(default_factory=ContainerState)


class PodSpec(_Part):
    node_name: str = ""
    init_containers: list[Container] = []
    containers: list[Container] = []
    resource_claims: list[_Present] = []


class PodStatus(_Part):
    phase: str = ""
    init_container_statuses: list[ContainerStatus] = []
    container_statuses: list[ContainerStatus] = []


class Pod(_Part):
    metadata: Metadata = field(default_factory=Metadata)
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)

    @property
    def namespace(self) -> str:
        return self.metadata.namespace or "default"

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.metadata.name}"


class NodeStatus(_Part):
    capacity: Quantities = {}


class Node(_Part):
    metadata: Metadata = field(default_factory=Metadata)
    status: NodeStatus = field(default_factory=NodeStatus)
