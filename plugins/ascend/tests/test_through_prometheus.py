"""A real Prometheus scrapes stand-in npu-exporters, and gpucollect reads that Prometheus."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from support import GIB
from support.cli import embedded, render
from support.cluster import npu_node, npu_pod, save
from support.npu import NpuExporter, chip, chip_310p, line, vdie, vnpu
from support.programs import eventually
from support.prometheus import job, prometheus, query

TENANT = {"namespace": "team", "pod_name": "seen", "container_name": "main"}
# Both nodes number their chips from 0, and the second has a chip without a UUID.
PAGE_1 = chip(0) + chip_310p(1, labels=TENANT) + vnpu(1, "seen")
PAGE_1 += line("node_base_info", 1, {"driverVersion": "25.5.2"}, None)
PAGE_2 = chip(0, utilization=5, labels={"vdie_id": vdie(20)})
PAGE_2 += chip_310p(1, labels={"vdie_id": vdie(21)}) + vnpu(1, "far", used_kib=1 << 20)
PAGE_2 += chip(2, labels={"vdie_id": ""})
PAGE_3 = chip_310p(0, labels={"vdie_id": vdie(30), **TENANT}) + vnpu(0, "seen")
# These two report one UUID, and, as agents that write remotely do, one instance.
TWINS = {
    name: chip(0, labels={"vdie_id": vdie(40)}, utilization=busy)
    + chip_310p(1, labels={"vdie_id": vdie(own)})
    + vnpu(1, f"on-{name}")
    for name, busy, own in (("n4", 4, 41), ("n5", 5, 51))
}
OBJECTS = (
    npu_node(40, 41, name="n4"),
    npu_node(0, 1),
    npu_node(20, 21, name="n2"),
    npu_node(99, name="unscraped"),
    npu_pod("small", 0, 16384),
    npu_pod("large", 0, 32768),
    npu_pod("other", 20, 16384, on="n2"),
    npu_pod("waiting", 99, 16384, on="unscraped"),
)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    pages = {"n1": PAGE_1, "n2": PAGE_2, "n3": PAGE_3, **TWINS}
    with ExitStack() as stack:
        exporters = {name: stack.enter_context(NpuExporter(page)) for name, page in pages.items()}
        # As under a ServiceMonitor, the target's namespace displaces the workload's.
        targets = [(e, {"host": name, "namespace": "npu"}) for name, e in exporters.items()]
        for _, labels in targets[-2:]:
            labels["instance"] = "localhost:8082"
        again = job("again", (exporters["n1"], {"host": "n1", "instance": "by-name:8082"}))
        jobs = job("monitor", *targets), again
        with prometheus(folder, *jobs, prefix="/prom") as url:
            yield SimpleNamespace(url=url, exporters=exporters, files=[save(folder, *OBJECTS)])


def scrape(site, node, **ascend):
    with embedded(node, ascend=ascend, kubernetes={"files": site.files}) as collector:
        return render(collector)


def status(node, **ascend):
    with embedded(node, ascend=ascend) as collector:
        return collector.snapshot().sources[0]


@pytest.mark.parametrize("node", ["n1", "n2"])
def test_by_node_label_the_figures_equal_the_direct_ones(site, node):
    direct = scrape(site, node, url=site.exporters[node].url)
    assert direct.value("source_up", source="ascend") == 1
    assert (
        scrape(site, node, prometheus_url=site.url, node_label="host").stable() == direct.stable()
    )


def test_by_registered_ids_the_figures_equal_the_direct_ones(site):
    series = scrape(site, "n1", prometheus_url=site.url + "/")
    assert series.stable() == scrape(site, "n1", url=site.exporters["n1"].url).stable()
    assert series.use("small") == (10485760000, 0.2, "proportional", "proportional")
    assert series.use("seen", namespace="team") == (2 * GIB, 0.2, "measured", "measured")

    other = scrape(site, "n2", prometheus_url=site.url)
    assert other.by("device_uuid", "device_utilization_ratio") == {vdie(20): 0.05, vdie(21): 0.5}


@pytest.mark.parametrize("settings", [{}, {"node_label": "host"}])
def test_other_nodes_chips_do_not_make_this_node_up(site, settings):
    series = scrape(site, "unscraped", prometheus_url=site.url, **settings)
    assert series.value("source_up", source="ascend") == 0
    assert series.by("device_uuid", "device_up") == {vdie(99): 0}
    assert series.use("waiting") == (0, 0, "fallback", "fallback")


def test_with_no_way_to_tell_this_nodes_chips_the_source_says_so(site):
    assert (
        "none of the devices it reports is registered"
        in status("n1", prometheus_url=site.url).error
    )
    assert "needs a node name" in status(None, prometheus_url=site.url, node_label="host").error


def test_a_uuid_on_two_nodes_needs_the_node_label(site):
    series = scrape(site, "n4", prometheus_url=site.url)
    assert series.by("device_uuid", "device_up") == {vdie(40): 0, vdie(41): 1}
    assert series.by("pod", "container_info") == {"on-n4": 1}
    assert series.by("device_uuid", "device_power_watts") == {vdie(41): 204.7}
    labelled = scrape(site, "n4", prometheus_url=site.url, node_label="host")
    assert labelled.value("device_utilization_ratio", device_uuid=vdie(40)) == 0.04


def test_a_wrong_node_label_is_named(site):
    error = status("n1", prometheus_url=site.url, node_label="nodename").error
    assert "where nodename=n1 (--ascend.node-label)" in error


def test_a_selector_narrows_the_query(site):
    settings = {"prometheus_url": site.url, "node_label": "host"}
    assert status("n1", **settings, selector='job="again"').up
    assert not status("n2", **settings, selector='{job="again"}').up


def test_a_node_name_stays_text_in_the_query(site):
    result = status('n1",host!="\\', prometheus_url=site.url, node_label="host")
    assert "no npu_chip_info_* samples" in result.error


def test_series_that_linger_in_prometheus_are_not_taken_for_live_ones(site):
    settings = {"prometheus_url": site.url, "node_label": "host"}
    exporter = site.exporters["n3"]
    exporter.page = chip_310p(0, utilization=3, labels={"vdie_id": vdie(30)})

    def tenant_is_gone():
        series = scrape(site, "n3", **settings)
        return series.value("device_utilization_ratio") == 0.03 and not series.find(
            "container_info"
        )

    eventually(tenant_is_gone)
    assert len(query(site.url, 'npu_chip_info_utilization{host="n3"}')) == 2

    exporter.stop()
    eventually(lambda: "stale" in (status("n3", **settings, max_age=4).error or ""))
    assert query(site.url, 'npu_chip_info_utilization{host="n3"}'), "a plain query still answers"
