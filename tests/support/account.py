"""Scripted nodes for tests of the account, and the ways in which their counters are stored."""

import json
import subprocess
from collections import defaultdict
from contextlib import contextmanager
from datetime import UTC, datetime

from msgspec.structs import replace

import gpucollect
from gpucollect import Allocation, Device, Pod, Reading, Tenant, Usage
from gpucollect._outputs.native import NATIVE
from gpucollect._report.history.writer import Writer
from support.cli import http_get, run
from support.programs import end, eventually, free_ports, require, spawn

GIB = 1 << 30
MINUTE, HOUR, DAY = 60, 3600, 86400
T0 = datetime(2025, 3, 1, tzinfo=UTC).timestamp()


class Holder:
    """A pod on a card of 40 GiB, which holds `share` of its memory."""

    def __init__(self, name, share=1.0, busy=0.0, *, uid="", used=GIB, pod=None, **allocation):
        namespace, _, pod_name = name.rpartition("/")
        self.tenant = Tenant(namespace=namespace, pod=pod_name, container="main", uid=uid)
        self.share, self.busy, self.used = share, busy, used
        self.pod, self.allocation = pod or {}, allocation


def reading(*holders, card="GPU-a", knows_holders=True, **device):
    device = {"vendor": "nvidia", "model": "A100", "memory_total_bytes": 40 * GIB} | device
    held = [
        Allocation(
            device_id=card, tenant=h.tenant, memory_bytes=int(h.share * 40 * GIB), **h.allocation
        )
        for h in holders
        if h.share
    ]
    return Reading(
        devices=(Device(id=card, **device),),
        allocations=tuple(held) if knows_holders else None,
        usage=tuple(
            Usage(device_id=card, tenant=h.tenant, utilization_ratio=h.busy, memory_bytes=h.used)
            for h in holders
        ),
        pods=tuple(
            Pod(namespace=t.namespace, name=t.pod, uids=(t.uid,) if t.uid else (), **h.pod)
            for h in holders
            if (t := h.tenant).namespace
        ),
    )


def exporter(world, start, stop, every=MINUTE, node="n1"):
    """The snapshots of one run. `world` gives the readings at each second from `T0`."""
    latest, built = None, {}
    for second in range(start, stop + 1, every):
        found = world(second)
        found = tuple(found) if isinstance(found, list) else (found,)
        if (key := repr(found)) not in built:
            built[key] = gpucollect.build_snapshot(found, node=node)
        latest = gpucollect.accumulate(latest, replace(built[key], time=T0 + second))
        yield latest


def write_history(path, *runs, most_bytes=1 << 30):
    for snapshots in runs:
        writer = Writer(path, most_bytes)
        for snapshot in snapshots:
            writer.send(snapshot)
        writer.close()
    return path


class Scrapes:
    """What a Prometheus would have stored, to be loaded into a real one."""

    def __init__(self):
        self._series = defaultdict(list)

    def add(self, snapshots, *, honor=False, outage=range(0), lag=0, **target):
        target = {"job": "gpucollect", "instance": "n1:19400"} | target
        for snapshot in (one for one in snapshots if int(one.time - T0) not in outage):
            for sample in NATIVE.samples(snapshot):
                own = {name: value for name, value in sample.labels.items() if value}
                clashes = {} if honor else {f"exported_{n}": own[n] for n in own if n in target}
                labels = target | own if honor else own | clashes | target
                key = sample.name, *sorted(labels.items())
                self._series[key].append(f"{float(sample.value)} {snapshot.time + lag}")

    def text(self):
        lines = []
        for (name, *labels), samples in self._series.items():
            inside = ",".join(f"{key}={json.dumps(value)}" for key, value in labels)
            lines += (f"{name}{{{inside}}} {sample}\n" for sample in samples)
        return "".join(lines) + "# EOF\n"


@contextmanager
def prometheus_with(folder, scrapes):
    (folder / "samples").write_text(scrapes.text())
    load = ["tsdb", "create-blocks-from", "--max-block-duration=2000h", "openmetrics", "samples"]
    subprocess.run(
        [require("promtool"), *load, "data"], cwd=folder, check=True, capture_output=True
    )
    with prometheus_over(folder) as (url, _):
        yield url


@contextmanager
def prometheus_over(folder, *extra_flags):
    """The address and the process of a Prometheus that serves the blocks in `data`."""
    (folder / "config").write_text("{}")
    (port,) = free_ports(1)
    flags = f"--config.file={folder}/config", f"--storage.tsdb.path={folder}/data"
    more = "--storage.tsdb.retention.time=100y", f"--web.listen-address=127.0.0.1:{port}"
    more += ("--storage.tsdb.max-block-duration=2h",)  # So that it compacts nothing.
    process = spawn([require("prometheus"), *flags, *more, *extra_flags], folder / "log")
    try:
        eventually(lambda: "Ready" in http_get(f"http://127.0.0.1:{port}/-/ready"))
        yield f"http://127.0.0.1:{port}", process
    finally:
        end(process)


def between(start, stop):
    return f"--from={int(T0 + start)}", f"--to={int(T0 + stop)}"


def document(*arguments):
    return json.loads(run(*arguments, "-o", "json").stdout)


def column(report, level, key="held_card_hours", times=3600):
    """Each row's figure, in seconds by default, under its name or its kind."""
    named = {row[level] or row["kind"]: row[key] for row in report["rows"]}
    assert len(named) == len(report["rows"])
    return {name: value and round(value * times, 3) for name, value in named.items()}
