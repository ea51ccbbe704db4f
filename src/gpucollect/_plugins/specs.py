"""The plugin contract: three hooks, and the records they return."""

from collections.abc import Callable, Iterable, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol

import pluggy
from msgspec import Struct

from gpucollect._model.records import Allocation, Device, Metric, Reading, Sample, Usage
from gpucollect._model.snapshot import Snapshot
from gpucollect._plugins.guard import CallGuard
from gpucollect._vendors.records import Vendor

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    # The default keeps a bare `SourceSpec` a whole type.
    Settings = TypeVar("Settings", default=Any)
else:
    from typing import TypeVar

    Settings = TypeVar("Settings")

API_VERSION = 1
GROUP = "gpucollect"

hookimpl = pluggy.HookimplMarker(GROUP)
"""Marks a plugin's `gpucollect_sources`, `gpucollect_schemas` or `gpucollect_outputs`."""
_hookspec = pluggy.HookspecMarker(GROUP)

Estimate = Callable[[Device, Sequence[Allocation]], Iterable[Usage]]


class Unavailable(Exception):
    """Raised by `open` when the hardware is not there, or an output is not asked for.

    The source or output is then inactive, not down.
    """


class Source(Protocol):
    """What `SourceSpec.open` returns. The collector never makes two calls to it at once."""

    def read(self, timeout: float) -> Reading:
        """Answer within `timeout` seconds, or raise to be reported as down."""

    def close(self) -> None:
        """Release whatever `open` took."""


class Context(Struct, frozen=True, kw_only=True):
    """What the collector knows. It fills in any settings field of this type, which has no flag."""

    node_name: str | None = None
    """`None` if the node has no name, and in cluster mode."""
    whole_cluster: bool = False
    """Read every node, and name each record's."""
    vendors: tuple[Vendor, ...] = ()
    """What the sources add to the table of vendors."""
    declared_metrics: tuple[str, ...] = ()
    """The names of every source's own metrics, which a `relay` may pass on."""
    worker_notes: MutableMapping[str, Any] | None = None
    """In a worker, a place for plain values that outlive its crash."""
    guard: CallGuard | None = None
    """In a worker, where to mark each driver call."""
    procfs: str = "/proc"
    """Where the host's `/proc` is."""


class SourceSpec(Struct, Generic[Settings], frozen=True, kw_only=True):
    """A source, declared but not yet opened."""

    name: str
    """Starts its flags, and is its `source` label."""
    open: Callable[[Settings], Source]
    """Called with an instance of `settings`, or with `None`. A type checker holds it to that."""
    settings: type[Settings] | None = None
    """Each field becomes a flag, a variable and a config key, but for one of type `Context`."""
    vendor: str | None = None
    """The source answers for this vendor's devices: one that it does not report is down."""
    isolate: bool = False
    """It calls native code that can hang or crash, so it runs in a worker where it can."""
    estimate: Callable[[Device, Sequence[Allocation]], Iterable[Usage]] | None = None
    """Divides what measured tenants leave of a device's figures among the other holders."""
    metrics: Sequence[Metric] = ()
    """The source's own metrics, named `gpucollect_<vendor>_...`."""
    resources: Sequence[str] = ()
    """The Kubernetes resources that count this vendor's devices. `*` matches any text."""
    host_pids: bool = False
    """Its process lists are whole and of this host, so the collector finds their tenants."""
    second_hand: bool = False
    """It reads another program's figures, so a source that reads the same card itself wins."""
    cluster: bool = False
    """It can read every node at once, and does if `Context.whole_cluster` is true."""
    role: Literal["reader", "scheduler", "relay"] | None = None
    """A `reader` tells of cards, and `pods` runs it only on request. While a `scheduler` is down,
    `uncertain` allocations name no device. A `relay` passes on what other collectors worked out."""
    vendors: Sequence[Vendor] = ()
    """Entries for the table of vendors, where `resources` is not enough."""
    yields_ids: bool = False
    """Its IDs are mere addresses, so a card goes by the ID that any other source has for it."""


class Schema(Struct, frozen=True, kw_only=True):
    """A set of metric families, and the function that reads their samples off a snapshot."""

    name: str
    """What `--schema` calls it."""
    metrics: Sequence[Metric]
    samples: Callable[[Snapshot], Iterable[Sample]]
    needs_cluster: bool = False
    """Its readers expect every node from one target, so a node agent warns of it."""


class Output(Protocol):
    """What `OutputSpec.open` returns. It has a thread to itself, so it may take its time."""

    def send(self, snapshot: Snapshot) -> None:
        """Raise to be reported as down. Of the snapshots that come meanwhile, the last is kept."""

    def close(self) -> None:
        """Finish, within a second."""


class OutputSpec(Struct, frozen=True, kw_only=True):
    """Somewhere for `gpucollect serve` to send each snapshot."""

    name: str
    """Starts its flags, and is its `output` label."""
    open: Callable[[Any], Output]
    """Called with an instance of `settings`. If it fails, it is tried with each later snapshot."""
    settings: type[Struct] | None = None
    """As for a source. While a field without a default is not given, the output is off."""


class Hooks:
    @_hookspec
    def gpucollect_sources(self, plugin_settings: Any) -> Iterable[SourceSpec]:
        """The sources that this plugin offers. The argument can be left out."""
        raise NotImplementedError

    @_hookspec
    def gpucollect_schemas(self) -> Iterable[Schema]:
        """The schemas that this plugin offers."""
        raise NotImplementedError

    @_hookspec
    def gpucollect_outputs(self) -> Iterable[OutputSpec]:
        """The outputs that this plugin offers."""
        raise NotImplementedError
