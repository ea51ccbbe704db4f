"""`allocations` against kubectl, on a real API server with 500 nodes and 10,000 pods."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.measure import cost_of, report
from support import cluster
from support.apiserver import ApiServer
from support.cli import PROGRAM, rows
from support.programs import require

NODES, PODS = 500, 10_000
WITH_A_CARD = 4_000


def realistic_pod(number: int) -> dict[str, Any]:
    """About 6 KB once the server has added its defaults and managed fields."""
    limits = {"cpu": "2", "memory": "8Gi"} | (cluster.GPU if number < WITH_A_CARD else {})
    settings = [{"name": f"SETTING_{n}", "value": f"value-{n}-of-{number}"} for n in range(12)]
    mounts = [{"name": name, "mountPath": f"/mnt/{name}"} for name in ("data", "cache")]
    probe = {"httpGet": {"path": "/healthz", "port": 8080}}
    containers = [
        cluster.container("main", limits, env=settings, volumeMounts=mounts, readinessProbe=probe),
        cluster.container("proxy", {"cpu": "100m"}, args=["--listen=:15001", "--log=warning"]),
    ]
    states = dict.fromkeys(("main", "proxy"), cluster.RUNNING)
    pod = cluster.pod(f"job-{number}", {}, containers, on=f"node-{number % NODES}", states=states)
    pod["metadata"]["labels"] = {f"example.com/label-{n}": f"value-{n}" for n in range(6)}
    pod["spec"]["volumes"] = [{"name": mount["name"], "emptyDir": {}} for mount in mounts]
    kinds = ("Initialized", "Ready", "ContainersReady", "PodScheduled")
    pod["status"]["conditions"] = [{"type": kind, "status": "True"} for kind in kinds]
    return dict(cluster.in_namespace(f"team-{number % 50}", pod))


def main(folder: Path) -> None:
    offer = {"cpu": 128, "memory": "1Ti", "pods": 110, "nvidia.com/gpu": 8}
    with ApiServer(folder) as server:
        nodes = (cluster.offering(f"node-{number}", offer) for number in range(NODES))
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(server.create, (*nodes, *map(realistic_pod, range(PODS)))))
        access = f"--kubeconfig={server.kubeconfig(folder)}"
        assert sum(row["requested"] for row in rows("allocations", access)) == WITH_A_CARD
        ours = min(cost_of([PROGRAM, "allocations", access]) for _ in range(3))
        kubectl = [require("kubectl"), access, f"--cache-dir={folder / 'cache'}"]
        theirs = min(cost_of([*kubectl, "get", "nodes,pods", "-A", "-o", "json"]) for _ in range(2))
    report("allocations: CPU", ours[0], theirs[0], "s", at_most=1 / 15)
    report("allocations: peak memory", ours[1], theirs[1], "MiB", at_most=1 / 10)
