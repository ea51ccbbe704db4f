"""A card meets its other names: the kubelet's, an exporter's and HAMi's. So does a partition."""

import shutil

import pytest

from gpucollect import Allocation, Tenant, testing
from gpucollect_drm import AMDGPU
from support import GIB, cluster
from support.cli import collect, collect_json
from support.exporters import page
from support.kubelet import holding
from support.sysfs import amdgpu, write

CARD = "0000:03:00.0"
CPX = {"partitions": 8, "current_compute_partition": "CPX", "current_memory_partition": "NPS4"}


@pytest.fixture
def flags(host):
    paths = [f"--{name}.sysfs-path={host.sysfs.root}" for name in ("amdgpu", "intel-gpu")]
    return [*paths, "--node-name=n1", "--disable=nvidia", f"--path.procfs={host.node.procfs}"]


def held(snapshot):
    return {a.tenant.pod: (a.device_id, a.partition, a.compute_ratio) for a in snapshot.allocations}


def test_each_partition_goes_to_its_holder(host):
    host.sysfs.amd(**CPX)
    for pod, name in (("first", CARD), ("fourth", "amdgpu_xcp_2"), ("idle", "amdgpu_xcp_6")):
        host.node.pod(pod, {"amd.com/cpx_nps4": [name]})
    host.sysfs.rocm(41, {1000: 6 * GIB})
    host.sysfs.rocm(42, {1003: 7 * GIB})
    host.node.process(41, pod="first", files={"/dev/kfd": "", "/dev/dri/renderD128": amdgpu(1, 2)})
    host.node.process(42, pod="fourth", files={"/dev/kfd": "", "/dev/dri/renderD131": amdgpu(2, 2)})
    snapshot = host.snapshot()
    assert held(snapshot) == {
        "first": (CARD, "0", 0.125),
        "fourth": (CARD, "3", 0.125),
        "idle": (CARD, "7", 0.125),
    }
    assert host.use() == {"first": (6144, None), "fourth": (7168, None), "idle": (0, 0)}
    (card,) = snapshot.devices
    assert {(p.profile, p.memory_total_bytes) for p in card.partitions} == {("cpx_nps4", 8 * GIB)}
    assert [p.memory_used_bytes / GIB for p in card.partitions] == [6, 0, 0, 7, 0, 0, 0, 0]
    assert (card.memory_allocated_bytes, card.power_watts) == (24 * GIB, 231)


def test_work_in_a_partition_is_a_fraction_of_the_card(host):
    host.sysfs.amd(partitions=2, current_compute_partition="DPX")
    host.node.pod("video", {"amd.com/gpu": ["amdgpu_xcp_0"]})
    for seconds in (1, 9):
        host.node.process(
            41, pod="video", files={"/dev/dri/renderD129": amdgpu(1, 64, dec=seconds)}
        )
        use = host.use()
    assert use == {"video": (64, 0.4)}


def test_without_kfd_the_first_partition_is_not_taken_for_the_card(host):
    host.sysfs.amd(**CPX)
    shutil.rmtree(host.sysfs.root / "class/kfd")
    host.node.pod("first", {"amd.com/gpu": [CARD]})
    assert held(host.snapshot()) == {"first": (CARD, "0", None)}
    assert host.use() == {"first": (None, None)}


def test_an_undivided_card_has_no_partition(host):
    host.sysfs.amd(current_compute_partition="SPX", current_memory_partition="NPS1")
    host.node.pod("a", {"amd.com/gpu": [CARD]})
    assert held(host.snapshot()) == {"a": (CARD, None, 1)}


def test_dras_address_for_a_partition_does_not_mean_the_first(host):
    host.sysfs.amd(**CPX)
    host.sysfs.rocm(41, {1005: GIB})
    host.node.process(41, job="7")
    claim = Allocation(device_id=None, alias=CARD, tenant=Tenant(hpc_job="7"), memory_bytes=8 * GIB)
    given = {"amdgpu": {"sysfs_path": host.sysfs.root}}
    series = host.node.render(AMDGPU, testing.fixed_source(claim), settings=given)
    assert series.labels("gpucollect_container_memory_allocated_bytes")["partition"] == "5"


def test_the_topology_of_a_real_mi300(samples, host):
    for number, address in enumerate(("0000:05:00.0", "0000:27:00.0")):
        host.sysfs.amd(number, address, **CPX)
    topology = host.sysfs.root / "class/kfd/kfd/topology"
    shutil.rmtree(topology)
    shutil.copytree(samples / "sysfs/kfd-mi300-cpx", topology)
    host.node.pod("a", {"amd.com/gpu": ["amdgpu_xcp_9"]})  # It has renderD138.
    snapshot = host.snapshot()
    assert [len(card.partitions) for card in snapshot.devices] == [8, 8]
    assert held(snapshot) == {"a": ("0000:27:00.0", "2", 0.125)}


def test_through_a_real_socket(host, flags, kubelet):
    host.sysfs.amd()
    host.sysfs.intel()
    kubelet.offers = {"amd.com/gpu": [CARD], "gpu.intel.com/xe": ["card1-0", "card1-1"]}
    kubelet.pods = [
        holding("a", CARD, resource="amd.com/gpu"),
        holding("b", "card1-1", resource="gpu.intel.com/xe"),
    ]
    series = collect(*flags, f"--kubelet.socket={kubelet.socket}")
    assert series.use("a") == (20 * GIB, 0.8, "exclusive", "exclusive")
    assert series.value("container_compute_allocated_ratio", pod="b", vendor="intel") == 0.5


def amd_page(gpu, serial, partition=0):
    labels = {"hostname": "n1", "gpu_id": gpu, "serial_number": serial}
    labels["gpu_partition_id"] = partition
    return page(labels, gpu_gfx_activity=10, gpu_used_vram=1, gpu_health=1)


@pytest.mark.parametrize("serial", ["692251001124", "0xA1B2C3D4E5F60718"])
def test_a_card_keeps_its_exporters_id_and_gains_its_holder(host, flags, npu, kubelet, serial):
    host.sysfs.amd(serial_number="692251001124", unique_id="a1b2c3d4e5f60718")
    npu.page = amd_page(0, serial)
    kubelet.pods = [holding("a", CARD, resource="amd.com/gpu")]
    series = collect(*flags, "--amd.url", npu.url, f"--kubelet.socket={kubelet.socket}")
    assert series.labels("device_up")["device_uuid"] == "n1-0"
    assert series.value("device_healthy") == 1
    assert series.value("container_utilization_ratio", device_uuid="n1-0", pod="a") == 0.8


def test_the_id_stays_while_the_exporter_is_down(host, flags, npu, serve):
    host.sysfs.intel()
    npu.page = page({"uuid": "u-1", "pci_bdf": "0000:4D:00.0"}, xpum_memory_used_bytes=GIB)
    npu.page += page({"uuid": "u-2", "pci_bdf": "0000:00:02.0"}, xpum_memory_used_bytes=GIB)
    exporter = serve(*flags, "--intel.url", npu.url)
    assert exporter.scrape().value("device_memory_used_bytes", device_uuid="u-1") == GIB
    npu.page = ""
    assert [(d.id, d.up) for d in exporter.snapshot().devices] == [("u-1", True), ("u-2", False)]


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        (amd_page(0, "other"), ["n1-0"]),
        (amd_page(0, "S1") + amd_page(1, "S1", partition=1), ["n1-0", "n1-1"]),
    ],
    ids=["no name in common", "a device for each partition"],
)
def test_a_card_that_cannot_be_matched_is_not_counted_twice(host, flags, npu, text, ids):
    host.sysfs.amd(serial_number="S1")
    npu.page = text
    snapshot = collect_json(*flags, "--amd.url", npu.url)
    assert [device["id"] for device in snapshot["devices"]] == ids
    assert "unmatched-cards" in [problem["code"] for problem in snapshot["problems"]]


def test_a_card_that_the_exporter_lacks_is_kept(host, flags, npu):
    host.sysfs.amd(0, serial_number="S1")
    host.sysfs.amd(1, serial_number="S2")
    npu.page = amd_page(5, "S1")
    devices = collect_json(*flags, "--amd.url", npu.url)["devices"]
    assert [(one["id"], one["index"]) for one in devices] == [("0000:04:00.0", 1), ("n1-5", 5)]


def test_a_card_keeps_the_uuid_that_hami_registered(host, flags, tmp_path):
    name = "8eff74b5-0000-1000-801b-b56457addd1b"
    write(host.sysfs.amd(), {"unique_id": "8e1bb56457addd1b", "device": "0x74b5"})
    cards = cluster.register(name, devmem=65536, devcore=304)
    objects = cluster.save(tmp_path, cluster.node("n1", {"hami.io/node-amd-register": cards}))
    series = collect(*flags, "-f", objects)
    assert series.value("device_up") == 1
    assert series.value("device_utilization_ratio", device_uuid=name) == 0.8
