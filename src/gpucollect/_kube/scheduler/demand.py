"""What each node offers and each pod asks for, resource by resource."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from gpucollect._kube import containers
from gpucollect._kube.contents import Contents
from gpucollect._kube.objects import Node, Pod
from gpucollect._kube.scheduler.dra_demand import DraOffers, dra_demands, unit_of
from gpucollect._kube.scheduler.groups import Groups
from gpucollect._kube.scheduler.hami.pods import node_of
from gpucollect._kube.scheduler.hami.register import RegisteredCard, registered_cards
from gpucollect._kube.scheduler.pieces import Piece, divided, in_groups
from gpucollect._kube.scheduler.requests import (
    Requests,
    in_base_units,
    meaning_of,
    meaning_on,
    unknown_resources,
)
from gpucollect._kube.scheduler.rivals import Rivals
from gpucollect._kube.scheduler.rooms import Amounts, Room, cores_of, rooms_of
from gpucollect._kube.selector import Labels
from gpucollect._kube.workloads import described
from gpucollect._model.sums import Amount
from gpucollect._model.tables import Balance, Demand, Offer
from gpucollect._text import unknown_name
from gpucollect._vendors.entry import HamiType
from gpucollect._vendors.records import Resource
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
        self._grants: dict[str, list[dict[str, Amounts]]] = defaultdict(list)
        self._pieces: dict[tuple[str, str], dict[str, Piece]] = defaultdict(dict)
        self._fractions: dict[tuple[str, str], list[tuple[str | None, Amount]]] = defaultdict(list)
        self._meanings: dict[str, dict[str, Resource]] = defaultdict(dict)
        self._cards = {name: self._add_node(node) for name, node in contents.nodes.items()}
        self._meanings[""] = _agreed(self._meanings.values())  # For pods with no known node.
        for pod in contents.pods.values():
            if not containers.is_finished(pod):
                self._add_pod(pod)
        self.rooms = {name: self._add_rooms(name) for name in contents.nodes}
        slices = DraOffers(self._dra)
        self._closed |= slices.closed
        self._pieces |= slices.pieces
        self.dra_units = slices.units
        for (resource, node), count in slices.amounts.items():
            self._offers[resource][node] = count
        for demand in dra_demands(contents, self._dra, slices.amounts, self.warnings):
            self._demands[demand.resource].append(demand)
            self.dra_units.setdefault(demand.resource, unit_of(demand.resource))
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
        likely = {*filter(self._vendors.resource, names), *self.dra_units}
        # One that nothing marks as an accelerator gets rows once some pod asks for it.
        unknown = set(filter(self._vendors.is_unknown, names - self.dra_units.keys()))
        shown, unmatched = self._choice.among(names, likely | (unknown & self._demands.keys()))
        self.warnings += (f"no resource matches {word!r}" for word in unmatched)
        if named := unknown & shown if self._choice.words else unknown:
            self.warnings.append(unknown_resources(sorted(named)))
        if selects_node and not selected:
            self.warnings.append("no node matches -l")
        for name in sorted(shown):
            unit = self.dra_units.get(name) or meaning_of(name, self._vendors).unit
            offers = self._offers_of(name, unit)
            offers = {n: offer for n, offer in offers.items() if not selects_node or n in selected}
            offers = {n: offer for n, offer in offers.items() if only_node in (None, n)}
            demands = [
                demand
                for demand in self._demands[name]
                if demand.node in offers or not (demand.node or only_node)
                if not namespaces or demand.namespace in namespaces
            ]
            yield Balance(name, unit, offers, demands)

    def _offers_of(self, resource: str, unit: str) -> dict[str, Offer]:
        contents, offered, found = self._contents, self._offers[resource], {}
        taken: dict[str, list[Demand]] = {node: [] for node in offered}
        for demand in self._demands[resource]:
            if demand.node:
                taken.setdefault(demand.node, []).append(demand)
        knows_pods = bool(contents.pods) or not contents.errors
        knows_all = contents.has_all_namespaces and not contents.lost
        is_of_cards = unit != "devices" and self._vendors.resource(resource)
        for name, demands in taken.items():
            amounts = [demand.requested for demand in demands]
            whole, node, free = offered.get(name), contents.nodes.get(name), None
            closed = self._closed.get((resource, name), [])
            rival = self._rivals.of(resource, name, [kind for kind, _ in self._cards.get(name, ())])
            pieces = self._pieces.get((resource, name), {})
            # What is held of a card that has been withdrawn is no part of what the rest have.
            stray = next((c for d in demands if pieces for c in d.cards if c not in pieces), None)
            if knows_all and whole is not None and None not in amounts and not (rival or stray):
                free = max(whole - sum(filter(None, amounts)) - sum(rest for _, rest in closed), 0)
            own = _notes_on(node) if node else "not found" if contents.nodes else ""
            more = [*(reason for reason, _ in closed), rival and f"pods may hold it as {rival}"]
            more.append(stray and f"{stray} is held, but no longer on offer")
            notes = ", ".join(dict.fromkeys(filter(None, (own, *more))))
            is_gone = node is None and whole is None
            is_open = node is None or (is_ready(node) and not node.spec.unschedulable)
            # Memory that is spread over cards which nobody names has no known largest piece.
            largest = None if is_of_cards and free else free
            offer = Offer(whole, free, notes, knows_pods, is_gone, largest, is_open)
            if pieces:
                offer = divided(offer, pieces, demands, unit)
            elif fractions := self._fractions.get((resource, name)):
                offer = in_groups(offer, fractions, demands)
            found[name] = offer
        return found

    def _add_rooms(self, node: str) -> list[Room]:
        cards = self._cards[node]
        counts = {name for kind, _ in cards for name in kind.resources}
        offered = {n: self._offers[n][node] for n in counts if node in self._offers.get(n, ())}
        rooms = rooms_of(cards, self._grants[node], offered, self._vendors)
        for room in rooms:
            for resource, size, taken in zip(room.resources, room.size, room.taken, strict=True):
                place = resource or "", node
                # An unhealthy card is no part of what is allocatable.
                allocatable = 0 if room.card.health is False else size
                if size:
                    piece = Piece(allocatable, bool(room.closure), room.refusal)
                    self._pieces[place][room.card.id] = piece
                # Nothing more is to be had of it, and what it has given leaves the others free.
                if room.closure:
                    self._closed[place].append((f"a card is {room.closure}", allocatable - taken))
        return rooms

    def _add_node(self, node: Node) -> list[tuple[HamiType, RegisteredCard]]:
        home, status = node.metadata.name, node.status
        amounts = status.capacity if status.allocatable is None else status.allocatable
        for name in filter(self._choice.may_show, amounts):
            try:
                meaning = meaning_on(node, name, self._vendors)
                amount = in_base_units(meaning, amounts[name])
                if meaning != meaning_of(name, self._vendors):
                    self._meanings[home][name] = meaning
            except ValueError as error:
                amount = None
                self.warnings.append(f"node {home}: {name}: {error}")
            self._offers[name][home] = amount
        cards = registered_cards(node, self._vendors, self.warnings)
        registered: dict[str, int] = defaultdict(int)
        for kind, card in cards:
            memory = card.devmem * self._vendors.bytes_per_unit(kind)
            for resource, size in zip(kind.amounts, (memory, cores_of(kind, card)), strict=True):
                if resource and size and self._choice.may_show(resource):
                    registered[resource] += 0 if card.health is False else size
        for resource, size in registered.items():
            self._offers[resource][home] = size
        return cards

    def _add_pod(self, pod: Pod) -> None:
        home = node_of(pod)
        registered = {kind for kind, _ in self._cards.get(home, ())}
        node = self._contents.nodes.get(home)
        meanings = self._meanings[home if node else ""]
        requests = Requests(pod, self._vendors, self._groups, node, registered, meanings)
        if granted := requests.by_card():
            self._grants[home].append(granted)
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
                self._fractions[name, home] += requests.fractions.get(name, ())
                owner = requests.node_for(name), pod.namespace, pod.metadata.name
                cards = _on_cards(name, granted, self._cards.get(home, ()))
                demand = Demand(name, *owner, *asked)._replace(cards=cards)
                self._demands[name].append(described(pod, demand))


def _agreed(of_nodes: Iterable[Mapping[str, Resource]]) -> dict[str, Resource]:
    meanings = {meaning for own in of_nodes for meaning in own.values()}
    rivals = Counter(meaning.name for meaning in meanings)
    return {str(one.name): one for one in meanings if rivals[one.name] == 1}


def _on_cards(
    resource: str, granted: Mapping[str, Amounts], cards: Iterable[tuple[HamiType, RegisteredCard]]
) -> dict[str, Amount | None]:
    kinds = {card.id: kind for kind, card in cards}
    found: dict[str, Amount | None] = {
        name: granted[name][1 + kind.amounts.index(resource) if is_amount else 0]
        for name, kind in kinds.items()
        if name in granted
        if (is_amount := resource in kind.amounts) or resource in kind.resources
    }
    return found | {name: None for name in granted if name not in kinds}


def is_ready(node: Node) -> bool:
    return all(str(one.status) == "True" for one in node.status.conditions if one.type == "Ready")


def _notes_on(node: Node) -> str:
    notes = ["cordoned"] if node.spec.unschedulable else []
    if not is_ready(node):
        notes.append("not ready")
    taints = [
        f"{taint.key}={taint.value}".removesuffix("=") + f":{taint.effect}"
        for taint in node.spec.taints
        if not (node.spec.unschedulable and taint.key == "node.kubernetes.io/unschedulable")
    ]
    return ", ".join([*notes, f"tainted {' '.join(taints)}"] if taints else notes)
