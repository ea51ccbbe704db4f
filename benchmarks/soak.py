"""Scrape the real exporter while pods and processes come and go. `make soak`."""

import argparse
import http.client
import os
import shutil
import tempfile
import time
from pathlib import Path

from support import GIB, cluster, nvml
from support.cli import Exporter
from support.procfs import Procfs, in_pod
from support.series import Series

PODS, CHURN_EVERY = 4, 25


def footprint(pid: int) -> str:
    status = dict(
        line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines()
    )
    descriptors = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    mib = int(status["VmRSS"].split()[0]) / 1024
    return f"{mib:.1f} MiB, {int(status['Threads'])} threads, {descriptors} descriptors"


def churn(generation: int, folder: Path, driver: nvml.Driver, procfs: Procfs) -> Path:
    """The oldest pod and its process give way to new ones."""
    numbers = range(generation, generation + PODS)
    for number in numbers:
        if not (procfs.root / str(1000 + number)).exists():
            procfs.add(1000 + number, in_pod(f"p{number}"))
    shutil.rmtree(procfs.root / str(999 + generation), ignore_errors=True)
    processes = " ".join(f"{1000 + n}:{GIB}" for n in numbers)
    samples = " ".join(f"{1000 + n}:10:100" for n in numbers)
    busy = nvml.card(0, compute=processes, samples=samples, gpm=1)
    driver.set(busy, {"0.gpm.1": 40, "log": None})
    pods = (cluster.gpu_pod(f"p{n}", nvml.uuid(0), 4096) for n in numbers)
    draft = cluster.save(folder, cluster.gpu_node(nvml.uuid(0)), *pods, name="draft")
    return Path(draft).replace(folder / "cluster.json")


def main(cycles: int, folder: Path) -> None:
    driver, procfs = nvml.Driver(folder / "scenario"), Procfs(folder / "proc")
    os.environ.update(LD_LIBRARY_PATH=str(nvml.build(folder)), NVML_SCENARIO=str(driver.path))
    objects = churn(0, folder, driver, procfs)
    flags = ("--node-name=n1", "--source=nvidia", "--path.procfs", procfs.root, "-f", objects)
    exporter = Exporter(folder / "log", flags)
    try:
        exporter.wait_until_listening()
        connection = http.client.HTTPConnection(exporter.url.removeprefix("http://"))
        started = time.monotonic()
        for cycle in range(1, cycles + 1):
            if cycle % CHURN_EVERY == 1:
                churn(cycle // CHURN_EVERY, folder, driver, procfs)
            connection.request("GET", "/metrics")
            page = connection.getresponse().read()
            if cycle % (cycles // 10) == 0:
                (worker,) = exporter.workers()
                print(
                    f"{cycle} cycles, {time.monotonic() - started:.0f} s: "
                    f"exporter {footprint(exporter.process.pid)}; worker {footprint(worker)}; "
                    f"{len(Series(page.decode()).samples)} series",
                    flush=True,
                )
        print(f"The log has {len(exporter.log.splitlines())} lines.")
    finally:
        exporter.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cycles", type=int, default=100_000)
    with tempfile.TemporaryDirectory() as temporary:
        main(parser.parse_args().cycles, Path(temporary))
