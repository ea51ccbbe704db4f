"""What is sent, and when each series starts and ends."""

import socket
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.sdk.metrics import export as sdk
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from gpucollect import Condition, Device, Reading, __version__, accumulate, build_snapshot, testing
from gpucollect.upstream import UpstreamError
from gpucollect_otlp import OUTPUT
from gpucollect_otlp._families import Family
from gpucollect_otlp._streams import Streams

T = 1_800_000_000
HELD = "gpucollect_container_held_seconds_total"
SHARE = "gpucollect_container_share_ratio"


class Node:
    """Sends an output one card's story."""

    def __init__(self, output):
        self.output, self.latest = output, None

    def at(self, seconds, *pods, **fields):
        held = tuple(testing.allocation(pod, memory_bytes=8 << 30) for pod in pods)
        card = testing.device(memory_allocatable_bytes=16 << 30, **fields)
        found = build_snapshot(
            [Reading(devices=(card,), allocations=held)], node="n1", time=T + seconds
        )
        self.latest = accumulate(self.latest, found)
        self.output.send(self.latest)


def test_it_conforms(receiver):
    testing.check_output(OUTPUT, {"endpoint": receiver.url})
    assert len(receiver.requests) == 2 * (8 + 1)


def test_a_card_is_encoded_as_the_official_exporter_encodes_it(receiver, open_output):
    node = Node(open_output())
    for seconds, joules in ((0, 5e6), (60, 5.012e6)):
        node.at(
            seconds,
            model="X1",
            power_watts=200,
            energy_joules=joules,
            temperature_celsius=61,
            healthy=True,
        )
    ours = receiver.message()

    card = {
        "hw.id": "card-0",
        "hw.model": "X1",
        "hw.type": "gpu",
        "hw.vendor": "test",
        "node": "n1",
    }
    cumulative = sdk.AggregationTemporality.CUMULATIVE

    def point(value, start=T * 10**9, labels=None):
        labels = dict(sorted((card | (labels or {})).items()))
        return sdk.NumberDataPoint(labels, start, (T + 60) * 10**9, value)

    states = [point(int(s == "ok"), labels={"hw.state": s}) for s in ("ok", "degraded", "failed")]
    expected = [
        ("hw.gpu.utilization", "1", sdk.Gauge([point(0.5, None, {"hw.gpu.task": "general"})])),
        ("hw.gpu.memory.usage", "By", sdk.Sum([point(4 << 30)], cumulative, False)),
        ("hw.gpu.memory.limit", "By", sdk.Sum([point(16 << 30)], cumulative, False)),
        ("hw.gpu.memory.utilization", "1", sdk.Gauge([point(0.25, None)])),
        ("hw.power", "W", sdk.Gauge([point(200.0, None)])),
        ("hw.energy", "J", sdk.Sum([point(5.012e6)], cumulative, True)),
        ("hw.temperature", "Cel", sdk.Gauge([point(61.0, None)])),
        ("hw.status", "1", sdk.Sum(states, cumulative, False)),
    ]
    url = "https://opentelemetry.io/schemas/1.44.0"
    metrics = [sdk.Metric(name, "", unit, data) for name, unit, data in expected]
    scope = sdk.ScopeMetrics(InstrumentationScope("gpucollect", __version__, url), metrics, url)
    who = {
        "host.name": "n1",
        "service.instance.id": socket.gethostname(),
        "service.name": "gpucollect",
    }
    official = OTLPMetricExporter(endpoint=f"{receiver.url}/v1/metrics")
    official.export(sdk.MetricsData([sdk.ResourceMetrics(Resource(who), [scope], "")]))
    official.shutdown()

    our_metrics = ours.resource_metrics[0].scope_metrics[0].metrics
    del our_metrics[len(expected) :]
    for metric in our_metrics:
        metric.ClearField("description")
    assert ours == receiver.message()
    assert len({(r.path, r.headers["Content-Type"]) for r in receiver.requests}) == 1


@pytest.mark.parametrize(
    ("fields", "state"),
    [
        ({"healthy": True}, ["ok"]),
        ({"healthy": False}, ["failed"]),
        ({"healthy": True, "conditions": (Condition(code="a", severity="info"),)}, ["ok"]),
        ({"healthy": True, "conditions": (Condition(code="a"),)}, ["degraded"]),
        ({"conditions": (Condition(code="a", severity="critical"),)}, ["failed"]),
        ({}, []),
    ],
)
def test_the_status_is_only_what_is_known(receiver, open_output, fields, state):
    Node(open_output()).at(0, **fields)
    points = receiver.points("hw.status")
    assert [point.labels["hw.state"] for point in points if point.value] == state
    assert len(points) == 3 * len(state)


def test_an_unknown_figure_is_not_sent_and_odd_text_is(receiver, open_output):
    card = Device(id='卡 "0"', vendor="acme", utilization_ratio=0)
    open_output().send(build_snapshot([Reading(devices=(card,))], node="n\udcff"))
    (point,) = (point for point in receiver.points() if point.name.startswith("hw."))
    assert (point.value, point.labels["hw.id"], point.labels["node"]) == (0, '卡 "0"', "n?")


def test_a_drivers_counter_starts_when_first_seen_and_after_a_reset(receiver, open_output):
    node, starts = Node(open_output()), []
    for seconds, joules in enumerate([None, 9e6, 9.1e6, 50, 70]):
        node.at(60 * seconds, energy_joules=joules)
        names = "hw.energy", "gpucollect_device_energy_joules_total"
        starts.append([point.start - T for name in names for point in receiver.points(name)])
    assert starts == [[], [60, 60], [60, 60], [180, 180], [180, 180]]


def test_a_tenant_starts_at_zero_and_its_series_end(receiver, open_output):
    node = Node(open_output(interval=timedelta(seconds=60)))

    def said(name):
        return [(p.value, p.start and p.start - T, p.has_ended) for p in receiver.points(name)]

    node.at(0)
    node.at(30, "ml/train")
    node.at(60, "ml/train")
    assert (said(HELD), said(SHARE)) == ([(15, 0, False)], [(0.5, 0, False)])
    assert receiver.points(HELD)[0].labels == {
        "node": "n1",
        "vendor": "test",
        "device_uuid": "card-0",
        "namespace": "ml",
        "pod": "train",
        "container": "main",
    }
    node.at(120)
    assert (said(HELD), said(SHARE)) == ([(45, 0, False)], [(0.5, 0, True)])
    node.at(180)
    assert (said(HELD), said(SHARE)) == ([(45, 0, False)], [])
    node.at(480)
    assert said(HELD) == [(45, 0, True)]
    node.at(540)
    assert said(HELD) == []


def test_an_end_is_repeated_until_it_has_arrived(receiver, open_output):
    node = Node(open_output())
    node.at(0, "train")
    receiver.script = [(500, "", {})]
    with pytest.raises(UpstreamError):
        node.at(60)
    node.at(120)
    assert [(point.time - T, point.has_ended) for point in receiver.points(SHARE)] == [(60, True)]


def test_closing_pushes_the_last_totals_and_ends_everything(receiver, open_output):
    node = Node(open_output(interval=timedelta(seconds=60)))
    node.at(0, "train")
    node.at(20, "train")
    node.output.close()
    assert [receiver.points(HELD, number)[0].value for number in (0, 1)] == [0, 10]
    last, ends = receiver.points(number=1), receiver.points(number=2)
    assert [(p.name, p.labels, True) for p in last] == [
        (p.name, p.labels, p.has_ended) for p in ends
    ]
    assert ends[0].time > last[0].time


@pytest.mark.parametrize(
    ("beat", "pushes"), [(1, 10), (15, 10), (29.9, 10), (30.1, 10), (45, 10), (100, 6)]
)
def test_pushes_keep_the_interval_on_any_beat_of_collections(receiver, open_output, beat, pushes):
    output = open_output(interval=None)
    for step in range(int(590 / beat) + 1):
        output.send(build_snapshot([], node="n1", time=T + step * beat))
    assert len(receiver.requests) == pushes


def test_a_large_push_is_split_and_loses_nothing(receiver, open_output):
    cards = tuple(testing.device(f"card-{number}") for number in range(600))
    open_output().send(build_snapshot([Reading(devices=cards)], node="n1"))
    first, second = (receiver.points(number=number) for number in range(len(receiver.requests)))
    assert len(first) == 5000
    for name in ("hw.gpu.utilization", "gpucollect_device_utilization_ratio"):
        assert sum(point.value for point in first + second if point.name == name) == 300


COUNTER = Family("c", "", "counter", starts_at_zero=True)


def test_a_dead_receiver_costs_no_growing_memory():
    streams = Streams()
    for minute in range(1000):
        streams.advance([((COUNTER, (("pod", str(minute)),)), 1)], T + 60 * minute)
    assert len(streams.points) == 1 + 5


@given(st.lists(st.tuples(st.integers(-100, 100), st.none() | st.integers(0, 3), st.booleans())))
def test_a_counter_never_falls_under_one_start_nor_starts_in_the_future(steps):
    streams, now, series, last = Streams(), T, (COUNTER, ()), None
    for seconds, value, arrives in steps:
        now += seconds
        streams.advance([] if value is None else [(series, value)], now)
        point = streams.points.get(series)
        assert point is None or point.start <= point.time
        assert (value is None) == (point is None or point.has_ended)
        if value is not None and last and value < last:
            assert point.start == now
        last = value
        if arrives:
            streams.delivered(list(streams.points))
