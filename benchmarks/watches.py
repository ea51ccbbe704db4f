"""What the watches' proof of life costs a real API server, in a cluster where nothing happens."""

import logging
import re
import time
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from benchmarks.measure import cpu_seconds
from gpucollect._kube.api import watch
from support import cluster
from support.apiserver import ApiServer
from support.cli import embedded

AGENTS = 100
# It holds three renewals of a quiet watch, and ends before the server would end any by itself.
SECONDS = 3 * watch._QUIET_SECONDS + 15


def _requests(server: ApiServer, verb: str) -> int:
    """Those that have ended, by the server's own count."""
    line = rf'(?m)^apiserver_request_total{{.*resource="(?:pods|nodes)".*verb="{verb}".*}} (\d+)'
    return sum(map(int, re.findall(line, server.call("GET", "/metrics").decode())))


def _measure(server: ApiServer, folder: Path) -> tuple[int, int, float]:
    """Renewed watches, lists and the server's CPU seconds."""
    settings = {"kubeconfig": server.kubeconfig(folder)}
    with ExitStack() as stack:
        agents = [
            stack.enter_context(embedded(f"n{n}", kubernetes=settings)) for n in range(AGENTS)
        ]
        assert all(agent.snapshot().sources[0].up for agent in agents)
        time.sleep(2)
        before = _requests(server, "WATCH"), _requests(server, "LIST"), cpu_seconds([server.pid])
        time.sleep(SECONDS)
        seconds = cpu_seconds([server.pid]) - before[2]
        assert all(agent.snapshot().sources[0].up for agent in agents)
        return (
            _requests(server, "WATCH") - before[0],
            _requests(server, "LIST") - before[1],
            seconds,
        )


def main(folder: Path) -> None:
    logging.getLogger("gpucollect").setLevel(
        logging.ERROR
    )  # Each agent says that it reads no card.
    with ApiServer(folder) as server:
        for name in (f"n{number}" for number in range(AGENTS)):
            server.create(
                cluster.gpu_node("GPU-a", name=name), cluster.gpu_pod(name, "GPU-a", 1, on=name)
            )
        for name, quiet in (("with", watch._QUIET_SECONDS), ("without", 3600)):
            with patch.multiple(watch, _QUIET_SECONDS=quiet, _SILENT_SECONDS=quiet + 15):
                watches, lists, seconds = _measure(server, folder)
            print(
                f"  {AGENTS} agents for {SECONDS:g} s {name} renewals: {watches} watches, "
                f"{lists} lists, {seconds:.2f} CPU s in the server",
                flush=True,
            )
