"""What each node offers and each pod asks for, resource by resource."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence

from gpucollect._kube import containers
from gpucollect._kube.contents import Contents
from gpucollect._kube.objects import Node, Pod
from gpucollect._kube.scheduler.dra_demand import DraOffers, dra_demands
from gpucollect._kube.scheduler.groups import Groups
from gpucollect._kube.scheduler.hami.pods import node_of
from gpucollect._kube.scheduler.hami.register import RegisteredCard, registered_cards
from gpucollect._kube.scheduler.requests import (
    Requests,
    in_base_units,
    meaning_of,
    unknown_resources,
)
from gpucollect._kube.scheduler.rivals import Rivals
from gpucollect._kube.selector import Labels
from gpucollect._kube.workloads import described
from gpucollect._model.sums import Amount
from gpucollect._model.tables import Balance, Demand, Offer
from gpucollect._text import unknown_name
from gpucollect._vendors.entry import HamiType
from gpucollect._vendors.table import VendorTable


class ResourceChoice:
    """`--resource`: a word that names accelerator resources narrows to them; any other adds."""

    def __init__(self, vendors: VendorTable, words: Sequence[str]) -> None:
        self.vendors, self.words = vendors, words

    def may_show(self, name: str) -> bool:
        may_be_accelerator = bool(self.vendors.resource(name)) or self.vendors.is_unknown(name)
        return may_be_accelerator or any(self._fits(word, name) for word in self.words)

    def among(self, names: set[str], accelerators: set[str]) -> tuple[set[str], list[str]]:
        """The names to show, and the words that match none."""
        found = {w: {w} & names or {n for n in names if self._fits(w, n)} for w in self.words}
        chosen = set().union(*found.values())
        unmatched = [word for word, matches in found.items() if not matches]
        is_narrowed = chosen & accelerators or any(map(self.vendors.resource, unmatched))
        return chosen if is_narrowed else chosen | accelerators, unmatched

    def _fits(self, word: str, name: str) -> bool:
        category = self.vendors.entry(self.vendors.vendor_held(name)).category
        return word.lower() in name.lower() or word.lower() == category


class Market:
    """The offers and demands in some objects. What cannot be read adds to `warnings`."""

    def __init__(self, contents: Contents, choice: ResourceChoice) -> None:
        self.warnings: list[str] = []
        self._contents, self._choice, self._vendors = contents, choice, choice.vendors
        self._dra = contents.dra()
        self._offers: dict[str, dict[str, Amount | None]] = defaultdict(dict)
        self._demands: dict[str, list[Demand]] = defaultdict(list)
        self._closed: dict[tuple[str, str], list[tuple[str, Amount]]] = defaultdict(list)
        self._rivals = Rivals(self._vendors)
        self._groups = Groups(contents.pods.values())
        self._requests: dict[str, list[Requests]] = defaultdict(list)
        self._cards = {name: self._add_node(node) for name, node in contents.nodes.items()}
        for pod in contents.pods.values():
            if not containers.is_finished(pod):
                self._add_pod(pod)
        for name, cards in self._cards.items():
            for kind, card in cards:
                if card.closed or card.health is False:
                    self._close(name, kind, card)
        slices = DraOffers(self._dra)
        self._closed |= slices.closed
        self._dra_units = slices.units
        for (resource, node), count in slices.amounts.items():
            self._offers[resource][node] = count
        for demand in dra_demands(contents, self._dra, slices.amounts, self.warnings):
            self._demands[demand.resource].append(demand)
            self._dra_units.setdefault(demand.resource, "devices")
            if demand.node and demand.requested:
                self._rivals.add_claimed(demand.node, demand.resource)

    def balances(
        self,
        namespaces: Collection[str],
        selects_node: Callable[[Labels], bool] | None,
        only_node: str | None = None,
    ) -> Iterator[Balance]:
        """Every namespace's pods count against what is free, whichever are shown."""
        nodes = self._contents.nodes
        if selects_node and not nodes:
            raise ValueError("-l chooses by the nodes' labels, and no nodes are known")
        selected = {n for n in nodes if selects_node and selects_node(nodes[n].metadata.labels)}
        if only_node and nodes and only_node not in nodes:
            raise ValueError(unknown_name("node", only_node, nodes))
        names = {*self._offers, *self._demands}
        likely = {*filter(self._vendors.resource, names), *self._dra_units}
        # One that nothing marks as an accelerator gets rows once some pod asks for it.
        unknown = set(filter(self._vendors.is_unknown, names - self._dra_units.keys()))
        shown, unmatched = self._choice.among(names, likely | (unknown & self._demands.keys()))
        self.warnings += (f"no resource matches {word!r}" for word in unmatched)
        if named := unknown & shown if self._choice.words else unknown:
            self.warnings.append(unknown_resources(sorted(named)))
        if selects_node and not selected:
            self.warnings.append("no node matches -l")
        for name in sorted(shown):
            offers = self._offers_of(name)
            offers = {n: offer for n, offer in offers.items() if not selects_node or n in selected}
            offers = {n: offer for n, offer in offers.items() if only_node in (None, n)}
            demands = [
                demand
                for demand in self._demands[name]
                if demand.node in offers or not (demand.node or only_node)
                if not namespaces or demand.namespace in namespaces
            ]
            unit = self._dra_units.get(name) or meaning_of(name, self._vendors).unit
            yield Balance(name, unit, offers, demands)

    def _offers_of(self, resource: str) -> dict[str, Offer]:
        contents, offered, found = self._contents, self._offers[resource], {}
        taken: dict[str, list[Amount | None]] = {node: [] for node in offered}
        for demand in self._demands[resource]:
            if demand.node:
                taken.setdefault(demand.node, []).append(demand.requested)
        knows_pods = bool(contents.pods) or not contents.errors
        knows_all = contents.has_all_namespaces and not contents.lost
        for name, amounts in taken.items():
            whole, node, free = offered.get(name), contents.nodes.get(name), None
            closed = self._closed.get((resource, name), [])
            rival = self._rivals.of(resource, name, [kind for kind, _ in self._cards.get(name, ())])
            if knows_all and whole is not None and None not in amounts and not rival:
                free = max(whole - sum(filter(None, amounts)) - sum(rest for _, rest in closed), 0)
            own = _notes_on(node) if node else "not found" if contents.nodes else ""
            more = (*(reason for reason, _ in closed), rival and f"pods may hold it as {rival}")
            notes = ", ".join(dict.fromkeys(filter(None, (own, *more))))
            is_gone = node is None and whole is None
            found[name] = Offer(whole, free, notes, knows_pods, is_gone)
        return found

    def _close(self, node: str, kind: HamiType, card: RegisteredCard) -> None:
        """Nothing more is to be had of this card, and what it has given leaves the others free."""
        memory = card.devmem * self._vendors.bytes_per_unit(kind)
        # An unhealthy card is no part of what is allocatable.
        sizes = (0, 0, 0) if card.health is False else (card.count, memory, card.devcore)
        taken = [requests.on_card(card.id) for requests in self._requests[node]]
        slots = next((name for name in kind.resources if node in self._offers.get(name, ())), None)
        reason = f"a card is {card.closed or 'unhealthy'}"
        for position, resource in enumerate((slots, *kind.amounts)):
            rest = sizes[position] - sum(amounts[position] for amounts in taken)
            self._closed[resource or "", node].append((reason, rest))

    def _add_node(self, node: Node) -> list[tuple[HamiType, RegisteredCard]]:
        home, status = node.metadata.name, node.status
        amounts = status.capacity if status.allocatable is None else status.allocatable
        for name in filter(self._choice.may_show, amounts):
            try:
                amount = in_base_units(meaning_of(name, self._vendors), amounts[name])
            except ValueError as error:
                amount = None
                self.warnings.append(f"node {home}: {name}: {error}")
            self._offers[name][home] = amount
        cards = registered_cards(node, self._vendors, self.warnings)
        registered: dict[str, int] = defaultdict(int)
        for kind, card in cards:
            memory = card.devmem * self._vendors.bytes_per_unit(kind)
            for resource, size in zip(kind.amounts, (memory, card.devcore), strict=True):
                if resource and size and self._choice.may_show(resource):
                    registered[resource] += 0 if card.health is False else size
        for resource, size in registered.items():
            self._offers[resource][home] = size
        return cards

    def _add_pod(self, pod: Pod) -> None:
        home = node_of(pod)
        registered = {kind for kind, _ in self._cards.get(home, ())}
        node = self._contents.nodes.get(home)
        requests = Requests(pod, self._vendors, self._groups, node, registered)
        if requests.is_granted:
            self._requests[home].append(requests)
        names = set(filter(self._choice.may_show, requests.names | {"pods"}))
        extended = pod.status.extended_resource_claim_status
        if extended and all(self._dra.claims_of(pod)):  # Its claim is counted in their place.
            names -= {mapping.resource_name for mapping in extended.request_mappings}
        asked_for = {n for c in containers.all_containers(pod) for n in containers.resources_of(c)}
        self._rivals.add_pod(home, asked_for & names, names, is_granted=requests.is_granted)
        for name in sorted(names):
            asked: tuple[Amount | None, Amount | None]
            try:
                asked = (1, 1) if name == "pods" else requests.of_pod(name)
            except ValueError as error:
                self.warnings.append(f"pod {pod.full_name}: {error}")
                asked = None, None
            if asked != (0, 0):
                owner = requests.node_for(name), pod.namespace, pod.metadata.name
                self._demands[name].append(described(pod, Demand(name, *owner, *asked)))


def _notes_on(node: Node) -> str:
    notes = ["cordoned"] if node.spec.unschedulable else []
    if any(c.type == "Ready" and str(c.status) != "True" for c in node.status.conditions):
        notes.append("not ready")
    taints = [
        f"{taint.key}={taint.value}".removesuffix("=") + f":{taint.effect}"
        for taint in node.spec.taints
        if not (node.spec.unschedulable and taint.key == "node.kubernetes.io/unschedulable")
    ]
    return ", ".join([*notes, f"tainted {' '.join(taints)}"] if taints else notes)
