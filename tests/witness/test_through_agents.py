"""A cluster's exporter and the tables claim no more than the nodes' agents know."""

import pytest

from support import GIB, cluster, dra
from support.cli import collect, rows
from support.cluster import offering, plain_pod, save
from support.pages import Agent

PLAIN = offering("n1", {"nvidia.com/gpu": 2})
TWO = plain_pod("a", {"nvidia.com/gpu": "2"})


@pytest.fixture
def agent():
    """It has placed pod a on one card, where it is idle. It has no totals for the other."""
    with Agent() as one:
        one.card("GPU-a", tenants=1, memory_total_bytes=40 * GIB, utilization_ratio=0)
        one.card("GPU-b", memory_total_bytes=40 * GIB, utilization_ratio=0.9)
        one.tenant("GPU-a", "a", utilization_ratio=0, memory_used_bytes=GIB)
        held = {"vendor": "nvidia", "device_uuid": "GPU-a", "namespace": "team", "pod": "a"}
        one.add("container_memory_allocated_bytes", 8 * GIB, **held, container="main")
        yield one


@pytest.mark.parametrize("pod", [TWO, plain_pod("a")])
def test_a_card_that_its_agent_doubts_is_not_called_free(agent, tmp_path, pod):
    series = collect("--cluster", "--exporter", agent.url, "-f", save(tmp_path, PLAIN, pod))
    assert series.value("device_utilization_ratio", device_uuid="GPU-b") == 0.9
    assert not series.find("device_tenants", device_uuid="GPU-b")


@pytest.mark.parametrize(("pod", "expected"), [(TWO, []), (plain_pod("a"), ["a"])])
def test_a_pod_is_idle_only_if_all_of_its_cards_are_known(agent, tmp_path, pod, expected):
    found = rows("pods", "--idle", "--exporter", agent.url, "-f", save(tmp_path, PLAIN, pod))
    assert [row["pod"] for row in found] == expected


def test_a_name_that_only_the_node_can_look_up_keeps_the_agents_placement(agent, tmp_path):
    pod = plain_pod("a", {"aliyun.com/gpu-mem": "8"})
    pod["metadata"]["annotations"] = {"ALIYUN_COM_GPU_MEM_IDX": "3"}
    objects = save(tmp_path, offering("n1", {"aliyun.com/gpu-mem": 80}), pod)
    series = collect("--cluster", "--exporter", agent.url, "-f", objects)
    assert series.by("device_uuid", "container_memory_allocated_bytes") == {"GPU-a": 8 * GIB}


def test_a_size_in_the_wrong_unit_does_not_come_back_from_the_manifest(agent, tmp_path):
    register = {"volcano.sh/node-vgpu-register": "GPU-a,10,4096,NVIDIA-X,true,hami-core:"}
    limits = {"volcano.sh/vgpu-number": "1", "volcano.sh/vgpu-memory": "200"}
    granted = {"volcano.sh/vgpu-ids-new": "GPU-a,NVIDIA,200,0:"}
    pod = cluster.pod("a", granted, [cluster.container(limits=limits)])
    objects = save(tmp_path, cluster.node("n1", register), pod)
    (row,) = rows("pods", "--exporter", agent.url, "-f", objects)
    assert (row["memory_used_bytes"], row["memory_allocated_bytes"]) == (GIB, None)


def test_a_claim_on_an_unknown_drivers_device_is_not_counted_as_a_card(agent, tmp_path):
    pod, claim = dra.claiming("a", "c"), dra.claim("c", "n1", extra={"driver": "a.io"}, x="port-0")
    pod["spec"]["containers"][0]["resources"]["limits"] = cluster.GPU
    (row,) = rows("pods", "--exporter", agent.url, "-f", save(tmp_path, PLAIN, claim, pod))
    assert row["gpu_request"] == 1
