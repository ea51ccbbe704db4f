"""The guest as a host with eight cards."""

import json
import tempfile
from pathlib import Path

from harness.guest import Guest, until
from support import nvml
from support.programs import ROOT
from support.workloads import cards

RECORDINGS = ROOT / "tests/data/node"
SLEEP = "localhost/sleep:1"
IMAGE = "localhost/gpucollect:e2e"
# Under ConstrainDevices, Slurm counts CUDA_VISIBLE_DEVICES from 0 in every job.
_GIVEN = ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS", "NVIDIA_VISIBLE_DEVICES")
_LIST = """for pid in $(pgrep -x sleep); do
    jq -nc --argjson pid $pid --rawfile env /proc/$pid/environ --rawfile cgroup /proc/$pid/cgroup \
        '$ARGS.named' || true
done"""


class Host(Guest):
    recording = False

    def _workloads(self):
        for found in map(json.loads, self.run(_LIST).splitlines()):
            env = dict(pair.partition("=")[::2] for pair in found.pop("env").split("\0"))
            if "USE" in env:
                mib, percent, *named = env["USE"].split(":")
                given = named[0] if named else next(env[name] for name in _GIVEN if name in env)
                for name in given.split(","):
                    yield found | {"card": int(name[-1]), "mib": int(mib), "percent": int(percent)}

    def use_cards(self, count):
        """Wait for `count` processes on cards, have the driver report them, and return them.

        They are each `sleep` with USE=MIB:PERCENT[:CARD] in its environment. Without CARD, it
        uses what Slurm or the kubelet gave it.
        """

        def started():
            processes = list(self._workloads())
            assert len(processes) == count
            return processes

        # Six pods that start together have taken over eight minutes under emulation.
        self.processes = until(started, seconds=900)
        with tempfile.TemporaryDirectory() as folder:
            driver = nvml.Driver(Path(folder) / "scenario")
            driver.set(*cards(self.processes), {"log": None})
            self.write("/run/nvml/scenario", driver.path.read_text())
        return self.processes

    def rows(self, command, user="root"):
        """The rows of a table of gpucollect's. A new process is slow to start under emulation."""
        line = f"runuser -u {user} -- gpucollect {command} --timeout 60 -o json"
        return json.loads(self.run(line))["rows"]

    def record(self, name, **chosen):
        """Under --record, save the processes, and the names or cards that the node has chosen."""
        if self.recording:
            self.save(name, {"chosen": chosen, "processes": self.processes})

    def save(self, name, seen):
        (RECORDINGS / f"{name}-{self.cgroup}.json").write_text(json.dumps(seen, indent=1) + "\n")
