"""`report` over 30 days of 1,000 cards and 2,000 tenants at a time, scraped once a minute.

Each pod lives for a day, so there are 62,000. Each node's agent restarts once on a day of its
own, and all of them restart together once.
"""

import json
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import cost_of, cpu_seconds, report
from benchmarks.tsdb import Ramp, write_block
from support.account import prometheus_over
from support.cli import PROGRAM

DAYS, NODES, CARDS = 30, 125, 8
# Time goes in slots of two hours, which is one chunk of samples.
SLOT, SLOTS, START = 7200, 12, 1_740_787_200
ROLLOUT = 17 * SLOTS + 5
SHARE = 0.375
OF_A_CARD = {"observed_seconds": 1, "unheld_seconds": 1 - 2 * SHARE, "unknown_seconds": 0}
OF_A_CARD |= {"unattributed_energy_joules": 17.31}
OF_A_TENANT = {"held_seconds": SHARE, "busy_seconds": 0.1937, "idle_seconds": 0.0713}
OF_A_TENANT |= {"unknown_seconds": 0, "energy_joules": 131.77}

Series = tuple[dict[str, str], list[Ramp]]


def _restarts(node: int) -> set[int]:
    return {ROLLOUT, 1 + node * 37 % (DAYS * SLOTS - 1)}


def _ramps(node: int, day: int, born: int, gone: int, rate: float | None) -> list[Ramp]:
    """A counter, or with no rate an info series. It stays for five minutes after it has gone."""
    ramps = []
    for slot in range(max(day * SLOTS, born), min(day * SLOTS + SLOTS, gone + 1)):
        began = max(born, -SLOTS, *(one for one in _restarts(node) if one <= slot))
        if began < gone:
            first = 1 if rate is None else rate * SLOT * (slot - began)
            count, rise = (5, 0.0) if slot == gone else (120, (rate or 0) * 60)
            ramps.append(Ramp((START + slot * SLOT) * 1000, 60_000, count, first, rise))
    return ramps


def _series_of(node: int, day: int) -> Iterator[Series]:
    target = {"job": "gpucollect", "instance": f"10.0.0.{node}:19400", "node": f"node-{node}"}

    def named(name: str, labels: dict[str, str]) -> dict[str, str]:
        return {"__name__": f"gpucollect_{name}", **target, **labels}

    for index in range(node * CARDS, (node + 1) * CARDS):
        card = {"vendor": "nvidia", "device_uuid": f"GPU-{index:08}-5e1f-4a0b-9c3d-0123456789ab"}
        always = node, day, -SLOTS, 1 << 30
        yield named("device_info", card | {"model": "NVIDIA H100"}), _ramps(*always, None)
        for name, rate in OF_A_CARD.items():
            yield named(f"device_{name}_total", card), _ramps(*always, rate)
        for place, life in ((place, life) for place in (0, 1) for life in (day - 1, day)):
            born = life * SLOTS + (2 * index + place) % SLOTS
            pod = {"namespace": f"team-{index % 40}", "pod": f"job-{index}-{place}-{life}"}
            pod["uid"] = f"{index:08}-{place:04}-{life % 99:04}-8000-0123456789ab"
            span = node, day, born, born + SLOTS
            yield named("pod_info", pod | {"workload": f"job-{index}"}), _ramps(*span, None)
            for name, rate in OF_A_TENANT.items():
                labels = card | pod | {"container": "main"}
                yield named(f"container_{name}_total", labels), _ramps(*span, rate)


def main(folder: Path) -> None:
    for day in range(-1, DAYS + 1):
        series = [one for node in range(NODES) for one in _series_of(node, day) if one[1]]
        write_block(folder / "data", day + 1, series)
    with prometheus_over(folder) as (url, server):
        period = f"--from={START}", f"--to={START + DAYS * SLOTS * SLOT}"
        command = [PROGRAM, "report", "--prometheus", url, *period, "--by=workload", "-o", "json"]
        found = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
        # A restart costs the minute between two scrapes.
        hours = CARDS * sum(DAYS * 24 - len(_restarts(node)) / 60 for node in range(NODES))
        held = sum(row["held_card_hours"] for row in found["rows"] if row["kind"] == "tenant")
        assert abs(held - 2 * SHARE * hours) < 0.001, (held, hours)
        assert abs(found["coverage"]["observed_card_hours"] - hours) < 0.001

        before, started = cpu_seconds([server.pid]), time.monotonic()
        seconds, mib = cost_of(command)
        elapsed, of_server = time.monotonic() - started, cpu_seconds([server.pid]) - before
    print(f"  CPU: {seconds:.1f} s of ours, and {of_server:.1f} s of Prometheus'")
    report("Time, against a minute", elapsed, 60, "s", at_most=1)
    report("Peak memory, against 300 MiB", mib, 300, "MiB", at_most=1)
