"""The runtime gives a container no library while the kernel module is not loaded."""

import time

import pytest

from harness.cluster import WHOLE, container, pod
from harness.guest import until

# The liveness probe gives up after 90 s, and an agent that wants a restart waits only 10.
WATCH_SECONDS = 120


def restarts(agent):
    return agent["metadata"]["uid"], agent["status"]["containerStatuses"][0]["restartCount"]


@pytest.fixture
def agent_without_driver(host, cluster):
    cluster.agent()
    host.run("rmmod nvidia")
    cluster.kubectl("-n gpucollect delete pod -l app.kubernetes.io/component=nvidia")
    yield cluster.agent()
    host.run("[ -e /sys/module/nvidia ] || insmod /root/nvidia.ko")


def test_an_agent_waits_on_a_node_with_no_card_and_recovers_when_the_driver_loads(
    host, cluster, agent_without_driver
):
    uid, scrape = agent_without_driver["metadata"]["uid"], cluster.scraper()

    def serves_no_cards():
        series = scrape()
        assert series.by("source", "source_up") == {"kubelet": 1, "kubernetes": 1}
        assert not series.find("device_memory_used_bytes")

    until(serves_no_cards)
    time.sleep(WATCH_SECONDS)
    # Under emulation, each new look for the driver can outlast a scrape.
    until(serves_no_cards)
    assert restarts(cluster.agent()) == (uid, 0)

    host.run("insmod /root/nvidia.ko")
    cluster.create(pod("trainer", container(limits=WHOLE, use="5000:50")))
    (process,) = host.use_cards(1)
    cluster.shows({("trainer/main", process["card"]): (5000, 50)})
    assert restarts(cluster.agent()) == (uid, 1)
