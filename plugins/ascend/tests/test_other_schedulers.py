"""Huawei's own device plugin, and the monitor of HAMi's soft slices."""

import pytest

from gpucollect.kubernetes import parse_hami
from support import GIB, MIB, cluster
from support.cli import embedded, render
from support.kubelet import holding
from support.npu import NpuExporter, chip, chip_310p, line, vdie

REAL, DYNAMIC = "huawei.com/AscendReal", "huawei.com/npu-core"


def pod(name, annotations, *containers):
    asks = [cluster.container(own, {"huawei.com/npu-core": "2"}) for own in containers or ["main"]]
    return cluster.pod(name, annotations, [cluster.container("logs"), *asks])


@pytest.fixture
def scrape(npu, tmp_path):
    def of(*objects, settings=None, **more):
        files = {"files": [cluster.save(tmp_path, *objects)]}
        own = {"url": npu.url} | (settings or {})
        with embedded(ascend=own, kubernetes=files, **more) as collector:
            return render(collector)

    return of


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ({REAL: "Ascend910-3,Ascend910-4"}, [(3, True, None, 1), (4, True, None, 1)]),
        ({REAL: "Ascend310P-IPro-0"}, [(0, True, None, 1)]),
        ({REAL: "npu-7"}, [(7, True, None, 1)]),
        ({REAL: "Ascend310P-2c-100-1"}, [(1, False, None, 0.25)]),
        ({REAL: "Ascend310P-4c.3cpu.ndvpp-101-2_1", DYNAMIC: "2-vir04"}, [(2, False, None, 0.5)]),
        ({REAL: "Ascend910-5c.1cpu.16g-100-6"}, [(6, False, 16 * GIB, 0.25)]),
        ({REAL: "Ascend910-12c.3cpu.32g-100-6"}, [(6, False, 32 * GIB, 0.5)]),
        ({REAL: "Ascend310P-5-99"}, [(5, False, None, None)]),
        ({DYNAMIC: "3-vir10_3c_32g"}, [(3, False, 32 * GIB, 0.5)]),
        ({DYNAMIC: "0,1"}, [(0, True, None, 1), (1, True, None, 1)]),
    ],
)
def test_each_form_of_name(annotations, expected):
    held = parse_hami(pod("p", annotations)).allocations
    assert [(a.device_id, a.exclusive, a.memory_bytes, a.compute_ratio) for a in held] == [
        (f"ascend-{number}", *rest) for number, *rest in expected
    ]
    assert {allocation.tenant.container for allocation in held} == {"main"}


def test_two_asking_containers_leave_the_container_unnamed_and_a_bad_name_costs_its_pod():
    reading = parse_hami([pod("a", {REAL: "Ascend910-0"}, "x", "y"), pod("b", {REAL: "junk"})])
    held = [(a.tenant.pod, a.tenant.container, a.device_id) for a in reading.allocations]
    assert held == [("a", "", "ascend-0"), ("b", "", None)]
    assert "'junk' is not the name of a chip" in reading.warnings[0]


def test_a_whole_chip_is_the_annotations_not_the_kubelets(npu, scrape, kubelet):
    npu.page = chip(0, utilization=5) + chip(1)
    kubelet.pods = [holding("p", "Ascend910-0", resource="huawei.com/Ascend910")]
    series = scrape(pod("p", {REAL: "Ascend910-1"}), kubelet={"socket": kubelet.socket})
    assert series.use("p") == (30000 * MIB, 0.6, "exclusive", "exclusive")
    assert series.by("device_uuid", "device_tenants") == {vdie(0): 0, vdie(1): 1}


def test_templates_without_a_size_are_split_by_their_ai_cores_and_fall_back(npu, scrape):
    npu.page = chip_310p(0, utilization=60)
    pods = pod("a", {REAL: "Ascend310P-2c-100-0"}), pod("b", {REAL: "Ascend310P-4c-101-0"})
    assert scrape(*pods).use("a") == (4000 * MIB, 0.2, "proportional", "proportional")
    npu.status = 500
    assert scrape(*pods).use("a") == (0, 0, "fallback", "fallback")


def test_huaweis_soft_slices_are_split_by_their_quota(npu, scrape):
    npu.page = chip(0)
    pods = [pod(f"p{n}", {REAL: f"Ascend910-0-{n}"}) for n in (1, 2)]
    for n, one in enumerate(pods, 1):
        one["metadata"]["labels"]["huawei.com/scheduler.softShareDev.hbmQuota"] = str(n * 1000)
    assert scrape(*pods).use("p2")[:2] == (20000 * MIB, 0.4)


def test_the_soft_slice_monitors_memory_is_measured_and_its_utilization_is_not(npu, scrape):
    npu.page = chip(0)
    pods = cluster.npu_pod("a", 0, 16384), cluster.npu_pod("b", 0, 32768)
    labels = {"namespace": "team", "pod": "a", "container": "main", "device_uuid": vdie(0)}
    page = line("hami_vgpu_memory_used_bytes", 4000 * MIB, labels, None)
    page += line("hami_vgpu_memory_limit_bytes", 16 * GIB, labels, None)
    page += line("hami_container_device_utilization_ratio", 60, labels, None)
    with NpuExporter(page) as monitor:
        series = scrape(*pods, settings={"monitor_url": monitor.url})
    assert series.use("a") == (4000 * MIB, 0.2, "measured", "proportional")
    assert series.use("b") == (26000 * MIB, 0.4, "proportional", "proportional")
    assert series.value("container_memory_limit_bytes") == 16 * GIB

    without = scrape(*pods, settings={"monitor_url": monitor.url})
    assert without.use("a") == (10000 * MIB, 0.2, "proportional", "proportional")
    assert without.value("source_up", source="ascend") == 1
