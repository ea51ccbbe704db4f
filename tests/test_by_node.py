"""A cluster is worked out node by node, and what has not changed is kept. Neither may show."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from gpucollect import Allocation, Collector, Pod, Reading, SourceSpec, Tenant, Usage, testing
from gpucollect._ledger import nodes
from support.web import WebServer

NODES = "n1", "n2", "n3"
ON = st.sampled_from(NODES)
CARD = st.sampled_from(["a", "b"])
POD = st.sampled_from(["p", "q"])
DEVICES = st.builds(
    testing.device, CARD, node=ON, up=st.booleans(), utilization_ratio=st.sampled_from([0, 0.5])
)
HELD = st.builds(
    testing.allocation,
    POD,
    CARD | st.none(),
    node=st.sampled_from([*NODES * 5, None]),
    memory_bytes=st.sampled_from([None, 1 << 30, 1 << 40]),
    tentative=st.booleans(),
    uncertain=st.sampled_from([False] * 15 + [True]),
)
BY_UID = st.builds(Tenant, pod=st.sampled_from(["uid-1", "uid-2"]))
USAGE = st.builds(
    Usage,
    device_id=CARD,
    tenant=POD.map(testing.tenant) | BY_UID,
    node=ON,
    memory_bytes=st.just(1 << 30),
)
UNKNOWN = st.builds(testing.allocation, POD, st.none(), node=ON, resource=st.just("x.example/y"))


def some(records):
    return st.lists(records, max_size=4).map(tuple)


def scheduled(pods, **fields):
    own = (
        Pod(node=node, namespace="default", name=name, uids=(uid,))
        for uid, (node, name) in pods.items()
    )
    return Reading(pods=tuple(own), equipped_nodes=NODES, **fields)


SCHEDULER = st.builds(
    scheduled,
    st.dictionaries(st.sampled_from(["uid-1", "uid-3"]), st.tuples(st.just("n1"), POD)),
    allocations=st.none() | some(HELD),
    unrecognized=some(UNKNOWN),
    nodes=st.sampled_from([None, ("n1",)]),
    pods_complete=st.booleans(),
    error=st.sampled_from([None, None, "it is away"]),
)
AGENTS = st.builds(
    Reading, devices=some(DEVICES), allocations=some(HELD), usage=some(USAGE), nodes=st.just(())
)


def cluster_of(readings):
    def spec(name, role):
        source = SimpleNamespace(read=lambda timeout: readings[name], close=lambda: None)
        return SourceSpec(name=name, open=lambda settings: source, role=role, cluster=True)

    return Collector([spec("queue", "scheduler"), spec("relay", "relay")], cluster=True, timeout=60)


def all_of(snapshot):
    """With the details that equality leaves out, but in no order and without what time changes."""
    usage = [replace(row, idle_duration_seconds=None) for row in snapshot.usage]
    sources = [replace(source, duration_seconds=0) for source in snapshot.sources]
    lists = snapshot.devices, snapshot.allocations, snapshot.pods, snapshot.problems, usage, sources
    return [sorted(map(msgspec.json.encode, one)) for one in lists], snapshot.unread_nodes


@settings(max_examples=60)
@given(st.lists(SCHEDULER | AGENTS, min_size=2, max_size=6))
def test_node_by_node_gives_what_the_whole_does(changes):
    readings = {"queue": Reading(), "relay": Reading()}
    with cluster_of(readings) as divided, cluster_of(readings) as whole:
        for reading in changes:
            readings["queue" if reading.equipped_nodes else "relay"] = reading
            ours = divided.snapshot()
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(nodes, "_is_divisible", lambda reports: False)
                assert all_of(ours) == all_of(whole.snapshot())


def test_only_the_node_that_changed_is_worked_out_again_even_if_only_a_uid_did():
    def with_uid(uid):
        tenants = {"n1": testing.tenant("p"), "n2": replace(testing.tenant("p"), uid=uid)}
        held = tuple(
            Allocation(device_id="a", node=node, tenant=one) for node, one in tenants.items()
        )
        return Reading(allocations=held)

    readings = {"queue": with_uid("old"), "relay": Reading()}
    with cluster_of(readings) as collector:
        before = collector.snapshot().allocations
        readings["queue"] = with_uid("new")
        after = collector.snapshot().allocations
    assert after[0] is before[0]
    assert after[1].tenant.uid == "new"


@contextmanager
def reading_agents(watts):
    """A collector over a Prometheus that has these figures, by node, whenever it is asked."""
    times = iter(range(1000, 2000))

    def answer(request):
        now, name = next(times), "gpucollect_device_power_watts"
        card = {"__name__": name, "job": "j", "device_uuid": "a", "vendor": "v"}
        result = [
            {"metric": card | {"instance": node, "node": node}, "value": [now, str(value)]}
            for node, value in watts.items()
        ]
        reply = {"status": "success", "data": {"resultType": "vector", "result": result}}
        request.reply(200, json.dumps(reply, separators=(",", ":")))

    with WebServer(answer) as server:
        given = {"agents": {"prometheus-url": server.url}}
        with Collector.from_plugins(settings=given, only=given, cluster=True) as collector:
            yield collector


def test_an_agents_figures_move_and_end_beside_one_that_stays():
    watts = {"n1": 100, "n2": 200}
    with reading_agents(watts) as collector:
        for change in ({}, {}, {"n2": 201}, {"n2": 200}, {"n3": 200}, None):
            watts.update(change) if change is not None else watts.pop("n1")
            assert {d.node: d.power_watts for d in collector.snapshot().devices} == watts


def test_an_agents_impossible_value_is_counted_for_as_long_as_it_stays():
    watts = {"n1": 100}
    with reading_agents(watts) as collector:
        for value, shown, rejected in ((-5, None, 1), (-5, None, 1), (200, 200, 0)):
            watts["n2"] = value
            snapshot = collector.snapshot()
            assert [device.power_watts for device in snapshot.devices] == [100, shown]
            assert snapshot.sources[0].rejected_values == rejected
