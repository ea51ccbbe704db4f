"""Compare gpucollect with nvidia-smi on the first real card, under load.

It needs root, cgroup v2, the host's PIDs and PyTorch, takes about three minutes, and changes no
setting of the card. Its workloads run in control groups below its own, named as a kubelet would.
"""

import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gpucollect.testing import Series

MIB = 1 << 20
SCRAPES = 15
# GiB to hold, and the fraction of time to keep the card busy.
PODS = {"large": (6, 0.6), "small": (2, 0.2), "waiting": (0, 0.0)}
# nvidia-smi's field, with our series, its labels, and what to divide it by.
FIGURES: dict[str, tuple[str, dict[str, str], float]] = {
    "memory.total": ("device_memory_total_bytes", {}, MIB),
    "memory.used": ("device_memory_used_bytes", {}, MIB),
    "memory.reserved": ("nvidia_memory_reserved_bytes", {}, MIB),
    "utilization.gpu": ("device_utilization_ratio", {}, 0.01),
    "utilization.memory": ("nvidia_memory_busy_ratio", {}, 0.01),
    "temperature.gpu": ("device_temperature_celsius", {}, 1),
    "temperature.memory": ("nvidia_memory_temperature_celsius", {}, 1),
    "power.draw": ("device_power_watts", {}, 1),
    "enforced.power.limit": ("nvidia_power_limit_watts", {}, 1),
    "clocks.sm": ("nvidia_clock_hertz", {"clock": "sm"}, 1e6),
    "clocks.mem": ("nvidia_clock_hertz", {"clock": "memory"}, 1e6),
    "pcie.link.width.current": ("nvidia_pcie_link_lanes", {}, 1),
    "clocks_event_reasons_counters.sw_power_cap": (
        "nvidia_throttle_seconds_total",
        {"reason": "sw_power_cap"},
        1e-6,
    ),
}


def work(gib: int, duty: float) -> None:
    import torch

    _held = torch.empty(gib << 30, dtype=torch.uint8, device="cuda")
    matrix = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)
    print(flush=True)
    while True:
        # A fixed period would beat against the driver's sampling.
        period, start = random.uniform(0.01, 0.12), time.monotonic()
        while time.monotonic() - start < period * duty:
            matrix @ matrix
            torch.cuda.synchronize()
        time.sleep(period * (1 - duty))


def smi(*arguments: str) -> list[list[str]]:
    command = ["nvidia-smi", "--id=0", *arguments, "--format=csv,noheader,nounits"]
    return [line.split(", ") for line in subprocess.check_output(command, text=True).splitlines()]


def uid(pod: str) -> uuid.UUID:
    return uuid.uuid5(uuid.NAMESPACE_DNS, pod)


def cluster(card: str) -> str:
    pods = [
        {
            "kind": "Pod",
            "metadata": {
                "name": name,
                "uid": str(uid(name)),
                "annotations": {"hami.io/vgpu-devices-allocated": f"{card},NVIDIA,16384,0:;"},
            },
            "spec": {"nodeName": "check", "containers": [{"name": "main"}]},
        }
        for name in PODS
    ]
    return json.dumps({"kind": "List", "items": pods})


@contextmanager
def running(*command: str) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(
        command, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def workloads(*names: str) -> Iterator[dict[str, int]]:
    own = Path("/sys/fs/cgroup" + Path("/proc/self/cgroup").read_text().strip().partition("::")[2])
    with ExitStack() as stack:
        processes = {}
        for name in names:
            group = own / f"pod{uid(name)}"
            group.mkdir()
            stack.callback(group.rmdir)
            command = sys.executable, __file__, *map(str, PODS[name])
            processes[name] = stack.enter_context(running(*command))
            (group / "cgroup.procs").write_text(str(processes[name].pid))
        for process in processes.values():
            assert process.stdout
            process.stdout.readline()
        time.sleep(7)
        yield {name: process.pid for name, process in processes.items()}


def compare(title: str, url: str, pids: dict[str, int]) -> None:
    ours: dict[str, list[float]] = defaultdict(list)
    theirs: dict[str, list[float]] = defaultdict(list)
    watch = ("nvidia-smi", "pmon", "-i", "0", "-s", "u", "-c", str(SCRAPES))
    with subprocess.Popen(watch, stdout=subprocess.PIPE) as pmon:
        for _ in range(SCRAPES):
            with urllib.request.urlopen(url) as reply:
                series = Series(reply.read().decode())
            _note(series, pids, ours, theirs)
            time.sleep(0.85)
        rows = [line.split() for line in pmon.communicate()[0].decode().splitlines()]
    for name, pid in pids.items():
        percents = (row[3] for row in rows if row[1:2] == [str(pid)])
        theirs[f"{name} percent"] = [float(text.replace("-", "0")) for text in percents]
    print(f"\n{title}: mean (standard deviation) of {SCRAPES} scrapes; gpucollect, then nvidia-smi")
    for name in dict.fromkeys((*ours, *theirs)):
        print(f"  {name:44}{_spread(ours[name]):24}{_spread(theirs[name])}")


def _note(
    series: Series,
    pids: dict[str, int],
    ours: dict[str, list[float]],
    theirs: dict[str, list[float]],
) -> None:
    def add(key: str, name: str, unit: float, /, **labels: str) -> None:
        ours[key] += [s.value / unit for s in series.find(f"gpucollect_{name}", **labels)]

    (values,) = smi(f"--query-gpu={','.join(FIGURES)}")
    for (field, (name, labels, unit)), text in zip(FIGURES.items(), values, strict=True):
        add(field, name, unit, **labels)
        with suppress(ValueError):
            theirs[field].append(float(text))
    sizes = {int(pid): float(mib) for pid, mib in smi("--query-compute-apps=pid,used_memory")}
    for pod in PODS:
        add(f"{pod} MiB", "container_memory_used_bytes", MIB, pod=pod)
        add(f"{pod} percent", "container_utilization_ratio", 0.01, pod=pod)
        theirs[f"{pod} MiB"] += [sizes[pids[pod]]] if pod in pids else []
    add("unattributed MiB", "device_memory_unattributed_bytes", MIB)
    add("GPM engine percent", "nvidia_activity_ratio", 0.01, unit="engine")
    add("GPM tensor percent", "nvidia_activity_ratio", 0.01, unit="tensor")
    add("PCIe rx MiB/s", "nvidia_pcie_bytes_per_second", MIB, direction="rx")
    add("collection ms", "source_duration_seconds", 0.001, source="nvidia")


def _spread(values: list[float]) -> str:
    return f"{statistics.mean(values):.1f} ({statistics.pstdev(values):.1f})" if values else "-"


@contextmanager
def mps(folder: str) -> Iterator[None]:
    os.environ.update(CUDA_MPS_PIPE_DIRECTORY=folder, CUDA_MPS_LOG_DIRECTORY=folder)
    subprocess.run(["nvidia-cuda-mps-control", "-d"], check=True)
    try:
        yield
    finally:
        subprocess.run(["nvidia-cuda-mps-control"], input=b"quit\n", check=False)


def main(folder: str) -> None:
    ((card, model, driver),) = smi("--query-gpu=uuid,name,driver_version")
    print(model, "with driver", driver)
    Path(folder, "pods.json").write_text(cluster(card))
    program = (sys.executable, "-m", "gpucollect")
    flags = ("--node-name=check", "--source=nvidia", "-f", f"{folder}/pods.json")
    serve = ("serve", *flags, "--web.listen-address=127.0.0.1:0", "--cache-seconds=0")
    with running(*program, *serve) as exporter:
        assert exporter.stdout
        (url,) = re.findall(r"http://\S+", exporter.stdout.readline())
        with workloads("large") as pids:
            compare("One pod", url, pids)
        with workloads("large", "small") as pids:
            compare("Two pods, time-sliced", url, pids)
            sys.stdout.flush()
            subprocess.run([*program, "explain", *flags, card], check=True)
            print("\nThe same, without the host's PIDs", flush=True)
            hidden = ("unshare", "--pid", "--fork", "--mount-proc")
            subprocess.run([*hidden, *program, "explain", *flags], check=True)
        with mps(folder), workloads("large", "small") as pids:
            compare("Two pods under MPS", url, pids)
        exporter.terminate()
        print("\nThe exporter's log:\n" + exporter.communicate()[0])


if __name__ == "__main__":
    if sys.argv[1:]:
        work(int(sys.argv[1]), float(sys.argv[2]))
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
