"""Mapped cards meet HAMi's allocations, other sources, and other nodes' cards in Prometheus."""

import pytest

from support import GIB, MIB, cluster, nvml
from support.cli import collect, embedded, run
from support.exporters import dcgm, page
from support.npu import NpuExporter
from support.programs import eventually
from support.prometheus import job, prometheus
from support.series import Series


def hami_pod(name, word, card, mib, resource):
    annotations = {f"hami.io/{word}-devices-allocated": f"{card},X,{mib},25:;"}
    return cluster.pod(name, annotations, [cluster.container(limits={resource: "1"})])


@pytest.fixture
def scrape(npu, tmp_path):
    def with_objects(source, objects, *flags):
        given = (f"--source={source}", f"--{source}.url", npu.url, *flags)
        return collect("--node-name=n1", "-f", cluster.save(tmp_path, *objects), *given)

    return with_objects


@pytest.mark.parametrize("registered", ["DCU-SN7", "DCU-2"])
def test_a_hygon_card_joins_and_is_split_only_on_request(npu, scrape, registered):
    labels = {"device_id": "SN7", "minor_number": 2}
    npu.page = page(labels, dcu_utilizationrate=60, dcu_usedmemory_bytes=3 * GIB)
    node = cluster.node("n1", {"hami.io/node-dcu-register": f"{registered},4,32752,100,K,0,true:"})
    pods = [hami_pod(f"p{n}", "dcu", registered, n * 4096, "hygon.com/dcunum") for n in (1, 2)]
    plain = scrape("hygon", [node, *pods])
    assert plain.by("device_uuid", "device_memory_allocated_bytes") == {"SN7": 12 * GIB}
    assert plain.use("p1") == (None, None, "unknown", "unknown")
    split = scrape("hygon", [node, *pods], "--exporters.estimate=hygon")
    assert split.use("p2") == (2 * GIB, 0.4, "proportional", "proportional")
    npu.status = 500
    assert scrape("hygon", [node, *pods], "--exporters.estimate=hygon").use("p2")[:2] == (
        None,
        None,
    )


def test_a_cambricon_card_joins_by_its_slot(npu, scrape):
    npu.page = "".join(page({"uuid": f"u{n}", "mlu": n}, mlu_utilization=10 + n) for n in (0, 1))
    capacity = {"cambricon.com/mlu.smlu.vcore": "200", "cambricon.com/mlu.smlu.vmemory": "192"}
    pod = hami_pod("p", "cambricon-mlu", "n1-cambricon-mlu-1", 24576, "cambricon.com/vmlu")
    series = scrape("cambricon", [cluster.node("n1", capacity=capacity), pod])
    assert series.by("device_uuid", "device_tenants") == {"u0": 0, "u1": 1}
    assert series.use("p")[1::2] == (0.11, "exclusive")


def test_a_made_up_id_is_neither_guessed_at_nor_called_down(npu, tmp_path):
    npu.page = page({"uuid": "u", "deviceId": 0}, mx_gpu_usage=55)
    node = cluster.node("n1", capacity={"metax-tech.com/gpu": "1"})
    pod = hami_pod("p", "metax-gpu", "n1-metax-0", 65536, "metax-tech.com/gpu")
    flags = ("--source=metax", "--metax.url", npu.url, "-f", cluster.save(tmp_path, node, pod))
    result = run("collect", "--node-name=n1", *flags)
    series = Series(result.stdout)
    assert series.by("device_uuid", "device_up") == {"u": 1}
    assert series.by("device_uuid", "device_tenants") == {"n1-metax-0": 1}
    assert series.use("p")[:2] == (None, None)
    assert "IDs match no card that is read" in result.stderr


def test_a_card_seen_by_nvml_and_dcgm_is_one_device(driver, npu):
    npu.page = dcgm(nvml.uuid(0), GPU_TEMP=44) + dcgm(nvml.uuid(1))
    driver.set(
        nvml.card(0, temperature=None), nvml.card(1), {"error.1.nvmlDeviceGetMemoryInfo_v2": 15}
    )
    series = collect("--source=nvidia", "--source=dcgm", "--dcgm.url", npu.url)
    used = series.by("device_uuid", "device_memory_used_bytes")
    assert used == {nvml.uuid(0): 20 * GIB, nvml.uuid(1): 3000 * MIB}
    assert series.by("device_uuid", "device_temperature_celsius") == {nvml.uuid(0): 44}
    assert series.value("device_healthy", device_uuid=nvml.uuid(1)) == 0


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Two nodes, scraped by two jobs. Only n1's exporter knows its node's name."""
    with NpuExporter() as first, NpuExporter() as second:
        intel = {"pci_bdf": "0000:4d:00.0"}
        first.page = dcgm("GPU-1") + page(intel, hw_power_watts=1)
        second.page = dcgm("GPU-2", {"Hostname": "pod-x"}, GPU_UTIL=9) + page(
            intel, hw_power_watts=2
        )
        targets = (first, {"host": "n1", "pod": "e"}), (second, {"host": "n2", "pod": "e"})
        folder = tmp_path_factory.mktemp("prometheus")
        with prometheus(folder, job("a", *targets), job("b", *targets)) as url:
            yield url, first


def through(url, node, source="dcgm", files=(), **more):
    settings = {source: {"prometheus_url": url} | more, "kubernetes": {"files": files}}
    with embedded(node, **settings) as collector:
        snapshot = collector.snapshot()
    return {d.id: d for d in snapshot.devices}, snapshot.sources[0].error


def test_through_prometheus_a_node_gets_only_its_own_cards(fleet, tmp_path):
    url, _ = fleet
    cards, error = through(url, "n1")
    assert (list(cards), cards["GPU-1"].memory_used_bytes, error) == (["GPU-1"], 3000 * MIB, None)
    assert through(url, "n2", node_label="host")[0]["GPU-2"].utilization_ratio == 0.09
    register = [cluster.save(tmp_path, cluster.gpu_node("GPU-2", name="n2"))]
    assert [(d.id, d.up) for d in through(url, "n2", files=register)[0].values()] == [
        ("GPU-2", True)
    ]
    cards, error = through(url, "n2")
    assert cards == {}
    assert "node label" in error


def test_an_id_that_every_node_has_needs_the_node_label(fleet):
    url, _ = fleet
    assert "--intel.node-label" in through(url, "n2", "intel")[1]
    assert through(url, "n2", "intel", node_label="host")[0]["0000:4d:00.0"].power_watts == 2


def test_series_that_have_ended_in_prometheus_are_not_read(fleet):
    url, exporter = fleet
    before = exporter.page
    exporter.page = before + dcgm("GPU-3", {"GPU_I_ID": 1}) + dcgm("GPU-3", {"GPU_I_ID": 2})
    eventually(lambda: "GPU-3" in through(url, "n1")[0])
    assert through(url, "n1")[0]["GPU-3"].memory_used_bytes == 6000 * MIB
    exporter.page = before + dcgm("GPU-3", {"GPU_I_ID": 2})
    eventually(lambda: through(url, "n1")[0]["GPU-3"].memory_used_bytes == 3000 * MIB, seconds=30)
