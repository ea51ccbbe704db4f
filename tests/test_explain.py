"""`gpucollect explain` shows the working, and settles each cause of a missing figure."""

import threading

import pytest

from support import GIB, cluster
from support.cli import run
from support.cluster import gpu_node, gpu_pod, npu_node, npu_pod, plain_pod, save
from support.kubelet import holding
from support.npu import chip
from support.nvml import card, mig_card, mig_uuid, uuid
from support.procfs import ON_HOST, Procfs, in_pod, uid
from support.web import WebServer

GPU = uuid(0)


def explain(*arguments, status=0, node="n1"):
    result = run("explain", f"--node-name={node}", *arguments, status=status)
    return "\n".join(" ".join(line.split()) for line in (result.stdout + result.stderr).split("\n"))


@pytest.fixture(autouse=True)
def short_second_look(timers):
    timers({"gpucollect._cli.explain._SECOND_LOOK_SECONDS": 0.25})


@pytest.fixture
def nvidia(driver, procfs, tmp_path):
    for pid, cgroup in ((10, in_pod("a")), (11, in_pod("a")), (12, ON_HOST)):
        procfs.add(pid, cgroup)
    processes = f"10:{4 * GIB} 11:{2 * GIB} 12:{GIB}"
    memory = f"{80 * GIB} 0 {7 * GIB}"
    driver.set(card(0, compute=processes, memory=memory, samples="10:40:100 11:20:100"))

    def flags(*objects, root=procfs.root):
        files = ("-f", save(tmp_path, *objects)) if objects else ()
        return "--source=nvidia", "--path.procfs", root, *files

    return flags


@pytest.fixture
def ascend(npu, tmp_path):
    npu.page = chip(0)

    def flags(*more, url=npu.url):
        pods = npu_pod("small", 0, 16384), npu_pod("large", 0, 32768), *more
        return "--source=ascend", "--ascend.url", url, "-f", save(tmp_path, npu_node(0), *pods)

    return flags


@pytest.mark.parametrize(
    "target",
    ["team/a", "a", "team/a/main", uid("a"), GPU, GPU[:12], "0", "00000000:1A:00.0", "1a:00.0"],
)
def test_a_measured_figure(nvidia, target):
    text = explain(target, *nvidia(gpu_node(GPU), gpu_pod("a", GPU, 8192, 30)))
    assert "source nvidia\nallocation 8 GiB, 0.3 of compute, from source kubernetes" in text
    assert "memory 6 GiB (6442450944 bytes), measured: 4 GiB (pid 10) + 2 GiB (pid 11)" in text
    assert "utilization 0.6, measured: 0.4 (pid 10) + 0.2 (pid 11)" in text
    assert text.endswith("No problem was found.\n")


def test_a_devices_balance_and_its_host_processes(nvidia):
    text = explain(GPU, *nvidia(plain_pod("a", {}), gpu_pod("idle", GPU, 8192)))
    assert "7 GiB used of 80 GiB = 6 GiB by tenants + 1 GiB unattributed" in text
    assert "unattributed pid 12, 1 GiB, is in /user.slice" in text
    assert "none: it uses the device without holding it" in text
    assert "0 bytes, measured: every process on the device is known" in text


def test_a_split_and_the_caution_about_an_unreadable_neighbour(ascend):
    text = explain("team/small", *ascend())
    assert "0.2, proportional: the device's 0.6 x its 16 GiB / 48 GiB allocated to sharers" in text
    assert "too high" not in text
    assert "too high" in explain("team/small", *ascend(npu_pod("mangled", 0, "4Gi")))


def test_a_partitions_utilization_is_waited_for(driver, nvidia, kubelet):
    kubelet.pods = [holding("a", mig_uuid(0))]
    driver.set(
        mig_card(0, (0, 2, 0, "3g.40gb", 40960, 8200), compute=f"10:{GIB}@2"),
        {"0.gpm": 1, "0.gpm.2.1": 70},
    )
    text = explain("team/a", *nvidia(plain_pod("a")), "--kubelet.socket", kubelet.socket)
    assert (
        "0.3, exclusive: it is alone in the partition, and gets the partition's 0.7 x 0.4286"
        in text
    )


@pytest.mark.parametrize("busy", [37, 0])
def test_no_host_pid_namespace(driver, nvidia, tmp_path, busy):
    driver.set(card(0, utilization=busy))
    text = explain(*nvidia(gpu_pod("a", GPU, 8192), root=Procfs(tmp_path / "own", host=False).root))
    assert "memory no figure: it shares the device, and its processes cannot be seen" in text
    assert text.count("Fix: set hostPID: true") == 1


def test_no_kubelet_socket(nvidia, tmp_path):
    flags = nvidia(plain_pod("waiting"))
    text = explain("team/waiting", *flags)
    assert "holds a device, but not which" in text
    assert "Fix: there is no kubelet socket to ask: mount" in text
    assert "is no socket" in explain(*flags, "--kubelet.socket", tmp_path / "none.sock")


def test_pods_known_only_by_uid(nvidia):
    assert f"only by their UID: {uid('a')}\nFix: give --in-cluster" in explain(*nvidia())


@pytest.mark.parametrize(("user", "verb"), [("none", "list"), ("lister", "watch")])
def test_a_missing_rbac_verb(apiserver, tmp_path, user, verb):
    config = apiserver.kubeconfig(tmp_path, {"token": apiserver.tokens[user]})
    text = explain("--source=kubernetes", "--kubeconfig", config)
    assert f"Fix: add the verb `{verb}` on `pods`" in text


def test_a_wrong_node_name_is_shown_though_the_pod_is_not_found(nvidia):
    text = explain("team/a", *nvidia(gpu_node(GPU), gpu_pod("a", GPU, 8192)), node="n-1", status=1)
    assert "did you mean 'n1'" in text
    assert "Fix: set --node-name" in text


def test_a_network_policy(ascend):
    release = threading.Event()
    with WebServer(lambda request: release.wait(30)) as silent:
        text = explain("team/small", *ascend(url=silent.url), "--timeout=1")
        release.set()
    assert "fallback: this is not idleness" in text
    assert "Fix: npu-exporter's NetworkPolicy" in text


def test_stale_samples(ascend, npu):
    npu.page = chip(0, age=400) + chip(1)
    text = explain(*ascend())
    assert "is stale: 400 s old" in text
    assert "Fix: check that the exporter still refreshes" in text


def test_a_near_miss_is_offered_and_a_tenants_text_cannot_reach_the_terminal(nvidia):
    pods = gpu_pod("train", GPU, 1), cluster.gpu_pod("evil\x1b[2J", GPU, 1)
    assert "did you mean 'team/train'" in explain("team/trian", *nvidia(*pods), status=1)
    assert "evil\\x1b[2J" in explain(*nvidia(*pods))


def test_an_exited_process_is_not_blamed_on_host_pids(driver, nvidia):
    driver.set(card(0, compute=f"99:{GIB}"))
    text = explain("team/a", *nvidia(gpu_pod("a", GPU, 8192)), "--web.listen-address=:19400")
    assert "its driver lists pid 99, which the host does not have" in text
    assert "PIDs" not in text


def test_a_card_lost_before_it_gave_its_id_is_not_blamed_on_the_node_name(driver, nvidia):
    driver.set(card(0), card(1), {"error.0.*": 15})
    text = explain("team/a", *nvidia(gpu_pod("a", GPU, 8192)))
    assert "(NVML error 15)\nFix: reset the card" in text
    assert "--node-name" not in text


def test_a_dra_claim_that_was_not_saved(nvidia):
    pod = plain_pod("dra", {})
    pod["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": "c"}]
    assert "Fix: a DRA claim is read through" in explain("team/dra", *nvidia(pod))
