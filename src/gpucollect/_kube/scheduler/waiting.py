"""Weigh a pod that waits for a node against what each node has free."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

from gpucollect._kube import containers
from gpucollect._kube.contents import Contents
from gpucollect._kube.objects import Node, Pod, ResourceClaim
from gpucollect._kube.scheduler.barriers import barriers
from gpucollect._kube.scheduler.demand import Market, ResourceChoice
from gpucollect._kube.scheduler.dra import results_of, uses_claims
from gpucollect._kube.scheduler.dra_demand import awaited_devices, awaited_parts
from gpucollect._kube.scheduler.groups import Groups
from gpucollect._kube.scheduler.hami.pods import node_of
from gpucollect._kube.scheduler.requests import Requests, names_in
from gpucollect._kube.scheduler.rooms import Amounts, Room
from gpucollect._model.sums import Amount
from gpucollect._model.tables import Balance
from gpucollect._model.waiting import CardAsk, Chance, Quantity, Spare, Wait
from gpucollect._vendors.table import VendorTable, is_accelerator_driver

_NEVER_WEIGHED = (
    *("CPU, memory and other resources", "affinity and topology spread", "volumes and ports"),
    "quotas, queues and priorities",
)
_OF_HAMI = "HAMi's choice of cards by type, UUID or NUMA node, and its rounding up to a slice"
_OF_DRA = "the selectors of its DRA claims, and the sizes that they ask of whole devices"
_PERCENTAGE = "-percentage"
_BY_CLASS = "deviceclass.resource.kubernetes.io/"

Needs = dict[str, tuple[Amount | None, Balance]]


def pending_pods(contents: Contents, name: str) -> list[Pod]:
    """By NAMESPACE/POD, or by their name alone."""
    named = (pod for pod in contents.pods.values() if name in (pod.full_name, pod.metadata.name))
    return [pod for pod in named if pod.status.phase == "Pending" or _is_a_manifest(pod)]


def _is_a_manifest(pod: Pod) -> bool:
    return not (pod.status.phase or node_of(pod))


def wait_of(pod: Pod, contents: Contents, vendors: VendorTable) -> Wait:
    """The nodes that offer what it asks for, the best first."""
    market, dra = Market(contents, ResourceChoice(vendors, ())), contents.dra()
    claims = dra.claims_of(pod)
    # The market books a claim to only one of the pods that share it.
    awaited = [awaited_parts(one, dra) for one in claims if one and one.status.allocation is None]
    needs: Needs = {}
    for balance in market.balances([pod.namespace], None):
        name, own = balance.resource, (d for d in balance.demands if d.pod == pod.metadata.name)
        asked = [demand.requested for demand in own]
        if name in market.dra_units and not node_of(pod):
            asked = [parts[name] for parts in awaited if name in parts]
        if asked:
            needs[name] = None if None in asked else sum(filter(None, asked)), balance
    doubt = _doubt_of_needs(needs, contents)
    chances: list[Chance] = []
    if needs and not (node_of(pod) or doubt):
        is_split = sum(count or 0 for count in map(awaited_devices, filter(None, claims))) > 1
        fitter = _Fitter(pod, Requests(pod, vendors, Groups(()), None), needs, is_split)
        weighed = (fitter.on(node, market.rooms[name]) for name, node in contents.nodes.items())
        chances = sorted(filter(None, weighed), key=lambda one: (-one.nearness, one.node))
    # A claim can only narrow the choice, so it casts no doubt where no node is left.
    if doubt or not needs or not all(one.shortage or one.barrier for one in chances):
        doubt = _doubt_of_claims(pod, claims) or doubt
    verdict = next((one for one in pod.status.conditions if one.type == "PodScheduled"), None)
    return Wait(
        pod=pod.full_name,
        node=node_of(pod) or None,
        needs=[Quantity(name, one.unit, amount) for name, (amount, one) in needs.items()],
        chances=chances,
        nodes=len(contents.nodes),
        doubt=doubt,
        message=(verdict.message or verdict.reason) if verdict else "",
        unweighed=[
            *_NEVER_WEIGHED,
            *([_OF_HAMI] if any(one.asks for one in chances) else []),
            *([_OF_DRA] if uses_claims(pod) else []),
        ],
        warnings=market.warnings,
    )


def _doubt_of_claims(pod: Pod, claims: Sequence[ResourceClaim | None]) -> str | None:
    for claim in claims:
        if claim is None:
            return "a claim of its is not known; with -f, also save resourceclaims,resourceslices"
        for result in results_of(claim):
            if is_accelerator_driver(result.driver):
                return f"its claim {claim.metadata.name} has devices, and ties it to {result.pool}"
    named = (name for name in sorted(names_in(pod)) if name.startswith(_BY_CLASS))
    return next((f"what DRA gives it for {name} is not known" for name in named), None)


def _doubt_of_needs(needs: Needs, contents: Contents) -> str | None:
    if any(amount is None for amount, _ in needs.values()):
        return "what it needs is not known"
    if needs and not contents.nodes:
        return "no node is known"
    # A device class can have any name, and can stand in for a resource. Classes are not read.
    unoffered = (n for n, (_, one) in needs.items() if one.unit == "devices" and not one.offers)
    names = unoffered if contents.dra().nodes else ()
    return next((f"no node lists {name}, but a DRA class may serve it" for name in names), None)


class _Fitter:
    def __init__(self, pod: Pod, requests: Requests, needs: Needs, has_many_claimed: bool) -> None:
        self._pod, self._requests, self._needs = pod, requests, needs
        askers = (c for c in pod.spec.containers if needs.keys() & containers.resources_of(c))
        self._is_split = has_many_claimed or len([*askers]) > 1

    def on(self, node: Node, rooms: Sequence[Room]) -> Chance | None:
        """`None` if the node does not offer all that the pod asks for."""
        name, counted = node.metadata.name, dict(self._needs)
        chance = Chance(name, barrier=next(barriers(self._pod, node), None))
        for resources in dict.fromkeys(room.resources for room in rooms if room.size.memory):
            own = (*resources, f"{resources[1]}{_PERCENTAGE}")
            # Where a plain plugin counts the pod's devices, HAMi's cards are not for it.
            if resources[1] and counted.keys() & own:
                counted = {key: need for key, need in counted.items() if key not in own}
                cards = [room for room in rooms if room.resources == resources]
                chance = _worse(chance, self._in_parts(name, cards))
        for resource, (amount, balance) in counted.items():
            offer = balance.offers.get(name)
            if chance.asks and not balance.offers and balance.unit != "devices":
                continue  # HAMi reads some amounts that no node lists.
            if offer is None or offer.allocatable == 0:
                return None
            spare = Spare(None, [Quantity(resource, balance.unit, offer.free)])
            found = Chance(name, spare=[spare], nearness=_part(offer.free, amount))
            if offer.free is not None and found.nearness < 1:
                found = found._replace(shortage=f"too little {resource} is free")
            elif offer.largest is None or offer.largest < (amount or 0):
                found = self._in_pieces(found, offer.largest, amount)
            elif offer.largest < len(self._requests.fractions.get(resource, ())) > 1:
                found = self._in_pieces(found, None, amount)  # Each must be on another card.
            chance = _worse(chance, found)
        return chance

    def _in_pieces(self, found: Chance, largest: Amount | None, amount: Amount | None) -> Chance:
        """There may be enough in all, but it is not known to be in one piece."""
        has_fractions = any(len(own) > 1 for own in self._requests.fractions.values())
        if largest is None or self._is_split or has_fractions:
            return found._replace(is_known=False, nearness=min(found.nearness, 0.5))
        spare = Spare(None, [found.spare[0].free[0]._replace(amount=largest)], "in one piece")
        return Chance(
            found.node, "no card has room", nearness=_part(largest, amount), spare=[spare]
        )

    def _in_parts(self, node: str, rooms: Sequence[Room]) -> Chance:
        """HAMi gives each container in turn its cards, and init containers end before the rest."""
        resources = rooms[0].resources
        asks = dict(self._asks(resources))
        inits = containers.init_stages(self._pod)
        stages = [[*sidecars, init] for init, sidecars in inits.items()]
        stages.append([name for name in asks if name not in inits])
        results = (_fitted(node, [asks[n] for n in stage if n in asks], rooms) for stage in stages)
        worst = min(results, key=lambda one: (one.nearness, not one.spare))
        offers = (own.offers.get(node) for n, (_, own) in self._needs.items() if n in resources)
        # The node's own count can be lower than its register's.
        slots, balance = self._needs.get(resources[0] or "") or (0, None)
        own_count = balance.offers.get(node) if balance else None
        if own_count and own_count.free is not None and own_count.free < (slots or 0):
            shortage = worst.shortage or f"too little {resources[0]} is free"
            worst = worst._replace(shortage=shortage, nearness=min(worst.nearness, 0.5))
        # What was not seen can only leave less room.
        if not worst.shortage and any(offer and offer.largest is None for offer in offers):
            worst = worst._replace(is_known=False, nearness=0.5, spare=[])
        return worst._replace(asks=list(asks.values()))

    def _asks(self, resources: Sequence[str | None]) -> Iterator[tuple[str, CardAsk]]:
        names = (*resources, f"{resources[1]}{_PERCENTAGE}")
        for container in containers.all_containers(self._pod):
            asked = (self._requests.of_container(container, n).request if n else 0 for n in names)
            count, memory, cores, percent = asked
            if count or memory or cores or percent:
                count = max(int(count), 1)
                # A container that names no memory gets all of the card's.
                part = None if memory else min(Fraction(percent, 100 * count), Fraction(1)) or 1
                each = Fraction(memory, count), part, Fraction(cores, count)
                yield container.name, CardAsk(container.name, count, *each)


def _fitted(node: str, asks: Sequence[CardAsk], rooms: Sequence[Room]) -> Chance:
    """The largest goes first, into the fullest cards that take it."""
    chance, by_id = Chance(node), {room.card.id: room for room in rooms}
    for ask in sorted(asks, key=lambda ask: _memory(ask, rooms[0]), reverse=True):
        ranked = sorted(by_id.values(), key=lambda room: (-_nearness(ask, room), room.left.memory))
        chosen = ranked[: ask.cards]
        spare = [_spare(ask, room) for room in chosen]
        if len(chosen) < ask.cards:
            return Chance(node, "too few cards", spare=spare, nearness=0)
        if spare[-1].obstacle:
            shortage = "no card has room" if ask.cards == 1 else "too few cards have room"
            return Chance(node, shortage, spare=spare, nearness=_nearness(ask, chosen[-1]))
        for room in chosen:
            taken = room.taken.plus(Amounts(1, _memory(ask, room), ask.cores))
            by_id[room.card.id] = room._replace(taken=taken)
        chance = chance if chance.spare else chance._replace(spare=spare)
    return chance


def _memory(ask: CardAsk, room: Room) -> Amount:
    return ask.memory if ask.memory_ratio is None else ask.memory_ratio * room.size.memory


def _nearness(ask: CardAsk, room: Room) -> float:
    """1 only if it fits."""
    memory = _memory(ask, room)
    if room.obstacle(memory, ask.cores) is None:
        return 1
    cores = _part(room.left.cores, min(ask.cores, room.size.cores))
    return 0 if room.refusal else min(_part(room.left.memory, memory), cores, 1 - 1e-9)


def _part(have: Amount | None, need: Amount | None) -> float:
    return min(float(Fraction(have or 0) / need), 1.0) if need else 1


def _spare(ask: CardAsk, room: Room) -> Spare:
    left = [Quantity("memory", "bytes", room.left.memory)]
    if ask.cores and room.size.cores:
        left.append(Quantity("cores", "units", room.left.cores))
    return Spare(room.card.id, left, room.obstacle(_memory(ask, room), ask.cores))


def _worse(first: Chance, second: Chance) -> Chance:
    return first._replace(
        shortage=first.shortage or second.shortage,
        is_known=first.is_known and second.is_known,
        nearness=min(first.nearness, second.nearness),
        spare=[*first.spare, *second.spare],
        asks=[*first.asks, *second.asks],
    )
