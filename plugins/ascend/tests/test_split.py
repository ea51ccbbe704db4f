"""From npu-exporter's page and HAMi's annotations to each container's figures."""

import pytest

from support import GIB, MIB
from support.cli import embedded, render
from support.cluster import WAITING, container, gpu_pod, node, npu_node, npu_pod, pod, save
from support.npu import (
    WELCOME,
    WITHOUT_CHIPS,
    chip,
    chip_310p,
    chip_labels,
    line,
    vdie,
    vnpu,
)
from support.nvml import uuid

SHARERS = (npu_pod("small", 0, 16384), npu_pod("large", 0, 32768))
SMALL = (10485760000, 0.2, "proportional", "proportional")
LARGE = (20971520000, 0.4, "proportional", "proportional")
FALLBACK = (0, 0, "fallback", "fallback")
UNKNOWN = (None, None, "unknown", "unknown")


@pytest.fixture
def scrape(npu, tmp_path):
    def once(page, *objects):
        npu.page = page
        files = [save(tmp_path, *objects)]
        with embedded(ascend={"url": npu.url}, kubernetes={"files": files}) as collector:
            return render(collector)

    return once


def test_a_shared_chip_is_split_by_allocated_memory(scrape):
    series = scrape(
        chip(0),
        npu_node(0),
        *SHARERS,
        npu_pod("finished", 0, 16384, phase="Succeeded"),
        npu_pod("failed", 0, 16384, phase="Failed"),
        npu_pod("pending", 0, 8192, phase="Pending"),
        npu_pod("crashing", 0, 8192, states={"main": WAITING}),
    )
    assert (series.use("small"), series.use("large")) == (SMALL, LARGE)
    assert series.use("pending") == series.use("crashing") == UNKNOWN
    assert series.by("pod", "container_memory_allocated_bytes") == {
        "small": 16 * GIB,
        "large": 32 * GIB,
        "pending": 8 * GIB,
        "crashing": 8 * GIB,
    }
    assert series.value("device_memory_unattributed_bytes") == 0


def test_the_exporters_own_pod_labels_name_no_tenant(scrape):
    named = {"namespace": "team", "pod_name": "stranger", "container_name": "main"}
    labels = chip_labels(0, **named)
    page = chip(0, labels=named) + line("container_npu_used_memory", 30000, labels)
    page += line("npu_chip_info_process_info", 9000, labels | {"process_id": 7})
    series = scrape(page, npu_node(0), *SHARERS)
    assert series.by("pod", "container_memory_used_bytes") == {"small": SMALL[0], "large": LARGE[0]}


def test_a_whole_chips_holder_gets_its_figures_and_a_lone_slice_an_estimate(scrape):
    holders = (npu_pod("whole", 0, 65536), npu_pod("lone", 1, 16384))
    series = scrape(chip(0) + chip(1), npu_node(0, 1), *holders)
    assert series.use("whole") == (30000 * MIB, 0.6, "exclusive", "exclusive")
    assert series.use("lone") == (30000 * MIB, 0.6, "proportional", "proportional")


FAILURES = {
    "refused": lambda npu: npu.stop(),
    "503": lambda npu: setattr(npu, "status", 503),
    "html": lambda npu: setattr(npu, "page", WELCOME),
    "no chips": lambda npu: setattr(npu, "page", WITHOUT_CHIPS),
    "stale": lambda npu: setattr(npu, "page", chip(0, age=400) + chip(1, age=400)),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_an_outage_gives_marked_zeros_and_leaves_nvidia_alone(
    failure, npu, driver, serve, tmp_path
):
    holders = (*SHARERS, npu_pod("whole", 1, 65536), gpu_pod("gpu", uuid(0), 81920))
    cluster = save(tmp_path, npu_node(0, 1), *holders)
    npu.page = good_page = chip(0) + chip(1)
    exporter = serve("--node-name", "n1", "--ascend.url", npu.url, "-f", cluster)
    before = exporter.scrape()
    assert (before.use("small"), before.use("large")) == (SMALL, LARGE)
    assert before.use("gpu") == (20 * GIB, 0.37, "exclusive", "exclusive")

    FAILURES[failure](npu)
    exporter.scrape()
    during = exporter.scrape()
    assert during.use("small") == during.use("large") == during.use("whole") == FALLBACK
    assert during.by("source", "source_up") == {"ascend": 0, "kubernetes": 1, "nvidia": 1}
    assert during.by("device_uuid", "device_up", vendor="ascend") == {vdie(0): 0, vdie(1): 0}
    assert not during.find("device_memory_used_bytes", vendor="ascend")
    assert not during.find("device_memory_unattributed_bytes", vendor="ascend")
    assert during.stable(vendor="nvidia") == before.stable(vendor="nvidia")
    assert exporter.log.count("source ascend is down") == 1

    npu.stop()
    npu.status, npu.page = 200, good_page
    npu.start()
    assert exporter.scrape().stable() == before.stable()


def test_the_zeros_appear_even_if_the_exporter_never_answered_and_no_node_is_given(scrape, npu):
    npu.stop()
    series = scrape("", *SHARERS)
    assert series.use("small") == FALLBACK
    assert series.value("device_up", device_uuid=vdie(0)) == 0


def test_without_an_ascend_source_use_is_unknown(tmp_path, caplog):
    with embedded(kubernetes={"files": [save(tmp_path, npu_node(0), *SHARERS)]}) as collector:
        series = render(collector)
    assert series.use("small") == UNKNOWN
    assert not series.find("device_up")
    assert "no active source reads this node's ascend devices" in caplog.text


def test_allocations_that_sum_to_zero_give_zero(scrape):
    series = scrape(chip(0), npu_node(0), npu_pod("a", 0, 0), npu_pod("b", 0, 0))
    assert series.use("a") == series.use("b") == FALLBACK
    assert series.value("device_memory_unattributed_bytes") == 30000 * MIB
    assert series.value("source_up", source="ascend") == 1


def test_the_fallback_is_per_chip_and_per_quantity(scrape):
    page = chip(0, utilization=None) + chip(1, hbm_used_memory=-1) + chip(2)
    holders = [npu_pod(f"on-{number}", number, 16384) for number in range(4)]
    series = scrape(page, npu_node(0, 1, 2, 3), *holders)
    assert series.use("on-0") == (30000 * MIB, 0, "proportional", "fallback")
    assert series.use("on-1") == (0, 0.6, "fallback", "proportional")
    assert series.use("on-2") == (30000 * MIB, 0.6, "proportional", "proportional")
    assert series.use("on-3") == FALLBACK
    assert series.by("device_uuid", "device_up") == {vdie(0): 0, vdie(1): 0, vdie(2): 1, vdie(3): 0}
    assert series.value("source_up", source="ascend") == 1


def on_310p(**mib):
    chips = npu_node(0, word="Ascend310P", devmem=21527, devcore=8)
    return chips, *(npu_pod(name, 0, size, word="Ascend310P") for name, size in mib.items())


def test_measured_vnpus_beat_the_split_and_the_rest_share_what_is_left(scrape):
    series = scrape(chip_310p(0) + vnpu(0, "seen"), *on_310p(seen=6144, a=3072, b=6144))
    # 80 % of two AI Cores in eight is 0.2 of the chip, which leaves 0.3 and 12000 - 2048 MiB.
    assert series.use("seen") == (2 * GIB, 0.2, "measured", "measured")
    assert series.use("a") == (3478476117, 0.1, "proportional", "proportional")
    assert series.use("b") == (6956952235, 0.2, "proportional", "proportional")


@pytest.mark.parametrize(
    "wrong",
    [
        {"used_kib": 1.8e19},
        {"used_kib": 6 << 20},
        {"used_kib": 2048, "total_kib": 5381},
        {"used_kib": 2 << 30, "total_kib": 3 << 30},
        {"used_kib": 0, "total_kib": 0},
    ],
    ids=["wrapped", "above its total", "in MiB", "in bytes", "zeros"],
)
def test_an_impossible_vnpu_figure_gives_way_to_the_split(scrape, wrong):
    series = scrape(chip_310p(0) + vnpu(0, "seen", **wrong), *on_310p(seen=6144))
    assert series.use("seen") == (12000 * MIB, 0.2, "proportional", "measured")


def test_a_containers_two_vnpus_add_up(scrape):
    page = chip_310p(0) + vnpu(0, "seen") + vnpu(0, "seen", slot=101, cores=1, percent=40)
    assert scrape(page, npu_node(0)).use("seen") == (4 * GIB, 0.25, "measured", "measured")


SEVERAL = dict.fromkeys(("namespace", "pod_name", "container_name"), "not_displayed_for_multi_pod")


def process(pid, name, mib, age=1):
    owner = {"namespace": "team", "pod_name": name, "container_name": f"team_{name}_main"}
    return line("npu_chip_info_process_info", mib, chip_labels(0, process_id=pid, **owner), age)


@pytest.mark.parametrize(
    "rows",
    [process(1, "small", 9, age=20), "".join(process(pid, "small", 9) for pid in range(32))],
    ids=["exited", "cut short"],
)
def test_a_process_list_that_is_not_current_or_not_whole_measures_nothing(scrape, rows):
    series = scrape(chip(0, labels=SEVERAL, process_info_num=0) + rows, npu_node(0), *SHARERS)
    assert series.use("small") == SMALL


def test_processes_count_only_where_the_exporter_matched_them_by_pid(scrape):
    page = chip(0, labels=SEVERAL) + process(4, "small", 5000, age=20)
    page += process(1, "small", 1000.5) + process(2, "small", 24) + process(3, "large", 20000)
    series = scrape(page, npu_node(0), *SHARERS)
    assert series.use("small", container="main") == (1074266112, 0.2, "measured", "proportional")
    assert series.use("large") == (20000 * MIB, 0.4, "measured", "proportional")
    assert len(series.find("container_info")) == 2


@pytest.mark.parametrize("registered", [True, False])
def test_old_hami_ids_join_by_the_chips_number_and_never_by_prefix(scrape, registered):
    cards = '[{"id":"Ascend910B-1","devmem":65536},{"id":"Ascend910B-10","devmem":65536}]'
    annotations = {"hami.io/Ascend910B-devices-allocated": "Ascend910B-1,Ascend910B,16384,0:;"}
    series = scrape(
        chip(1) + chip(10, utilization=5),
        node(annotations={"hami.io/node-register-Ascend910B": cards} if registered else {}),
        pod("old", annotations, [container()]),
    )
    assert series.value("container_utilization_ratio", device_uuid=vdie(1)) == 0.6
    assert series.by("device_uuid", "device_tenants") == {vdie(1): 1, vdie(10): 0}
