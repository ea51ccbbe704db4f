"""The users and containers of a shared host, and jobs that no scheduler describes."""

import json
import socket
import threading

import pytest

from gpucollect import Collector, Reading, Tenant
from gpucollect._runtime.processes import names
from gpucollect._runtime.processes.cgroup import parse_cgroup
from gpucollect._views.table import width_of
from support import GIB
from support.cli import collect, render, rows, run
from support.cluster import gpu_node, gpu_pod, save
from support.node import codes, gpu, holders
from support.nvml import uuid
from support.procfs import ON_HOST, in_pod
from support.programs import eventually
from support.sources import spec
from support.workloads import cards

DOCKER, PODMAN, ROOTLESS, NAMELESS = (digits * 32 for digits in ("d0", "10", "b0", "ee"))
STORE = "containers/storage/overlay-containers"
ESCAPES = "\x1b]0;owned\x07\x9b2J\r"
FILES = {
    "etc/passwd": "alice:x:1000:1000::/home/alice:/bin/sh\nbob:x:1001:1001::/home/bob:/bin/sh\n",
    "etc/docker/daemon.json": json.dumps({"data-root": "/data/docker"}),
    f"data/docker/containers/{DOCKER}/config.v2.json": json.dumps({"Name": "/triton"}),
    f"var/lib/{STORE}/containers.json": "[{",
    f"var/lib/{STORE}/volatile-containers.json": json.dumps([{"id": PODMAN, "names": ["once"]}]),
    f"home/bob/.local/share/{STORE}/containers.json": json.dumps(
        [{"id": ROOTLESS, "names": [f"forged{ESCAPES}", "x" * 999, "lab"]}]
    ),
}
PROCESSES = [
    (ON_HOST, 1000, ["/usr/bin/python", "train.py", "SECRET"]),
    ("0::/system.slice/jupyter.service", 1000, []),
    ("0::/system.slice/jupyter.service", 4242, [f"evil{ESCAPES}", "名" * 200]),
    (f"0::/system.slice/docker-{DOCKER}.scope", 1001, ["tritonserver"]),
    (f"0::/machine.slice/libpod-{PODMAN}.scope", 0, []),
    (f"0::/user.slice/user-1001.slice/user@1001.service/libpod-{ROOTLESS}.scope", 100999, []),
    (f"0::/system.slice/docker-{NAMELESS}.scope", 0, []),
    ("0::/lxc/101/ns/init.scope", 0, []),
]


@pytest.fixture
def rootfs(tmp_path):
    for name, text in FILES.items():
        (file := tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    return tmp_path / "root"


@pytest.fixture
def host(rootfs, procfs, driver, timers):
    """Process N has N GiB and N percent of the first card."""
    timers({f"{names.__name__}._WAIT_SECONDS": 20})
    for n, (cgroup, user, command) in enumerate(PROCESSES, 1):
        procfs.add(100 + n, cgroup, user=user, command=command, name="worker")
    used = [{"pid": 100 + n, "card": 0, "mib": n << 10, "percent": n} for n in range(1, 9)]
    driver.set(*cards(used))
    return f"--path.procfs={procfs.root}", f"--path.rootfs={rootfs}", "--timeout=60"


def test_top_names_everyone_and_the_host(host):
    result = run("top", *host)
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert lines[1].startswith(socket.gethostname()[:10])
    assert lines[2].endswith("36 n/a 80 36% 61C 312W")
    for line in (
        "user alice measured 3 n/a 3%",
        "pid 101 alice python train.py SECRET 1 1%",
        "pid 102 alice worker 2 2%",
        "user 4242 measured 3 n/a 3%",
        "container triton measured 4 n/a 4%",
        "pid 104 bob tritonserver 4 4%",
        "container eeeeeeeeeeee measured 7 n/a 7%",
        "container 101 measured 8 n/a 8%",
    ):
        assert line in lines
    assert (result.stderr, "name" in result.stdout) == ("", False)
    assert max(map(width_of, result.stdout.splitlines())) <= 80
    assert {row["node"] for row in rows("top", *host)} == {socket.gethostname()}


@pytest.mark.parametrize("command", ["top", "top -o csv", "explain", "explain 0"])
def test_escapes_stay_text(host, procfs, driver, command):
    procfs.add(109, "0::/lxc/\x1b[2J\x9b", command=[ESCAPES])
    driver.set(*cards([{"pid": pid, "card": 0, "mib": 1, "percent": 1} for pid in (103, 109)]))
    text = run(*command.split(), *host).stdout
    assert r"\x1b[2J\x9b" in text
    assert (r"evil\x1b]0" in text) == (command == "top")
    assert text.replace("\n", "").isprintable()


def test_users_are_tenants_only_on_request(host):
    plain = collect(*host)
    assert "alice" not in plain.text
    assert plain.find("device_memory_unattributed_bytes", node="unknown")[0].value == 6 * GIB
    named = {
        one.labels["container"]: one.labels.get("container_name")
        for one in plain.find("container_info")
    }
    assert named == {
        DOCKER[:12]: "triton",
        PODMAN[:12]: "once",
        ROOTLESS[:12]: "lab",
        NAMELESS[:12]: None,
        "101": None,
    }
    series = collect(*host, "--host-users")
    users = series.by("user", "container_memory_used_bytes", container="")
    assert users == {"alice": 3 * GIB, "4242": 3 * GIB}
    assert series.find("device_memory_unattributed_bytes")[0].value == 0


def test_names_are_served_and_relayed_but_no_command_line(host, serve):
    agent = serve(*host, "--host-users", "--node-name=n1", "--schema=native", "--schema=dcgm")
    for path in ("/metrics", "/api/v1/snapshot", "/ui/overview.json"):
        text = agent.get(path)
        assert ("alice" in text, "triton" in text, "SECRET" in text) == (True, True, False)
    again = collect("--cluster", "--exporter", agent.url)
    assert again.find("container_info") == agent.scrape().find("container_info")


@pytest.mark.parametrize("target", ["alice", "user/alice", "triton"])
def test_explain_takes_their_names(host, target):
    heading = run("explain", *host, "--host-users", target).stdout.split()[1]
    assert heading == target.removeprefix("user/")


@pytest.mark.parametrize("target", ["user/alice", "root"])
def test_explain_knows_a_user_without_a_flag_as_top_does(host, procfs, driver, rootfs, target):
    procfs.add(109, ON_HOST, user=0)
    driver.set(*cards([{"pid": pid, "card": 0, "mib": 1, "percent": 1} for pid in (101, 109)]))
    (rootfs / "etc/passwd").write_text(FILES["etc/passwd"] + "root:x:0:0::/root:/bin/sh\n")
    assert run("explain", *host, target).stdout.startswith(f"user {target.removeprefix('user/')} ")


def test_a_directory_that_hangs_holds_up_no_scrape(procfs, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(names.HostNames, "_user", lambda *_: released.wait(60) and "alice")
    procfs.add(100, ON_HOST, user=1000)
    driver = spec(Reading(devices=(gpu(0, (100, 1, 0)),)), host_pids=True)
    with Collector([driver], procfs=procfs.root, host_users=True, cache_seconds=0) as collector:
        (before,) = collector.snapshot().usage
        released.set()
        eventually(lambda: collector.snapshot().usage[0].tenant.user == "alice")
        (after,) = collector.snapshot().usage
    assert (before.tenant.user, before.tenant.identity) == ("1000", after.tenant.identity)


@pytest.mark.parametrize(
    ("cgroup", "expected"),
    [
        ("0::/lxc.payload.web-1/system.slice/a.service", Tenant(container="web-1")),
        ("4:memory:/lxc.payload/web", Tenant(container="web")),
        ("0::/lxc.monitor.web", None),
        ("0::/system.slice/lxc.service", None),
        ("5:cpuset:/pbs_jobs.service/jobid/123.server", Tenant(hpc_job="123.server")),
        ("5:cpuset:/pbspro.service/jobid/123[4].a.example", Tenant(hpc_job="123[4].a.example")),
        ("5:cpuset:/pbs_jobs.service/jobid", None),
        ("0::/pbs_jobs.service/jobs/9025.1/1", Tenant(hpc_job="9025.1")),
        (r"5:cpuset:/pbspro.slice/pbspro-7\x5b4\x5d.a\x2d1.slice", Tenant(hpc_job="7[4].a-1")),
        ("0::/lsf/main/job.42.1234.1790000000/leaf", Tenant(hpc_job="42")),
        ("3:devices:/lsf/main/job.42[2].1234.1790000000", Tenant(hpc_job="42[2]")),
    ],
)
def test_other_containers_and_schedulers(cgroup, expected):
    assert parse_cgroup(cgroup).tenant == expected


def test_a_job_without_a_scheduler_is_its_processes_users(procfs, rootfs, timers):
    timers({f"{names.__name__}._WAIT_SECONDS": 20})
    procfs.add(100, "0::/lsf/main/job.42.1.2/leaf", user=1001)
    driver = spec(Reading(devices=(gpu(0, (100, 1, 0)),)), host_pids=True)
    with Collector([driver], node="n1", procfs=procfs.root, rootfs=rootfs, timeout=60) as collector:
        labels = render(collector).labels("job_info")
    assert labels == {"node": "n1", "hpc_job": "42", "user": "bob"}


@pytest.mark.parametrize("jobs", [["7"], ["7", "8"]])
def test_a_job_in_a_pod_has_both_names_and_the_card_is_held_once(node, jobs):
    for job in jobs:
        own = f"/system.slice/slurmstepd.scope/job_{job}/step_0/user/task_0"
        node.procfs.add(100 + int(job), in_pod("slurmd") + own)
    node.cards = [gpu(0, *((100 + int(job), 2, 0.25) for job in jobs), busy=0.25 * len(jobs))]
    card = node.cards[0].id
    snapshot = node.snapshot(gpu_node(card, devmem=40960), gpu_pod("slurmd", card, 40960))
    figures = {(r.tenant.pod, r.tenant.hpc_job): r.utilization_ratio for r in snapshot.usage}
    host = {("slurmd", ""): None} if jobs[1:] else {}
    assert figures == {("slurmd", job): 0.25 for job in jobs} | host
    assert ([held[1:] for held in holders(snapshot)], codes(snapshot)) == ([(0, 40)], [])


@pytest.mark.parametrize(("jobs", "of_the_pod"), [([7], 0.07), ([7, 8], None)])
def test_the_tables_never_give_one_jobs_use_as_its_pods(
    procfs, driver, serve, tmp_path, jobs, of_the_pod
):
    for job in jobs:
        procfs.add(100 + job, in_pod("slurmd") + f"/slurmstepd.scope/job_{job}/step_0")
    driver.set(*cards([{"pid": 100 + n, "card": 0, "mib": 1, "percent": n} for n in jobs]))
    objects = "-f", save(tmp_path, gpu_node(uuid(0)), gpu_pod("slurmd", uuid(0), 81920))
    agent = "--exporter", serve("--node-name=n1", f"--path.procfs={procfs.root}", *objects).url
    for flags in (agent, (*agent, *objects)):
        (row,) = rows("pods", *flags)
        assert (row["gpu_used"], row["gpu_held"]) == (of_the_pod, 1)
    assert [row["gpu_used"] for row in rows("jobs", *agent)] == [job / 100 for job in jobs]


@pytest.mark.parametrize("schema", ["hami", "hami-legacy", "dcgm"])
def test_a_schema_that_has_no_label_for_users_gives_them_no_series(host, schema):
    plain, more = (collect(*host, f"--schema={schema}", *own) for own in ([], ["--host-users"]))
    assert more.stable().keys() == plain.stable().keys()
