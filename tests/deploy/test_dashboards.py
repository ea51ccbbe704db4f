"""Every panel's query, on a real Prometheus, against figures worked out by hand."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard
from msgspec.structs import replace

from gpucollect import Allocation, Device, Partition, Reading, Tenant, Usage, build_snapshot
from gpucollect._outputs.exposition import Exposition
from gpucollect._outputs.native import NATIVE
from support.npu import NpuExporter
from support.programs import ROOT, check, require
from support.prometheus import EXPORTERS_POD, job, prometheus, query

PAGES = {
    path.stem.removeprefix("gpucollect-"): json.loads(path.read_text())
    for path in sorted((ROOT / "deploy/grafana").glob("*.json"))
}


def gpu(name, used=0, busy=0.0, **more):
    """100 bytes, of which the scheduler hands out 150."""
    figures = {"memory_total_bytes": 100, "memory_used_bytes": used, "utilization_ratio": busy}
    figures |= {"temperature_celsius": 50, "power_watts": 200}
    return Device(id=name, vendor="nvidia", memory_allocatable_bytes=150, **figures | more)


def node(cards, *tenants, error=None):
    """Each tenant is (card, namespace/pod, bytes held, share, bytes used, utilization, extras)."""
    held, used = [], []
    for card, name, size, share, memory, busy, *extra in tenants:
        namespace, pod = name.split("/")
        own = {"device_id": card, "tenant": Tenant(namespace=namespace, pod=pod, container="c")}
        method = "fallback" if "fallback" in extra else "measured"
        own["partition"] = next((word for word in extra if word != "fallback"), None)
        held.append(Allocation(**own, memory_bytes=size, compute_ratio=share))
        methods = {"memory_method": method, "utilization_method": method}
        used.append(Usage(**own, memory_bytes=memory, utilization_ratio=busy, **methods))
    return Reading(devices=cards, allocations=tuple(held), usage=tuple(used), error=error)


def slice_of(name, used, busy):
    return Partition(
        id=name,
        compute_ratio=0.25,
        memory_total_bytes=25,
        memory_used_bytes=used,
        utilization_ratio=busy,
    )


UNREAD = {"up": False, "memory_total_bytes": None}
CLUSTERS = {
    "idle": {"n1": node([gpu("a"), gpu("b")]), "n2": node([gpu("a")])},
    "busy": {
        "n1": node(
            [gpu("a", 70, 0.75), gpu("b", 10)],
            ("a", "x/one", 80, 0.5, 40, 0.5),
            ("a", "y/two", 60, 0.25, 30, 0.25),
            ("b", "x/lazy", 150, None, 10, 0),
        ),
        "n2": node([gpu("a", 20, 0.75)], ("a", "x/far", 150, 1, 20, 0.75)),
    },
    "mig": {
        "n1": node(
            [gpu("a", None, None, partitions=(slice_of("1", 20, 1), slice_of("2", 10, 0.5)))],
            ("a", "x/one", 25, 0.25, 20, 0.25, "1"),
            ("a", "x/two", 25, 0.25, 10, 0.125, "2"),
        )
    },
    "failed": {
        "n1": node([gpu("a", 40, 0.5, healthy=False)], ("a", "x/one", 150, 1, 40, 0.5)),
        "n2": node(
            [gpu("b", None, None, **UNREAD)],
            ("b", "y/blind", 50, 0.5, 0, 0, "fallback"),
            error="no",
        ),
    },
    "empty": {"n1": node([])},
}


def pages_of(nodes):
    """Each agent's, and a cluster exporter's that lags, and has other names for what they see."""
    snapshots = [build_snapshot({"vendor": reading}, node=name) for name, reading in nodes.items()]
    lists = {
        field: tuple(item for snapshot in snapshots for item in getattr(snapshot, field))
        for field in ("devices", "allocations", "usage")
    }
    lists["devices"] = [
        replace(d, id=d.id.upper(), memory_used_bytes=d.memory_used_bytes and 99)
        for d in lists["devices"]
    ]
    for field in ("allocations", "usage"):
        lists[field] = [replace(row, partition=None, device_id="A") for row in lists[field][:1]]
    whole = replace(snapshots[0], node="unknown", mode="cluster", sources=(), **lists)
    return [Exposition([NATIVE]).text(snapshot).decode() for snapshot in (*snapshots, whole)]


class Grafana:
    def __init__(self, url):
        self.url = url

    def run(self, expression, **variables):
        filled = re.sub(
            r"\$(node|namespace|pod)\b", lambda m: variables.get(m[1], ".*"), expression
        )
        return query(self.url, filled)

    def panel(self, page, title, *keys, **variables):
        """For each value of the labels `keys`, a figure from each query."""
        (panel,) = (panel for panel in PAGES[page]["panels"] if panel["title"] == title)
        columns = []
        for target in panel["targets"]:
            found = self.run(target["expr"], **variables)
            columns.append(
                {" ".join(labels[key] for key in keys): value for labels, value in found}
            )
            assert len(columns[-1]) == len(found)
        rows = {name: [column.get(name) for column in columns] for c in columns for name in c}
        return rows if keys else rows.get("")


@pytest.fixture(scope="module", params=["kept", "renamed"])
def grafanas(request, tmp_path_factory):
    with ExitStack() as stack:
        servers = {}
        for name, nodes in CLUSTERS.items():
            exporters = [stack.enter_context(NpuExporter(page)) for page in pages_of(nodes)]
            targets = [(one, EXPORTERS_POD | {"node": "discovered"}) for one in exporters]
            config = job("ours", *targets, honor_labels=request.param == "kept")
            servers[name] = prometheus(tmp_path_factory.mktemp(name), config)
        with ThreadPoolExecutor(len(servers)) as pool:  # Each waits seconds for its targets.
            urls = list(pool.map(stack.enter_context, servers.values()))
        yield dict(zip(servers, map(Grafana, urls), strict=True))


@pytest.mark.parametrize("page", ["cluster", "node"])
def test_the_summary(grafanas, page):
    memory = {
        "idle": [300, 0, 0],
        "busy": [300, 440, 100],
        "mig": [100, 50, 30],
        "failed": [250, 200, 40],
    }
    cards = {
        "idle": [3, 0, 0, 0],
        "busy": [3, 3, 0.5, 0],
        "mig": [1, 1, 0.375, 0],
        "failed": [2, 2, 0.5, 1],
    }
    for name, grafana in grafanas.items():
        assert grafana.panel(page, "GPU memory") == memory.get(name)
        assert grafana.panel("cluster", "GPU memory over time") == memory.get(name)
        assert grafana.panel(page, "Cards") == cards.get(name)


def test_the_nodes(grafanas):
    assert {name: g.panel("cluster", "Nodes", "node") for name, g in grafanas.items()} == {
        "idle": {"n1": [200, 0, 0, 0, 2], "n2": [100, 0, 0, 0, 1]},
        "busy": {"n1": [200, 290, 80, 0.375, 2], "n2": [100, 150, 20, 0.75, 1]},
        "mig": {"n1": [100, 50, 30, 0.375, 1]},
        "failed": {"n1": [100, 150, 40, 0.5, 1], "n2": [150, 50, None, None, 1]},
        "empty": {},
    }


def test_cards_name_their_consumers(grafanas):
    def rows(name, page="cluster", **variables):
        keys = ("node", "device_uuid", "consumer")
        found = grafanas[name].panel(page, "Cards and their consumers", *keys, **variables)
        return {key: figures[:4] for key, figures in found.items()}

    assert rows("busy", "node", node="n1") == {
        "n1 a (the card)": [100, 140, 70, 0.75],
        "n1 a x/one/c": [None, 80, 40, 0.5],
        "n1 a y/two/c": [None, 60, 30, 0.25],
        "n1 b (the card)": [100, 150, 10, 0],
        "n1 b x/lazy/c": [None, 150, 10, 0],
    }
    assert rows("failed")["n2 b y/blind/c"] == [None, 50, None, None]
    assert [*rows("idle").values()] == [[100, 0, 0, 0]] * 3
    assert len(rows("mig")) == 3


def test_use_by_namespace_and_idle_holders(grafanas):
    expected = {
        "busy": {"x": [380, 70, 2.5, 1.25], "y": [60, 30, 0.25, 0.25]},
        "mig": {"x": [50, 30, 0.5, 0.375]},
        "failed": {"x": [150, 40, 1, 0.5], "y": [50, None, 0.5, None]},
    }
    for name, grafana in grafanas.items():
        rows = expected.get(name, {})
        assert grafana.panel("cluster", "Use by namespace", "namespace") == rows
        in_use = {key: row[3:] for key, row in rows.items() if row[3] is not None}
        assert grafana.panel("cluster", "Cards in use by namespace", "namespace") == in_use
        for page in ("cluster", "workload"):
            idle = grafana.panel(page, "Idle holders", "namespace", "pod", "node")
            if name == "busy":
                assert 0 <= idle["x lazy n1"].pop() < 30  # This Prometheus has just started.
            assert idle == ({"x lazy n1": [1, 150]} if name == "busy" else {})


@pytest.mark.parametrize("page", ["cluster", "node"])
def test_problems(grafanas, page):
    for name, grafana in grafanas.items():
        cards = grafana.panel(page, "Unhealthy cards", "node", "device_uuid", "problem")
        sources = grafana.panel(page, "Failing sources", "node", "source")
        expected = {"n1 a unhealthy", "n2 b unreadable", "n2 vendor"} if name == "failed" else set()
        assert {*cards, *sources} == expected


def test_the_node_page(grafanas):
    expected = {"Utilization": 0.75, "Memory used": 20, "Temperature": 50, "Power": 200}
    for title, value in expected.items():
        assert grafanas["busy"].panel("node", title, "device_uuid", node="n2") == {"a": [value]}
    assert grafanas["mig"].panel("node", "Partitions", "partition") == {
        "1": [25, 20, 1],
        "2": [25, 10, 0.5],
    }


def test_the_workload_page(grafanas):
    def panel(title, *keys):
        return grafanas["busy"].panel("workload", title, *keys, namespace="x", pod="one|far")

    assert panel("Held and used") == [230, 60, 1.5, 1.25]
    assert panel("Containers", "pod", "container", "node") == {
        "one c n1": [80, 40, 0.5, 0.5],
        "far c n2": [150, 20, 1, 0.75],
    }
    assert panel("Cards in use", "pod") == {"one": [0.5], "far": [0.75]}
    assert panel("Memory used", "pod") == {"one": [40], "far": [20]}
    assert {*panel("How we know", "pod", "memory_method")} == {"one measured", "far measured"}


def test_the_variables_offer_our_names_and_not_the_exporters(grafanas):
    offered = {}
    for variable in (v for page in PAGES.values() for v in page["templating"]["list"][1:]):
        found = grafanas["busy"].run(variable["query"].removeprefix("query_result"), namespace="x")
        offered[variable["name"]] = {labels[variable["name"]] for labels, _ in found}
    assert offered == {"node": {"n1", "n2"}, "namespace": {"x", "y"}, "pod": {"one", "lazy", "far"}}


def evaluates(folder, title, column, series, expected):
    """For what needs a history: the cluster page's query after 40 minutes, by promtool."""
    (panel,) = (panel for panel in PAGES["cluster"]["panels"] if panel["title"] == title)
    case = {
        "expr": panel["targets"][column]["expr"],
        "eval_time": "40m",
        "exp_samples": [{"labels": labels, "value": value} for labels, value in expected.items()],
    }
    given = [
        {"series": name if name.startswith("up{") else f"gpucollect_{name}", "values": values}
        for name, values in series.items()
    ]
    tests = [{"interval": "1m", "input_series": given, "promql_expr_test": [case]}]
    (folder / "test.yaml").write_text(json.dumps({"tests": tests}))
    return "SUCCESS" in check(require("promtool"), "test", "rules", folder / "test.yaml")


def test_a_restarted_agent_does_not_forget_that_a_holder_was_busy(tmp_path):
    series = {}
    for pod, before in (("paused", 0.9), ("lazy", 0)):
        own = f'node="n1",device_uuid="a",namespace="x",pod="{pod}"'
        series[f'container_utilization_ratio{{{own},instance="old"}}'] = f"{before}x35 stale"
        series[f'container_utilization_ratio{{{own},instance="new"}}'] = "_x37 0x5"
        series[f'container_shares{{{own},instance="new"}}'] = "_x37 1x5"
    assert evaluates(
        tmp_path, "Idle holders", 0, series, {'{node="n1",namespace="x",pod="lazy"}': 1}
    )


def test_idle_minutes_count_only_those_with_a_reading(tmp_path):
    readings = {
        "old": {"a": "0x50"},
        "starting": {"a": "_x38 0x9"},
        "unwatched": {"a": "_x11 0x5 stale _x18 0x9"},  # Minutes 11 to 16, and 36 to 40.
        "moved": {"a": "0x35 stale", "b": "_x36 0x9"},
    }
    series = {}
    for pod, agents in readings.items():
        for agent, values in agents.items():
            own = f'node="n1",device_uuid="a",namespace="x",pod="{pod}",instance="{agent}"'
            series[f"container_utilization_ratio{{{own}}}"] = values
            series[f"container_shares{{{own}}}"] = values.replace("0x", "1x")
    minutes = {"old": 30, "starting": 3, "unwatched": 11, "moved": 30}
    expected = {f'{{node="n1",namespace="x",pod="{pod}"}}': n for pod, n in minutes.items()}
    assert evaluates(tmp_path, "Idle holders", 2, series, expected)


def test_an_agent_that_cannot_be_scraped_is_a_failing_source(tmp_path):
    series = {
        'exporter_info{instance="a",node="n1"}': "1x9 stale",
        'up{instance="a"}': "1x9 0x40",
        'exporter_info{instance="b",node="n2"}': "1x50",
        'up{instance="b"}': "1x50",
    }
    silent = {'{node="n1",source="(cannot be scraped)"}': 1}
    assert evaluates(tmp_path, "Failing sources", 0, series, silent)


def test_time_sliced_cards_are_held_and_do_not_read_as_nothing_requested(tmp_path):
    series = {
        'device_tenants{node="n1",device_uuid="sliced"}': "2x50",
        'device_tenants{node="n1",device_uuid="free"}': "0x50",
        'device_memory_allocated_bytes{node="n1",device_uuid="free"}': "0x50",
        'device_memory_allocated_bytes{node="n2",device_uuid="free"}': "0x50",
    }
    assert evaluates(tmp_path, "GPU memory", 1, series, {})
    assert evaluates(tmp_path, "Nodes", 1, series, {'{node="n2"}': 0})
    assert evaluates(tmp_path, "Cards", 1, series, {"{}": 1})


def test_a_made_up_id_counts_only_where_no_real_card_is_read(tmp_path):
    series = {}
    for home in ("n1", "n2"):
        own = f'node="{home}",vendor="metax",device_uuid="{home}-metax-0"'
        series[f"device_info{{{own}}}"] = "1x50"
        series[f"device_memory_allocatable_bytes{{{own}}}"] = "60x50"
    for name, value in (("info", 1), ("up", 1), ("memory_total_bytes", 64)):
        series[f'device_{name}{{node="n1",vendor="metax",device_uuid="u"}}'] = f"{value}x50"
    assert evaluates(tmp_path, "Nodes", 0, series, {'{node="n1"}': 64, '{node="n2"}': 60})
    assert evaluates(tmp_path, "Cards", 0, series, {"{}": 2})


def test_a_cluster_exporter_speaks_for_a_node_without_an_agent(tmp_path):
    series = {
        'exporter_info{instance="c",mode="cluster"}': "1x50",
        'device_memory_used_bytes{instance="c",node="n1",device_uuid="a"}': "9x50",
        'device_memory_used_bytes{instance="c",node="n2",device_uuid="a"}': "7x50",
        'device_memory_used_bytes{instance="a",node="n1",device_uuid="a"}': "1x50",
    }
    assert evaluates(tmp_path, "Nodes", 2, series, {'{node="n1"}': 1, '{node="n2"}': 7})


def test_every_query_runs_everywhere_and_invents_nothing_on_an_empty_cluster(grafanas):
    for target in (t for page in PAGES.values() for p in page["panels"] for t in p["targets"]):
        answers = {name: grafana.run(target["expr"]) for name, grafana in grafanas.items()}
        assert answers["empty"] == []
        assert any(answers.values())
        assert target["datasource"]["uid"] == "${datasource}"


def lost(ours, theirs, path=""):
    if isinstance(ours, dict):
        return [
            p for key in ours for p in lost(ours[key], (theirs or {}).get(key), f"{path}.{key}")
        ]
    if isinstance(ours, list):
        return [p for pair in zip(ours, theirs, strict=True) for p in lost(*pair, path)]
    return [] if ours == theirs else [path]


@pytest.mark.parametrize("page", PAGES)
def test_grafanas_own_model_knows_every_field(page):
    register_default_plugins()

    def through_model(document):
        return json.loads(JSONEncoder().encode(Dashboard.from_json(document)))

    assert lost(PAGES[page], through_model(PAGES[page])) == []
    misspelt = PAGES[page] | {"refersh": "1m"}
    assert lost(misspelt, through_model(misspelt)) == [".refersh"]
