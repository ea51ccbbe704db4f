"""`serve --cluster` at three sizes, against itself and against an earlier release.

The API server and Prometheus are stand-ins that answer from memory: the real ones would not fit
beside 80,000 pods on a small machine, and their cost is not ours.

In a real cluster most figures move between two collections, so that case is measured too.
`NODES` sets the sizes, and `RELEASED` names the `gpucollect` program of that release.
"""

import itertools
import json
import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any
from urllib.parse import parse_qs, urlsplit

import msgspec

import gpucollect
from benchmarks.measure import cpu_seconds, mib, report
from gpucollect._outputs.native import NATIVE
from gpucollect.kubernetes import parse_hami
from support import GIB, cluster
from support.cli import Exporter, http_get
from support.web import WebServer

SIZES = [int(size) for size in os.environ.get("NODES", "50 500 5000").split()]
CARDS, TENANTS = 8, 2
PAGE = 500
ROUNDS = 3
WATTS = 400
# A collection that the exporter makes by itself would be counted with a scrape, or shared with it.
ON_REQUEST = (
    "import gpucollect._runtime.schedule as s, gpucollect._cli as c; "
    "s._UNASKED_SECONDS = 86400; c.main()"
)


def objects_of(number: int) -> list[dict[str, Any]]:
    name = f"node-{number}"
    ids = [f"GPU-{number:08x}-0000-4000-8000-{index:012x}" for index in range(CARDS)]
    pods = (
        cluster.gpu_pod(f"job-{number}-{index}-{slot}", card, 40960, 50, on=name)
        for index, card in enumerate(ids)
        for slot in range(TENANTS)
    )
    return [cluster.gpu_node(*ids, name=name), *pods]


def series_of(objects: list[dict[str, Any]]) -> Iterator[tuple[str, bytes]]:
    """What Prometheus would answer of this node's agent, after each series' name."""
    name, scheduled = objects[0]["metadata"]["name"], parse_hami(objects)
    figures: dict[str, Any] = {"memory_total_bytes": 80 * GIB, "memory_used_bytes": 60 * GIB}
    figures |= {
        "utilization_ratio": 0.7,
        "temperature_celsius": 60,
        "power_watts": WATTS,
        "model": "H100",
    }
    devices = tuple(
        gpucollect.Device(id=d.id, vendor=d.vendor, **figures) for d in scheduled.devices
    )
    usage = tuple(
        gpucollect.Usage(
            device_id=a.device_id or "", tenant=a.tenant, memory_bytes=GIB, utilization_ratio=0.3
        )
        for a in scheduled.allocations or ()
    )
    readings = [scheduled, gpucollect.Reading(devices=devices, usage=usage)]
    for sample in NATIVE.samples(gpucollect.build_snapshot(readings, node=name)):
        labels = {"__name__": sample.name, **sample.labels, "job": "gpucollect", "instance": name}
        series = {"metric": labels, "value": [1.7e9, str(float(sample.value))]}
        yield sample.name, msgspec.json.encode(series)


class StandIn(WebServer):  # type: ignore[misc]
    def __init__(self, size: int) -> None:
        super().__init__()
        self.is_over = threading.Event()
        self.size, self.watts = size, WATTS
        self._lists: dict[str, list[bytes]] = {"nodes": [], "pods": []}
        self._series: list[tuple[str, bytes]] = []
        for node, *pods in map(objects_of, range(size)):
            self._lists["nodes"].append(msgspec.json.encode(node))
            self._lists["pods"] += map(msgspec.json.encode, pods)
            self._series += series_of([node, *pods])
        self._result_of = cache(self._result)

    def _result(self, expression: str) -> bytes:
        """Each release asks for the names that it knows."""
        names = set(re.findall(r"gpucollect_\w+", expression))
        result = b",".join(series for name, series in self._series if name in names)
        return b'{"status":"success","data":{"resultType":"vector","result":[%s]}}' % result

    def answer(self, request: Any) -> None:
        url = urlsplit(request.path)
        query, resource = parse_qs(url.query), url.path.rpartition("/")[2]
        if resource == "query":
            result = self._result_of(query["query"][0])
            request.reply(200, result.replace(b'"%d.0"' % WATTS, b'"%d.0"' % self.watts))
        elif "watch" in query:
            request.send_response(200)
            request.end_headers()
            self.is_over.wait()
        else:
            start, items = int(query.get("continue", ["0"])[0]), self._lists[resource]
            rest = b"%d" % (start + PAGE) if start + PAGE < len(items) else b""
            page = b",".join(items[start : start + PAGE])
            request.reply(200, b'{"metadata":{"continue":"%s"},"items":[%s]}' % (rest, page))


class Trial:
    """One exporter, and the CPU seconds of its scrapes."""

    def __init__(self, exporter: Exporter, upstream: StandIn) -> None:
        self._exporter, self._upstream = exporter, upstream
        self._moved: list[float] = []
        self._still: list[float] = []
        self._scrape()  # The first one lists every pod.

    def _scrape(self) -> float:
        before = cpu_seconds([self._exporter.process.pid])
        page = http_get(f"{self._exporter.url}/metrics", timeout=600)
        assert page.count("container_utilization_ratio{") == self._upstream.size * CARDS * TENANTS
        time.sleep(0.1)
        return cpu_seconds([self._exporter.process.pid]) - before

    def take_turn(self) -> None:
        self._upstream.watts += 1
        self._moved.append(self._scrape())
        self._still.append(self._scrape())

    def compare(self, title: str, other: "Trial", *, cpu: float, memory: float) -> None:
        for case, ours, theirs in (
            ("all changed", self._moved, other._moved),
            ("unchanged", self._still, other._still),
        ):
            report(f"{title}: CPU, {case}", median(ours), median(theirs), "s", at_most=cpu)
        peak, others = (mib([one._exporter.process.pid], "VmHWM") for one in (self, other))
        report(f"{title}: peak memory", peak, others, "MiB", at_most=memory)


@contextmanager
def serving(upstream: StandIn, folder: Path, *program: str) -> Iterator[Trial]:
    folder.mkdir()
    config = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": upstream.url}}],
    }
    (kubeconfig := folder / "kubeconfig").write_text(json.dumps(config))
    flags = ("--kubeconfig", kubeconfig, "--prometheus", upstream.url)
    exporter = Exporter(folder / "log", ("--cluster", "--timeout=600", *flags), program)
    try:
        exporter.wait_until_listening()
        yield Trial(exporter, upstream)
    finally:
        exporter.stop()
        upstream.is_over.set()


def main(folder: Path) -> None:
    """The exporters take turns, since a shared machine's speed drifts by more than the margin."""
    ours, earlier = {}, []
    with ExitStack() as stack:
        for size in SIZES:
            upstream = stack.enter_context(StandIn(size))
            program = sys.executable, "-c", ON_REQUEST
            ours[size] = stack.enter_context(serving(upstream, folder / str(size), *program))
        if released := os.environ.get("RELEASED"):
            earlier.append(stack.enter_context(serving(upstream, folder / "released", released)))
        for trial in [*ours.values(), *earlier] * ROUNDS:
            trial.take_turn()
        for few, many in itertools.pairwise(SIZES):
            ours[many].compare(f"{many:,} nodes against {few}", ours[few], cpu=12, memory=12)
        for trial in earlier:
            ours[size].compare(f"{size:,} nodes against RELEASED", trial, cpu=1 / 3, memory=1 / 2)
