"""A second guest, with cgroup v1 and the cgroupfs driver, as many Ascend hosts have."""

from harness.cluster import SLICE, WHOLE, container, pod
from harness.guest import until
from harness.host import SLEEP
from support.workloads import shares, use

CGROUP = "v1"


def test_containers_and_slurm_jobs(host, service, engines, slurm):
    flags = "run --detach --network=none --env"
    podman = host.run(f"podman {flags} USE=100:1:2 {SLEEP}")[:12]
    docker = host.run(f"docker {flags} USE=200:2:2 {SLEEP}")[:12]
    job = slurm.start("alice", "--gres=gpu:1", "USE=10000:70 sleep 9999")
    idle = slurm.start("bob", "--gres=gpu:1")
    assert all(":memory:" in process["cgroup"] for process in host.use_cards(3))

    def check():
        series = host.scrape()
        assert use(series) == {
            (podman, 2): (100, 1),
            (docker, 2): (200, 2),
            (job, 0): (10000, 70),
            (idle, 1): (0, 0),
        }
        assert shares(series) == {(job, 0): 1, (idle, 1): 1}

    slurm.record("containers", podman=podman, docker=docker, job=job, idle=idle)
    until(check)


def test_pods_of_each_class(host, cluster):
    guaranteed = WHOLE | {"cpu": "200m", "memory": "64Mi"}
    cluster.start_static(pod("static", container(limits=SLICE, use="700:7")))
    cluster.create(
        pod("guaranteed", container(limits=guaranteed, use="10000:70")),
        pod("burstable", container(limits=SLICE | {"memory": "64Mi"}, use="2000:20")),
        pod("best-effort", container(limits=SLICE, use="1000:10")),
        pod("idle", container(limits=SLICE)),
    )
    assert all(":memory:/kubepods/" in process["cgroup"] for process in host.use_cards(4))
    whole = cluster.card_of("guaranteed")
    expected = {
        ("guaranteed/main", whole): (10000, 70),
        ("burstable/main", 5): (2000, 20),
        ("best-effort/main", 5): (1000, 10),
        ("idle/main", 5): (0, 0),
        ("static-node1/main", 5): (700, 7),
    }
    cluster.shows(expected)
    cluster.record("classes", guaranteed=whole)
