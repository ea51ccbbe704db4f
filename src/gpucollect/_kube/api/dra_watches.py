"""Follow the node's slices, and claims only while a pod of this node has one.

Claims cannot be selected by node. Watching just the namespaces in use keeps an agent from
holding the whole cluster's, and a cluster without DRA needs no rights to them.
"""

import time
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote

from gpucollect._kube.api.client import Client
from gpucollect._kube.api.listing import DRA
from gpucollect._kube.api.watch import Watch
from gpucollect._kube.containers import is_finished
from gpucollect._kube.objects import Pod, ResourceClaim, ResourceSlice
from gpucollect._kube.scheduler.dra import uses_claims
from gpucollect._model.problems import Problem

_EVERY_NAMESPACE = ""
_WITHOUT_DRA = ("forbidden", "not-served")


class DraWatches:
    def __init__(self, client: Client, node: str | None) -> None:
        self._client = client
        self._node = node
        self._slices: Watch[ResourceSlice] | None = None
        self._claims: dict[str, Watch[ResourceClaim]] = {}
        self._was_refused = False

    def follow(
        self, pods: Iterable[Pod], deadline: float
    ) -> tuple[list[Mapping[str, ResourceClaim]], Mapping[str, ResourceSlice]]:
        """The claims of these pods' namespaces and the node's slices, as far as they are known."""
        wanted = {pod.namespace for pod in pods if uses_claims(pod) and not is_finished(pod)}
        if self._node is None and wanted:
            wanted = {_EVERY_NAMESPACE}
        for namespace in self._claims.keys() - wanted:
            self._claims.pop(namespace).stop()
        for namespace in wanted - self._claims.keys():
            scope = f"/namespaces/{quote(namespace, '')}" if namespace else ""
            prefixes = [version + scope for version in DRA]
            watch = Watch(self._client, "resourceclaims", ResourceClaim, {}, prefixes)
            self._claims[namespace] = watch
        # Only the slices tell that a card which nobody has claimed is on offer.
        if (wanted or not self._was_refused) and self._slices is None:
            here = {"fieldSelector": f"spec.nodeName={self._node}"} if self._node else {}
            self._slices = Watch(self._client, "resourceslices", ResourceSlice, here, DRA)
        for one in self.watches():
            one.answered.wait(max(deadline - time.monotonic(), 0))
        if self._node and not wanted:
            self._give_up_if_refused()
        claims = [watch.state.objects or {} for watch in self._claims.values()]
        return claims, (self._slices and self._slices.state.objects) or {}

    def _give_up_if_refused(self) -> None:
        """Or each agent of a cluster without DRA would ask for ever. A claim makes it ask again."""
        problem = self._slices.state.problem if self._slices else None
        if self._slices and problem and problem.code in _WITHOUT_DRA:
            self._slices.stop()
            self._slices, self._was_refused = None, True

    def watches(self) -> list[Watch[Any]]:
        return [*self._claims.values(), *([self._slices] if self._slices else [])]

    def problems(self) -> list[Problem]:
        errors = (watch.state.problem for watch in self.watches()) if self._claims else ()
        return list(filter(None, errors))
