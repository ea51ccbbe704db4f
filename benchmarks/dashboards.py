"""What the dashboards and rules cost a real Prometheus, against the cluster dashboard of 0.3.0.

An hour of one real exporter's series is copied to every node, and sent by remote write. Scraping
it would take an hour, and promtool's import would read gigabytes of text.
"""

import json
import os
import random
import struct
import time
import urllib.error
import urllib.request
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from benchmarks.measure import cpu_seconds, mib, report
from benchmarks.tsdb import varint
from gpucollect._outputs.native import NATIVE
from support.account import prometheus_over
from support.fleet import gpu, history, node
from support.grafana import PAGES, ask, filled, variables
from support.programs import ROOT, check
from support.prometheus import EXPORTERS_POD

SIZES = [int(cards) for cards in os.environ.get("CARDS", "1000 10000").split()]
CARDS, TENANTS = 8, 2
STEP, SAMPLES = 30, 120
RELEASED = "2081a2a:deploy/grafana/gpucollect-cluster.json"
_NUMBER = "#####"
"""Where a node's number goes. Both have five characters, so no length in a message changes."""


class Cost(NamedTuple):
    seconds: float
    slowest_seconds: float
    peak_samples: int


def _field(number: int, data: bytes) -> bytes:
    return bytes([number << 3 | 2]) + varint(len(data)) + data


def one_node(now: int) -> bytes:
    """A remote-write message. Each tenant has a namespace of its own, and one of them is idle."""
    ids = [f"GPU-{_NUMBER}000-0000-4000-8000-{index:012}" for index in range(CARDS)]
    chance = random.Random(0)

    def reading() -> Any:
        loads = [0, *(chance.randint(1, 50) / 100 for _ in range(CARDS * TENANTS - 1))]
        tenants = [
            (ids[n % CARDS], f"team-{n}/job-{_NUMBER}-{n}", 75, 0.5, chance.randint(1, 40), load)
            for n, load in enumerate(loads)
        ]
        cards = [gpu(name, 80, sum(loads[n::CARDS]), healthy=True) for n, name in enumerate(ids)]
        return node(cards, *tenants)

    target = EXPORTERS_POD | {"job": "gpucollect", "instance": f"10.0.{_NUMBER}:19400"}
    series: dict[tuple[tuple[str, str], ...], bytes] = {}
    for age, snapshot in enumerate(history(f"node-{_NUMBER}", [reading() for _ in range(SAMPLES)])):
        moment = varint((now - (SAMPLES - 1 - age) * STEP) * 1000)
        served = [({"__name__": s.name, **s.labels}, s.value) for s in NATIVE.samples(snapshot)]
        for labels, value in (*served, ({"__name__": "up"}, 1)):
            key = tuple(sorted((target | labels).items()))
            sample = _field(2, b"\x09" + struct.pack("<d", value) + b"\x10" + moment)
            series[key] = series.get(key, b"") + sample

    def encoded(name: str, value: str) -> bytes:
        return _field(1, _field(1, name.encode()) + _field(2, value.encode()))

    return b"".join(
        _field(1, b"".join(encoded(*pair) for pair in key) + samples)
        for key, samples in series.items()
    )


class Server:
    def __init__(self, url: str, pid: int) -> None:
        self.url, self.pid, self.now = url, pid, int(time.time())
        self._message, self._nodes = one_node(self.now), 0

    def grow_to(self, cards: int) -> None:
        # Snappy's format allows one uncompressed run, after the length of the whole.
        size = len(self._message)
        head = varint(size) + b"\xfc" + struct.pack("<I", size - 1)
        for number in range(self._nodes, cards // CARDS):
            message = head + self._message.replace(_NUMBER.encode(), b"%05d" % number)
            urllib.request.urlopen(f"{self.url}/api/v1/write", message).close()
        self._nodes = cards // CARDS

    def cost(self, queries: Sequence[tuple[str, int | None]]) -> Cost:
        """A curve's query comes with its step."""
        seconds, peaks = [], [0]
        for query, step in queries:
            hour = {"start": self.now - 3600, "end": self.now, "step": step}
            path, when = ("query_range", hour) if step else ("query", {"time": self.now})
            before = cpu_seconds([self.pid])
            try:
                answer = ask(self.url, path, query=query, stats="true", **when)
                peaks.append(answer["stats"]["samples"]["peakSamples"])
            except urllib.error.HTTPError as error:
                print(f"    REFUSED, so the target is MISSED: {query}: {error.read().decode()}")
            seconds.append(cpu_seconds([self.pid]) - before)
        return Cost(sum(seconds), max(seconds), max(peaks))

    def refresh(self, page: Mapping[str, Any]) -> Cost:
        values = variables(self.url, page, time=self.now)
        targets = ((t, _step_of(panel)) for panel in page["panels"] for t in panel["targets"])
        return self.cost([(filled(t["expr"], values), t["range"] and s) for t, s in targets])


def _step_of(panel: Mapping[str, Any]) -> int:
    """Grafana divides the hour by the panel's points, and rounds that."""
    return STEP * max(SAMPLES // panel.get("maxDataPoints", SAMPLES), 1)


def main(folder: Path) -> None:
    groups = yaml.safe_load((ROOT / "deploy/prometheus/rules.yaml").read_text())["groups"]
    rules = [(rule["expr"], None) for group in groups for rule in group["rules"]]
    released = json.loads(check("git", "show", RELEASED, cwd=ROOT))
    with prometheus_over(folder, "--web.enable-remote-write-receiver") as (url, process):
        server = Server(url, process.pid)
        for cards in SIZES:
            server.grow_to(cards)
            found = ask(server.url, "query", query="sum(gpucollect_node_devices)", time=server.now)
            assert found["result"][0]["value"][1] == str(cards)
            print(f"  {cards:,} cards: CPU s, the slowest query's, and most samples held at once")
            if cards == 1000:
                rounds = [[server.refresh(p) for p in (PAGES["cluster"], released)] for _ in "abc"]
                ours, theirs = (sorted(costs)[1] for costs in zip(*rounds, strict=True))
                report("A refresh, against 0.3.0", ours.seconds, theirs.seconds, "s", at_most=0.1)
                show("0.3.0", theirs)
            for name, page in PAGES.items():
                show(name, server.refresh(page))
            show("rules", server.cost(rules))
            print(f"    Prometheus' peak memory: {mib([server.pid], 'VmHWM'):,.0f} MiB")


def show(name: str, cost: Cost) -> None:
    figures = f"{cost.seconds:>8.2f}{cost.slowest_seconds:>8.2f}{cost.peak_samples:>14,}"
    print(f"    {name:<10}{figures}", flush=True)
