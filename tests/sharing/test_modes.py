"""Each way of sharing an NVIDIA card, through the real command and the real pynvml."""

import json

import pytest

from support import GIB, MIB, cluster
from support.cli import collect
from support.cluster import RUNNING, gpu_node, gpu_pod, plain_pod, save
from support.kubelet import holding
from support.nvml import card, mig_card, mig_uuid, uuid
from support.procfs import ON_HOST, Procfs, container_id, in_pod, uid

GPU = uuid(0)
MEASURED = ("measured", "measured")
UNKNOWN = (None, None, "unknown", "unknown")
BUSY = {
    "memory": f"{80 * GIB} 0 {9 * GIB}",
    "utilization": 80,
    "compute": f"10:{6 * GIB} 11:{2 * GIB} 12:{GIB}",
    "samples": "10:60:100 11:20:100",
}
# A 3g instance that is split in two, an empty slot, and a 1g instance.
INSTANCES = (
    (0, 2, 0, "1c.3g.40gb", 40960, 8200),
    (1, 2, 1, "2c.3g.40gb", 40960, 8200),
    (3, 9, 0, "1g.10gb", 10240, 2060),
)
GPM = {"0.gpm": 1, "0.gpm.2.1": 70, "0.gpm.9.1": 35}


@pytest.fixture
def flags(procfs, kubelet, tmp_path):
    procfs.add(10, in_pod("a"))
    procfs.add(11, in_pod("b"))
    procfs.add(12, ON_HOST)

    def of(*objects, hidden=False):
        root = Procfs(tmp_path / "own", host=False).root if hidden else procfs.root
        given = ["--node-name=n1", "--source=nvidia", "--path.procfs", root]
        given += ["--kubelet.socket", kubelet.socket] if kubelet.pods else []
        return given + (["-f", save(tmp_path, *objects)] if objects else [])

    return of


@pytest.mark.parametrize("scheduler", ["hami", "volcano", "time-slicing", "gke"])
def test_two_pods_on_one_card_get_their_own_figures(driver, flags, kubelet, scheduler):
    driver.set(card(0, minor=3, **BUSY))
    names = ("a", "b", "idle")
    pods = [plain_pod(name, {"nvidia.com/gpu.shared": "1"}) for name in names]
    if scheduler == "hami":
        pods = [gpu_pod(name, GPU, 8192, 30) for name in names]
    elif scheduler == "volcano":
        asks = [cluster.container(limits={"volcano.sh/vgpu-number": "1"})]
        granted = {"volcano.sh/vgpu-ids-new": f"{GPU},NVIDIA,8192,30:"}
        pods = [cluster.pod(name, granted, asks) for name in names]
    else:
        form = "nvidia3/vgpu{}" if scheduler == "gke" else GPU + "::{}"
        kubelet.pods = [holding(n, form.format(i), form.format(i + 5)) for i, n in enumerate(names)]
    series = collect(*flags(*pods))
    assert series.use("a") == (6 * GIB, 0.6, *MEASURED)
    assert series.use("b") == (2 * GIB, 0.2, *MEASURED)
    assert series.use("idle") == (0, 0, *MEASURED)
    assert series.value("device_memory_unattributed_bytes") == GIB
    assert series.value("device_tenants") == 3
    assert {s.value for s in series.find("source_unreadable_allocations")} == {0}
    sizes = [sample.value for sample in series.find("container_memory_allocated_bytes")]
    assert sizes == ([] if kubelet.pods else [8 * GIB] * 3)


@pytest.mark.parametrize(
    ("hidden", "expected"),
    [(False, (6 * GIB, 0.6, *MEASURED)), (True, (9 * GIB, 0.8, "exclusive", "exclusive"))],
)
def test_a_whole_card(driver, flags, kubelet, hidden, expected):
    driver.set(card(0, **BUSY))
    kubelet.pods = [holding("a", GPU)]
    series = collect(*flags(plain_pod("a"), hidden=hidden))
    assert series.use("a") == expected
    assert series.value("container_memory_allocated_bytes") == 80 * GIB


def test_without_host_pids_a_shared_card_stays_unattributed_and_nobody_is_idle(driver, flags):
    driver.set(card(0, **BUSY | {"compute": "", "samples": ""}), card(1, utilization=0))
    series = collect(*flags(gpu_pod("a", GPU, 8192), gpu_pod("b", uuid(1), 8192), hidden=True))
    assert series.use("a") == series.use("b") == UNKNOWN
    assert series.value("device_memory_unattributed_bytes", device_uuid=GPU) == 9 * GIB


def test_use_without_a_request_and_a_pod_that_cannot_be_named(driver, flags):
    driver.set(card(0, **BUSY))
    series = collect(*flags(gpu_node(GPU), plain_pod("a", {}), gpu_pod("idle", GPU, 81920)))
    assert series.use("a") == (6 * GIB, 0.6, *MEASURED)
    assert series.use(uid("b"), namespace="") == (2 * GIB, 0.2, *MEASURED)
    assert series.use("idle") == (0, 0, *MEASURED)
    assert series.by("pod", "container_memory_allocated_bytes") == {"idle": 80 * GIB}


def test_with_only_the_kubelet_a_holder_is_not_called_idle_beside_its_own_uid(
    driver, flags, kubelet
):
    driver.set(card(0, **BUSY), card(1, **BUSY | {"compute": f"10:{6 * GIB}"}))
    kubelet.pods = [holding("b", f"{GPU}::0"), holding("a", uuid(1))]
    series = collect(*flags())
    assert series.use("b") == UNKNOWN
    assert series.use(uid("b"))[:2] == (2 * GIB, 0.2)
    assert series.by("pod", "container_memory_used_bytes", device_uuid=uuid(1)) == {"a": 9 * GIB}


def test_outside_kubernetes_the_tenant_is_a_container_or_a_job(driver, procfs):
    procfs.add(10, f"0::/system.slice/docker-{'ab' * 32}.scope")
    procfs.add(11, "0::/system.slice/slurmstepd.scope/job_812/step_0/user/task_0")
    driver.set(card(0, **BUSY))
    series = collect("--source=nvidia", "--path.procfs", procfs.root)
    assert series.use("", container="abababababab")[:2] == (6 * GIB, 0.6)
    assert series.use("", hpc_job="812")[:2] == (2 * GIB, 0.2)


def test_containers_are_told_apart_and_a_restarted_one_keeps_its_pod(driver, flags, procfs):
    both = [cluster.container(name, cluster.GPU) for name in ("x", "y")]
    granted = {cluster.GPU_KEY: f"{GPU},NVIDIA,8192,0:;" * 2}
    pod = cluster.pod("p", granted, both, states={"x": RUNNING, "y": RUNNING})
    procfs.add(20, in_pod("p", "y"))
    procfs.add(21, in_pod("p", "x, restarted"))
    procfs.add(22, f"0::/../cri-containerd-{container_id('p', 'y')}.scope")
    driver.set(card(0, compute=f"20:{GIB} 22:{GIB}"))
    assert collect(*flags(pod)).by("container", "container_memory_used_bytes") == {
        "x": 0,
        "y": 2 * GIB,
    }
    driver.set(card(0, compute=f"20:{GIB} 21:{MIB}"))
    assert collect(*flags(pod)).by("container", "container_memory_used_bytes") == {
        "": MIB,
        "y": GIB,
    }


def test_a_static_pod_is_found_by_its_hash(driver, flags, procfs):
    procfs.add(20, f"0::/kubepods/pod{'5e' * 16}/{'ab' * 32}")
    pod = cluster.pod("static", {"kubernetes.io/config.hash": "5e" * 16}, [cluster.container()])
    driver.set(card(0, compute=f"20:{GIB}"))
    assert collect(*flags(pod)).use("static", container="main")[0] == GIB


@pytest.mark.parametrize(
    ("clients", "samples", "expected"),
    [
        ("10 11", "10:60:100 11:20:100", [0.6, 0.2]),
        ("10 11", "12:80:100", [None, None]),
        ("10 11", "", [None, None]),
        ("10", "12:80:100", [0.8, 0]),
    ],
)
def test_mps_work_that_is_booked_to_the_server_is_not_a_zero(
    driver, flags, clients, samples, expected
):
    listed = " ".join(f"{pid}:{GIB}" for pid in clients.split())
    driver.set(card(0, mps=listed, compute=f"12:{66 * MIB} {listed}", samples=samples))
    series = collect(*flags(gpu_pod("a", GPU, 8192), gpu_pod("b", GPU, 8192)))
    assert [series.use(pod)[1] for pod in "ab"] == expected
    assert series.use("a")[0] == GIB


def settled(exporter):
    return exporter.scrape_until(lambda series: series.find("partition_utilization_ratio"))


@pytest.mark.parametrize(
    ("resource", "name"),
    [
        ("nvidia.com/gpu", mig_uuid(3)),
        ("nvidia.com/mig-1g.10gb", mig_uuid(3)),
        ("nvidia.com/mig-1g.10gb", f"MIG-{GPU}/9/0"),
        ("nvidia.com/gpu", "nvidia0/gi9"),
    ],
)
def test_a_mig_holder_gets_its_partitions_figures(driver, flags, kubelet, serve, resource, name):
    driver.set(mig_card(0, *INSTANCES, minor=0), GPM)
    kubelet.pods = [holding("a", name, resource=resource)]
    series = settled(serve(*flags(plain_pod("a", {resource: "1"}), hidden=True)))
    assert series.use("a", partition="9") == (2060 * MIB, 0.05, "exclusive", "exclusive")
    assert series.value("container_memory_allocated_bytes") == 10 * GIB
    assert series.by("partition", "partition_memory_used_bytes") == {
        "2": 8200 * MIB,
        "9": 2060 * MIB,
    }
    assert "partition" not in series.labels("device_power_watts")


def test_two_compute_instances_do_not_each_get_their_gpu_instance(driver, flags, kubelet, serve):
    driver.set(mig_card(0, *INSTANCES, compute=f"10:{6 * GIB}@2 11:{2 * GIB}@2"), GPM)
    kubelet.pods = [holding("a", mig_uuid(0)), holding("b", mig_uuid(1))]
    series = settled(serve(*flags(plain_pod("a"), plain_pod("b"))))
    assert series.use("a") == (6 * GIB, None, "measured", "unknown")
    assert not series.find("container_memory_allocated_bytes")


def test_hamis_dynamic_mig_in_both_spellings(driver, flags, serve):
    driver.set(mig_card(0, *INSTANCES, compute=f"10:{8 * GIB}@2 11:{2 * GIB}@9"), GPM)
    old, new = gpu_pod("a", f"{GPU}[1-2]", 40960), gpu_pod("b", GPU, 10240, 14)
    instance = {"gpuUUID": GPU, "migUUID": mig_uuid(3), "gpuInstanceID": 9}
    new["metadata"]["annotations"]["hami.io/vgpu-mig-allocations"] = json.dumps([instance])
    series = settled(serve(*flags(gpu_node(GPU), old, new)))
    assert series.use("a", partition="2") == (8 * GIB, 0.3, "measured", "exclusive")
    assert series.use("b", partition="9") == (2 * GIB, 0.05, "measured", "exclusive")

    driver.set(mig_card(0, INSTANCES[0]), GPM)
    assert collect(*flags(gpu_node(GPU), new, hidden=True)).use("b") == UNKNOWN


def test_chosen_labels_are_exported_for_tenants_only(driver, flags):
    driver.set(card(0, **BUSY))
    pod = gpu_pod("a", GPU, 8192)
    pod["metadata"]["labels"] |= {"app.kubernetes.io/name": 'x"\n', "secret": "s"}
    given = flags(pod, plain_pod("web", {}))
    chosen = ("--kubernetes.pod-labels=team", "--kubernetes.pod-labels=app.kubernetes.io/name")
    plain = {"node": "n1", "namespace": "team", "pod": "a", "workload": "a", "workload_kind": "Pod"}
    plain["uid"] = pod["metadata"]["uid"]
    assert collect(*given, *chosen).labels("pod_info") == plain | {
        "label_team": "",
        "label_app_kubernetes_io_name": 'x"\n',
    }
    assert collect(*given).labels("pod_info") == plain


def test_volcanos_register_and_memory_factor(tmp_path):
    node = cluster.node(
        "n1", {"volcano.sh/node-vgpu-register": f"{GPU},10,2304,T4,true,hami-core:"}
    )
    asks = cluster.container("second", {"volcano.sh/vgpu-number": "1"})
    granted = {"volcano.sh/vgpu-ids-new": f"{GPU},NVIDIA,300,50:"}
    files = save(tmp_path, node, cluster.pod("a", granted, [cluster.container(), asks]))
    factor = "--kubernetes.volcano-memory-factor=10"
    series = collect("--node-name=n1", "--source=kubernetes", "-f", files, factor)
    assert series.value("device_memory_allocatable_bytes") == 23040 * MIB
    assert series.value("container_memory_allocated_bytes", container="second") == 3000 * MIB


def test_with_only_the_kubelet_two_pods_on_a_whole_card_stay_apart(driver, flags, kubelet):
    driver.set(card(0, **BUSY))
    kubelet.pods = [holding("a", GPU)]
    used = collect(*flags()).by("pod", "container_memory_used_bytes")
    assert used == {uid("a"): 6 * GIB, uid("b"): 2 * GIB}


def test_a_full_partition_that_lists_no_process_is_not_idle(driver, flags, kubelet):
    driver.set(mig_card(0, *INSTANCES))
    kubelet.pods = [holding("a", mig_uuid(3))]
    assert collect(*flags(plain_pod("a"))).use("a") == (2060 * MIB, None, "exclusive", "unknown")


def test_samples_under_other_pids_than_the_list_are_not_zeros(driver, flags):
    driver.set(card(0, **BUSY | {"samples": "48211:80:100"}))
    assert collect(*flags(gpu_pod("a", GPU, 8192))).use("a")[:2] == (6 * GIB, None)
