"""The pod-resources socket."""

import grpc
import pytest

from gpucollect import Collector
from gpucollect._sources.kubelet import SOURCE
from gpucollect.testing import check_source, device, fixed_source
from support import GIB
from support.cli import collect, embedded
from support.cluster import gpu_node, gpu_pod, plain_pod, save
from support.kubelet import holding
from support.nvml import card, mig_uuid, uuid


def snapshot(kubelet, **more):
    with embedded(kubelet={"socket": kubelet.socket.parent}, **more) as collector:
        return collector.snapshot()


def held(kubelet, **more):
    return {a.tenant.pod: (a.device_id, a.exclusive) for a in snapshot(kubelet, **more).allocations}


def test_it_conforms(kubelet):
    kubelet.pods = [holding("a", uuid(0))]
    check_source(SOURCE, {"socket": kubelet.socket})


def test_ids_decide_and_resource_names_do_not(kubelet):
    kubelet.pods = [
        holding("renamed", uuid(0), resource="example.com/h100"),
        holding("replica", f"{uuid(1)}::2", resource="nvidia.com/gpu.shared"),
        holding("slot", f"{uuid(2)}-7"),
        holding("memory", f"{uuid(3)}-1", resource="volcano.sh/vgpu-memory"),
        holding("network", "0000:3b:02.1", resource="intel.com/sriov"),
        holding("unseen", mig_uuid(0)),
        holding("dynamic", "npu-core-17", resource="huawei.com/npu-core"),
        holding("chip", "Ascend910-3", resource="huawei.com/Ascend910"),
    ]
    assert held(kubelet) == {
        "renamed": (uuid(0), True),
        "replica": (uuid(1), False),
        "slot": (uuid(2), False),
        "unseen": (None, False),
        "dynamic": (None, False),
        "chip": ("ascend-3", True),
    }


def test_hamis_annotation_beats_the_kubelet_even_when_it_is_mangled(kubelet, tmp_path):
    kubelet.pods = [holding(pod, f"{uuid(0)}-1") for pod in ("hami", "mangled")]
    kubelet.pods.append(holding("plain", uuid(2)))
    pods = gpu_pod("hami", uuid(1), 4096), gpu_pod("mangled", uuid(1), "4Gi"), plain_pod("plain")
    files = [save(tmp_path, gpu_node(uuid(0), uuid(1)), *pods)]
    taken = snapshot(kubelet, kubernetes={"files": files})
    assert [(a.tenant.pod, a.device_id, a.source) for a in taken.allocations] == [
        ("hami", uuid(1), "kubernetes"),
        ("plain", uuid(2), "kubelet"),
        ("mangled", None, "kubernetes"),
    ]


def test_the_api_server_says_who_has_finished_or_not_started(kubelet, driver, tmp_path):
    driver.set(card(0), card(1))
    kubelet.pods = [holding("a", uuid(0)), holding("done", uuid(0)), holding("new", uuid(1))]
    pods = plain_pod("a"), plain_pod("done", phase="Succeeded"), plain_pod("new", phase="Pending")
    flags = ("--kubelet.socket", kubelet.socket, "-f", save(tmp_path, *pods))
    series = collect("--node-name=n1", "--source=nvidia", *flags)
    assert series.by("pod", "container_memory_allocated_bytes") == {"a": 80 * GIB, "new": 80 * GIB}
    assert series.by("pod", "container_memory_used_bytes") == {"a": 20 * GIB}


def test_hamis_ids_come_with_a_warning_and_are_not_used_in_an_outage(kubelet, tmp_path):
    kubelet.pods = [holding("hami", f"{uuid(0)}-1"), holding("replica", f"{uuid(1)}::1")]
    assert "can name the wrong card" in snapshot(kubelet).sources[0].warnings[0]
    (tmp_path / "cut-off.json").write_text("{")
    during = held(kubelet, kubernetes={"files": [tmp_path / "cut-off.json"]})
    assert during == {"hami": (None, False), "replica": (uuid(1), False)}


def test_a_device_file_is_named_by_its_minor_number_not_its_index(kubelet, driver):
    driver.set(card(0, minor=1), card(1, minor=0))
    claimed = {"driver_name": "gpu.nvidia.com", "pool_name": "n1", "device_name": "gpu-1"}
    other = {"driver_name": "compute-domain.nvidia.com", "device_name": "channel-0"}
    kubelet.pods = [holding("gke", "nvidia0"), holding("dra", claimed=[claimed, other])]
    series = collect("--source=nvidia", "--kubelet.socket", f"unix://{kubelet.socket}")
    assert series.by("pod", "container_info", device_uuid=uuid(1)) == {"gke": 1}
    assert series.by("pod", "container_info", device_uuid=uuid(0)) == {"dra": 1}
    assert series.value("source_unreadable_allocations") == 0


def test_a_plugins_cards_are_found_under_its_resource_name(kubelet):
    kubelet.pods = [holding("a", "SN-1", resource="acme.io/x9")]
    cards = fixed_source(device("SN-1", vendor="acme"), vendor="acme", resources=["acme.io/x9"])
    settings = {"kubelet": {"socket": kubelet.socket}}
    with Collector([cards, SOURCE], node="n1", settings=settings, timeout=30) as collector:
        (row,) = collector.snapshot().usage
    assert (row.tenant.pod, row.memory_bytes, row.memory_method) == ("a", 4 * GIB, "exclusive")


def test_a_reply_over_4_mib(kubelet):
    kubelet.pods = [holding("a", uuid(0)), holding("b", *["x" * 1000] * 5000, resource="a.io/mem")]
    assert held(kubelet) == {"a": (uuid(0), True)}


@pytest.mark.parametrize(("times", "state"), [(1, "up"), (2, "down")])
def test_the_rate_limit_is_tried_once_more(kubelet, times, state):
    kubelet.failures = [grpc.StatusCode.RESOURCE_EXHAUSTED] * times
    assert snapshot(kubelet).sources[0].state == state


def test_while_the_kubelet_is_away_cards_are_read_and_not_called_free(kubelet, driver, serve):
    kubelet.pods = [holding("a", uuid(0))]
    exporter = serve("--source=nvidia", "--kubelet.socket", kubelet.socket)
    assert exporter.scrape().value("device_tenants") == 1
    kubelet.stop()
    during = exporter.scrape()
    assert during.by("source", "source_up") == {"kubelet": 0, "nvidia": 1}
    assert not during.find("device_tenants")
    kubelet.pods = []
    kubelet.start()
    assert exporter.scrape().value("device_tenants") == 0
