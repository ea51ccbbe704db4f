"""The chart's Ascend agent finds npu-exporter through the chart's Service, and splits a chip."""

import json

import pytest

from harness.cluster import container, pod
from harness.guest import until
from harness.host import IMAGE
from support import MIB
from support.cluster import npu_node
from support.npu import chip, vdie

NPU = "huawei.com/Ascend910B3"


def holder(name, mib):
    """A pod as HAMi's scheduler leaves it."""
    manifest = pod(name, container(limits={NPU: 1}))
    allocated = f"{vdie(0)},Ascend910B3,{mib},0:;"
    manifest["metadata"]["annotations"] = {"hami.io/Ascend910B3-devices-allocated": allocated}
    return manifest


def npu_exporter(page):
    """A pod that serves the page, with the real one's label and port."""
    serve = 'cd /dev/shm; printf %s "$0" > metrics; exec python -m http.server 8082'
    server = container(image=IMAGE, command=["sh", "-c", serve, page])
    manifest = pod("npu-exporter", server, terminationGracePeriodSeconds=1)
    manifest["metadata"]["labels"] = {"app": "npu-exporter"}
    return manifest


@pytest.fixture
def ascend_node(cluster):
    """HAMi has registered two chips."""
    register = npu_node(0, 1)["metadata"]["annotations"]

    def patch(metadata, count):
        change = {"metadata": metadata, "status": {"capacity": {NPU: count}}}
        flags = "--subresource=status --type=merge --patch-file=/dev/stdin"
        cluster.kubectl(f"patch node node1 {flags}", json.dumps(change))

    patch({"labels": {"ascend": "on"}, "annotations": register}, 8)
    yield
    patch({"labels": {"ascend": None}, "annotations": dict.fromkeys(register)}, None)


def test_a_shared_chip_is_split_until_its_exporter_goes(cluster, ascend_node):
    page = chip(0, age=None) + chip(1, age=None, utilization=0, hbm_used_memory=3000)
    cluster.create(npu_exporter(page), holder("small", 16384), holder("large", 32768))
    cluster.install("ascend.enabled=true", "ascend.npuExporter.namespace=default")
    cluster.publish_services()
    scrape = cluster.scraper("ascend")

    def split():
        series = scrape()
        assert series.by("source", "source_up") == {"ascend": 1, "kubernetes": 1}
        methods = ("proportional", "proportional")
        assert series.use("small") == (10000 * MIB, pytest.approx(0.2), *methods)
        assert series.use("large") == (20000 * MIB, pytest.approx(0.4), *methods)
        # The node's DRA slice lists NVIDIA's cards too.
        assert [series.value("device_tenants", device_uuid=vdie(n)) for n in (0, 1)] == [2, 0]
        assert series.value("device_memory_allocated_bytes", device_uuid=vdie(0)) == 49152 * MIB

    def fallen_back():
        series = scrape()
        assert series.by("source", "source_up") == {"ascend": 0, "kubernetes": 1}
        assert series.use("small") == series.use("large") == (0, 0, "fallback", "fallback")

    until(split)
    cluster.kubectl("delete pod npu-exporter")
    until(fallen_back)
