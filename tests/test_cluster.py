"""One exporter for a whole cluster, fed by a real Prometheus that also scrapes it."""

import pytest

import gpucollect
from support import GIB, MIB
from support.cli import collect, collect_json, http_get, run
from support.cluster import (
    WAITING,
    container,
    gpu_node,
    gpu_pod,
    node,
    npu_node,
    npu_pod,
    offering,
    plain_pod,
    pod,
    save,
)
from support.dra import claim, claiming, offer, resource_slice
from support.exporters import dcgm
from support.npu import NpuExporter, chip, vdie
from support.nvml import card, mig_card, mig_uuid, uuid
from support.pages import Agent
from support.procfs import in_pod
from support.programs import eventually, soon
from support.prometheus import EXPORTERS_POD, job, prometheus, query
from support.series import Series
from support.web import WebServer

ONCE = "--cache-seconds=600", "--timeout=60"


def test_without_prometheus_it_serves_capacity_and_allocations(
    own_apiserver, serve, tmp_path, monkeypatch
):
    monkeypatch.setenv("NODE_NAME", "n1")
    held = gpu_pod("a", "GPU-a", 4096, on="n2")
    own_apiserver.create(gpu_node("GPU-a"), gpu_node("GPU-a", name="n2"))
    exporter = serve("--cluster", "--kubeconfig", own_apiserver.kubeconfig(tmp_path))

    def allocated(series):
        return series.by("node", "device_memory_allocated_bytes")

    series = exporter.scrape_until(lambda s: allocated(s) == {"n1": 0, "n2": 0})
    assert series.by("node", "device_memory_allocatable_bytes") == {"n1": 80 * GIB, "n2": 80 * GIB}
    assert series.labels("exporter_info", node="unknown")["mode"] == "cluster"
    assert not series.find("device_memory_used_bytes")
    own_apiserver.create(held)
    exporter.scrape_until(lambda s: allocated(s) == {"n1": 0, "n2": 4 * GIB})
    own_apiserver.delete(held)
    exporter.scrape_until(lambda s: allocated(s) == {"n1": 0, "n2": 0})
    assert exporter.snapshot().mode == "cluster"
    assert "--node-name" not in exporter.log


def test_it_reads_no_local_device(driver, tmp_path):
    snapshot = collect_json("--cluster", "-f", save(tmp_path, gpu_node("GPU-a")))
    assert [device["id"] for device in snapshot["devices"]] == ["GPU-a"]


@pytest.mark.parametrize("honor", [True, False])
def test_node_agents_series_come_through_unchanged_and_end_with_the_agent(
    serve, driver, tmp_path, honor
):
    driver.set(card(0, **{"clock.1": 1410}), mig_card(1, (0, 1, 0, "3g.40gb", 40192, 900)))
    cluster = save(tmp_path, gpu_node(uuid(0)), gpu_pod("a", uuid(0), 81920, 100))
    agent = serve("--node-name=n1", "--source=nvidia", "-f", cluster, *ONCE)
    target = {}
    with WebServer(lambda request: request.reply(200, target["text"]())) as mirror:
        target["text"] = str
        labels = EXPORTERS_POD | {"node": "as-discovered"}
        with prometheus(
            tmp_path, job("ours", (agent, labels), (mirror, {}), honor_labels=honor)
        ) as url:
            whole = serve("--cluster", "--prometheus", url)
            target["text"] = lambda: whole.get("/metrics")
            eventually(lambda: bool(query(url, 'gpucollect_exporter_info{mode="cluster"}')))

            @soon
            def both_agree():
                ours, agents = whole.scrape(), agent.scrape()
                for name in (uuid(0), uuid(1)):
                    assert ours.stable(device_uuid=name) == agents.stable(device_uuid=name)
                assert ours.use("a") == (20 * GIB, 0.37, "exclusive", "exclusive")

            agent.stop()
            # Were it to read its own output, the figures would live on in Prometheus for ever.
            eventually(lambda: not query(url, "gpucollect_device_memory_used_bytes"))


def agent_and_cluster_exporter(serve, objects, *flags):
    agent = serve("--node-name=n1", "-f", objects, *ONCE, *flags)
    return agent.scrape(), collect("--cluster", "-f", objects, "--exporter", agent.url)


def tenants_series(series):
    return {key: value for key, value in series.stable().items() if "_container_" in key[0]}


def test_a_slice_keeps_the_partition_that_only_its_agent_knows(serve, driver, procfs, tmp_path):
    slices = ((0, 2, 0, "3g.40gb", 40960, 8200), (1, 8, 0, "2g.20gb", 20480, 0))
    driver.set(mig_card(0, *slices, (2, 9, 0, "1g.10gb", 10240, 9), compute=f"10:{8 * GIB}@2"))
    procfs.add(10, in_pod("hami"))
    offers = (
        offer(f"mig-{number}", size, type="mig", uuid=mig_uuid(number), parentUUID=uuid(0))
        for number, size in ((1, "20Gi"), (2, "10Gi"))
    )
    objects = save(
        tmp_path,
        *(gpu_node(uuid(0)), gpu_pod("hami", f"{uuid(0)}[1-2]", 40960)),
        resource_slice("n1", *offers),
        *(claim("two", "n1", small="mig-2", large="mig-1"), claiming("dra", "two")),
    )
    flags = ("--source=nvidia", "--path.procfs", procfs.root)
    agent, whole = agent_and_cluster_exporter(serve, objects, *flags)
    held = whole.by("partition", "container_memory_allocated_bytes")
    assert held == {"2": 40 * GIB, "8": 20 * GIB, "9": 10 * GIB}
    assert tenants_series(whole) == tenants_series(agent)


def test_a_chip_that_an_annotation_numbers_is_the_one_that_its_agent_reads(serve, npu, tmp_path):
    npu.page = chip(0) + chip(1)
    asks = [container(limits={"huawei.com/Ascend910": "1"})]
    objects = save(tmp_path, node(), pod("a", {"huawei.com/AscendReal": "Ascend910-1"}, asks))
    agent, whole = agent_and_cluster_exporter(serve, objects, "--ascend.url", npu.url)
    assert whole.by("device_uuid", "device_tenants") == {vdie(0): 0, vdie(1): 1}
    assert tenants_series(whole) == tenants_series(agent)


def test_a_mapping_never_reads_back_the_schema_of_its_own_name(serve, tmp_path):
    target = {"text": str}
    with (
        NpuExporter(dcgm()) as original,
        WebServer(lambda request: request.reply(200, target["text"]())) as mirror,
        prometheus(tmp_path, job("dcgm", (original, {})), job("ours", (mirror, {}))) as url,
    ):
        flags = ("--dcgm.prometheus-url", url, "--dcgm.max-age=3s", "--schema=dcgm")
        whole = serve("--cluster", *flags)
        target["text"] = lambda: whole.get("/metrics")
        eventually(lambda: len(query(url, 'DCGM_FI_DEV_GPU_UTIL{Hostname="n1"} == 57')) == 2)
        original.stop()
        eventually(lambda: not query(url, "DCGM_FI_DEV_GPU_UTIL"))


@pytest.mark.parametrize("flags", [[], ["--ascend.node-label=node"]])
def test_equal_ids_on_two_nodes_stay_two_devices_in_one_query(tmp_path, flags):
    pods = npu_pod("a", 0, 65536), npu_pod("b", 0, 65536, on="n2")
    cluster = save(tmp_path, npu_node(0, 1), npu_node(0, name="n2"), *pods)
    with (
        NpuExporter(chip(0) + chip(1)) as first,
        NpuExporter(chip(0, utilization=10, hbm_used_memory=5)) as second,
        prometheus(tmp_path, job("npu", (first, {"node": "n1"}), (second, {"node": "n2"}))) as url,
        WebServer(lambda request: request.reply(200, http_get(url + request.path))) as counted,
    ):
        series = collect("--cluster", "-f", cluster, "--ascend.prometheus-url", counted.url, *flags)
    assert (series.use("a")[:2], series.use("b")[:2]) == ((30000 * MIB, 0.6), (5 * MIB, 0.1))
    assert len(series.find("device_up")) == 3
    assert len(counted.requests) == 1


def test_a_card_whose_series_name_no_node_is_placed_by_its_id(tmp_path):
    cluster = save(tmp_path, gpu_node("GPU-a"), gpu_node("GPU-b", name="n2"))
    page = "".join(dcgm(name, {"Hostname": "exporter-pod"}) for name in ("GPU-b", "GPU-z"))
    with NpuExporter(page) as exporter, prometheus(tmp_path, job("dcgm", (exporter, {}))) as url:
        result = run("collect", "--cluster", "-f", cluster, "--dcgm.prometheus-url", url)
    assert Series(result.stdout).by("node", "device_utilization_ratio") == {"n2": 0.57}
    assert "their node is not known" in result.stderr


def test_the_api_server_corrects_an_agent_and_an_agent_names_what_it_cannot(tmp_path):
    with Agent() as agent:
        agent.card("GPU-a", memory_total_bytes=80 * GIB)
        agent.add("source_up", 0, source="kubelet")
        for name in ("plain", "done"):
            agent.tenant("GPU-a", name, memory_allocated_bytes=GIB)
        cluster = save(tmp_path, plain_pod("plain"), plain_pod("done", phase="Succeeded"))
        result = run("collect", "--cluster", "-f", cluster, "--exporter", agent.url)
    assert Series(result.stdout).by("pod", "container_memory_allocated_bytes") == {"plain": GIB}
    assert "source kubelet is down on n1" in result.stderr


def test_a_host_program_can_collect_a_cluster():
    settings = {"demo": {"enabled": True, "nodes": 2}}
    with gpucollect.Collector.from_plugins(settings=settings, cluster=True) as collector:
        snapshot = collector.snapshot()
    assert {device.node for device in snapshot.devices} == {"demo-0", "demo-1"}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--cluster"], "nothing to read"),
        (["--prometheus=http://127.0.0.1:1"], "add --cluster"),
        (["--cluster", "--prometheus=ftp://x"], "the URL must look like"),
    ],
)
def test_a_mistake_gets_one_line(flags, cause):
    (line,) = run("collect", *flags, status=2).stderr.splitlines()
    assert cause in line


def test_every_chip_of_a_large_cluster_is_split(timers):
    timers({"gpucollect._runtime.collector._ESTIMATE_SECONDS": 60})
    usage = collect_json("--demo", "--cluster", "--demo.nodes=2000", "--timeout=120")["usage"]
    assert sum(row["memory_method"] == "proportional" for row in usage) == 2000


def test_a_holder_that_its_agent_gave_no_use_gets_none_here(serve, driver, tmp_path):
    driver.set(card(0))
    waiting = gpu_pod("a", uuid(0), 81920, 100, states={"main": WAITING})
    agent = serve("--node-name=n1", "--source=nvidia", "-f", save(tmp_path, waiting))
    whole = collect("--cluster", "--exporter", agent.url)
    assert whole.use("a") == agent.scrape().use("a") == (None, None, "unknown", "unknown")
    assert whole.by("pod", "container_memory_allocated_bytes") == {"a": 80 * GIB}


@pytest.fixture
def stale_agent():
    with Agent() as agent:
        agent.card("GPU-a", memory_total_bytes=80 * GIB)
        agent.tenant("GPU-a", "old", memory_allocated_bytes=80 * GIB)
        yield agent


@pytest.mark.parametrize(
    ("other", "holder"),
    [(gpu_pod("new", "GPU-a", 81920), "new"), (plain_pod("web", {}), "old")],
)
def test_a_pod_that_a_file_lacks_gives_way_only_to_a_successor(
    stale_agent, tmp_path, other, holder
):
    objects = save(tmp_path, gpu_node("GPU-a"), other)
    series = collect("--cluster", "-f", objects, "--exporter", stale_agent.url)
    assert series.by("pod", "container_memory_allocated_bytes") == {holder: 80 * GIB}


def test_a_pod_that_the_api_server_has_deleted_holds_nothing(stale_agent, own_apiserver, tmp_path):
    own_apiserver.create(node("left"))
    stale_agent.page = stale_agent.page.replace('node="n1"', 'node="left"')
    flags = ("--kubeconfig", own_apiserver.kubeconfig(tmp_path), "--exporter", stale_agent.url)
    assert collect("--cluster", *flags).by("node", "device_memory_allocated_bytes")["left"] == 0


def test_a_node_whose_cards_nobody_reads_is_named(stale_agent, tmp_path):
    counts = {"n1": 1, "silent": 8, "none": 0}
    nodes = (offering(name, {"nvidia.com/gpu": count, "cpu": 8}) for name, count in counts.items())
    objects = save(tmp_path, *nodes, plain_pod("old"))
    result = run("collect", "--cluster", "-f", objects, "--exporter", stale_agent.url)
    assert "totals lack the cards of silent:" in result.stderr
    assert run("top", "--cluster", "-f", objects).stdout.startswith("No card could be read.")
    top = "top", "--cluster", "-f", objects, "--exporter", stale_agent.url
    whole, own = run(*top).stdout.splitlines()[1:3]
    assert (whole.startswith("1 of 2 nodes, 1 card"), " 80+" in whole) == (True, True)
    assert "+" not in own + run(*top, "--node-name=n1").stdout


def test_made_up_cards_are_not_free_beside_a_holder_that_hami_did_not_place(tmp_path):
    asked = {"metax-tech.com/gpu": "1"}
    objects = save(tmp_path, offering("n1", asked), offering("n2", asked), plain_pod("a", asked))
    assert collect("--cluster", "-f", objects).by("node", "device_tenants") == {"n2": 0}


def test_an_agent_without_a_name_and_a_cluster_exporter_are_warned_of(serve):
    with Agent("unknown") as agent:
        agent.card("0")
        assert "has no node name" in run("collect", "--cluster", "--exporter", agent.url).stderr
        assert "has no node name" not in run("top", "--exporter", agent.url).stdout
    whole = serve("--cluster", "--demo")
    assert "reads no other" in run("collect", "--cluster", "--exporter", whole.url).stderr
