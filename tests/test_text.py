"""Our renderer and parser, held equal to prometheus-client's, and what a scraper can negotiate."""

import enum
import gzip
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client import Metric as Family
from prometheus_client.openmetrics import parser as openmetrics
from prometheus_client.parser import text_string_to_metric_families

from gpucollect import Metric, Sample, Schema, Snapshot
from gpucollect._outputs.exposition import Exposition
from gpucollect._outputs.text import Renderer
from gpucollect._outputs.web.routes import Accepted, routes
from gpucollect.upstream import parse_text
from support.cli import collect, run
from support.series import Series

AWKWARD = st.text(alphabet='ab "\\\n{},=#é名n', max_size=8)
LABELS = st.dictionaries(st.sampled_from(["a", "b", "Zone", "_x"]), AWKWARD)
VALUES = st.floats(-1e300, 1e300) | st.integers(-(2**53), 2**53) | st.booleans()
METRICS = {"plain": "gauge", "events_total": "counter"}
RENDERER = Renderer()
"""It is shared, so that what it remembers is tested too."""
PROMETHEUS = "application/openmetrics-text;version=1.0.0,text/plain;version=0.0.4;q=0.5,*/*;q=0.1"


def parsed(families):
    return [(f.name, f.type, f.documentation, [s[:3] for s in f.samples]) for f in families]


@given(st.lists(st.tuples(st.sampled_from([*METRICS]), LABELS, VALUES)), AWKWARD)
def test_the_text_parses_as_prometheus_clients_does(series, help_text):
    metrics = [Metric(name=name, type=kind, help=help_text) for name, kind in METRICS.items()]
    families = {m.name: Family(m.name.removesuffix("_total"), m.help, m.type) for m in metrics}
    for name, labels, value in series:
        families[name].add_sample(name, labels, value)
    registry = CollectorRegistry()
    registry.collect = lambda: [family for family in families.values() if family.samples]
    # Each sample's labels are freed before the next is made, so their ids repeat.
    samples = (
        Sample(name=name, labels=dict(labels), value=value) for name, labels, value in series
    )
    texts = RENDERER.render(metrics, samples), generate_latest(registry)
    ours, theirs = (parsed(text_string_to_metric_families(text.decode())) for text in texts)
    assert ours == theirs


SAMPLES = st.builds(Sample, name=st.sampled_from([*METRICS]), labels=LABELS, value=VALUES)


@given(st.lists(st.tuples(LABELS, st.lists(SAMPLES, max_size=4)), max_size=4))
def test_a_group_is_rendered_as_samples_that_each_have_its_labels(groups):
    metrics = [Metric(name=name, type=kind, help="") for name, kind in METRICS.items()]
    flat = [
        Sample(name=one.name, labels=shared | one.labels, value=one.value)
        for shared, samples in groups
        for one in samples
    ]
    assert RENDERER.render(metrics, [], groups) == Renderer().render(metrics, flat)


@given(st.lists(st.tuples(LABELS, st.none() | VALUES, st.none() | VALUES), max_size=4))
def test_a_block_is_rendered_as_the_samples_that_have_values(rows):
    metrics = [Metric(name=name, type=kind, help="") for name, kind in METRICS.items()]
    columns = {name: [row[place] for row in rows] for place, name in enumerate(METRICS, 1)}
    flat = [
        Sample(name=name, labels=labels, value=value)
        for labels, *values in rows
        for name, value in zip(METRICS, values, strict=True)
        if value is not None
    ]
    block = [row[0] for row in rows], columns
    assert RENDERER.render(metrics, [], [], [block]) == Renderer().render(metrics, flat)


PIECES = st.sampled_from(
    [*'{},="\\ \t#', "a", "b=", '"x"', "1", "-2.5", "e+3", "NaN", "__name__", "\r"]
)
PAIRS = st.lists(st.tuples(st.sampled_from(["a", "b", "c", "__d"]), AWKWARD), max_size=3)


@st.composite
def lines(draw):
    """Mostly as exporters write them, and sometimes with damage."""
    pairs = ",".join(f'{name}="{value}"'.replace("\n", "\\n") for name, value in draw(PAIRS))
    labels = draw(st.sampled_from([f"{{{pairs}}}", ""]))
    stamp = draw(st.sampled_from(["", " 1700000000123", " 0"]))
    line = f"{labels} {draw(st.floats() | st.integers())}{stamp}"
    at = draw(st.integers(0, len(line)))
    return "m" + line[:at] + "".join(draw(st.lists(PIECES, max_size=2))) + line[at:]


@settings(max_examples=1500)
@given(lines())
def test_a_line_is_read_as_prometheus_client_reads_it(line):
    try:
        samples = [s for family in text_string_to_metric_families(line) for s in family.samples]
    except (ValueError, IndexError):
        samples = []
    expected = [
        (s.name, {k: v for k, v in s.labels.items() if v}, str(s.value + 0.0), s.timestamp)
        for s in samples
    ]
    points = parse_text(f"{line}\n{line}").points
    assert [(p.name, p.labels, str(p.value), p.time) for p in points] == expected * 2


@pytest.mark.parametrize(
    ("line", "name", "labels"),
    [
        ('{"my.metric",a="b"} 1', "my.metric", {"a": "b"}),
        (' { "温度" } 1 1700000000123', "温度", {}),
        ('{a="x,\\"y\\"}","b.c"="d","my.metric"} 1', "my.metric", {"a": 'x,"y"}', "b.c": "d"}),
        ('{"say \\"hi\\""} 1', 'say "hi"', {}),
        ('{"plain"} 1', "plain", {}),
        ('plain{"k8s.pod"="p"} 1', "plain", {"k8s.pod": "p"}),
    ],
)
def test_quoted_names_are_read(line, name, labels):
    for scrape in (parse_text(line), parse_text(f'{{"other.metric"}} x\n{line}\n', [name])):
        assert [(p.name, p.labels, p.value) for p in scrape.points] == [(name, labels, 1)]
        assert scrape.warnings == ()


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        ('{"my.metric",a="b"} x', "a line of my.metric"),
        ('{"my.metric,a="b"} 1', "no metric name"),
        ('{"my.metric"="b"} 1', "no metric name"),
        ('"my.metric"{a="b"} 1', "no metric name"),
        ("温度 1", "no metric name"),
    ],
)
def test_a_line_with_an_odd_name_is_not_dropped_silently(line, warning):
    scrape = parse_text(f"# HELP m x\r\n\r\n  # x\n \n{line}\nm 2\n", ["my.metric", "m"])
    assert [point.name for point in scrape.points] == ["m"]
    assert [warning in text for text in scrape.warnings] == [True]
    assert parse_text("# HELP m x\r\n\r\n  # x\n \nm 2\n").warnings == ()


@pytest.mark.parametrize(
    ("accept", "is_open"),
    [(PROMETHEUS, True), ("*/*", False), ("application/openmetrics-text;q=0.1,text/plain", False)],
)
def test_openmetrics_and_gzip_are_served_to_those_who_ask(serve, accept, is_open):
    exporter = serve("--demo", "--schema=native", "--schema=dcgm", "--cache-seconds=60")
    headers = {"Accept": accept, "Accept-Encoding": "br, gzip"}
    with urllib3.PoolManager() as http:
        reply = http.request(
            "GET", f"{exporter.url}/metrics", headers=headers, decode_content=False
        )
    assert reply.headers["Content-Type"].startswith("application/openmetrics-text") == is_open
    parse = (
        openmetrics.text_string_to_metric_families if is_open else text_string_to_metric_families
    )
    values = [
        s.value for family in parse(gzip.decompress(reply.data).decode()) for s in family.samples
    ]
    assert values == [sample.value for sample in exporter.scrape().samples]


def test_a_collection_is_compressed_once(monkeypatch):
    snapshots, packed, compress = [Snapshot(node="n1", time=0)], [], zlib.compress
    monkeypatch.setattr(zlib, "compress", lambda *given: packed.append(given) or compress(*given))
    respond = routes("n1", lambda: snapshots[-1], Exposition([]), 5)["/metrics"].respond
    for number in range(6):
        if number == 3:
            snapshots.append(Snapshot(node="n1", time=1))
        respond(Accepted("", "gzip"))
    assert len(packed) == 2
    assert "Content-Encoding" not in respond(Accepted("", "gzip;q=0")).headers


def test_dropped_metrics_are_left_out_and_the_rest_stay(driver):
    everything = {sample.name for sample in collect().samples}
    result = run("collect", "--drop-metrics=gpucollect_nvidia_*", "--drop-metrics=nvidia")
    kept = {sample.name for sample in Series(result.stdout).samples}
    assert kept == {name for name in everything if "nvidia" not in name} < everything
    assert "'nvidia' matches no metric" in result.stderr


class Word(str, enum.Enum):  # noqa: UP042
    ZONE = "zone"


def test_overlapping_scrapes_of_a_plugins_schema_all_get_it_and_leave_no_thread():
    sample = Sample(name="x", value=1, labels={Word.ZONE: Word.ZONE})
    schema = Schema(name="x", metrics=[Metric(name="x", help="")], samples=lambda _: [sample])
    exposition, snapshot = Exposition([schema]), Snapshot(node="n1", time=0)
    with ThreadPoolExecutor(4) as pool:
        texts = set(pool.map(exposition.text, [snapshot] * 1000))
    assert [text.splitlines()[-1] for text in texts] == [b'x{zone="zone"} 1.0']
    assert "gpucollect-guarded" not in [thread.name for thread in threading.enumerate()]
