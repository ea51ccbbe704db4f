"""A problem as data. Whoever finds it says what it is and how to mend it, and others only print."""

from typing import Literal

from msgspec import Struct

NAME_THE_NODE = (
    "set --node-name to the name that `kubectl get nodes` shows; in a pod, set NODE_NAME from "
    "spec.nodeName"
)
GIVE_THE_SOCKET = (
    "mount /var/lib/kubelet/pod-resources, run as root, and give "
    "--kubelet.socket /var/lib/kubelet/pod-resources/kubelet.sock"
)
HOST_PIDS_HIDDEN = "host-pids-hidden"
PROCESSES_HIDDEN = "processes-hidden"
"""With this, a source that has `host_pids` says that its lists may lack some processes."""
UNNAMED_DEVICES = "unnamed-devices"
WRONG_SIZE = "registered-size"
DESCRIBE_THE_RESOURCE = (
    "describe it under [resources] in the config file, or install its vendor's plugin"
)
CHECKS = (
    *(WRONG_SIZE, "over-allocated", "use-over-allocation", "use-without-allocation"),
    *("unexplained-load", "tenants-over-card", "leaked-memory"),
)
"""The codes of the cross-checks that the ledger makes on every card."""


class Problem(Struct, frozen=True, kw_only=True):
    """Something that is wrong, and what to do about it."""

    code: str
    """A stable name for this kind of problem, such as `stale-samples`."""
    message: str = ""
    """One line. It is logged once for as long as it lasts, so keep changing figures out of it."""
    subject: str = ""
    """What has the problem, such as a device's ID. If it is empty, the whole source has."""
    fix: str = ""
    severity: Literal["error", "warning", "advice"] = "warning"
    """An `error` is why its subject is down. `advice` is shown by `explain`, but not logged."""
    source: str | None = None
    """The ledger fills in the source and, for a device, the node."""
    node: str | None = None


class ProblemError(RuntimeError):
    """Raise this from `open` or `read` to say how the source can be mended."""

    problem: Problem = Problem(code="source-down")

    def __init__(self, *message: object, code: str = "source-down", fix: str = "") -> None:
        super().__init__(*message or [code])
        self.problem = Problem(code=code, message=str(self), fix=fix)


UNKNOWN_NODE_NAME = Problem(code="unknown-node", fix=NAME_THE_NODE)
