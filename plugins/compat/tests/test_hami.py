"""The HAMi and WebUI schemas, queried as their dashboards query them."""

import json

import pytest

from support import GIB, MIB
from support.cli import run
from support.cluster import gpu_node, gpu_pod, npu_node, npu_pod, save
from support.npu import chip, chip_310p
from support.nvml import card, uuid
from support.programs import eventually, soon
from support.prometheus import job, prometheus, query
from support.series import Series
from support.web import WebServer

CARD_FAMILIES = (
    "gpu_memory_limit_bytes",
    "gpu_memory_allocated_bytes",
    "host_gpu_memory_used_bytes",
)


def scrape(schema, *flags, prefix="hami_"):
    return Series(run("collect", "--schema", schema, *flags).stdout, prefix)


def by(label, url, expression):
    return {labels.get(label): value for labels, value in query(url, expression)}


@pytest.mark.parametrize("shape", ["agents", "cluster"])
def test_a_two_node_cluster_on_a_real_prometheus(serve, driver, npu, tmp_path, shape):
    driver.set(card(0), card(1))
    npu.page = chip(0)
    nodes = gpu_node(uuid(0), uuid(1)), npu_node(0, name="n2")
    cluster = save(tmp_path, *nodes)
    own = ("--schema", "hami" if shape == "agents" else "native", "-f", cluster)
    targets = [
        serve("--node-name=n1", "--source=nvidia", *own),
        serve("--node-name=n2", "--source=ascend", "--ascend.url", npu.url, *own),
    ]
    pages = [str]
    with (
        WebServer(lambda request: request.reply(200, pages[-1]())) as late,
        prometheus(tmp_path, job("ours", *((target, {}) for target in (*targets, late)))) as url,
    ):
        if shape == "cluster":
            whole = serve("--cluster", "--schema=hami", "--prometheus", url, "-f", cluster)
            pages.append(lambda: whole.get("/metrics"))
        ratio = (
            "hami_host_gpu_memory_used_bytes / on(node, device_uuid) hami_gpu_memory_limit_bytes"
        )
        expected = [0.25, 0.25, 30000 / 65536]

        @soon
        def is_idle():
            assert sorted(value for _, value in query(url, ratio)) == expected
            used = by("node_name", url, "sum by (node_name) (hami_host_gpu_memory_used_bytes)")
            assert used == {"n1": 40 * GIB, "n2": 30000 * MIB}
            idle = [query(url, f"hami_{name}") for name in CARD_FAMILIES]
            assert [len(rows) for rows in idle] == [3, 3, 3]
            sums = [sum(value for _, value in rows) for rows in idle]
            assert sums == [224 * GIB, 0, 40 * GIB + 30000 * MIB]

        pods = (
            gpu_pod("a", uuid(1), 4096),
            gpu_pod("b", uuid(1), 1024),
            npu_pod("c", 0, 16384, on="n2"),
        )
        save(tmp_path, *nodes, *pods)
        eventually(lambda: by("", url, "sum(hami_gpu_memory_allocated_bytes)") == {None: 21 * GIB})
        consumers = f'hami_vgpu_memory_allocated_bytes{{device_uuid="{uuid(1)}"}}'
        eventually(lambda: by("pod", url, consumers) == {"a": 4 * GIB, "b": GIB})


def test_with_no_node_name_the_labels_read_unknown(driver):
    labels = scrape("hami").labels("host_gpu_utilization_ratio")
    assert (labels["node"], labels["node_name"]) == ("unknown", "unknown")
    legacy = scrape("hami-legacy", prefix="")
    assert legacy.by("nodeid", "HostCoreUtilization") == {"unknown": 37}


def test_webui_splits_an_ascend_chip_and_falls_back_to_0(serve, npu, tmp_path):
    npu.page = chip(0) + chip_310p(1)
    small = npu_node(1, name="n2", word="Ascend310P", devmem=21527, devcore=8)
    pods = (
        npu_pod("a", 0, 16384),
        npu_pod("b", 0, 32768),
        npu_pod("c", 1, 6144, "Ascend310P", on="n2"),
    )
    cluster, pages = save(tmp_path, npu_node(0), small, *pods), [str]
    with (
        WebServer(lambda request: request.reply(200, pages[-1]())) as late,
        prometheus(tmp_path, job("npu", (npu, {})), job("ours", (late, {}))) as url,
    ):
        flags = ("--ascend.prometheus-url", url, "--ascend.max-age=5s", "-f", cluster)
        whole = serve("--cluster", "--schema=webui", *flags)
        pages.append(lambda: whole.get("/metrics"))

        def each(name):
            return by("pod_name", url, f"hami_container_{name}")

        @soon
        def is_split():
            assert each("core_used") == {"a": 20, "b": 40, "c": 50}
            assert each("memory_used") == {"a": 10000, "b": 20000, "c": 12000}
            assert each("core_util") == {"a": 80, "b": 80, "c": 200}
            assert each("memory_util") == {"a": 61, "b": 61, "c": 195.3}

        assert "needs --cluster" not in whole.log
        npu.status = 500
        eventually(lambda: each("core_used") == each("memory_used") == dict.fromkeys("abc", 0))
        assert query(url, "hami_memory_used") == []


def test_webui_on_a_node_agent_is_warned_of():
    assert "webui needs --cluster" in run("collect", "--demo", "--schema=webui").stderr


def test_the_sample_clusters_scheduler_families(samples):
    expected = json.loads((samples / "hami/expected.json").read_text())
    files = ("-f", samples / "hami/nodes.json", "-f", samples / "hami/pods.json")
    series = scrape("hami", "--cluster", *files)
    for c in expected["cards"]:
        own = {"node": c["node"], "device_uuid": c["id"], "device_index": str(c["index"])}
        values = {
            "gpu_memory_limit_bytes": c["registered_mib"] * MIB,
            "gpu_memory_allocated_bytes": c["allocated_mib"] * MIB,
            "gpu_core_limit_ratio": c["registered_cores"],
            "gpu_core_allocated_ratio": c["allocated_cores"],
            "gpu_shared_count": c["shared_count"],
            "node_gpu_overview": c["allocated_mib"] * MIB,
            "node_gpu_memory_allocated_ratio": c["allocated_mib"] / c["registered_mib"],
        }
        assert {n: series.value(n, **own, device_type=c["type"]) for n in values} == values
    assert len(series.find("gpu_shared_count")) == len(expected["cards"])
    for name, key, unit in (
        ("memory_allocated_bytes", "mib", MIB),
        ("core_allocated_ratio", "cores", 1),
    ):
        assert {
            (s.labels["namespace"], s.labels["pod"], s.labels["device_uuid"]): s.value
            for s in series.find(f"vgpu_{name}")
        } == {
            (pod["namespace"], pod["name"], card_id): share[key] * unit
            for pod in expected["pods"]
            for card_id, share in pod["counted_per_card"].items()
        }


PLUGIN = """
import gpucollect

@gpucollect.hookimpl
def gpucollect_schemas():
    metric = gpucollect.Metric(name="hami_gpu_shared_count", help="Theirs.")
    sample = gpucollect.Sample(name=metric.name, value=7)
    return [gpucollect.Schema(name="NAME", metrics=[metric], samples=lambda snapshot: [sample])]
"""


def test_two_schemas_that_define_one_name_are_refused_at_start(install):
    install("site", PLUGIN.replace("NAME", "site"))
    (line,) = run("serve", "--schema=hami", "--schema=site", status=2).stderr.splitlines()
    assert "'hami_gpu_shared_count'" in line
    assert "'hami' and 'site'" in line


def test_an_installed_plugins_schema_keeps_its_name(install):
    install("site", PLUGIN.replace("NAME", "hami"))
    assert scrape("hami", "--demo").value("gpu_shared_count") == 7


@pytest.mark.parametrize(
    ("memory", "registered", "expected"),
    [
        (f"{40 * GIB} 0 {20 * GIB}", 81920, {"size": 40960, "util": 50, "scaling": 2}),
        (f"{40 * GIB} 0 {30 * GIB}", 20480, {"size": 40960, "util": 75, "scaling": 0.5}),
        (None, 81920, {}),
    ],
)
def test_webuis_memory_is_physical_and_its_vmemory_schedulable(
    driver, tmp_path, memory, registered, expected
):
    driver.set(card(0, memory=memory))
    cluster = save(tmp_path, gpu_node(uuid(0), devmem=registered))
    series = scrape("webui", "--node-name=n1", "--source=nvidia", "-f", cluster)
    names = {"size": "memory_size", "util": "memory_util", "scaling": "vmemory_scaling"}
    assert {key: s.value for key, name in names.items() for s in series.find(name)} == expected
    assert series.value("vmemory_size") == registered
