"""`ui/overview.json`, which is what the page's script draws."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from gpucollect._model.groups import Occupancy, Tenancy
from gpucollect._model.problems import HOST_PIDS_HIDDEN, Problem
from gpucollect._model.records import BASIS_FIELD, METHOD_FIELD, Quantity
from gpucollect._model.snapshot import Snapshot
from gpucollect._model.sums import is_out_of_date
from gpucollect._views.arithmetic import working
from gpucollect._views.overview import (
    capacity,
    cards_by_node,
    holds,
    state,
    totals,
    trouble,
)
from gpucollect._views.page.tenants import key_of, tenants

_USE: dict[str, Quantity] = {"used": "memory_bytes", "utilization": "utilization_ratio"}
# A card's state and its conditions have keys of their own.
_SAID_ELSEWHERE = "device-unhealthy", "device-closed", "device-condition"


def overview(snapshot: Snapshot) -> bytes:
    by_node = cards_by_node(snapshot)
    every_card = [card for cards in by_node.values() for card in cards]
    pids_hidden = any(problem.code == HOST_PIDS_HIDDEN for problem in snapshot.problems)
    of_card: dict[tuple[str | None, str], list[Problem]] = defaultdict(list)
    for problem in snapshot.problems:
        of_card[problem.node, problem.subject].append(problem)

    def described(card: Occupancy) -> dict[str, object]:
        return _card(card, of_card.pop((card.device.node, card.device.id), []), pids_hidden)

    nodes = [
        {"name": name, "totals": totals(cards), "cards": list(map(described, cards))}
        for name, cards in by_node.items()
    ]
    others = (one for found in of_card.values() for one in found if one.severity != "advice")
    ages = [s.age_seconds or 0 for s in snapshot.sources if is_out_of_date(s.age_seconds, s.error)]
    return msgspec.json.encode(
        {
            "time": snapshot.time,
            "mode": snapshot.mode,
            "totals": totals(every_card),
            "nodes": nodes,
            "unread_nodes": snapshot.unread_nodes,
            "tenants": tenants(snapshot, every_card),
            "sources": snapshot.sources,
            "problems": sorted(others, key=lambda problem: problem.severity != "error"),
            "allocations_age": max(ages, default=None),
        }
    )


def _card(card: Occupancy, problems: Sequence[Problem], pids_hidden: bool) -> dict[str, object]:
    device = card.device
    # A condition that came through an agent's series has no words, and its problem says who has.
    hint = next((one.fix for one in problems if one.code == "device-condition"), "")
    conditions = [
        one if one.message else replace(one, fix=one.fix or hint) for one in device.conditions
    ]
    return {name: getattr(device, name) for name in ("id", "vendor", "model", "index")} | {
        "trouble": trouble(device),
        "state": state(device),
        "conditions": conditions,
        "problems": [problem for problem in problems if problem.code not in _SAID_ELSEWHERE],
        "capacity": capacity(card),
        "requested": device.memory_allocated_bytes,
        "holders": device.tenants,
        "doubt": device.doubt,
        "used": card.memory_used_bytes,
        "unattributed": device.memory_unattributed_bytes,
        "utilization": device.utilization_ratio,
        "temperature": device.temperature_celsius,
        "power": device.power_watts,
        "why": dict(_why_unknown(card)),
        "partitions": device.partitions,
        "consumers": [_consumer(tenancy, pids_hidden) for tenancy in card.tenancies],
    }


def _why_unknown(card: Occupancy) -> Iterator[tuple[str, str]]:
    device = card.device
    unread = {
        True: f"source {device.source} gives no such figure for the card",
        False: f"the card cannot be read: {device.error or 'no cause given'}",
        None: "a scheduler lists the card, but no active source reads it",
    }[device.up]
    if capacity(card) is None:
        yield "capacity", unread
    if device.memory_allocated_bytes is None:
        doubt = device.doubt and f"the card's holders are not known: {device.doubt}"
        yield "requested", doubt or "an allocation on the card states no size"
    if card.memory_used_bytes is None:
        yield "used", unread
    if device.utilization_ratio is None:
        is_sliced = device.up and device.partitions
        yield "utilization", "a card that is cut into slices has none" if is_sliced else unread


def _consumer(tenancy: Tenancy, pids_hidden: bool) -> dict[str, object]:
    row, held = tenancy.usage, tenancy.allocation
    labels = tenancy.pod.labels if tenancy.pod else {}
    why = {
        key: working(tenancy, quantity, pids_hidden=pids_hidden).removeprefix("no figure: ")
        for key, quantity in _USE.items()
        if getattr(row, METHOD_FIELD[quantity]) not in ("measured", "exclusive")
        and getattr(row, BASIS_FIELD[quantity])
    }
    if holds(tenancy) is None:
        why["requested"] = why["share"] = f"the holders are not known: {tenancy.device.doubt}"
    elif held and None in (held.memory_bytes, held.share_ratio):
        why["requested"] = why["share"] = "its allocation, or the card, has no stated size"
    return {
        "name": tenancy.name,
        "tenant": key_of(tenancy.tenant, row.node),
        "partition": row.partition,
        "holds": holds(tenancy),
        "share": held and held.share_ratio,
        "requested": held and held.memory_bytes,
        "used": row.memory_bytes,
        "utilization": row.utilization_ratio,
        "memory_method": row.memory_method,
        "utilization_method": row.utilization_method,
        "why": why,
        "labels": {key: value for key, value in labels.items() if value},
    }
