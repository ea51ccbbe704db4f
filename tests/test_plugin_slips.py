"""Slips that a plugin's author makes easily, and programs that were written for 0.3."""

import pytest
from msgspec.structs import replace

import gpucollect
from gpucollect import Allocation, Device, OutputSpec, Reading, SourceSpec, Tenant, testing
from gpucollect.kubernetes import parse_hami
from support.cluster import plain_pod
from support.sources import spec

CARD = Device(id="SN-1", vendor="acme")
HELD = Allocation(device_id="SN-1", vendor="acme", tenant=Tenant(hpc_job="7"), exclusive=True)


def test_a_scheduler_that_lists_a_card_does_not_bring_it_up():
    lost, closed = replace(CARD, up=False, error="lost"), replace(CARD, closed="drained")
    readings = {"reader": Reading(devices=(lost,)), "queue": Reading(devices=(closed,))}
    queue = SourceSpec(name="queue", open=id, role="scheduler")
    (card,) = gpucollect.build_snapshot(readings, node="n1", sources=[queue]).devices
    assert (card.up, card.error, card.closed) == (False, "lost", "drained")


@pytest.mark.parametrize(
    "slip", [{"tenant": Tenant(hpc_job=7)}, {"device_id": 0}, {"tenant": "bob"}]
)
@pytest.mark.parametrize("field", ["allocations", "unrecognized"])
def test_a_holder_that_cannot_be_read_leaves_no_card_free(slip, field):
    reading = Reading(devices=(CARD,), **{"allocations": (), field: (replace(HELD, **slip),)})
    assert gpucollect.build_snapshot([reading], node="n1").devices[0].tenants is None


@pytest.mark.parametrize(("listed", "load"), [((), 0), ((gpucollect.Process(pid=None),), None)])
def test_a_process_that_cannot_be_read_leaves_no_holder_idle(tmp_path, listed, load):
    node, resource = testing.Node(tmp_path), "acme.example/gpu"
    node.offer(resource, "SN-1::0", "SN-1::1")
    node.pod("ml/lost", {resource: ["SN-1::0"]})
    node.pod("ml/seen", {resource: ["SN-1::1"]})
    node.process(813, pod="ml/seen")
    seen = gpucollect.Process(pid=813, memory_bytes=1 << 30, utilization_ratio=0.4)
    card = testing.device("SN-1", utilization_ratio=0.45, processes=(*listed, seen))
    with node.collector(testing.fixed_source(card, host_pids=True, resources=[resource])) as own:
        loads = {row.tenant.pod: row.utilization_ratio for row in own.snapshot().usage}
    assert loads == {"lost": load, "seen": 0.4}


def test_an_output_that_nothing_would_await_fails_its_check():
    class Output:
        async def send(self, snapshot): ...
        def close(self): ...

    with pytest.raises(AssertionError, match="must not be `async`"):
        testing.check_output(OutputSpec(name="acme", open=lambda _: Output()))


def test_snapshots_of_an_unchanged_node_are_equal_and_can_be_hashed():
    with gpucollect.Collector(
        [spec(Reading(devices=(CARD,), allocations=(HELD,)))], node="n1"
    ) as own:
        first, second = (replace(own.snapshot(), time=0, sources=()) for _ in range(2))
    assert first.account != second.account
    assert len({first, second}) == 1
    assert first != replace(second, usage=())
    assert first.allocations[0] == replace(first.allocations[0], share_ratio=None)


def test_a_subclass_need_not_know_the_newer_arguments():
    class Older(gpucollect.Collector):
        def __init__(self, sources, *, node, settings, timeout, cache_seconds, procfs, cluster):
            super().__init__(sources, node=node, settings=settings, timeout=timeout)

    with Older.from_plugins(node="n1", only=[]) as collector:
        assert collector.snapshot().node == "n1"


@pytest.mark.parametrize(("name", "count"), [("slice-2core", 1), ("slice-cores", 0)])
def test_a_pattern_takes_a_slice_that_is_named_after_its_size(name, count):
    pod = plain_pod("p", {f"acme.example/{name}": 1})
    found = parse_hami([pod], vendor_resources={"acme.example/slice-*": "acme"})
    assert len(found.allocations) == count
