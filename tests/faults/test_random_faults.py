"""Random faults on random cards and calls cost the other cards nothing.

`FAULT_SEEDS=0-200` runs other seeds than the usual few.
"""

import os
import random
import time

import pytest

from support.lively import FIRST_PAUSE, FOR_EVER, HUNG_CALL, PROBATION, LivelyNode

FIRST, LAST = map(int, os.environ.get("FAULT_SEEDS", "1-2").split("-"))
# Not started, not supported, not permitted, timed out, lost, needs a reset, not found, unknown.
ERRORS = (1, 3, 4, 10, 15, 16, 28, 999)
KINDS = (*["crash"] * 3, *["error"] * 3, "exit", "hang", "slow", "events", "kill", "mend")


def fault(kind, chance, card, functions):
    call = f"{card}.{'*' if chance.random() < 0.3 else chance.choice(functions[card])}"
    return {
        "crash": {f"crash.{call}": 1},
        "exit": {f"exit.{call}": 1},
        "error": {f"error.{call}": chance.choice(ERRORS)},
        "hang": {f"delay.{call}": FOR_EVER},
        "slow": {f"delay.{card}.{chance.choice(functions[card])}": 60},
        "events": {f"{chance.choice(('crash', 'error'))}.nvmlEventSetWait_v2": 999},
    }.get(kind, {})


@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_healthy_cards_keep_every_series(driver, serve, timers, seed):
    chance = random.Random(seed)
    kinds, victims = chance.choices(KINDS, k=5), chance.sample(range(4), chance.randint(1, 3))
    # A hung card holds a scrape up until its deadline, so only then is the deadline near.
    timeout = 5 if "hang" in kinds else 60
    timers({FIRST_PAUSE: 0.5, PROBATION: 1, HUNG_CALL: timeout})
    node = LivelyNode(driver, serve, timeout)
    functions = [driver.functions(card) for card in range(4)]
    faults, touched = {}, set()
    for kind in kinds:
        card = chance.choice(victims)
        faults = {} if kind == "mend" else faults | fault(kind, chance, card, functions)
        touched |= {card} if kind in ("crash", "exit", "error", "hang") else set()
        print(kind, faults)
        node.inject(faults)
        if kind == "kill":
            node.kill_workers()
        node.server.scrape()
        for _ in range(4):
            time.sleep(chance.choice((0, 0.03, 0.15)))
            node.scrape(but=touched)

    node.inject({})
    node.scrape_until(lambda s: set(s.by("device_uuid", "device_up").values()) == {1}, but=touched)
