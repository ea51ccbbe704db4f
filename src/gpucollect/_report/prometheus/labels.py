"""Tell a series' own labels from those that Prometheus added for its target."""

from collections.abc import Iterable, Mapping

from gpucollect._model.records import UNKNOWN_NODE
from gpucollect._report.frames import Who
from gpucollect._report.subjects import Card
from gpucollect._upstream.records import RENAMED

Labels = Mapping[str, str]
Target = tuple[tuple[str, str], ...]

_OWN = {"node", "vendor", "device_uuid", "mode", "version", *Who._fields}
_OWN |= {RENAMED + name for name in _OWN}


def own(labels: Labels, name: str) -> str:
    return labels.get(RENAMED + name) or labels.get(name, "")


def target_of(labels: Labels) -> Target:
    """Every label counts, since the replicas of an HA pair share `job` and `instance`."""
    return tuple(sorted(pair for pair in labels.items() if pair[0] not in _OWN))


def node_of(labels: Labels) -> str:
    node = own(labels, "node") or UNKNOWN_NODE
    return labels.get("node", node) if node == UNKNOWN_NODE else node


def card_of(labels: Labels) -> Card:
    return Card(node_of(labels), own(labels, "vendor"), own(labels, "device_uuid"))


class TenantLabels:
    """A card's series has no `pod` or the like of its own, so any that it has is its target's."""

    def __init__(self) -> None:
        self._added: set[tuple[str, str, str]] = set()

    def learn(self, of_cards: Iterable[Labels]) -> None:
        for labels in of_cards:
            job = labels.get("job", "")
            self._added.update((job, n, labels[n]) for n in Who._fields if n in labels)

    def who(self, labels: Labels) -> Who:
        job = labels.get("job", "")

        def value(name: str) -> str:
            plain = labels.get(name, "")
            is_added = (job, name, plain) in self._added
            return labels.get(RENAMED + name) or ("" if is_added else plain)

        who = Who(*map(value, Who._fields))
        # With honor_labels, a pod may well be in the exporter's own namespace.
        if who.pod and not who.namespace and RENAMED + "pod" not in labels and who.pod != who.uid:
            return who._replace(namespace=labels.get("namespace", ""))
        return who
