"""List and watch, against a real kube-apiserver."""

import os
import threading

from gpucollect._kube.api import listing, watch
from gpucollect._sources.kubernetes import live
from support import MIB
from support.cli import embedded, render
from support.cluster import npu_node, npu_pod
from support.npu import chip
from support.programs import eventually


def holders(series):
    return {sample.labels["pod"] for sample in series.find("container_info")}


def is_up(series):
    return series.value("source_up", source="kubernetes") == 1


def test_pods_come_and_go_in_the_scrapes_that_follow(apiserver, serve, npu, tmp_path):
    small, large = npu_pod("small", 0, 16384, on="live"), npu_pod("large", 0, 32768, on="live")
    apiserver.create(npu_node(0, name="live"), small, npu_pod("elsewhere", 0, 1, on="other"))
    npu.page = chip(0)
    access = ("--kubeconfig", apiserver.kubeconfig(tmp_path))
    exporter = serve("--node-name=live", "--ascend.url", npu.url, *access)
    assert holders(exporter.scrape_until(is_up)) == {"small"}

    del large["spec"]["nodeName"]
    apiserver.create(large | {"status": {"phase": "Pending"}})
    booked = exporter.scrape_until(lambda series: "large" in holders(series))
    assert booked.value("device_memory_allocated_bytes", vendor="ascend") == 49152 * MIB
    assert booked.use("small")[:2] == (30000 * MIB, 0.6)

    apiserver.bind(large, "live")
    apiserver.set_status(large, {"phase": "Running"})
    both = exporter.scrape_until(lambda series: series.use("large")[0] is not None)
    assert (both.use("small")[:2], both.use("large")[:2]) == (
        (10485760000, 0.2),
        (20971520000, 0.4),
    )

    apiserver.set_status(large, {"phase": "Succeeded"})
    exporter.scrape_until(lambda series: holders(series) == {"small"})
    apiserver.delete(small)
    idle = exporter.scrape_until(lambda series: not holders(series))
    assert idle.value("device_tenants", vendor="ascend") == 0

    changed = npu_node(0, 1, name="live")["metadata"]
    apiserver.call("PATCH", "/api/v1/nodes/live", {"metadata": changed})
    exporter.scrape_until(lambda series: len(series.find("device_tenants", vendor="ascend")) == 2)


def test_a_restart_and_an_expired_watch_are_survived(apiserver, tmp_path, monkeypatch):
    leaves, comes = npu_pod("leaves", 0, 1, on="restart"), npu_pod("comes", 0, 1, on="restart")
    apiserver.create(npu_node(0, name="restart"), leaves)
    # The watches are held between two connections, so that the server can move on without them.
    may_connect, follow, errors = threading.Event(), watch.Watch._follow, []

    def held_follow(self, version):
        may_connect.wait(300)
        try:
            return follow(self, version)
        except Exception as error:
            errors.append(getattr(error, "code", None))
            raise

    monkeypatch.setattr(watch.Watch, "_follow", held_follow)
    monkeypatch.setattr(watch, "_LONGEST_PAUSE_SECONDS", 1)
    with embedded(
        "restart", kubernetes={"kubeconfig": apiserver.kubeconfig(tmp_path)}
    ) as collector:
        assert holders(render(collector)) == {"leaves"}
        apiserver.delete(leaves)
        apiserver.create(comes)
        apiserver.stop_api()
        apiserver.start_api()
        may_connect.set()
        eventually(lambda: holders(render(collector)) == {"comes"})
        assert 410 in errors
        eventually(lambda: render(collector).value("source_age_seconds") == 0)

        apiserver.stop_api()
        try:
            eventually(lambda: not is_up(render(collector)))
            assert holders(render(collector)) == {"comes"}, "the last copy is served for a while"
            assert render(collector).value("source_age_seconds") > 0
            monkeypatch.setattr(live, "STALE_SECONDS", 0)
            eventually(lambda: not render(collector).find("container_info"))
        finally:
            apiserver.start_api()
        apiserver.create(leaves)
        eventually(
            lambda: holders(series := render(collector)) == {"comes", "leaves"} and is_up(series)
        )


def test_a_list_of_several_pages_is_read_whole(apiserver, tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "_PAGE_SIZE", 2)
    names = {f"paged-{number}" for number in range(5)}
    apiserver.create(*(npu_pod(name, 0, 1, on="paged") for name in names))
    with embedded("paged", kubernetes={"kubeconfig": apiserver.kubeconfig(tmp_path)}) as collector:
        assert holders(render(collector)) == names


def test_a_wrong_node_name_is_a_failure_not_an_idle_node(apiserver, tmp_path):
    with embedded(
        "nowhere", kubernetes={"kubeconfig": apiserver.kubeconfig(tmp_path)}
    ) as collector:
        assert "has no node 'nowhere'" in collector.snapshot().sources[0].error


def test_closing_leaves_no_thread_and_no_socket(apiserver, tmp_path):
    def resources():
        return set(threading.enumerate()), set(os.listdir("/dev/fd"))  # noqa: PTH208

    apiserver.create(npu_node(0, name="tidy"))
    before = resources()
    with embedded("tidy", kubernetes={"kubeconfig": apiserver.kubeconfig(tmp_path)}) as collector:
        assert is_up(render(collector))
        apiserver.create(npu_pod("seen", 0, 1, on="tidy"))
        eventually(lambda: holders(render(collector)) == {"seen"})
    eventually(lambda: all(now <= then for now, then in zip(resources(), before, strict=True)))
