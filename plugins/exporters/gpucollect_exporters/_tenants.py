"""What the pod labels on one card's or partition's series say: who is there, and their use."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from gpucollect import Tenant, Usage
from gpucollect.upstream import Point
from gpucollect_exporters._figures import Figures
from gpucollect_exporters._labels import first
from gpucollect_exporters._mapping import OF_TENANTS, Mapping

# A card on which nothing runs has less than this in use.
_IDLE_BYTES = 1 << 30


def labelled_with(mapping: Mapping, points: Sequence[Point]) -> tuple[Tenant, ...]:
    """Those who are named on every die or slice, as the others hold only a part."""
    labels = {label for rules in mapping.rules.values() for rule in rules for label in rule.parts}
    named: dict[tuple[str, str], set[Tenant]] = defaultdict(set)
    for point in points:
        parts = [(label, point.label(label)) for label in labels if point.label(label)]
        for part in (("", ""), *parts):
            named[part].update(filter(None, [_tenant_of(mapping, point)]))
    return tuple(sorted(set.intersection(*named.values()))) if named else ()


def measured_use(mapping: Mapping, points: Sequence[Point], place: Usage) -> Iterator[Usage]:
    """A row like `place` for each pod that has figures of its own, and no mere copies."""
    # The card's own series is what shows that those beside it mean something else.
    of_card = [point for point in points if not _tenant_of(mapping, point)]
    served = set(map(_family_of, of_card))
    pods: dict[Tenant, list[Point]] = defaultdict(list)
    for point in points:
        if (tenant := _tenant_of(mapping, point)) and _family_of(point) in served:
            pods[replace(tenant, container="")].append(point)
    if not pods:
        return
    whole = Figures(mapping, of_card, OF_TENANTS, ()).values
    figures = {pod: Figures(mapping, own, OF_TENANTS, ()).values for pod, own in pods.items()}
    believed = _believed(whole, list(figures.values()))
    for pod, own in pods.items():
        # Each container of a pod repeats the pod's sum.
        tenant, *others = {_tenant_of(mapping, point) or pod for point in own}
        if values := {name: value for name, value in figures[pod].items() if name in believed}:
            yield replace(place, tenant=pod if others else tenant, **values)


def _believed(whole: dict[str, Any], pods: Sequence[dict[str, Any]]) -> set[str]:
    seen = {name: {own[name] for own in pods if name in own} for name in whole}
    copied = {name for name in whole if seen[name] == {whole[name]}}
    # A lone pod can cause all of the load. Another figure then shows that the exporter measures.
    if len(pods) == 1 and pods[0].keys() - copied:
        copied = set()
    # An exporter that cannot see the processes gives every pod 0.
    is_blind = seen.get("memory_bytes") == {0} and whole["memory_bytes"] > _IDLE_BYTES
    return {name for name in whole if not whole[name] or not (is_blind or name in copied)}


def _tenant_of(mapping: Mapping, point: Point) -> Tenant | None:
    labels = mapping.labels
    namespace, pod = first(labels.namespace, point), first(labels.pod, point)
    container = first(labels.container, point) or ""
    return Tenant(namespace=namespace, pod=pod, container=container) if namespace and pod else None


def _family_of(point: Point) -> tuple[str | None, ...]:
    return point.name, point.labels.get("job"), point.labels.get("instance")
