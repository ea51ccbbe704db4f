"""An entry of `extraAgents`, with a mount of its own, and the cluster exporter."""

import base64
import subprocess

from harness.cluster import WHOLE, container, pod
from harness.guest import until
from support import GIB
from support.sysfs import Sysfs
from support.workloads import use


def volumes(agent):
    return {volume["name"] for volume in agent["spec"]["volumes"]}


def test_an_extra_agent_reads_its_own_mount(host, cluster, tmp_path):
    Sysfs(tmp_path).amd(gpu_busy_percent=35, mem_info_vram_used=20 * GIB)
    # Its links are absolute, so it keeps its path in the guest and in the pod.
    archive = subprocess.check_output(["tar", "-cPz", "--mode=a+rX", tmp_path])
    host.run("base64 --decode | tar -xPz", base64.b64encode(archive).decode())
    fields = {
        "extraArgs[0]": f"--amdgpu.sysfs-path={tmp_path}",
        "extraVolumes[0].name": "acme",
        "extraVolumes[0].hostPath.path": tmp_path,
        "extraVolumeMounts[0].name": "acme",
        "extraVolumeMounts[0].mountPath": tmp_path,
    }
    cluster.install(*(f"extraAgents.acme.{name}={value}" for name, value in fields.items()))
    scrape = cluster.scraper("acme")

    def check():
        series = scrape()
        assert series.by("source", "source_up") == {"amdgpu": 1, "kubernetes": 1}
        assert series.value("device_utilization_ratio", vendor="amd") == 0.35
        assert series.value("device_memory_used_bytes", vendor="amd") == 20 * GIB

    until(check)
    assert "acme" in volumes(cluster.agent("acme")) - volumes(cluster.agent())


def test_the_cluster_exporter_relays_an_agents_figures(host, cluster):
    cluster.create(pod("trainer", container(limits=WHOLE, use="5000:50")))
    (process,) = host.use_cards(1)
    agent = cluster.agent()["status"]["podIP"]
    cluster.install("cluster.enabled=true", f"cluster.extraArgs[0]=--exporter={agent}:19400")
    scrape = cluster.scraper("cluster")

    def check():
        series = scrape()
        assert series.by("source", "source_up") == {"agents": 1, "kubernetes": 1}
        assert use(series) == {("trainer/main", process["card"]): (5000, 50)}

    until(check)
