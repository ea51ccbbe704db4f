"""`jobs`, `top` and `explain` on a Slurm node, and from afar."""

import pytest

from support import GIB
from support.cli import collect, rows, run
from support.cluster import offering, plain_pod, save
from support.docs import blocks
from support.programs import ROOT
from support.slurm import Slurm, record
from support.workloads import cards

JOBS = {
    "1": ("alice", "physics", 1, 0.7, False),
    "3": ("bob", "biology", 2, 0, True),
    "4_7": ("alice", "biology", 0.25, 0.1, False),
    "4_8": ("alice", "biology", 0.5, 0, True),
}


@pytest.fixture
def here(tmp_path, procfs, driver):
    slurm = Slurm(tmp_path)
    slurm.start(1, record(1, "gpu:1(IDX:0)"))
    slurm.start(2, record(2, ""))
    slurm.start(3, record(3, "gpu:2(IDX:1-2)", user="bob", account="biology"))
    for job, task, shards in ((5, 7, 1), (6, 8, 2)):
        first = f"ArrayJobId=4 ArrayTaskId={task} JobName=run"
        gres = f"shard:{shards}(0/4,0/4,0/4,{shards}/4)"
        slurm.start(job, record(job, gres, account="biology", first=first))
    procfs.add(100, slurm.cgroup(1), command=["python", "train.py"])
    procfs.add(101, slurm.cgroup(5))
    first = {"pid": 100, "card": 0, "mib": 10240, "percent": 70}
    driver.set(*cards([first, {"pid": 101, "card": 3, "mib": 1024, "percent": 10}]))
    return *slurm.flags, f"--path.procfs={procfs.root}", "--node-name=n1", "--timeout=60"


def figures(*flags):
    keys = "user", "account", "gpu_held", "gpu_used", "idle"
    return {row["job"]: tuple(row[key] for key in keys) for row in rows("jobs", *flags)}


def test_jobs(here):
    assert figures(*here) == JOBS
    assert [*figures(*here, "--idle")] == ["3", "4_8"]
    assert [*figures(*here, "-u", "alice", "--account=biology", "--sort=held")] == ["4_8", "4_7"]
    (transcript,) = blocks((ROOT / "docs/on-slurm.md").read_text(), "console")
    assert "$ gpucollect jobs\n" + run("jobs", *here).stdout == transcript


def test_a_job_that_the_controller_hides_has_only_its_processes_use(here, tmp_path):
    (tmp_path / "job-1").unlink()
    assert figures(*here)["1"] == ("root", None, None, 0.7, False)
    assert "PrivateData" in run("jobs", *here).stderr


def test_it_is_the_same_from_afar_and_through_a_cluster_exporter(here, serve):
    agent = serve(*here)
    served = agent.scrape_until(lambda series: len(series.find("job_info")) == 4)
    assert served.labels("job_info", hpc_job="5")["known_as"] == "4_7"
    assert served.value("container_memory_used_bytes", hpc_job="5") == GIB
    again = collect("--cluster", "--exporter", agent.url)
    for name in ("job_info", "container_share_ratio", "container_info", "device_tenants"):
        assert again.find(name) == served.find(name)
    assert figures("--exporter", agent.url) == JOBS
    assert "job 4_7 (alice)" in run("top", "--exporter", agent.url).stdout


def test_a_job_on_two_nodes_is_one_row(here, serve):
    agents = [serve(*here, f"--node-name={name}") for name in ("n1", "n2")]
    for agent in agents:
        agent.scrape_until(lambda series: len(series.find("job_info")) == 4)
    flags = [f"--exporter={agent.url}" for agent in agents]
    for more, expected in (([], ("n1,n2", 4)), (["--node-name=n2"], ("n2", 2))):
        (row,) = rows("jobs", "--user=bob", *flags, *more)
        assert (row["nodes"], row["gpu_held"]) == expected


def test_explain_does_not_choose_between_a_job_and_a_card(here):
    def headings(target):
        lines = run("explain", *here, target).stdout.splitlines()
        return [line.partition(" on ")[0][:8] for line in lines if line[:1].strip()][:-1]

    card = ["GPU-5eed", "job 4_7", "job 4_8"]
    assert headings("3") == ["Note: 3 ", "job 3", "job 3", *card]
    assert (headings("job/3"), headings("card/3")) == (["job 3", "job 3"], card)
    assert headings("4_7") == headings("job/5") == ["job 4_7"]
    assert headings("job/4") == ["job 4_7", "job 4_8"]
    assert "user bob, account biology, queue main" in run("explain", *here, "job/3").stdout


def agent(serve, folder, procfs, name, gres, *flags):
    (folder := folder / name).mkdir()
    slurm = Slurm(folder)
    slurm.start(7, record(7, gres))
    own = f"--path.procfs={procfs.root}", f"--node-name={name}", "--timeout=60"
    return "--exporter", serve(*slurm.flags, *own, *flags).url


def test_a_job_is_idle_only_if_all_its_nodes_are_seen(serve, tmp_path, procfs, driver):
    driver.set(*cards([]))
    gres = {"n[1-2]": "gpu:1(IDX:0)", "cpu[1-9]": ""}
    first, second = (agent(serve, tmp_path, procfs, name, gres) for name in ("n1", "n2"))
    assert [(row["idle"], row["unseen_nodes"]) for row in rows("jobs", *first)] == [(False, 1)]
    assert "not all nodes of job 7 are seen" in run("jobs", "--idle", *first).stderr
    assert "job 7" not in run("jobs", "--user=another", *first).stderr
    assert [row["nodes"] for row in rows("jobs", "--idle", *first, *second)] == ["n1,n2"]


def test_the_api_server_does_not_vouch_for_slurms_holders(serve, tmp_path, procfs, driver):
    driver.set(*cards([]))
    unplaced = agent(serve, tmp_path, procfs, "n1", "gpu:1")
    objects = save(tmp_path, offering("n1", {"nvidia.com/gpu": 8}), plain_pod("p", {"cpu": 1}))
    series = collect("--cluster", "-f", objects, *unplaced)
    assert (len(series.find("device_up")), series.find("device_tenants")) == (8, [])


def test_jobs_are_sorted_by_their_numbers(tmp_path, procfs, driver):
    driver.set(*cards([]))
    slurm = Slurm(tmp_path)
    for index, number in enumerate((100, 9, 10)):
        slurm.start(number, record(number, f"gpu:1(IDX:{index})"))
    own = *slurm.flags, f"--path.procfs={procfs.root}", "--node-name=n1", "--timeout=60"
    assert [row["job"] for row in rows("jobs", "--sort=job", *own)] == ["9", "10", "100"]
