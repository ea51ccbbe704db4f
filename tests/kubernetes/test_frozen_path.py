"""The path to a real API server freezes without closing, under the real `gpucollect serve`."""

import time

import pytest

from gpucollect._kube.api import watch
from support.cluster import gpu_node, gpu_pod
from support.programs import eventually
from support.tunnel import Tunnel

SHORT = {f"{watch.__name__}._QUIET_SECONDS": 1, f"{watch.__name__}._SILENT_SECONDS": 1.5}


def tenants(series):
    return [sample.labels["pod"] for sample in series.find("container_memory_allocated_bytes")]


@pytest.fixture
def start(apiserver, serve, tmp_path):
    def behind(tunnel, name):
        pod = gpu_pod(name, "GPU-a", 1, on=name)
        apiserver.create(gpu_node("GPU-a", name=name), pod)
        config = apiserver.kubeconfig(tmp_path, server=f"https://{tunnel.address}")
        server = serve("--source=kubernetes", f"--node-name={name}", "--kubeconfig", config)
        server.scrape_until(lambda series: series.value("source_up") and tenants(series) == [name])
        return server, pod

    return behind


def test_the_timers_keep_the_promise_of_90_seconds_and_leave_room_for_a_bookmark():
    assert 62 < watch._QUIET_SECONDS < watch._SILENT_SECONDS <= 90


def test_silence_takes_the_source_down_with_an_age_from_the_last_sign(apiserver, start, timers):
    timers(SHORT)
    with Tunnel(apiserver.port) as tunnel:
        server, pod = start(tunnel, "frozen")
        tunnel.is_frozen = True
        apiserver.delete(pod)
        series = server.scrape_until(lambda series: not series.value("source_up"))
        assert series.value("source_age_seconds") >= 1
        assert not series.find("device_tenants"), "a stale list cannot say who else is there"


def test_a_quiet_cluster_stays_up_and_a_dead_connection_is_replaced(apiserver, start, timers):
    timers(SHORT)
    with Tunnel(apiserver.port) as tunnel:
        server, pod = start(tunnel, "forgotten")
        time.sleep(1.6)
        eventually(lambda: server.scrape().value("source_up") == 1, seconds=20)
        tunnel.forget_connections()
        apiserver.delete(pod)
        server.scrape_until(lambda series: series.value("source_up") and not tenants(series))
