"""Sort decoded documents into nodes and pods."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

import msgspec

from gpucollect._kube.objects import Node, Pod, ResourceClaim, ResourceSlice
from gpucollect._kube.scheduler.dra import Dra
from gpucollect._text import unknown_name

_KINDS: dict[str, tuple[type, str]] = {"Node": (Node, "nodes"), "Pod": (Pod, "pods")}
_KINDS |= {"ResourceClaim": (ResourceClaim, "claims"), "ResourceSlice": (ResourceSlice, "slices")}
_IN_ANY_CASE = {kind.lower(): kind for kind in _KINDS}
_OTHER_CORE_KINDS = {
    *("Binding", "ComponentStatus", "Config", "ConfigMap", "Endpoints", "Event", "LimitRange"),
    *("Namespace", "PersistentVolume", "PersistentVolumeClaim", "PodTemplate", "ResourceQuota"),
    *("ReplicationController", "Secret", "Service", "ServiceAccount", "Status"),
}
_NEAR_MISS = 0.88


@dataclass
class Contents:
    nodes: dict[str, Node] = field(default_factory=dict)
    pods: dict[str, Pod] = field(default_factory=dict)
    claims: dict[str, ResourceClaim] = field(default_factory=dict)
    slices: dict[str, ResourceSlice] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    lost: int = 0
    """How many files and pods could not be read."""
    has_all_namespaces: bool = True

    def add(self, documents: list[Any], origin: str, *, may_be_cut: bool = False) -> None:
        """A bad object costs only itself. Documents of another sort are a `ValueError`.

        Half of a YAML file is still YAML, but kubectl ends a list with its `kind`.
        """
        for document in filter(_lacks_its_end, documents if may_be_cut else ()):
            # Its last object may have lost its last digits.
            document["items"] = document["items"][:-1] if document.get("items") else []
            self.errors.append(f"{origin}: it is cut off: its list has no closing `kind: List`")
        if _goes_on(documents):
            self.errors.append(f"{origin}: it is only one page of a list; save it with kubectl get")
        objects = [pair for pair in _objects(documents, "") if not _is_namesake(*pair)]
        for kind, item in objects:
            if kind == "Status" and item.get("status") == "Failure":
                self.errors.append(f"{origin}: it holds a refusal: {item.get('message', '')}")
        mistyped = [(kind, item) for kind, item in objects if _is_mistyped(kind, item)]
        for kind, item in mistyped:
            self._skip(origin, kind, item, unknown_name("kind", kind, _KINDS))
        kinds = {kind for kind, _ in objects}
        is_foreign = kinds and kinds.isdisjoint(_KINDS) and not mistyped
        if is_foreign or not any(map(_is_kubernetes, documents)):
            raise ValueError("it holds no nodes or pods; save kubectl get nodes,pods -A -o json")
        for kind, item in (pair for pair in objects if pair[0] in _KINDS):
            try:
                self._add_one(kind, item)
            except msgspec.ValidationError as error:
                self._skip(origin, kind, item, str(error))

    def _skip(self, origin: str, kind: str, item: dict[str, Any], reason: str) -> None:
        metadata = item.get("metadata")
        which = metadata.get("name") if isinstance(metadata, dict) else None
        self.warnings.append(f"{origin}: {kind} {which!r} is skipped: {reason}")
        self.lost += kind == "Pod" or _has_containers(item)

    def _add_one(self, kind: str, item: dict[str, Any]) -> None:
        record, into = _KINDS[kind]
        one: Any = msgspec.convert(item, record)
        if kind == "Pod" and one.metadata.generate_name and not one.metadata.name:
            one.metadata.name = f"{one.metadata.generate_name}{len(self.pods)}"  # Not applied yet.
        if not one.metadata.name and kind == "Pod" and not one.spec.containers:
            raise msgspec.ValidationError("it has no name and no containers, so it may be cut off")
        getattr(self, into)[one.metadata.name if kind == "Node" else one.full_name] = one

    def dra(self) -> Dra:
        return Dra(self.claims.values(), self.slices.values())


def _lacks_its_end(document: object) -> bool:
    if not isinstance(document, dict) or "kind" in document:
        return False
    items = document.get("items")
    return (
        document.keys().isdisjoint({"metadata", "spec"})
        and "apiVersion" in document
        and isinstance(items, list | None)
    )


def _goes_on(value: object) -> bool:
    """The API server marks each page of a list but the last, and the next may follow this one."""
    if isinstance(value, list):
        last = {str(one.get("kind")): one for one in value if isinstance(one, dict)}
        return any(
            map(_goes_on, (*last.values(), *(one for one in value if isinstance(one, list))))
        )
    metadata = value.get("metadata") if isinstance(value, dict) and "items" in value else None
    return isinstance(metadata, dict) and bool(metadata.get("continue"))


def _is_namesake(kind: str, item: dict[str, Any]) -> bool:
    """Longhorn and OpenShift, for example, each have a kind called Node of their own."""
    return kind in ("Node", "Pod") and "." in str(item.get("apiVersion", ""))


def _is_mistyped(kind: str, item: dict[str, Any]) -> bool:
    """Other kinds are passed over in silence, as a file of manifests has many."""
    version = str(item.get("apiVersion", ""))
    if kind in _KINDS or kind in _OTHER_CORE_KINDS:
        return False
    if version.startswith("resource.k8s.io/"):
        return bool(get_close_matches(kind, _KINDS, cutoff=_NEAR_MISS))
    return version.lower() in ("v1", "core/v1") or (not version and _has_containers(item))


def _has_containers(item: dict[str, Any]) -> bool:
    return isinstance(spec := item.get("spec"), dict) and "containers" in spec


def _is_kubernetes(document: object) -> bool:
    if isinstance(document, list):
        return all(map(_is_kubernetes, document))
    return isinstance(document, dict) and bool(document.keys() & {"kind", "items", "metadata"})


def _objects(value: object, list_kind: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Flatten lists. The items of a `PodList` carry no kind of their own."""
    if isinstance(value, list):
        for item in value:
            yield from _objects(item, list_kind)
    elif isinstance(value, dict):
        kind = str(value.get("kind", list_kind))
        if "items" in value or kind.endswith("List"):
            yield from _objects(value.get("items"), kind.removesuffix("List"))
        elif kind or value.keys() & {"metadata", "spec", "status"}:
            kind = kind or ("Pod" if _has_containers(value) else "Node")
            yield _IN_ANY_CASE.get(kind.strip().lower(), kind), value
