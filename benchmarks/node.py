"""One node's exporter against nvitop-exporter, and against the bare NVML calls."""

import http.client
import json
import re
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from itertools import pairwise
from pathlib import Path
from statistics import median

from benchmarks.measure import cpu_seconds, mib, report
from benchmarks.stand_in_node import CARDS, PER_CARD, Node, node
from support.apiserver import ApiServer
from support.cli import PROGRAM, children_of
from support.kubelet import Kubelet
from support.programs import ROOT, check, end, free_ports, require, spawn

PEER = "nvitop-exporter==1.7.2"
PEER_HOME = ROOT / ".venv/peer"
ROUNDS = 15


class Running:
    def __init__(self, pid: int, port: int, started: float, last_series: str) -> None:
        self._pid, self.port = pid, port
        self._connection = http.client.HTTPConnection("127.0.0.1", port)
        while True:
            try:
                page = self.scrape()
            except ConnectionError:
                self._connection.close()
            else:
                if page.count(last_series.encode()) == CARDS * PER_CARD:
                    break
            if time.monotonic() > started + 60:
                raise TimeoutError("it has not served every process")
            time.sleep(0.005)
        self.start_seconds = time.monotonic() - started

    @property
    def pids(self) -> list[int]:
        return [self._pid, *children_of(self._pid)]

    def scrape(self) -> bytes:
        self._connection.request("GET", "/metrics")
        return self._connection.getresponse().read()

    def series(self) -> int:
        return len(re.findall(rb"(?m)^[^#]", self.scrape()))

    def paced(self, pace: float, rounds: int) -> float:
        """CPU seconds from one scrape to the next, with whatever it does in between."""
        pids, marks, due = self.pids, [], time.monotonic()
        for _ in range(rounds + 3):
            self.scrape()
            time.sleep(max((due := due + pace) - time.monotonic(), 0))
            marks.append(cpu_seconds(pids))
        return median(after - before for before, after in pairwise(marks[2:]))

    def scrapes_per_second(self) -> float:
        text = check(require("wrk"), "-t1", "-c8", "-d5s", f"http://127.0.0.1:{self.port}/metrics")
        if "Non-2xx" in text:
            raise RuntimeError(text)
        return float(text.partition("Requests/sec:")[2].split()[0])

    def close(self) -> None:
        self._connection.close()


@contextmanager
def running(folder: Path, command: list[object], last_series: str) -> Iterator[Running]:
    (port,), started = free_ports(1), time.monotonic()
    process = spawn([str(word).replace("PORT", str(port)) for word in command], folder / "log")
    try:
        with closing(Running(process.pid, port, started, last_series)) as exporter:
            yield exporter
    finally:
        end(process)


class Contest:
    def __init__(self, folder: Path, stand_in: Node) -> None:
        self.node, self._folder = stand_in, folder

    def ours(self, *flags: str) -> AbstractContextManager[Running]:
        serve = [PROGRAM, "serve", "--web.listen-address=127.0.0.1:PORT", *self.node.flags, *flags]
        return running(self._folder, serve, "container_utilization_ratio{")

    def theirs(self) -> AbstractContextManager[Running]:
        peer = [PEER_HOME / "bin/python", "-P", Path(__file__).with_name("peer.py"), "--port=PORT"]
        peer += ["--bind-address=127.0.0.1", "--interval=1"]
        return running(self._folder, peer, "process_gpu_decoder_utilization_Percentage{")

    def cpu_and_memory(self) -> None:
        with self.theirs() as theirs:
            peer, peers_mib, peers_series = (
                theirs.paced(1, ROUNDS),
                mib(theirs.pids),
                theirs.series(),
            )
        with self.ours("--cache-seconds=0") as ours:
            paced, sizes = ours.paced(1, ROUNDS), (mib(ours.pids[:1]), mib(ours.pids))
            series, hot = ours.series(), ours.paced(0, 1000)
            before = cpu_seconds(ours.pids)
            time.sleep(30)
            idle = (cpu_seconds(ours.pids) - before) / 30
        with self.ours("--cache-seconds=0", *self.node.with_pods) as joined:
            with_pods = joined.paced(1, ROUNDS)
        report("series", series, peers_series, "")
        report("CPU per fresh scrape", 1e3 * paced, 1e3 * peer, "ms", at_most=1 / 10)
        report("the same, and we join 32 HAMi pods", 1e3 * with_pods, 1e3 * peer, "ms")
        for title, cost, pace, rounds in (
            ("each second", paced, 1, ROUNDS),
            ("back to back", hot, 0, 1000),
        ):
            bare = float(
                check(sys.executable, "-m", "benchmarks.bare_calls", str(pace), str(rounds))
            )
            report(f"CPU against bare NVML calls, {title}", 1e3 * cost, 1e3 * bare, "ms")
        report("memory without the worker", sizes[0], peers_mib, "MiB", at_most=1)
        report("memory with the worker", sizes[1], peers_mib, "MiB", at_most=1.6)
        report("CPU when nobody scrapes, against the limit", 100 * idle, 0.1, "%", at_most=1)

    def as_the_chart_runs_it(self) -> None:
        """With a real API server's watches and the kubelet's socket."""
        with ApiServer(self._folder) as server, Kubelet() as kubelet:
            server.create(*self.node.objects)
            self.node.adopt_uids(json.loads(server.call("GET", "/api/v1/pods"))["items"])
            access = f"--kubeconfig={server.kubeconfig(self._folder)}"
            with self.ours(
                "--cache-seconds=0", access, f"--kubelet.socket={kubelet.socket}"
            ) as ours:
                cores = ours.paced(1, ROUNDS) / 30
                report(
                    "in a pod: resident memory, against its request",
                    mib(ours.pids, "VmRSS"),
                    128,
                    "MiB",
                )
                report("in a pod: CPU at a scrape each 30 s, likewise", 1e3 * cores, 10, "m")

    def throughput_and_start(self) -> None:
        rates, starts = [], []
        for start in (self.ours, self.theirs):
            times = []
            for attempt in range(5):
                with start() as exporter:
                    times.append(exporter.start_seconds)
                    rates += [] if attempt else [exporter.scrapes_per_second()]
            starts.append(median(times))
        report("scrapes per second, cache on", rates[0], rates[1], "/s", at_least=40)
        report("start to first whole scrape", starts[0], starts[1], "s", at_most=1)

    def driver_load(self) -> None:
        self.node.set({"log": self.node.call_log})
        counts = []
        for start in (self.ours("--cache-seconds=0"), self.theirs()):
            with start as exporter:
                exporter.paced(1, 1)
                self.node.call_log.write_text("")
                exporter.paced(1, 2)
                calls = re.findall(r" nvml(?!EventSetWait)", self.node.call_log.read_text())
            counts.append(len(calls) / 5)
        report("NVML calls per cycle", counts[0], counts[1], "")

    def with_delays(self) -> None:
        """Cards before Hopper, where PCIe traffic takes two calls that block for 20 ms each."""
        older = {
            f"{n}.{key}": None for n in range(CARDS) for key in ("gpm", "field.197", "field.198")
        }
        self.node.set(older)
        with self.ours("--cache-seconds=0") as ours, self.theirs() as theirs:
            costs = [1e3 * exporter.paced(1, ROUNDS) for exporter in (ours, theirs)]
            report("CPU per fresh scrape, with blocking calls", costs[0], costs[1], "ms")
            report("its wait, against those calls in series", 1e3 * _timed(ours), 40 * CARDS, "ms")


def _timed(exporter: Running) -> float:
    started = time.monotonic()
    exporter.scrape()
    return time.monotonic() - started


def main(folder: Path) -> None:
    if not (PEER_HOME / "bin/nvitop-exporter").exists():
        check(sys.executable, "-m", "venv", PEER_HOME)
        check(PEER_HOME / "bin/pip", "install", "--quiet", PEER)
    with node(folder) as stand_in:
        contest = Contest(folder, stand_in)
        contest.cpu_and_memory()
        contest.as_the_chart_runs_it()
        contest.throughput_and_start()
        contest.driver_load()
        contest.with_delays()
