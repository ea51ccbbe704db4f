"""Eight H100s with four pods' processes on each, for us and the peer alike."""

import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from support import GIB, cluster, nvml
from support.procfs import Procfs, in_pod, uid

CARDS, PER_CARD = 8, 4
SENSORS = {
    **{f"clock.{number}": 1400 + number for number in range(4)},
    **{f"ecc.{kind}.{scope}": 0 for kind in (0, 1) for scope in (0, 1)},
    **{f"gpm.{number}": 10 + number for number in (1, 2, 3, 4, 5, 10, 11, 12, 13, 20, 21)},
    **{f"field.{number}": 1000 * number for number in (74, 138, 139, 269, 270, 271)},
    "field.82": 55, "field.230": 0, "field.197": "+1000000", "field.198": "+1000000",
    "field.91": 18, "link.138": 500, "link.139": 500, "pcie.0": 900, "pcie.1": 800,
    "gpm": 1, "mig": 0, "pstate": 0, "power_limit": 700_000, "encoder": 0, "decoder": 0,
    "reasons": 0, "pcie_generation": 5, "pcie_width": 16, "replays": 0, "remapped": "0 0 0 0",
    "virtualization": 0, "memory_busy": 20,
}  # fmt: skip


class Node:
    def __init__(self, folder: Path, pids: list[int]) -> None:
        self._driver = nvml.Driver(folder / "scenario")
        self._on_card = [pids[n::CARDS] for n in range(CARDS)]
        library = nvml.build(folder, "-O2", "-DFROZEN")
        os.environ.update(LD_LIBRARY_PATH=str(library), NVML_SCENARIO=str(self._driver.path))
        self.call_log = folder / "calls"
        self.set()
        # The peer looks the real processes up in /proc. We need them to be in pods.
        procfs, pods = Procfs(folder / "proc"), []
        self._proc = procfs.root
        for number, own in enumerate(self._on_card):
            for pid in own:
                procfs.add(pid, in_pod(f"pod-{pid}"))
                states = {"main": cluster.RUNNING}
                pods.append(
                    cluster.gpu_pod(f"pod-{pid}", nvml.uuid(number), 20480, 25, states=states)
                )
        self.objects = [cluster.gpu_node(*map(nvml.uuid, range(CARDS))), *pods]
        self.flags = ("--node-name=n1", f"--path.procfs={procfs.root}")
        self.with_pods = ("-f", str(cluster.save(folder, *self.objects)))

    def adopt_uids(self, pods: list[dict[str, Any]]) -> None:
        """An API server gives pods UIDs of its own, which their control groups must carry."""
        for name, new in ((pod["metadata"]["name"], pod["metadata"]["uid"]) for pod in pods):
            text = in_pod(name).replace(uid(name).replace("-", "_"), new.replace("-", "_"))
            (self._proc / name.removeprefix("pod-") / "cgroup").write_text(text)

    def set(self, more: Mapping[str, object] | None = None) -> None:
        """For the processes that start after this."""
        cards = (
            nvml.card(
                number,
                **SENSORS,
                minor=number,
                compute=" ".join(f"{pid}:{4 * GIB + (pid % 1000 << 20)}" for pid in own),
                samples=" ".join(f"{pid}:{5 + rank}:100" for rank, pid in enumerate(own)),
                memory=f"{80 * GIB} {GIB // 2} {(70 + number) * GIB}",
            )
            for number, own in enumerate(self._on_card)
        )
        self._driver.set(*cards, {"log": None}, more or {})


@contextmanager
def node(folder: Path) -> Iterator[Node]:
    processes = [subprocess.Popen(["sleep", "3600"]) for _ in range(CARDS * PER_CARD)]
    try:
        yield Node(folder, [process.pid for process in processes])
    finally:
        for process in processes:
            process.kill()
            process.wait()
