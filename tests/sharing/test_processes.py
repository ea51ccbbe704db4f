"""From a PID to its tenant."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpucollect import Collector, Process, Reading, Tenant
from gpucollect._runtime.processes.cgroup import parse_cgroup
from support.procfs import ON_HOST, Procfs, in_pod, uid
from support.sources import card, spec

UID = "3f2a9c1e-7b4d-4e8a-9c21-5d6e7f8a9b0c"
ID, NODE_ID, HASH = "ab12" * 16, "cd34" * 16, "0123456789abcdef" * 2
NAMES = {"uid": UID, "u_id": UID.replace("-", "_"), "id": ID, "node": NODE_ID, "hash": HASH}
POD, CONTAINER = Tenant(pod=UID, container="ab12ab12ab12"), Tenant(container="ab12ab12ab12")
BURSTABLE = "0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod"
FORMS = {
    "4:memory:/kubepods/burstable/pod{uid}/{id}": POD,
    "0::/kubepods/pod{uid}/{id}": POD,
    BURSTABLE + "{u_id}.slice/cri-containerd-{id}.scope": POD,
    "0::/kubepods.slice/kubepods-pod{u_id}.slice/crio-{id}.scope/container": POD,
    "7:pids:/kubepods.slice/kubepods-pod{u_id}.slice/docker-{id}.scope": POD,
    "5:cpuset:/system.slice/k3s.service/kubepods-pod{u_id}.slice:cri-containerd:{id}": POD,
    "0::/kubelet.slice/kubelet-kubepods-pod{u_id}.slice/cri-containerd-{id}.scope": POD,
    "6:pids:/docker/{node}/kubepods/besteffort/pod{uid}/{id}": POD,
    "0::/../../pod{uid}/{id}": POD,
    "9:rdma:/\n8:misc:/docker/{node}\n4:memory:/kubepods/pod{uid}/{id}\n0::/": POD,
    "0::/kubepods/pod{uid}/{id}/docker/{node}/pod{hash}": POD,
    "0::/kubepods/pod{uid}/{id}/slurm/job_1": Tenant(pod=UID, container=ID[:12], hpc_job="1"),
    "0::/kubepods.slice/kubepods-pod{u_id}.slice/crio-conmon-{id}.scope": Tenant(pod=UID),
    BURSTABLE + "{hash}.slice/cri-containerd-{id}.scope": Tenant(pod=HASH, container=ID[:12]),
    "0::/../cri-containerd-{id}.scope": CONTAINER,
    "0::/system.slice/docker-{id}.scope": CONTAINER,
    "3:cpu,cpuacct:/docker/{id}": CONTAINER,
    "0::/machine.slice/libpod-{id}.scope/container": CONTAINER,
    "0::/system.slice/app.service/libpod-payload-{id}": CONTAINER,
    "0::/machine.slice/machine-libpod_pod_{node}.slice/libpod-{id}.scope": CONTAINER,
    "0::/user.slice/user-1000.slice/user@1000.service/user.slice/libpod-{id}.scope": CONTAINER,
    "0::/machine.slice/libpod-conmon-{id}.scope": None,
    "8:memory:/slurm/uid_1000/job_812/step_batch/task_0": Tenant(hpc_job="812"),
    "8:memory:/slurm_gpu-1/uid_1000/job_812/step_0": Tenant(hpc_job="812"),
    "0::/system.slice/gpu-1_slurmstepd.scope/job_812/step_0/user/task_0": Tenant(hpc_job="812"),
    "0::/system.slice/slurmstepd.scope/s8H2PQRT4M1A00/step_0": Tenant(hpc_job="s8H2PQRT4M1A00"),
    "0::/system.slice/slurmstepd.scope/system": None,
    "0::/system.slice/job_812.service": None,
    "0::/": None,
    ON_HOST: None,
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_control_group(form):
    assert parse_cgroup(form.format(**NAMES) + "\n").tenant == FORMS[form]


@given(st.text())
def test_other_text_names_no_tenant(text):
    member = parse_cgroup(text)
    assert member is None or member.tenant is None


def located(root, *pids, **figures):
    device = card(processes=[Process(pid=pid, memory_bytes=1) for pid in pids], **figures)
    source = spec(Reading(devices=[device]), host_pids=True)
    with Collector([source], node="n1", procfs=root, timeout=30) as collector:
        snapshot = collector.snapshot()
    (device,) = snapshot.devices
    pods = [process.tenant and process.tenant.pod for process in device.processes]
    return pods, device.processes_complete, snapshot.sources[0].warnings


def test_a_host_process_is_known_but_no_tenant(procfs):
    procfs.add(10, in_pod("a"))
    procfs.add(11, ON_HOST)
    assert located(procfs.root, 10, 11) == ([uid("a"), None], True, ())


def test_an_exited_process_or_a_reused_pid_has_no_tenant_and_proves_nobody_idle(procfs):
    procfs.add(10, in_pod("a"))
    procfs.add(11, in_pod("newcomer"), started=5001)
    procfs.add(12, in_pod("leaving"))
    (procfs.root / "12/cgroup").unlink()
    for pid in (11, 12, 13):
        assert located(procfs.root, 10, pid) == ([uid("a"), None], False, ())


def test_in_a_container_a_pid_counts_only_if_that_process_has_a_card_open(tmp_path):
    procfs = Procfs(tmp_path, host=False)
    procfs.add(10, in_pod("namesake"), files=["/dev/null"])
    procfs.add(11, in_pod("a"), files=["/dev/nvidiactl"])
    pods, complete, (warning,) = located(tmp_path, 10, 11)
    assert (pods, complete) == ([None, uid("a")], False)
    assert "hostPID" in warning


def test_the_hosts_proc_alone_names_processes_but_does_not_show_that_there_are_no_more(tmp_path):
    Procfs(tmp_path, host=False, mounted=True).add(10, in_pod("a"))
    assert located(tmp_path, 10)[:2] == ([uid("a")], False)


def test_a_copied_tree_is_judged_by_what_is_in_it(procfs):
    procfs.add(10, in_pod("a"))
    shutil.rmtree(procfs.root / "self")
    assert located(procfs.root)[1], "it has a kernel thread"
    shutil.rmtree(procfs.root / "2")
    assert [located(procfs.root, *pids)[1] for pids in ([10], [])] == [True, False]


def test_an_empty_list_on_a_working_card_proves_nothing(procfs):
    full = {"memory_total_bytes": 2**36, "memory_used_bytes": 2**35}
    assert not located(procfs.root, **full)[1]
    assert located(procfs.root, utilization_ratio=0, **full)[1]


def test_the_real_proc():
    """A process that starts after the driver was asked stands for one that reused a PID."""
    with subprocess.Popen(["true"]) as exited:
        exited.wait()
    children = []

    def read():
        subprocess.run([sys.executable, "-c", "import time; time.sleep(0.1)"], check=True)
        children.append(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
        pids = (os.getpid(), exited.pid, children[0].pid)
        return Reading(devices=[card(processes=[Process(pid=pid) for pid in pids])])

    with Collector([spec(read, host_pids=True)], node="n1", timeout=30) as collector:
        found = [p.cgroup is not None for p in collector.snapshot().devices[0].processes]
    children[0].communicate()
    assert found == [str(Path("/proc/self/ns/pid").readlink()) == "pid:[4026531836]", False, False]
