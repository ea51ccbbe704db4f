"""`serve --cluster` at three sizes, against itself.

The API server and Prometheus are stand-ins that answer from memory: the real ones would not fit
beside 80,000 pods on a small machine, and their cost is not ours.

In a real cluster most figures move between two collections, so that case is measured too.
"""

import itertools
import json
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Any
from urllib.parse import parse_qs, urlsplit

import msgspec

import gpucollect
from benchmarks.measure import cpu_seconds, mib, report
from gpucollect._outputs.native import NATIVE
from gpucollect._sources.agents.series import NAMES
from gpucollect.kubernetes import parse_hami
from support import GIB, cluster
from support.cli import Exporter, http_get
from support.web import WebServer

SIZES = (50, 500, 5000)
CARDS, TENANTS = 8, 2
PAGE = 500
ROUNDS = 7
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


def series_of(objects: list[dict[str, Any]]) -> Iterator[bytes]:
    """What Prometheus would answer of this node's agent."""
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
        if sample.name in NAMES:
            yield msgspec.json.encode(
                {"metric": labels, "value": [1.7e9, str(float(sample.value))]}
            )


class StandIn(WebServer):  # type: ignore[misc]
    def __init__(self, size: int) -> None:
        super().__init__()
        self.is_over = threading.Event()
        self.watts = WATTS
        self._lists: dict[str, list[bytes]] = {"nodes": [], "pods": []}
        series: list[bytes] = []
        for node, *pods in map(objects_of, range(size)):
            self._lists["nodes"].append(msgspec.json.encode(node))
            self._lists["pods"] += map(msgspec.json.encode, pods)
            series += series_of([node, *pods])
        result = b",".join(series)
        self._answer = b'{"status":"success","data":{"resultType":"vector","result":[%s]}}' % result

    def answer(self, request: Any) -> None:
        url = urlsplit(request.path)
        query, resource = parse_qs(url.query), url.path.rpartition("/")[2]
        if resource == "query":
            request.reply(200, self._answer.replace(b'"%d.0"' % WATTS, b'"%d.0"' % self.watts))
        elif "watch" in query:
            request.send_response(200)
            request.end_headers()
            self.is_over.wait()
        else:
            start, items = int(query.get("continue", ["0"])[0]), self._lists[resource]
            rest = b"%d" % (start + PAGE) if start + PAGE < len(items) else b""
            page = b",".join(items[start : start + PAGE])
            request.reply(200, b'{"metadata":{"continue":"%s"},"items":[%s]}' % (rest, page))


@contextmanager
def serving(size: int, folder: Path) -> Iterator[tuple[Exporter, StandIn]]:
    with StandIn(size) as upstream:
        config = {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": upstream.url}}],
        }
        (kubeconfig := folder / f"{size}.kubeconfig").write_text(json.dumps(config))
        flags = ("--kubeconfig", kubeconfig, "--prometheus", upstream.url)
        arguments = ("--cluster", "--timeout=600", *flags)
        exporter = Exporter(folder / f"{size}.log", arguments, (sys.executable, "-c", ON_REQUEST))
        try:
            exporter.wait_until_listening()
            scrape_seconds(exporter, size)  # The first one lists every pod.
            yield exporter, upstream
        finally:
            exporter.stop()
            upstream.is_over.set()


def scrape_seconds(exporter: Exporter, size: int) -> float:
    before = cpu_seconds([exporter.process.pid])
    page = http_get(f"{exporter.url}/metrics", timeout=600)
    assert page.count("container_utilization_ratio{") == size * CARDS * TENANTS
    time.sleep(0.1)
    return cpu_seconds([exporter.process.pid]) - before


def main(folder: Path) -> None:
    """The sizes take turns, since a shared machine's speed drifts by more than the margin."""
    moved: dict[int, list[float]] = {size: [] for size in SIZES}
    still: dict[int, list[float]] = {size: [] for size in SIZES}
    with ExitStack() as stack:
        running = {size: stack.enter_context(serving(size, folder)) for size in SIZES}
        for _ in range(ROUNDS):
            for size, (exporter, upstream) in running.items():
                # Most of a small one's scrapes then find the processor's caches warm.
                for _ in range(1 if size == max(SIZES) else 3):
                    upstream.watts += 1
                    moved[size].append(scrape_seconds(exporter, size))
                    still[size].append(scrape_seconds(exporter, size))
        peaks = {size: mib([one.process.pid], "VmHWM") for size, (one, _) in running.items()}
    for few, many in itertools.pairwise(SIZES):
        title = f"{many:,} nodes against {few}"
        for case, times in (("all changed", moved), ("unchanged", still)):
            report(
                f"{title}: CPU, {case}", median(times[many]), median(times[few]), "s", at_most=12
            )
        report(f"{title}: peak memory", peaks[many], peaks[few], "MiB", at_most=12)
