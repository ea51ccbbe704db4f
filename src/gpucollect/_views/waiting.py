"""The page of `gpucollect explain` for a Pending pod."""

from collections import Counter
from collections.abc import Iterator

from gpucollect._model.waiting import CardAsk, Chance, Quantity, Spare, Wait
from gpucollect._text import some
from gpucollect._views.explain import Line
from gpucollect._views.words import figure, in_unit, rough_size

_BEST = 3


def waiting_page(wait: Wait) -> Iterator[Line]:
    if wait.node:
        yield 0, "", f"{wait.pod} is Pending, and has been given node {wait.node}"
        yield 1, "next", "`kubectl describe pod` has the events that say why it has not started"
    else:
        yield 0, "", f"{wait.pod} is Pending, and has no node"
    needs = (f"{one.name} {_amount(one)}" for one in wait.needs)
    yield 1, "needs", ", ".join(needs) or ("unknown" if wait.doubt else "no accelerator")
    asks = next((one.asks for one in wait.chances if one.asks), ())
    yield from ((1, "that is", _ask(one, is_alone=len(asks) == 1)) for one in asks)
    if (wait.needs or wait.doubt) and not wait.node:
        yield from _chances(wait)
    if wait.message or not wait.node:
        yield 1, "scheduler", wait.message or "has said nothing of it"
    if not wait.node:
        yield 1, "not weighed", "; ".join(wait.unweighed)


def _chances(wait: Wait) -> Iterator[Line]:
    if wait.doubt:
        yield 1, "fits on", f"unknown: {wait.doubt}"
        return
    allowed = [one for one in wait.chances if not one.barrier]
    fitting = [one.node for one in allowed if _has_room(one)]
    if fitting:
        yield 1, "fits on", f"{some(fitting)}, by what was weighed"
    else:
        is_sure = all(one.shortage for one in allowed)
        yield 1, "fits on", "no node" if is_sure else "no node that is known to have room"
    causes = Counter(filter(None, (one.barrier or one.shortage for one in wait.chances)))
    causes["what it needs is not on offer"] = wait.nodes - len(wait.chances)
    for cause, count in (+causes).most_common():
        yield 1, "ruled out", f"{count} node{'s' * (count > 1)}: {cause}"
    if unsure := [one.node for one in allowed if not (one.is_known or one.shortage)]:
        yield 1, "unknown", f"what is free on {some(unsure)}, in one piece; see `allocations`"
    for chance in allowed[:_BEST]:
        yield 1, "best" if chance is allowed[0] else "next best", _place(chance)
    barred = [one for one in wait.chances if one.barrier and (_has_room(one) or not allowed)]
    if barred and not fitting:
        yield 1, "barred", f"{_place(barred[0])}, but the node is {barred[0].barrier}"


def _has_room(chance: Chance) -> bool:
    return chance.is_known and not chance.shortage


def _place(chance: Chance) -> str:
    return f"{chance.node}: {'; '.join(map(_spare, chance.spare)) or 'unknown'}"


def _spare(spare: Spare) -> str:
    free = " and ".join(map(_named, spare.free))
    text = f"{free} free" if spare.card is None else f"{spare.card} has {free} free"
    return f"{text} ({spare.obstacle})" if spare.obstacle else text


def _named(quantity: Quantity) -> str:
    after = {"memory": "", "cores": " cores"}.get(quantity.name, f" of {quantity.name}")
    return _amount(quantity) + after


def _amount(quantity: Quantity) -> str:
    return "unknown" if quantity.amount is None else in_unit(float(quantity.amount), quantity.unit)


def _ask(ask: CardAsk, *, is_alone: bool) -> str:
    memory = rough_size(float(ask.memory))
    if ask.memory_ratio is not None:
        part = "all" if ask.memory_ratio == 1 else f"{figure(100 * float(ask.memory_ratio))}%"
        memory = f"{part} of its memory"
    cores = f" and {figure(float(ask.cores))} cores" if ask.cores else ""
    cards = "one card" if ask.cards == 1 else f"{ask.cards} cards of one node, each"
    return f"{cards} with {memory}{cores} free" + ("" if is_alone else f", for {ask.container}")
