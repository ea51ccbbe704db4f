"""The plugin contract: two hooks, and the records they return."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import pluggy
from msgspec import Struct

from gpucollect._model.records import Allocation, Device, Metric, Reading, Sample, Usage
from gpucollect._model.snapshot import Snapshot

API_VERSION = 1
GROUP = "gpucollect"

hookimpl = pluggy.HookimplMarker(GROUP)
"""Marks a plugin's `gpucollect_sources` or `gpucollect_schemas` function."""
_hookspec = pluggy.HookspecMarker(GROUP)


class Unavailable(Exception):
    """Raised by `open` when the hardware is not there. The source is inactive, not down."""


class Source(Protocol):
    """What `SourceSpec.open` returns. The collector never makes two calls to it at once."""

    def read(self, timeout: float) -> Reading:
        """Answer within `timeout` seconds, or raise to be reported as down."""

    def close(self) -> None:
        """Release whatever `open` took."""


class SourceSpec(Struct, frozen=True, kw_only=True):
    """A source, declared but not yet opened."""

    name: str
    """Starts its flags, and is its `source` label."""
    open: Callable[[Any], Source]
    """Called with an instance of `settings`, or with `None`."""
    settings: type[Struct] | None = None
    """Each field becomes a flag, a variable and a config key. `node_name` gets the node's name."""
    vendor: str | None = None
    """The source answers for this vendor's devices: one that it does not report is down."""
    isolate: bool = False
    """It calls native code that can hang or crash, so the command runs it in a worker."""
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
    """It can read every node at once, and does if its settings field `whole_cluster` is true."""


class Schema(Struct, frozen=True, kw_only=True):
    """A set of metric families, and the function that reads their samples off a snapshot."""

    name: str
    """What `--schema` calls it."""
    metrics: Sequence[Metric]
    samples: Callable[[Snapshot], Iterable[Sample]]
    needs_cluster: bool = False
    """Its readers expect every node from one target, so a node agent warns of it."""


class Hooks:
    @_hookspec
    def gpucollect_sources(self, plugin_settings: Any) -> Iterable[SourceSpec]:
        """The sources that this plugin offers. The argument can be left out."""
        raise NotImplementedError

    @_hookspec
    def gpucollect_schemas(self) -> Iterable[Schema]:
        """The schemas that this plugin offers."""
        raise NotImplementedError
