"""10,000 pods as YAML, against the same as JSON and against an earlier release.

`RELEASED` names the `gpucollect` program of that release.
"""

import json
import os
from pathlib import Path

import yaml

from benchmarks.measure import cost_of, report
from benchmarks.tables import NODES, PODS, WITH_A_CARD, realistic_pod
from support import cluster
from support.cli import PROGRAM, rows


def main(folder: Path) -> None:
    offer = {"cpu": 128, "memory": "1Ti", "pods": 110, "nvidia.com/gpu": 8}
    nodes = (cluster.offering(f"node-{number}", offer) for number in range(NODES))
    as_json = cluster.save(folder, *nodes, *map(realistic_pod, range(PODS)))
    as_yaml = folder / "cluster.yaml"
    # By way of JSON no two values are the same object, so there are no aliases, as with kubectl.
    as_yaml.write_text(yaml.dump(json.loads(as_json.read_text()), Dumper=yaml.CSafeDumper))
    print(f"  {as_yaml.stat().st_size / 2**20:.1f} MiB of YAML")
    assert sum(row["requested"] for row in rows("allocations", "-f", as_yaml)) == WITH_A_CARD

    commands = [[PROGRAM, "allocations", "-f", file] for file in (as_yaml, as_json)]
    if released := os.environ.get("RELEASED"):
        commands.append([released, "allocations", "-f", as_yaml])
    # They take turns, so that drift in the machine's speed meets them alike.
    rounds = [list(map(cost_of, commands)) for _ in range(3)]
    ours, of_json, *earlier = map(min, zip(*rounds, strict=True))
    report("YAML against JSON: CPU", ours[0], of_json[0], "s")
    report("YAML against JSON: peak memory", ours[1], of_json[1], "MiB")
    for seconds, mib in earlier:
        report("YAML against RELEASED: CPU", ours[0], seconds, "s", at_most=1 / 3)
        report("YAML against RELEASED: peak memory", ours[1], mib, "MiB", at_most=1 / 3)
