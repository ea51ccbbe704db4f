"""What each node offers and each pod asks for, resource by resource."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpucollect._kube import containers
from gpucollect._kube.contents import Contents
from gpucollect._kube.objects import Node, Pod
from gpucollect._kube.scheduler.hami.pods import bytes_per_unit, node_of
from gpucollect._kube.scheduler.hami.register import registered_cards
from gpucollect._kube.scheduler.hami.vendors import Kind
from gpucollect._kube.scheduler.requests import Requests
from gpucollect._kube.scheduler.resources import Catalogue, Unit, granted_as, ordinary
from gpucollect._model.sums import Amount

# These are GPUs and NPUs, though their names do not say so.
_KINDS = {"gpu": ("/mig-",), "npu": ("/ascend",)}


class Demand(NamedTuple):
    resource: str
    node: str | None
    """`None`: the pod waits for one."""
    namespace: str
    pod: str
    requested: Amount | None
    limit: Amount | None


@dataclass
class Market:
    units: dict[str, Unit] = field(default_factory=dict)
    offers: dict[tuple[str, str], Amount | None] = field(default_factory=dict)
    """By resource and node. `None`: it has some, but how many cannot be told."""
    demands: list[Demand] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Choice:
    """`--resource`: a word that names accelerator resources narrows to them; any other adds."""

    catalogue: Catalogue
    words: Sequence[str] = ()

    def may_show(self, name: str) -> bool:
        is_accelerator = self.catalogue[name] is not None
        return is_accelerator or (bool(self.words) and any(_is_in(w, name) for w in self.words))

    def among(self, names: set[str], accelerators: set[str]) -> tuple[set[str], list[str]]:
        """The names to show, and the words that match none."""
        found = {
            word: {word} & names or {n for n in names if _is_in(word, n)} for word in self.words
        }
        chosen = set().union(*found.values())
        unmatched = [word for word, matches in found.items() if not matches]
        is_narrowed = chosen & accelerators or any(map(self.catalogue.__getitem__, unmatched))
        return chosen if is_narrowed else chosen | accelerators, unmatched


def _is_in(word: str, name: str) -> bool:
    return any(part in name.lower() for part in (word.lower(), *_KINDS.get(word.lower(), ())))


def market_of(contents: Contents, catalogue: Catalogue, is_shown: Callable[[str], bool]) -> Market:
    market, dra = Market(), contents.dra()
    kinds = {
        n.metadata.name: _add_node(market, n, catalogue, is_shown) for n in contents.nodes.values()
    }
    for pod in contents.pods.values():
        if not containers.is_finished(pod):
            requests = Requests(pod, catalogue, kinds.get(node_of(pod), ()))
            names = sorted(filter(is_shown, requests.names | {"pods"}))
            if (extended := pod.status.extended_resource_claim_status) and all(dra.claims_of(pod)):
                # Its claim is counted in their place.
                through_dra = {mapping.resource_name for mapping in extended.request_mappings}
                names = [name for name in names if name not in through_dra]
            market.demands += _demands(pod, requests, names, market.warnings)
    names = [*(name for name, _ in market.offers), *(d.resource for d in market.demands)]
    market.units = {name: (catalogue[name] or ordinary(name)).unit for name in set(names)}
    return market


def _add_node(
    market: Market, node: Node, catalogue: Catalogue, is_shown: Callable[[str], bool]
) -> set[Kind]:
    home, status = node.metadata.name, node.status
    amounts = status.capacity if status.allocatable is None else status.allocatable
    for name in filter(is_shown, amounts):
        try:
            market.offers[name, home] = (catalogue[name] or ordinary(name)).amount(amounts[name])
        except ValueError as error:
            market.offers[name, home] = None
            market.warnings.append(f"node {home}: {name}: {error}")
    cards = registered_cards(node, catalogue.taught, market.warnings)
    registered: dict[str, int] = defaultdict(int)
    for kind, card in cards:
        memory = card.devmem * bytes_per_unit(kind, catalogue.volcano_memory_factor)
        for granted, amount in zip(granted_as(kind), (memory, card.devcore), strict=True):
            if granted and amount and is_shown(granted):
                registered[granted] += amount * (card.health is not False)
    market.offers |= {(name, home): amount for name, amount in registered.items()}
    return {kind for kind, _ in cards}


def _demands(
    pod: Pod, requests: Requests, names: list[str], warnings: list[str]
) -> Iterator[Demand]:
    for name in names:
        asked: tuple[Amount | None, Amount | None]
        try:
            asked = (1, 1) if name == "pods" else requests.of_pod(name)
        except ValueError as error:
            warnings.append(f"pod {pod.full_name}: {error}")
            asked = None, None
        if any(amount != 0 for amount in asked):
            yield Demand(name, requests.node_for(name), pod.namespace, pod.metadata.name, *asked)
