"""The chart's NVIDIA agent, beside real pods. Card 5 is time-sliced, and DRA has 6 and 7."""

from harness.cluster import SLICE, SOURCES, WHOLE, container, pod
from harness.guest import until
from support import MIB
from support.workloads import CARDS, by_card, held_mib, shares, use

CARD_MIB = 81920


def claim(name, *requests):
    asked = [{"name": one, "exactly": {"deviceClassName": "gpu.nvidia.com"}} for one in requests]
    kind = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim"}
    return kind | {"metadata": {"name": name}, "spec": {"devices": {"requests": asked}}}


def claiming(name, *containers):
    """A pod that names the claim `cards`."""
    return pod(name, *containers, resourceClaims=[{"name": "own", "resourceClaimName": "cards"}])


def test_an_empty_node_is_known_to_be_free(cluster):
    def check():
        series = cluster.shows({})
        assert by_card(series, "device_tenants") == [0] * 8
        assert by_card(series, "device_memory_total_bytes", MIB) == [CARD_MIB] * 8

    until(check)  # The emulated agent's first collection can pass its deadline for some cards.
    name = cluster.agent()["metadata"]["name"]
    explain = "gpucollect explain --in-cluster --kubelet.socket /host/pod-resources --timeout 300"
    assert "No problem was found" in cluster.kubectl(f"-n gpucollect exec {name} -- {explain}")


def test_whole_cards_busy_and_idle(host, cluster):
    guaranteed = WHOLE | {"cpu": "200m", "memory": "64Mi"}
    cluster.create(
        pod("busy", container(limits=guaranteed, use="10000:70")),
        pod("idle", container(limits=WHOLE)),
        pod("done", container(limits=WHOLE, command=["sleep", "0"]), restartPolicy="Never"),
    )
    cluster.wait("pod/done", "jsonpath={.status.phase}=Succeeded")
    cluster.wait("pod/busy pod/idle")
    host.use_cards(1)
    busy, idle = cluster.card_of("busy"), cluster.card_of("idle")
    series = cluster.shows({("busy/main", busy): (10000, 70), ("idle/main", idle): (0, 0)})
    assert held_mib(series) == {("busy/main", busy): CARD_MIB, ("idle/main", idle): CARD_MIB}
    assert by_card(series, "device_tenants") == [int(card in (busy, idle)) for card in CARDS]
    cluster.record("whole", busy=busy, idle=idle)


def test_a_time_sliced_card(host, cluster):
    sidecar = container("side", SLICE, "3000:6", restartPolicy="Always")
    burstable = SLICE | {"memory": "64Mi"}
    cluster.start_static(pod("static", container(limits=SLICE, use="700:7")))
    cluster.create(
        pod("pair", container("a", SLICE, "1000:10"), container("b", burstable, "2000:20")),
        pod("with-sidecar", container(), initContainers=[sidecar]),
        pod("in-init", container(), initContainers=[container("prepare", SLICE, "4000:5")]),
        pod("idle", container(limits=SLICE)),
        pod("no-request", container(use="500:3:5")),
    )
    host.use_cards(6)
    expected = {
        ("pair/a", 5): (1000, 10),
        ("pair/b", 5): (2000, 20),
        ("with-sidecar/side", 5): (3000, 6),
        ("in-init/prepare", 5): (4000, 5),
        ("idle/main", 5): (0, 0),
        ("no-request/main", 5): (500, 3),
        ("static-node1/main", 5): (700, 7),
    }
    series = cluster.shows(expected)
    assert held_mib(series) == {}, "a replica has no size"
    # The kubelet lists no init container, so nothing says which replica that one holds.
    holders = expected.keys() - {("no-request/main", 5), ("in-init/prepare", 5)}
    assert shares(series) == dict.fromkeys(holders, 1 / 8)
    assert by_card(series, "device_tenants")[5] is None
    assert by_card(series, "device_memory_used_bytes", MIB)[5] == 11200
    assert by_card(series, "device_memory_unattributed_bytes", MIB)[5] == 0
    cluster.record("time-sliced")


def test_a_restarted_container_keeps_its_name(host, cluster):
    cluster.create(pod("trainer", container(limits=WHOLE, use="5000:50")))
    (first,) = host.use_cards(1)
    expected = {("trainer/main", first["card"]): (5000, 50)}
    cluster.shows(expected)
    host.run(f"kill {first['pid']}")
    cluster.wait("pod/trainer", "jsonpath={.status.containerStatuses[0].restartCount}=1")
    (second,) = host.use_cards(1)
    assert second["cgroup"] != first["cgroup"]
    cluster.shows(expected)


def test_a_dra_claim(host, cluster):
    user = container(use="6000:60", resources={"claims": [{"name": "own"}]})
    cluster.create(claim("cards", "one"), claiming("dra", user))
    (process,) = host.use_cards(1)
    tenant = ("dra/main", process["card"])
    series = cluster.shows({tenant: (6000, 60)})
    assert held_mib(series) == {tenant: CARD_MIB}
    assert by_card(series, "device_tenants") == [int(card == tenant[1]) for card in CARDS]


def test_two_containers_take_one_request_each_of_a_dra_claim(host, cluster):
    """The kubelet lists both cards for both."""
    a = container("a", use="6000:60", resources={"claims": [{"name": "own", "request": "first"}]})
    b = container("b", resources={"claims": [{"name": "own", "request": "second"}]})
    cluster.create(claim("cards", "first", "second"), claiming("dra", a, b))
    cluster.wait("pod/dra")
    (process,) = host.use_cards(1)
    first, second = {6: (6, 7), 7: (7, 6)}[process["card"]]
    cluster.record("dra", a=first, b=second)
    series = cluster.shows({("dra/a", first): (6000, 60), ("dra/b", second): (0, 0)})
    assert held_mib(series) == {("dra/a", first): CARD_MIB, ("dra/b", second): CARD_MIB}
    assert by_card(series, "device_tenants") == [0, 0, 0, 0, 0, 0, 1, 1]


def test_a_card_that_only_a_finished_init_container_asked_for_is_not_free(host, cluster):
    """The kubelet leaves it out, and the scheduler still counts it."""
    warm = container("warm", WHOLE, command=["sleep", "0"])
    cluster.create(pod("init-only", container(), initContainers=[warm]))
    cluster.wait("pod/init-only")
    # An agent that can name this later pod has also seen the first one start.
    cluster.create(pod("later", container(limits=SLICE, use="900:9")))
    cluster.wait("pod/later")
    host.use_cards(1)
    card, scrape = cluster.card_of("init-only"), cluster.scraper()
    cluster.record("init-only", held=card)

    def caught_up():
        series = scrape()
        assert series.by("source", "source_up") == SOURCES
        assert use(series).get(("later/main", 5)) == (900, 9)
        return series

    series = until(caught_up)
    # No source that the agent reads says which card the pod has, so its holders are unknown.
    assert by_card(series, "device_tenants")[card] is None
    assert by_card(series, "device_memory_allocated_bytes")[card] is None

    def freed():
        assert by_card(scrape(), "device_tenants") == [0, 0, 0, 0, 0, 1, 0, 0]

    cluster.kubectl("delete pod init-only")
    until(freed)
