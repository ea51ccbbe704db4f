"""Shares that a scheduler notes on pods, and the placeholder pods that keep cards for them."""

from collections.abc import Iterable

from gpucollect._kube import containers
from gpucollect._kube.objects import Pod
from gpucollect._model.records import Allocation
from gpucollect._vendors.schedulers import SCHEDULERS, PodNotes, Scheduler


def schedulers_of(pod: Pod) -> list[Scheduler]:
    """Those whose annotations or labels it has."""
    own = pod.metadata
    return [one for one in SCHEDULERS if one.has_noted(own.annotations, own.labels)]


def _notes(pod: Pod, *, with_resources: bool = False) -> PodNotes:
    asked = {c.name: containers.amounts_of(c) for c in pod.spec.containers if with_resources}
    own, scheduler = pod.metadata, pod.spec.scheduler_name
    return PodNotes(pod.namespace, own.name, own.labels, own.annotations, asked, scheduler)


class Groups:
    """The groups that these pods form, each of which shares one card."""

    def __init__(self, pods: Iterable[Pod]) -> None:
        self._cards: dict[str, dict[str, str]] = {}
        self._in_use: set[tuple[str, str]] = set()
        self._placeholders: dict[str, tuple[Scheduler, str, list[str]]] = {}
        for pod in pods:
            if not containers.is_finished(pod):
                self._add(pod, _notes(pod))

    def _add(self, pod: Pod, notes: PodNotes) -> None:
        for scheduler in SCHEDULERS:
            groups, home = scheduler.groups(notes), pod.spec.node_name
            if (card := scheduler.kept_card(notes)) is not None:
                self._placeholders[pod.full_name] = scheduler, card, groups
                self._cards.setdefault(home, {}).update(dict.fromkeys(groups, card))
            else:
                self._in_use.update((home, group) for group in groups)

    def shares(self, pod: Pod, scheduler: Scheduler) -> list[Allocation]:
        kept = self._cards.get(pod.spec.node_name, {})
        return scheduler.shares(_notes(pod, with_resources=True), kept)

    def joined_by(self, pod: Pod, scheduler: Scheduler) -> list[str]:
        """The pod's groups, in the order of its shares."""
        return scheduler.groups(_notes(pod))

    def card_kept_by(self, pod: Pod) -> str | None:
        """`None` if it is no placeholder, and empty text if its card is not noted."""
        found = self._placeholders.get(pod.full_name)
        return found[1] if found else None

    def resource_kept_by(self, pod: Pod) -> str | None:
        """What it asks for on behalf of other pods. `None` if no such pod is known."""
        scheduler, _, groups = self._placeholders.get(pod.full_name) or (None, "", [])
        is_in_use = any((pod.spec.node_name, group) in self._in_use for group in groups)
        return scheduler.resource if scheduler and is_in_use else None
