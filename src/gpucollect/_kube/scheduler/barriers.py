"""What keeps a pod off a node, however much room it has."""

import re
from collections.abc import Iterator

from gpucollect._kube.objects import Node, Pod, Taint, Toleration
from gpucollect._kube.scheduler.demand import is_ready
from gpucollect._kube.selector import label_text

_CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")
_NUMBER = re.compile(r"-?[0-9]{1,19}")


def barriers(pod: Pod, node: Node) -> Iterator[str]:
    labels = node.metadata.labels
    for key, value in (pod.spec.node_selector or {}).items():
        if key not in labels or label_text(labels[key]) != label_text(value):
            yield f"without the label {key}={label_text(value)}"
    tolerations = pod.spec.tolerations or ()
    if node.spec.unschedulable and not any(_tolerates(one, _CORDON) for one in tolerations):
        yield "cordoned"
    if not is_ready(node):
        yield "not ready"
    for taint in node.spec.taints:
        is_firm = taint.effect != "PreferNoSchedule"
        if is_firm and not any(_tolerates(one, taint) for one in tolerations):
            yield f"tainted {taint.key}, which the pod does not tolerate"


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    if toleration.effect and toleration.effect != taint.effect:
        return False
    if toleration.operator == "Exists":
        return not toleration.key or toleration.key == taint.key
    ours, theirs = label_text(toleration.value or ""), label_text(taint.value or "")
    if toleration.operator in ("Gt", "Lt"):
        gap = (
            int(theirs) - int(ours) if _NUMBER.fullmatch(ours) and _NUMBER.fullmatch(theirs) else 0
        )
        return toleration.key == taint.key and (gap > 0 if toleration.operator == "Gt" else gap < 0)
    return toleration.key == taint.key and ours == theirs
