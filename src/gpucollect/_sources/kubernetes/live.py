"""Nodes and pods from a live API server. A scrape only reads the watches' copies."""

import re
import time
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from gpucollect._kube.api.client import Client
from gpucollect._kube.api.dra_watches import DraWatches
from gpucollect._kube.api.kubeconfig import Access
from gpucollect._kube.api.listing import Object
from gpucollect._kube.api.watch import State, Watch
from gpucollect._kube.objects import Node, Pod
from gpucollect._kube.scheduler.dra import Dra
from gpucollect._kube.scheduler.reading import ObjectReader
from gpucollect._model.problems import UNKNOWN_NODE_NAME, Problem
from gpucollect._model.records import Reading
from gpucollect._vendors.table import NODE_KEYS

# How long the last known objects are served while the API server cannot be reached.
STALE_SECONDS = 300.0

_NODE_NAME = re.compile(r"[a-zA-Z0-9]([a-zA-Z0-9._-]{0,251}[a-zA-Z0-9])?")
_LONGEST_LABEL_VALUE = 63


class LiveSource:
    def __init__(self, access: Access, reader: ObjectReader) -> None:
        node = reader.only_node
        if node and not _NODE_NAME.fullmatch(node):  # It goes into selectors, and must alter none.
            raise ValueError(f"{node!r} cannot be the name of a Kubernetes node")
        self._name = node
        self._reader = reader
        self._client = client = Client(access)
        itself = {"fieldSelector": f"metadata.name={node}"} if node else {}
        self._node = Watch(client, "nodes", Node, itself)
        self._pods = [Watch(client, "pods", Pod, selectors) for selectors in _pod_selectors(node)]
        self._watches: list[Watch[Any]] = [*self._pods, self._node]
        self._dra = DraWatches(client, node)
        self._latest: tuple[list[object], Reading] | None = None

    def read(self, timeout: float) -> Reading:
        deadline = time.monotonic() + timeout if self._latest is None else 0
        answered = [w.answered.wait(max(deadline - time.monotonic(), 0)) for w in self._watches]
        errors = [watch.state.problem for watch in self._watches]
        if not all(answered):
            text = f"no answer yet from {self._client.server}"
            fix = "check that it can be reached"
            errors.append(Problem(code="timed-out", message=text, fix=fix))

        nodes = _usable(self._node.state)
        bound, *booked = (_usable(watch.state) for watch in self._pods)
        if self._name and nodes == {} and not bound:
            text = f"the cluster has no node {self._name!r}; check --node-name or NODE_NAME"
            errors.append(replace(UNKNOWN_NODE_NAME, message=text))
            bound = None
        pods = None if bound is None else _one_per_name([*booked, bound])
        claims, slices = self._dra.follow(pods or (), deadline)
        inputs: list[object] = [nodes, bound, *booked, *claims, slices]
        if self._latest is None or self._latest[0] != inputs:
            dra = Dra((claim for some in claims for claim in some.values()), slices.values())
            self._latest = inputs, self._reader.reading((nodes or {}).values(), pods, dra)
        reading, problems = self._latest[1], tuple(self._dra.problems())
        cause = next(filter(None, errors), None)
        since = [watch.state.stale_since for watch in self._watches if watch.state.stale_since]
        age = round(time.monotonic() - min(since), 3) if since else 0.0
        return replace(
            reading,
            error=cause.message if cause else None,
            cause=cause,
            warnings=(*reading.warnings, *(problem.message for problem in problems)),
            problems=(*reading.problems, *problems),
            pods_complete=pods is not None and not since,
            age_seconds=None if pods is None else age,
        )

    def close(self) -> None:
        watches = [*self._watches, *self._dra.watches()]
        for watch in watches:
            watch.stop()
        for watch in watches:
            watch.join(0.3)
        self._client.close()


def _pod_selectors(node: str | None) -> list[dict[str, str]]:
    """Finished pods match too: an older kubelet goes on listing their devices."""
    if node is None:
        return [{}]
    bound = {"fieldSelector": f"spec.nodeName={node}"}
    # HAMi books a card before the pod is bound, and marks the pod with this label.
    booked = {"fieldSelector": "spec.nodeName=", "labelSelector": f"{NODE_KEYS[0]}={node}"}
    return [bound, booked] if len(node) <= _LONGEST_LABEL_VALUE else [bound]


def _usable(state: State[Object]) -> Mapping[str, Object] | None:
    expired = state.stale_since and time.monotonic() - state.stale_since > STALE_SECONDS
    return None if expired else state.objects


def _one_per_name(copies: list[Mapping[str, Pod] | None]) -> list[Pod]:
    """A pod being bound can be in both watches for a moment. The later copy wins."""
    return list({pod.full_name: pod for copy in copies for pod in (copy or {}).values()}.values())
