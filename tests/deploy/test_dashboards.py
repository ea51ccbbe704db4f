"""Every panel's query, on a real Prometheus, against figures worked out by hand."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard
from msgspec.structs import replace

from gpucollect import Condition, Device, Partition, Reading
from gpucollect._model.snapshot import OutputStatus
from gpucollect._outputs.exposition import Exposition
from gpucollect._outputs.native import NATIVE
from support.docs import blocks
from support.fleet import evaluates, gpu, history, node, series_of
from support.grafana import PAGES, ask, filled, options, variables
from support.npu import NpuExporter
from support.programs import ROOT, eventually
from support.prometheus import EXPORTERS_POD, job, prometheus

TARGETS = [t for page in PAGES.values() for panel in page["panels"] for t in panel["targets"]]
PLAIN = {f"{name}_label": name for name in ("node", "namespace", "pod", "container")}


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
HOT, LOST = Condition(code="hot"), Condition(code="lost", severity="critical")
METAX = Device(
    id="n-metax-0", vendor="metax", up=None, placeholder=True, memory_allocatable_bytes=60
)
SPECIAL = {
    "sliced": {
        "n1": node([gpu("sliced"), gpu("free")], ("sliced", "x/one", None, None, 0, 0)),
        "n2": node([gpu("free")]),
    },
    "made-up": {
        "n1": node([METAX, Device(id="u", vendor="metax", memory_total_bytes=64)]),
        "n2": node([METAX]),
    },
    "ailing": {
        "n1": node([gpu("a", conditions=(HOT, LOST)), gpu("b")], ("a", "x/one", 75, 0.5, 0, 0))
    },
}


def text_of(snapshot):
    return Exposition([NATIVE]).text(snapshot).decode()


def pages_of(nodes):
    """Each agent's, and a cluster exporter's that lags, and has other names for what they see.

    The agents have run for ten minutes, and any condition came in the last of them.
    """
    snapshots = []
    for name, now in nodes.items():
        well = replace(now, devices=[replace(card, conditions=()) for card in now.devices])
        failing = [OutputStatus(name="otlp", error="no")] if now.error else []
        snapshots.append(replace(history(name, [well] * 10 + [now])[-1], outputs=failing))
    lists = {
        field: tuple(item for snapshot in snapshots for item in getattr(snapshot, field))
        for field in ("devices", "allocations", "usage")
    }
    lists["devices"] = [
        replace(d, id=d.id.upper(), memory_used_bytes=d.memory_used_bytes and 99, conditions=())
        for d in lists["devices"]
    ]
    for field in ("allocations", "usage"):
        lists[field] = [replace(row, partition=None, device_id="A") for row in lists[field][:1]]
    whole = replace(snapshots[0], node="unknown", mode="cluster", sources=(), **lists)
    return [*map(text_of, (*snapshots, whole))]


def pages_of_a_mixed_fleet():
    """n1's agent knows no holders, n2 has no agent, and the cluster exporter knows both nodes."""
    (agent,) = history("n1", [Reading(devices=[gpu("a", 1)])])
    parts = [
        history(name, [node([gpu("a", used)], ("a", f"x/{name}", 75, 0.5, used, 0.25))])[0]
        for name, used in (("n1", 9), ("n2", 7))
    ]
    lists = {
        field: tuple(item for part in parts for item in getattr(part, field))
        for field in ("devices", "allocations", "usage")
    }
    return [text_of(agent), text_of(replace(parts[0], node="unknown", mode="cluster", **lists))]


class Grafana:
    """One cluster, which two jobs scrape. The second stands for a pair of replicas."""

    def __init__(self, server, name):
        self.url, self.time = server
        chosen = {"job": f"{name}|{name}-again"}
        self.values = variables(self.url, PAGES["workload"], chosen, time=self.time)
        self.values["node"] = ".*"

    def run(self, expression, **chosen):
        found = ask(
            self.url, "query", query=filled(expression, self.values | chosen), time=self.time
        )
        return [
            (
                {k.removeprefix("exported_"): v for k, v in row["metric"].items()},
                float(row["value"][1]),
            )
            for row in found["result"]
        ]

    def panel(self, page, title, *keys, **chosen):
        """For each value of the labels `keys`, a figure from each query."""
        columns = []
        for expression in queries(page, title):
            found = self.run(expression, **chosen)
            columns.append({" ".join(of[key] for key in keys if key in of): n for of, n in found})
            assert len(columns[-1]) == len(found)
        rows = {name: [column.get(name) for column in columns] for c in columns for name in c}
        return rows if keys else rows.get("")


def queries(page, title):
    (panel,) = (panel for panel in PAGES[page]["panels"] if panel["title"] == title)
    return [target["expr"] for target in panel["targets"]]


def all_scraped(url):
    """A moment at which no scrape had failed, so that a busy machine cannot change the answers."""
    moment = time.time() - 3
    then, now = ask(url, "query", query="up == 1", time=moment), ask(url, "query", query="up")
    return moment if len(then["result"]) == len(now["result"]) else None


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """A Prometheus for each way of scraping all the clusters, and a moment to ask about."""
    pages = {name: pages_of(nodes) for name, nodes in (CLUSTERS | SPECIAL).items()}
    pages["mixed"] = pages_of_a_mixed_fleet()
    hosts = (node([gpu(name, 10)], (name, "x/one", 75, 0.5, 10, 0)) for name in "ab")
    pages["nameless"] = [text_of(*history("unknown", [host])) for host in hosts]
    with ExitStack() as stack, ExitStack() as serving:
        exporters = {n: [serving.enter_context(NpuExporter(p)) for p in pages[n]] for n in pages}

        def jobs(name, labels, honor, suffix=""):
            once = [(one, labels) for one in exporters[name]]
            twice = [(one, labels | {"replica": r}) for one in exporters[name] for r in "ab"]
            often = {"honor_labels": honor, "scrape_interval": "3s"}
            return job(name + suffix, *once, **often), job(f"{name}{suffix}-again", *twice, **often)

        every = EXPORTERS_POD | {"node": "discovered", "partition": "batch"}
        ways = {
            "kept": [j for name in pages for j in jobs(name, every, True)],
            "renamed": [j for name in pages for j in jobs(name, every, False)],
            "both": [*jobs("busy", EXPORTERS_POD, False), *jobs("busy", {}, True, "-kept")],
        }
        started = [prometheus(tmp_path_factory.mktemp(way), *ways[way]) for way in ways]
        with ThreadPoolExecutor(len(started)) as pool:  # Each waits seconds for its targets.
            urls = dict(zip(ways, pool.map(stack.enter_context, started), strict=True))
        moments = {way: (url, eventually(partial(all_scraped, url))) for way, url in urls.items()}
        serving.close()
        yield moments


@pytest.fixture(scope="module", params=["kept", "renamed"])
def server(request, servers):
    return servers[request.param]


@pytest.fixture(scope="module")
def grafanas(server):
    return {name: Grafana(server, name) for name in CLUSTERS}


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
        for one in (name, f"{name}-again"):
            assert grafana.panel(page, "GPU memory", job=one) == memory.get(name)
            assert grafana.panel(page, "Cards", job=one) == cards.get(name)


def test_the_nodes(grafanas):
    assert {name: g.panel("cluster", "Nodes", "node") for name, g in grafanas.items()} == {
        "idle": {"n1": [200, 0, 0, 0, 2], "n2": [100, 0, 0, 0, 1]},
        "busy": {"n1": [200, 290, 80, 0.375, 2], "n2": [100, 150, 20, 0.75, 1]},
        "mig": {"n1": [100, 50, 30, 0.375, 1]},
        "failed": {"n1": [100, 150, 40, 0.5, 1], "n2": [150, 50, None, None, 1]},
        "empty": {},
    }


def test_cards_name_their_consumers(grafanas):
    def rows(name, page="cluster", **chosen):
        keys = ("node", "device_uuid", "namespace", "pod")
        found = grafanas[name].panel(page, "Cards and their consumers", *keys, **chosen)
        return {key: figures[1:4] if figures[0] else figures[4:] for key, figures in found.items()}

    assert rows("busy", "node", node="n1") == {
        "n1 a": [100, 140, 70, 0.75],
        "n1 a x one": [80, 40, 0.5],
        "n1 a y two": [60, 30, 0.25],
        "n1 b": [100, 150, 10, 0],
        "n1 b x lazy": [150, 10, 0],
    }
    assert rows("failed")["n2 b y blind"] == [50, None, None]
    assert [*rows("idle").values()] == [[100, 0, 0, 0]] * 3
    assert rows("mig") == {
        "n1 a": [100, 50, 30, 0.375],
        "n1 a x one": [25, 20, 0.25],
        "n1 a x two": [25, 10, 0.125],
    }


def test_use_by_namespace_and_idle_holders(grafanas):
    expected = {
        # `one` and `two` hold more of their card's memory than of its compute.
        "busy": {"x": [380, 70, pytest.approx(80 / 150 + 2), 1.25], "y": [60, 30, 0.4, 0.25]},
        "mig": {"x": [50, 30, 0.5, 0.375]},
        "failed": {"x": [150, 40, 1, 0.5], "y": [50, None, 0.5, None]},
    }
    for name, grafana in grafanas.items():
        rows = expected.get(name, {})
        for one in (name, f"{name}-again", f"{name}.*"):
            assert grafana.panel("cluster", "Use by namespace", "namespace", job=one) == rows
        in_use = {key: row[3:] for key, row in rows.items() if row[3] is not None}
        assert grafana.panel("cluster", "Cards in use by namespace", "namespace") == in_use
        for page in ("cluster", "workload"):
            idle = grafana.panel(page, "Idle holders", "namespace", "pod", "node")
            assert idle == ({"x lazy n1": [600, 1, 150]} if name == "busy" else {})
    assert grafanas["busy"].panel("cluster", "Idle holders", "pod", idle_for="1800") == {}
    assert [*grafanas["busy"].panel("cluster", "Idle holders", "pod", idle_for="0")] == ["lazy"]


@pytest.mark.parametrize("page", ["cluster", "node"])
def test_problems(grafanas, page):
    for name, grafana in grafanas.items():
        cards = grafana.panel(page, "Unhealthy cards", "node", "device_uuid", "problem")
        sources = grafana.panel(page, "Failing sources", "node", "source")
        expected = {"n1 a unhealthy", "n2 b unreadable", "n2 vendor"} if name == "failed" else set()
        assert {*cards, *sources} == expected
        outputs = grafana.panel(page, "Failing outputs", "node", "output")
        assert [*outputs] == (["n2 otlp"] if name == "failed" else [])


@pytest.mark.parametrize("page", ["cluster", "node"])
def test_conditions_and_whom_they_hit(server, page):
    grafana = Grafana(server, "ailing")
    conditions = grafana.panel(page, "Conditions", "node", "device_uuid", "condition", "severity")
    assert {*conditions} == {"n1 a hot warning", "n1 a lost critical"}
    for shown_on in (page, "workload"):
        hit = grafana.panel(shown_on, "Tenants hit by faults", "node", "pod", "fault")
        assert hit == {"n1 one hot": [1], "n1 one lost": [1]}


def test_the_node_page(grafanas):
    expected = {"Utilization": 0.75, "Memory used": 20, "Temperature": 50, "Power": 200}
    for title, value in expected.items():
        assert grafanas["busy"].panel("node", title, "device_uuid", node="n2") == {"a": [value]}
    assert grafanas["mig"].panel("node", "Utilization", "device_uuid") == {"a": [0.375]}
    assert grafanas["mig"].panel("node", "Partitions", "partition") == {
        "1": [25, 20, 1],
        "2": [25, 10, 0.5],
    }


def test_the_workload_page(grafanas):
    def panel(title, *keys):
        return grafanas["busy"].panel("workload", title, *keys, namespace="x", pod="one|far")

    assert panel("Held and used") == pytest.approx([230, 60, 80 / 150 + 1, 1.25])
    assert panel("Containers", "pod", "container", "node") == {
        "one c n1": pytest.approx([80, 40, 80 / 150, 0.5]),
        "far c n2": [150, 20, 1, 0.75],
    }
    assert panel("Cards in use", "pod") == {"one": [0.5], "far": [0.75]}
    assert panel("Memory used", "pod") == {"one": [40], "far": [20]}
    assert {*panel("How we know", "pod", "memory_method")} == {"one measured", "far measured"}


def test_a_pods_account_after_ten_minutes(grafanas):
    # It has the whole of a 200 W card, and keeps it three quarters busy.
    far = grafanas["busy"].panel("workload", "Account so far", "pod")["far"]
    assert far == pytest.approx([1 / 6, 0.75 / 6, 0, 0, 0.2 / 6])
    blind = grafanas["failed"].panel("workload", "Account so far", "pod")["blind"]
    assert blind[:4] == pytest.approx([0.5 / 6, 0, 0, 0.5 / 6])


def test_the_variables_offer_our_names_and_not_the_exporters(grafanas):
    grafana = grafanas["busy"]
    values = grafana.values | {"namespace": "x"}
    offered = {
        one["name"]: {*options(grafana.url, one, values, time=grafana.time)}
        for page in PAGES.values()
        for one in page["templating"]["list"]
        if one["name"] in ("node", "namespace", "pod", "job")
    }
    assert offered.pop("job") >= {*CLUSTERS, "busy-again"}
    assert offered == {"node": {"n1", "n2"}, "namespace": {"x", "y"}, "pod": {"one", "lazy", "far"}}


def test_jobs_that_name_the_labels_differently_are_not_mixed(servers):
    grafana = Grafana(servers["both"], "busy")

    def opened(**chosen):
        return variables(grafana.url, PAGES["cluster"], chosen, time=grafana.time)

    renamed = {name: f"exported_{label}" for name, label in PLAIN.items()} | {"node_label": "node"}
    assert opened() == renamed | {"job": "busy|busy-again", "idle_for": "300"}
    assert opened(**PLAIN)["job"] == "busy-kept|busy-kept-again"
    for values in (opened(), opened(**PLAIN)):
        rows = grafana.panel("cluster", "Use by namespace", "namespace", **values)
        assert {name: row[0] for name, row in rows.items()} == {"x": 380, "y": 60}


def test_time_sliced_cards_are_held_and_do_not_read_as_nothing_requested(server):
    grafana = Grafana(server, "sliced")
    assert grafana.panel("cluster", "GPU memory") == [300, None, 0]
    assert grafana.panel("node", "GPU memory", node="n2") == [100, 0, 0]
    assert grafana.panel("cluster", "Cards")[:2] == [3, 1]
    nodes = grafana.panel("cluster", "Nodes", "node")
    assert {name: row[1] for name, row in nodes.items()} == {"n1": None, "n2": 0}


def test_a_made_up_id_counts_only_where_no_real_card_is_read(server):
    nodes = Grafana(server, "made-up").panel("cluster", "Nodes", "node")
    assert {name: (row[0], row[4]) for name, row in nodes.items()} == {"n1": (64, 1), "n2": (60, 1)}


def test_a_cluster_exporter_speaks_where_no_agent_does(server):
    grafana = Grafana(server, "mixed")
    nodes = grafana.panel("cluster", "Nodes", "node")
    assert nodes == {"n1": [100, 75, 1, 0, 1], "n2": [100, 75, 7, 0, 1]}
    assert grafana.panel("cluster", "Use by namespace", "namespace") == {"x": [150, 7, 1, 0.25]}


def test_hosts_without_a_name_are_not_taken_for_one(server):
    grafana = Grafana(server, "nameless")
    assert grafana.panel("cluster", "GPU memory") == [200, 150, 20]
    assert grafana.panel("cluster", "Use by namespace", "namespace") == {"x": [150, 20, 1, 0]}


def over_time(folder, page, title, series, *expected):
    """For what needs a history: a panel's first queries after 40 minutes, by promtool."""
    values = PLAIN | {"job": ".*", "idle_for": "300"}
    asked = (filled(expression, values) for expression in queries(page, title))
    evaluates(folder, series, dict(zip(asked, expected, strict=False)), "40m")


def test_a_restarted_agent_does_not_make_a_busy_holder_look_long_idle(tmp_path):
    def reading(busy):
        return node([gpu("a", 1, busy)], ("a", "x/paused", 150, 1, 1, busy))

    before = series_of(history("n1", [reading(0.9)] * 36), instance="old")
    for start, expected in ((37, {}), (34, {'{namespace="x",pod="paused",node="n1"}': 360})):
        after = series_of(history("n1", [reading(0)] * 9), start, instance="new")
        over_time(tmp_path, "cluster", "Idle holders", before | after, expected)


def test_an_agent_that_cannot_be_scraped_is_a_failing_source(tmp_path):
    series = {
        'gpucollect_exporter_info{instance="a",node="n1"}': "1x9 stale",
        'up{instance="a"}': "1x9 0x40",
        'gpucollect_exporter_info{instance="b",node="n2"}': "1x50",
        'up{instance="b"}': "1x50",
    }
    silent = {'{node="n1",source="(cannot be scraped)"}': 1}
    over_time(tmp_path, "cluster", "Failing sources", series, silent)


def test_the_account_page_adds_up_to_the_cards_when_all_is_scraped_twice(tmp_path):
    tenants = ("a", "x/one", 150, 1, 9, 0.5), ("b", "y/lazy", 75, 0.25, 9, 0)
    nodes = {
        "n1": node([gpu("a", 9, 0.5), gpu("b", 9)], *tenants),
        "n2": Reading(devices=[gpu("a")]),
    }
    series = {}
    for name, reading in nodes.items():
        for scraper in ("one", "two"):
            series |= series_of(history(name, [reading] * 7), 34, job=scraper, instance=name)
    x, y = '{namespace="x"}', '{namespace="y"}'
    panels = {
        "Where the cards' time goes": [{"{}": 1.5}, {"{}": 0.5}, {"{}": 1}],
        "Cards held": [{x: 1, y: 0.5}],
        "Cards held but idle": [{x: 0, y: 0.5}],
        "Power": [{x: 200, y: 100}],
    }
    assert [*panels] == [panel["title"] for panel in PAGES["account"]["panels"]]
    for title, expected in panels.items():
        over_time(tmp_path, "account", title, series, *expected)


def test_the_manuals_query_counts_a_node_once(tmp_path):
    (example,) = blocks((ROOT / "docs/dashboards.md").read_text(), "promql")
    agent = history("n1", [CLUSTERS["busy"]["n1"]])
    series = series_of(agent, job="one") | series_of(agent, job="two")
    evaluates(tmp_path, series, {example: {'{namespace="x"}': 230, '{namespace="y"}': 60}}, "0m")


def test_every_query_runs_everywhere_and_invents_nothing_on_an_empty_cluster(server):
    others, empty = (
        [Grafana(server, n) for n in ("mig", "failed", "ailing")],
        Grafana(server, "empty"),
    )
    for target in TARGETS:
        assert empty.run(target["expr"]) == []
        # A rate needs two scrapes.
        assert "rate(" in target["expr"] or any(one.run(target["expr"]) for one in others)
        assert target["datasource"]["uid"] == "${datasource}"


def test_every_query_is_short_and_needs_no_rule():
    asked = [v["query"] for page in PAGES.values() for v in page["templating"]["list"]]
    for expression in (*asked, *(target["expr"] for target in TARGETS)):
        assert len(expression) <= 500
        assert not re.search(r"\w:gpucollect|gpucollect:", expression)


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
