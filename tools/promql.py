"""PromQL over the native schema that is right however Prometheus scrapes it.

Labels may have been renamed to `exported_*`, and a cluster exporter may repeat the node agents.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

NODE = ("node",)
CARD = (*NODE, "device_uuid")
POD = ("namespace", "pod")
TENANT = (*CARD, *POD, "container", "hpc_job", "partition")

_RENAMED = ("node", "namespace", "pod", "container", "partition")
_IN_PLACE_OF_A_NAME = {"pod": "[0-9a-f-]{32,36}", "container": "[0-9a-f]{12}"}
_CLUSTER_EXPORTERS = 'gpucollect_exporter_info{mode="cluster"}'

Select = Callable[..., str]
"""Takes a metric's name without `gpucollect_` and any matchers, and gives a selector."""


def series(name: str, *matchers: str) -> str:
    return f"gpucollect_{name}" + (f"{{{', '.join(matchers)}}}" if matchers else "")


def copied(expression: str, source: str, target: str) -> str:
    return f'label_replace({expression}, "{target}", "$1", "{source}", "(.+)")'


def once(expression: str, labels: Sequence[str]) -> str:
    """One series for each value of `labels`, which get our own values back."""
    # A tenant without a namespace or a pod has been given the exporter's.
    for name, sign in (("namespace", "pod"), ("namespace", "container"), ("pod", "container")):
        if name in labels:
            unnamed = f'"exported_{sign}", "{_IN_PLACE_OF_A_NAME[sign]}"'
            expression = f'label_replace({expression}, "{name}", "", {unnamed})'
    for name in _RENAMED:
        if name in labels:
            expression = copied(expression, f"exported_{name}", name)
    return f"max by ({', '.join(labels)}) ({expression})"


def read(select: Select, name: str, method: str) -> str:
    """A tenant's figure, without the zeros that stand for a failed read."""
    failed = select("container_info", f'{method}="fallback"')
    return f"({select(name)} unless ignoring (memory_method, utilization_method) {failed})"


def memory_used(select: Select) -> str:
    return read(select, "container_memory_used_bytes", "memory_method")


def utilization(select: Select) -> str:
    return read(select, "container_utilization_ratio", "utilization_method")


def holders(select: Select) -> str:
    return f"({select('container_shares')} or {select('container_memory_allocated_bytes')})"


_CARD_MEMORY = "({})".format(
    " or ".join(once(series(f"device_memory_{w}_bytes"), CARD) for w in ("allocatable", "total"))
)


def cards_held(compute: str, memory: str) -> str:
    """A share without cores counts by its memory."""
    return f"({compute} or {memory} / on (node, device_uuid) group_left () {_CARD_MEMORY})"


@dataclass(frozen=True)
class Scope:
    """The series that a dashboard's variables choose."""

    variables: Sequence[str] = ()

    def figure(self, what: str | Callable[[Select], str], labels: Sequence[str]) -> str:
        """A cluster exporter's series count only where no agent has any for that node and vendor.

        They are a scrape old, and may name a card or a slice differently.
        """
        build = (lambda select: select(what)) if isinstance(what, str) else what
        chosen = " or ".join(build(_with(matchers)) for matchers in self._spellings())
        of_agents = f"({chosen}) unless on (job, instance) {_CLUSTER_EXPORTERS}"
        placed = [*dict.fromkeys((*labels, "node", "vendor"))]
        either = f"{once(of_agents, placed)} or on (node, vendor) {once(chosen, placed)}"
        return f"max by ({', '.join(labels)}) ({either})"

    def _spellings(self) -> list[tuple[str, ...]]:
        """Each label is renamed only if the target has one of that name."""
        ways = [(f'exported_{v}=~"${v}"', f'exported_{v}="", {v}=~"${v}"') for v in self.variables]
        return list(product(*ways))


def _with(scope: Sequence[str]) -> Select:
    return lambda name, *matchers: series(name, *matchers, *scope)


def unscraped(select: Select) -> str:
    """The last word of each exporter that Prometheus no longer reaches."""
    return f"(last_over_time({select('exporter_info')}[1d]) and on (job, instance) up == 0)"
