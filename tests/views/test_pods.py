import json
from functools import partial

import pytest

from gpucollect._views.pods import FIGURES
from support import GIB, MIB
from support.cli import rows, run
from support.cluster import (
    DONE,
    GPU,
    RUNNING,
    container,
    gpu_node,
    gpu_pod,
    npu_node,
    npu_pod,
    offering,
    plain_pod,
    pod,
    save,
)
from support.npu import chip, vdie
from support.pages import Agent
from support.programs import soon
from support.prometheus import EXPORTERS_POD, job, prometheus

USE = ("gpu_used", "gpu_request_percent", "gpu_limit_percent")
MEMORY = ("memory_used_bytes", "memory_allocated_bytes")


@pytest.fixture
def agent():
    with Agent() as server:
        for name in ("GPU-a", "GPU-b"):
            server.card(name, memory_total_bytes=80 * GIB)
        yield server


@pytest.fixture
def table(agent, tmp_path):
    def by_name(*objects, flags=()):
        found = rows("pods", "-f", save(tmp_path, *objects), "--exporter", agent.url, *flags)
        return {row["container"] or row["pod"]: row for row in found}

    return by_name


def pick(row, keys):
    return tuple(row[key] for key in keys)


def test_two_cards_at_half_are_one(agent, table):
    for card in ("GPU-a", "GPU-b"):
        agent.tenant(card, "train", utilization_ratio=0.5, memory_used_bytes=20 * GIB)
    row = table(plain_pod("train", {"nvidia.com/gpu": "2"}), plain_pod("web", {}))
    assert [*row] == ["train"]
    assert pick(row["train"], (*USE, "gpu_request", "gpu_limit")) == (1.0, 50, 50, 2, 2)
    assert pick(row["train"], MEMORY) == (40 * GIB, 160 * GIB)


def test_a_share_is_judged_by_its_cores_and_without_any_has_no_percentage(agent, table):
    agent.tenant("GPU-a", "capped", utilization_ratio=0.15, memory_used_bytes=GIB)
    agent.tenant("GPU-b", "free", utilization_ratio=0.4)
    found = table(
        gpu_node("GPU-a", "GPU-b"),
        gpu_pod("capped", "GPU-a", 4096, 30),
        gpu_pod("free", "GPU-b", 4096),
    )
    assert pick(found["capped"], (*USE, "memory_allocated_percent")) == (0.15, 50, 50, 25)
    assert pick(found["free"], USE) == (0.4, None, None)


def test_a_mig_slice_is_its_fraction_of_the_card(agent, table):
    agent.tenant("GPU-a", "slice", labels={"partition": "1"}, utilization_ratio=1.5 / 7)
    row = table(plain_pod("slice", {"nvidia.com/mig-3g.40gb": "1"}))["slice"]
    assert row["gpu_request_percent"] == pytest.approx(50)


@pytest.mark.parametrize("sign", ["neighbour", "label", "name"])
def test_a_time_slice_is_entitled_to_nothing_unless_its_replicas_are_counted(agent, table, sign):
    agent.tenant("GPU-a", "a", utilization_ratio=0.2)
    if sign == "neighbour":
        agent.tenant("GPU-a", "b", utilization_ratio=0.2)
    node = offering("n1", GPU, {"nvidia.com/gpu.replicas": "4"} if sign == "label" else {})
    row = table(node, plain_pod("a", {"nvidia.com/gpu.shared": "1"} if sign == "name" else GPU))[
        "a"
    ]
    percent = 80 if sign == "label" else None
    assert pick(row, (*USE, "memory_allocated_bytes")) == (0.2, percent, percent, None)


def test_a_sidecar_has_a_row_and_counts_in_its_pod(agent, table):
    agent.tenant("GPU-a", "a", utilization_ratio=0.8)
    agent.tenant("GPU-b", "a", container="side", utilization_ratio=0.2)
    init = container("warm", GPU), container("side", GPU, restartPolicy="Always")
    states = {"warm": DONE, "side": RUNNING, "main": RUNNING}
    item = pod("a", {}, [container("main", GPU)], init=init, states=states)
    assert pick(table(item)["a"], (*USE, "gpu_request")) == (1.0, 50, 50, 2)
    each = table(item, flags=["--containers"])
    assert {name: row["gpu_request_percent"] for name, row in each.items()} == {
        "side": 20,
        "main": 80,
    }


def test_a_pod_keeps_what_only_its_finished_init_container_asked_for(table):
    init = [container("warm", {"nvidia.com/gpu": "2"})]
    row = table(pod("a", {}, [container()], init=init, states={"warm": DONE, "main": RUNNING}))["a"]
    assert pick(row, ("gpu_request", "gpu_limit", "gpu_used")) == (2, 2, None)


def test_a_pod_with_one_unread_container_has_no_total(agent, table):
    agent.tenant("GPU-a", "a", utilization_ratio=0.8)
    item = pod("a", {}, [container("main", GPU), container("other", GPU)])
    assert table(item)["a"]["gpu_used"] is None


def test_a_pod_with_one_of_its_cards_unread_has_no_total(agent, table):
    agent.tenant("GPU-a", "a", utilization_ratio=0)
    assert pick(table(plain_pod("a", {"nvidia.com/gpu": "2"}))["a"], ("gpu_used", "idle")) == (
        None,
        False,
    )


def test_a_namesake_on_a_node_that_has_gone_is_not_added(agent, table):
    agent.tenant("GPU-a", "a", utilization_ratio=0.5)
    agent.node = "gone"
    agent.tenant("GPU-z", "a", utilization_ratio=0.9)
    assert table(plain_pod("a"))["a"]["gpu_used"] == 0.5


@pytest.mark.parametrize(
    ("labels", "resource", "cards"),
    [
        ({"cloud.google.com/gke-gpu-sharing-strategy": "time-sharing"}, "gpu", None),
        (
            {"nvidia.com/mig.strategy": "single", "nvidia.com/gpu.product": "A30-MIG-2g.12gb"},
            "gpu",
            0.5,
        ),
        ({"nvidia.com/gpu.product": "NVIDIA-A30"}, "mig-1g.6gb", 0.25),
        ({"cloud.google.com/gke-gpu-partition-size": "1g.6gb"}, "renamed", None),
        ({}, "mig-1g.6gb", 0.25),
        ({}, "mig-1g.24gb", None),
        ({"cloud.google.com/gke-gpu-partition-size": "1g.5gb"}, "gpu", pytest.approx(1 / 7)),
    ],
)
def test_a_nodes_labels_say_what_its_resources_stand_for(table, labels, resource, cards):
    found = table(offering("n1", GPU, labels), plain_pod("a", {f"nvidia.com/{resource}": "1"}))
    assert found["a"]["gpu_entitled"] == cards


def test_a_pod_that_uses_without_asking_is_shown_and_a_namesake_is_not(agent, table):
    for name in ("intruder", "moved"):
        agent.tenant("GPU-a", name, utilization_ratio=0.3)
    found = table(offering("n1", GPU), plain_pod("intruder", {}), plain_pod("moved", on="n2"))
    assert pick(found["intruder"], (*USE, "gpu_request")) == (0.3, None, None, 0)
    assert found["moved"]["gpu_used"] is None


def test_idle_lists_known_zeros_largest_first(agent, table, tmp_path):
    uses = {"small": ("a",), "large": ("b", "c"), "busy": ("d",), "blind": ("e",)}
    for name, cards in uses.items():
        for card in cards:
            method = "fallback" if name == "blind" else "measured"
            agent.tenant(card, name, method, utilization_ratio=0.5 * (name == "busy"))
    pods = [plain_pod(name, {"nvidia.com/gpu": str(len(cards))}) for name, cards in uses.items()]
    assert [*table(*pods, plain_pod("unread"), flags=["--idle"])] == ["large", "small"]
    text = run("pods", "-f", save(tmp_path, *pods), "--exporter", agent.url).stdout
    assert "0.00*" in next(line for line in text.splitlines() if "blind" in line)


@pytest.mark.parametrize(
    "column", [column for column in FIGURES if column.show], ids=lambda c: c[0]
)
def test_every_figure_sorts_as_a_number_with_unknowns_last(column):
    for suffix in ("", ":asc"):
        values = [
            row[column.key] for row in rows("pods", "--demo", "--sort", column.heading + suffix)
        ]
        known = sorted((value for value in values if value is not None), reverse=not suffix)
        assert values == known + [None] * values.count(None)
        assert len(set(known)) > 1


def test_with_no_exporter_or_a_dead_one_use_is_unknown_and_allocations_show(agent, tmp_path):
    cluster = save(tmp_path, gpu_node("GPU-a"), gpu_pod("a", "GPU-a", 4096, 30))
    agent.status = 500
    for flags, cause in (([], "give --prometheus"), (["--exporter", agent.url], "HTTP 500")):
        result = run("pods", "-f", cluster, "-o", "json", *flags)
        (row,) = json.loads(result.stdout)["rows"]
        assert pick(row, (*USE, *MEMORY)) == (None, None, None, None, 4096 * MIB)
        assert cause in result.stderr


def test_an_ascend_template_through_a_real_agent_and_prometheus(serve, npu, tmp_path):
    npu.page = chip(0)
    small, large = npu_pod("small", 0, 16384), npu_pod("large", 0, 32768)
    for item, template in ((small, "vir05_1c_16g"), (large, "vir10_3c_32g")):
        runtime = json.dumps([{"UUID": vdie(0), "temp": template}])
        item["metadata"]["annotations"]["huawei.com/Ascend910B3"] = runtime
    cluster = save(tmp_path, npu_node(0), small, large)
    without_nodes = save(tmp_path, small, large, name="pods.json")
    exporter = serve("--node-name=n1", "--ascend.url", npu.url, "-f", cluster)
    jobs = (
        job(str(honor), (exporter, EXPORTERS_POD), honor_labels=honor) for honor in (True, False)
    )
    with prometheus(tmp_path, *jobs) as url:
        ways = [["--prometheus", url, f'--agents.selector=job="{j}"'] for j in (True, False)]

        def check(*flags):
            found = rows("pods", *flags)
            assert [pick(row, ("pod", *USE, "memory_used_bytes", "method")) for row in found] == [
                ("large", 0.4, 80, 80, 20000 * MIB, "proportional"),
                ("small", 0.2, 80, 80, 10000 * MIB, "proportional"),
            ]

        for flags in (*ways, ["--prometheus", url], ["--exporter", exporter.url]):
            for objects in (cluster, without_nodes):
                soon(partial(check, "-f", objects, *flags))


def test_a_nodes_config_file_does_not_stop_the_tables(agent, table, tmp_path):
    config = tmp_path / "agent.toml"
    config.write_text('source = ["acme"]\n[path]\nprocfs = "/no/such"\n[acme]\nport = 1\n')
    agent.tenant("GPU-a", "a", utilization_ratio=0.5)
    assert table(plain_pod("a"), flags=["--config", config])["a"]["gpu_used"] == 0.5
    assert len(rows("top", "--exporter", agent.url, "--config", config)) == 2


def test_a_pod_that_is_not_bound_has_a_row_for_each_container_and_no_other(table):
    asking = [container(name, {"huawei.com/Ascend910": "1"}) for name in "ab"]
    item = pod("p", {"huawei.com/AscendReal": "Ascend910-0"}, asking, phase="Pending")
    del item["spec"]["nodeName"]
    assert [*table(item, flags=["--containers"])] == ["a", "b"]


def test_each_sort_flag_counts():
    found = rows("pods", "--demo", "--sort=namespace", "--sort=pod:desc", "-n", "chat,nlp")
    assert [row["pod"][0] for row in found] == ["a", "t", "f", "c"]


def test_a_label_column_may_be_spelt_as_a_level_and_its_heading_stays_text():
    assert rows("pods", "--demo", "-n", "chat", "-L", "label:team")[0]["label:team"] == "product"
    for output in "table", "csv":
        assert "\x1b" not in run("pods", "--demo", "-L", "\x1b[31m", "-o", output).stdout


def test_an_empty_table_names_its_filters():
    said = run("pods", "--demo", "-n", "nope", "-l", "team=x").stderr
    assert said.endswith("an accelerator in namespace nope with the labels team=x\n")
