"""Sort decoded documents into nodes and pods."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from gpucollect._kube.objects import Node, Pod, ResourceClaim, ResourceSlice
from gpucollect._kube.scheduler.dra import Dra

_KINDS: dict[str, tuple[type, str]] = {"Node": (Node, "nodes"), "Pod": (Pod, "pods")}
_KINDS |= {"ResourceClaim": (ResourceClaim, "claims"), "ResourceSlice": (ResourceSlice, "slices")}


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

    def add(self, documents: list[Any], origin: str) -> None:
        """A bad object costs only itself. Documents of another sort are a `ValueError`."""
        objects = list(_objects(documents, ""))
        kinds = {kind for kind, _ in objects}
        if not any(map(_is_kubernetes, documents)) or (kinds and kinds.isdisjoint(_KINDS)):
            raise ValueError("it holds no nodes or pods; save kubectl get nodes,pods -A -o json")
        for kind, item in (pair for pair in objects if pair[0] in _KINDS):
            try:
                self._add_one(kind, item)
            except msgspec.ValidationError as error:
                metadata = item.get("metadata")
                which = metadata.get("name") if isinstance(metadata, dict) else None
                self.warnings.append(f"{origin}: {kind} {which!r} is skipped: {error}")
                self.lost += kind == "Pod"

    def _add_one(self, kind: str, item: dict[str, Any]) -> None:
        record, into = _KINDS[kind]
        one: Any = msgspec.convert(item, record)
        if kind == "Pod" and one.metadata.generate_name and not one.metadata.name:
            one.metadata.name = f"{one.metadata.generate_name}{len(self.pods)}"  # Not applied yet.
        getattr(self, into)[one.metadata.name if kind == "Node" else one.full_name] = one

    def dra(self) -> Dra:
        return Dra(self.claims.values(), self.slices.values())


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
        else:
            is_pod = isinstance(spec := value.get("spec"), dict) and "containers" in spec
            yield kind or ("Pod" if is_pod else "Node"), value
