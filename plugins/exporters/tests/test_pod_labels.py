"""A page's pod labels place holders, and only its measured per-pod series are use."""

import pytest

from support import MIB
from support.cli import collect
from support.exporters import dcgm, dcgm_4_9, page
from support.kubelet import holding
from support.programs import eventually
from support.prometheus import EXPORTERS_POD, job, prometheus


def of_pod(name, container="main", **more):
    return {"namespace": "team", "pod": name, "container": container, **more}


def per_pod(name, percent, mib, **more):
    return dcgm(
        labels=of_pod(name, **more), GPU_UTIL=percent, FB_USED=mib, FB_FREE=None, FB_RESERVED=None
    )


@pytest.fixture
def read(npu, kubelet):
    def scrape(source, text):
        npu.page = text
        flags = [f"--source={source}", f"--{source}.url", npu.url]
        flags += ["--kubelet.socket", kubelet.socket] if kubelet.pods else []
        return collect("--node-name=n1", *flags)

    return scrape


def use(series):
    return {s.labels["pod"]: series.use(s.labels["pod"])[:2] for s in series.find("container_info")}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            dcgm() + per_pod("a", 40, 1000) + per_pod("b", 17, 1900),
            {"a": (1000, 0.4), "b": (1900, 0.17)},
        ),
        (dcgm() + per_pod("a", 57, 2900) + per_pod("b", 0, 0), {"a": (2900, 0.57), "b": (0, 0)}),
        (dcgm() + per_pod("a", 57, 2900), {"a": (2900, 0.57)}),
        (
            dcgm() + per_pod("a", 0, 1000) + per_pod("b", 0, 1900),
            {"a": (1000, None), "b": (1900, None)},
        ),
        (dcgm() + per_pod("a", 9, 5) + per_pod("a", 9, 5, container="side"), {"a": (5, 0.09)}),
        (dcgm() + per_pod("a", 0, 0) + per_pod("b", 0, 0), {}),
        (dcgm() + per_pod("a", 57, 3000) + per_pod("b", 57, 3000), {}),
        (dcgm() + per_pod("a", 57, 3000), {}),
        (dcgm() + per_pod("a", 56, 2999, dra_claim_name="c"), {}),
        (dcgm(labels=of_pod("a")) + dcgm(labels=of_pod("b")), {}),
    ],
)
def test_per_pod_series_are_use_and_copies_are_not(read, text, expected):
    series = read("dcgm", text)
    assert use(series) == {pod: (mib * MIB, ratio) for pod, (mib, ratio) in expected.items()}
    assert series.value("device_utilization_ratio") == 0.57
    assert series.value("device_memory_used_bytes") == 3000 * MIB


def test_per_pod_series_under_the_new_names(read):
    own = page(
        {"UUID": "GPU-a"} | of_pod("a"), DCGM_FI_DEV_FB_USED_BYTES=5, DCGM_FI_DEV_GPU_UTIL_RATIO=0.5
    )
    assert use(read("dcgm", dcgm_4_9() + own)) == {"a": (5, 0.5)}


def test_a_partition_keeps_its_own_memory_beside_its_pods(read):
    shared, whole = {"GPU_I_ID": 3}, {"GPU_I_ID": 4}
    text = dcgm(labels=shared, GPU_UTIL=None, FB_USED=700)
    text += per_pod("a", None, 200, **shared) + per_pod("b", None, 450, **shared)
    text += dcgm(labels=whole | of_pod("c"), GPU_UTIL=None, FB_USED=50)
    series = read("dcgm", text)
    assert series.by("partition", "partition_memory_used_bytes") == {"3": 700 * MIB, "4": 50 * MIB}
    assert series.value("device_memory_used_bytes") == 750 * MIB
    assert series.by("pod", "container_memory_used_bytes", partition="3") == {
        "a": 200 * MIB,
        "b": 450 * MIB,
    }


def test_the_exporters_own_pod_is_no_tenant_in_prometheus(npu, tmp_path):
    npu.page = dcgm() + per_pod("a", 40, 1000) + dcgm("GPU-b", GPU_UTIL=3)
    with prometheus(tmp_path, job("dcgm", (npu, EXPORTERS_POD))) as url:
        flags = "--node-name=n1", "--source=dcgm", "--dcgm.prometheus-url", url
        assert eventually(lambda: use(collect(*flags))) == {"a": (1000 * MIB, 0.4)}


def amd(number, pod=None, partition=0, busy=80, **more):
    labels = {"gpu_id": number, "gpu_partition_id": partition, "hostname": "n1"}
    figures = {"gpu_gfx_activity": busy, "gpu_used_vram": 100, "gpu_total_vram": 1000}
    return page(labels | (of_pod(pod) if pod else {}), **figures, **more)


def test_a_holder_whose_id_is_on_no_page_is_placed_by_the_pages_pod_labels(read, kubelet):
    kubelet.pods = [holding("a", "0000:2f:00.0", resource="amd.com/gpu")]
    series = read("amd", amd(0, busy=0) + amd(1, "a"))
    assert series.use("a", device_uuid="n1-1") == (100 * MIB, 0.8, "exclusive", "exclusive")
    assert series.by("device_uuid", "device_tenants") == {"n1-0": 0, "n1-1": 1}


@pytest.mark.parametrize(
    "text",
    [
        amd(0, "a") + amd(1, "a"),
        amd(0, "gone") + amd(1),
        amd(0, "a") + amd(0, partition=1) + amd(1),
    ],
    ids=["on too many cards", "another pod", "on a part of the card"],
)
def test_labels_that_do_not_settle_it_leave_every_card_in_doubt(read, kubelet, text):
    kubelet.pods = [holding("a", "0000:2f:00.0", resource="amd.com/gpu")]
    series = read("amd", text)
    assert (use(series), series.find("device_tenants")) == ({}, [])
    assert series.value("source_unreadable_allocations") == 1


@pytest.mark.parametrize(
    ("source", "resource", "name", "text"),
    [
        (
            "intel",
            "gpu.intel.com/i915",
            "card1-0",
            page({"uuid": "u", "dev_file": "card1"}, xpum_engine_ratio=0.5),
        ),
        (
            "hygon",
            "hygon.com/dcu",
            "0000:E3:00.0",
            page({"device_id": "u", "pcieBus_number": "0000:e3:00.0"}, dcu_utilizationrate=50),
        ),
        (
            "hygon",
            "hygon.com/dcu",
            "opaque",
            page(
                {"device_id": "u", "hcu_pod_namespace": "team", "hcu_pod_name": "a"},
                hcu_utilizationrate=50,
            ),
        ),
    ],
)
def test_any_name_on_the_page_joins(read, kubelet, source, resource, name, text):
    kubelet.pods = [holding("a", name, resource=resource)]
    assert read(source, text).by("pod", "container_shares", device_uuid="u") == {"a": 1}


@pytest.mark.parametrize(("second", "healthy"), [(1, 1), (0, 0)])
def test_amds_health_and_energy(read, second, healthy):
    text = amd(0, gpu_health=1, gpu_energy_consumed=7_500_000)
    series = read("amd", text + amd(0, partition=1, gpu_health=second, gpu_energy_consumed=0))
    assert (series.value("device_healthy"), series.value("device_energy_joules_total")) == (
        healthy,
        7.5,
    )


@pytest.mark.parametrize(
    ("engines", "load"),
    [
        ({"ENC_UTIL": 85, "DEC_UTIL": 0}, None),
        ({"ENC_UTIL": 1, "DEC_UTIL": 60}, None),
        ({"ENC_UTIL": 0, "DEC_UTIL_RATIO": 0.6}, None),
        ({"ENC_UTIL": 1, "DEC_UTIL": 0}, 0),
    ],
)
def test_a_holder_that_only_transcodes_is_not_idle(read, kubelet, engines, load):
    kubelet.pods = [holding("a", "GPU-a")]
    assert read("dcgm", dcgm(GPU_UTIL=0, **engines)).use("a")[1] == load
