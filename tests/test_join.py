"""Joining several sources' readings, and keeping impossible values out."""

import itertools
from fractions import Fraction

import pytest

import gpucollect
from gpucollect import Device, Metric, Partition, Process, Reading, Sample, Usage
from support.sources import card, holds, snapshot_of, spec, tenant

LISTED = Device(id="c0", vendor="acme", up=None, model="by name", memory_allocatable_bytes=1500)


def test_a_read_card_and_its_listing_are_one_device():
    scheduler = spec(Reading(devices=(LISTED,), allocations=(holds("a", 1200),)), "scheduler")
    (device,) = snapshot_of(scheduler, spec(Reading(devices=(card(model="X1"),)))).devices
    assert (device.up, device.model, device.node) == (True, "X1", "n1")
    sizes = (
        device.memory_total_bytes,
        device.memory_allocatable_bytes,
        device.memory_allocated_bytes,
    )
    assert sizes == (1000, 1500, 1200)


def test_equal_ids_on_two_nodes_stay_two_devices():
    reading = Reading(devices=(card(), card(node="n2")), allocations=(holds("a", 5, node="n2"),))
    devices = snapshot_of(spec(reading)).devices
    assert {device.node: device.memory_allocated_bytes for device in devices} == {"n1": 0, "n2": 5}


@pytest.mark.parametrize(("vendor", "up"), [("acme", False), ("other", None)])
def test_a_listed_card_is_down_only_if_a_source_should_have_read_it(vendor, up):
    scheduler = spec(Reading(devices=(LISTED,)), "scheduler")
    assert snapshot_of(scheduler, spec(Reading(), vendor=vendor)).devices[0].up is up


@pytest.mark.parametrize(
    ("driver", "scheduler", "healthy"),
    [(True, False, False), (False, True, False), (None, True, True), (None, None, None)],
)
def test_either_source_can_call_a_card_unhealthy(driver, scheduler, healthy):
    listed = Device(id="c0", vendor="acme", up=None, healthy=scheduler)
    specs = spec(Reading(devices=(card(healthy=driver),))), spec(Reading(devices=(listed,)), "k")
    assert snapshot_of(*specs).devices[0].healthy is healthy


@pytest.mark.parametrize(
    ("allocations", "expected"),
    [
        (None, None),
        ((), 0),
        ((holds("a", None, device_id=None, vendor="acme"),), None),
        ((holds("a", None, device_id=None),), None),
        ((holds("a", None, device_id=None, vendor="other"),), 0),
    ],
)
def test_a_card_is_free_only_when_that_is_known(allocations, expected):
    (device,) = snapshot_of(spec(Reading(devices=(card(),), allocations=allocations))).devices
    assert (device.memory_allocated_bytes, device.tenants) == (expected, expected)


def test_a_card_that_may_be_a_scheduled_one_under_another_name_is_not_free():
    scheduler = spec(Reading(devices=(LISTED,), allocations=(holds("a", 5),)), "scheduler")
    snapshot = snapshot_of(spec(Reading(devices=(card(id="other"),)), vendor="acme"), scheduler)
    assert {device.id: device.tenants for device in snapshot.devices} == {"c0": 1, "other": None}
    assert "none of the devices registered here" in snapshot.sources[0].warnings[0]


def test_repeated_entries_add_up_and_init_containers_count_as_the_larger_stage():
    allocations = (
        holds("a", 100, compute_ratio=0.1),
        holds("a", 100, compute_ratio=0.2),
        holds("b", 300, "first", init=True),
        holds("b", 250, "second", init=True),
        holds("b", 120),
        holds("b", 130, "sidecar"),
    )
    snapshot = snapshot_of(spec(Reading(devices=(card(),), allocations=allocations)))
    device, merged = snapshot.devices[0], snapshot.allocations[0]
    assert (merged.memory_bytes, merged.compute_ratio, merged.shares) == (200, 0.3, 2)
    assert (device.memory_allocated_bytes, device.tenants, device.shares) == (500, 3, 4)


def test_two_sources_that_see_the_same_thing_do_not_double_it():
    row = Usage(device_id="c0", tenant=tenant("a"), memory_bytes=100)
    reading = Reading(devices=(card(),), allocations=(holds("a", 400),), usage=(row,))
    snapshot = snapshot_of(spec(reading, "one"), spec(reading, "two"))
    assert [device.memory_allocated_bytes for device in snapshot.devices] == [400]
    assert [row.memory_bytes for row in snapshot.usage] == [100]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("utilization_ratio", 60),
        ("utilization_ratio", float("nan")),
        ("utilization_ratio", "busy"),
        ("memory_used_bytes", -1),
        ("memory_used_bytes", 1001),
        ("memory_used_bytes", 2**70),
        ("temperature_celsius", 61_000),
        ("power_watts", float("inf")),
        ("energy_joules", -3.0),
        ("model", "lone \ud800 surrogate"),
        ("model", object()),
    ],
)
def test_an_impossible_value_costs_only_itself(field, value):
    snapshot = snapshot_of(spec(Reading(devices=(card(**{field: value}),))))
    (device,), (source,) = snapshot.devices, snapshot.sources
    assert (getattr(device, field), device.memory_total_bytes) == (None, 1000)
    assert (source.up, source.rejected_values) == (True, 1)
    assert "'c0'" in source.warnings[0]


@pytest.mark.parametrize(
    ("size", "own", "left", "rejected"),
    [
        (1000, [1001], [None], 1),
        (1000, [1000], [1000], 0),
        (1000, [5000, 200], [None, 200], 1),
        (1000, [600, 600], [None, None], 2),
        (None, [5000], [5000], 0),  # Unified memory.
    ],
)
def test_processes_with_more_memory_than_their_card_lose_that_figure(size, own, left, rejected):
    processes = [Process(pid=n, tenant=tenant("a"), memory_bytes=m) for n, m in enumerate(own)]
    processes.append(Process(pid=9, tenant=tenant("b"), memory_bytes=100))
    device = card(memory_total_bytes=size, processes=tuple(processes), processes_complete=True)
    snapshot = snapshot_of(spec(Reading(devices=(device,))))
    assert [one.memory_bytes for one in snapshot.devices[0].processes] == [*left, 100]
    assert [row.memory_bytes for row in snapshot.usage] == [None if rejected else own[0], 100]
    assert snapshot.sources[0].rejected_values == rejected


def test_a_tenant_is_held_to_the_size_that_another_source_gives_its_card():
    row = Usage(device_id="serial", tenant=tenant("a"), memory_bytes=1001, utilization_ratio=0.5)
    reader = spec(Reading(devices=(card(aliases=("serial",)),)))
    snapshot = snapshot_of(reader, spec(Reading(usage=(row,)), name="other"))
    assert [(row.memory_bytes, row.utilization_ratio) for row in snapshot.usage] == [(None, 0.5)]
    assert {one.name: one.rejected_values for one in snapshot.sources} == {"acme": 0, "other": 1}
    assert "more memory than device 'serial' has" in snapshot.sources[1].warnings[0]


def test_bad_records_cost_only_themselves():
    slices = (Partition(id="p"), Partition(id="p"))
    devices = [card(partitions=slices), card(memory_used_bytes=1), card(id=""), "card"]
    snapshot = snapshot_of(spec(Reading(devices=devices)))
    assert [(d.memory_used_bytes, len(d.partitions)) for d in snapshot.devices] == [(600, 1)]
    assert snapshot.sources[0].rejected_values == 4


def test_other_kinds_of_number_are_taken_as_plain_ones():
    reading = Reading(devices=[card(memory_used_bytes=512.0, utilization_ratio=Fraction(1, 4))])
    (device,) = snapshot_of(spec(reading)).devices
    assert (repr(device.memory_used_bytes), repr(device.utilization_ratio)) == ("512", "0.25")


def test_only_declared_legal_and_distinct_samples_are_kept():
    name = "gpucollect_acme_faults_total"
    good = Sample(name=name, value=2, labels={"code": "7"})
    bad = (
        Sample(name=name, value=9, labels={"code": "7", "extra": ""}),
        Sample(name="gpucollect_acme_undeclared", value=1),
        Sample(name=name, value=1, labels={"node": "forged"}),
        Sample(name=name, value=1, labels={"not legal": "x"}),
        Sample(name=name, value=float("nan")),
    )
    metrics = [Metric(name=name, type="counter", help="Faults.")]
    snapshot = snapshot_of(spec(Reading(devices=(card(samples=(good, *bad)),)), metrics=metrics))
    assert snapshot.devices[0].samples == (good,)
    assert snapshot.sources[0].rejected_values == len(bad)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_record_with_both_names_joins_the_two_that_have_one(order):
    records = [card(id="pci"), card(id="uuid"), card(id="uuid", aliases=["pci"])]
    snapshot = snapshot_of(*(spec(Reading(devices=[records[n]]), f"s{n}") for n in order))
    assert len(snapshot.devices) == 1


def test_two_cards_of_one_source_stay_two_though_they_share_an_alias():
    twins = [card(id=name, aliases=["serial"]) for name in "ab"]
    assert [d.id for d in snapshot_of(spec(Reading(devices=twins))).devices] == ["a", "b"]


def test_a_card_keeps_its_name_while_a_second_hand_source_stands_in():
    own = Device(id="pci", vendor="acme", aliases=["serial"], up=False)
    relayed = spec(Reading(devices=[card(id="serial")]), "relay", second_hand=True)
    (device,) = snapshot_of(relayed, spec(Reading(devices=[own]))).devices
    assert (device.id, device.up, device.memory_used_bytes) == ("pci", True, 600)


def test_an_empty_process_list_survives_a_schedulers_record():
    idle = Reading(devices=[card(processes=(), processes_complete=True)])
    listed = Reading(devices=[Device(id="c0", vendor="acme", up=None)], allocations=[holds("a", 5)])
    (row,) = snapshot_of(spec(idle), spec(listed, "hami")).usage
    assert (row.memory_bytes, row.memory_method) == (0, "measured")


@pytest.mark.parametrize(
    ("vendor", "listed", "placed"), [("acme", "X-c0", 1), ("acme", "X-0", 0), ("other", "c0", 0)]
)
def test_only_a_unique_name_of_the_same_vendor_places_a_card(vendor, listed, placed):
    anywhere = Reading(devices=[card(aliases=["X-c0", "X-0"])], unplaced=True)
    here = Reading(devices=[Device(id=listed, vendor=vendor, up=None)])
    (device,) = snapshot_of(spec(anywhere), spec(here, "hami")).devices
    assert (device.memory_used_bytes is not None) == placed


def test_a_node_agent_takes_no_guess_at_a_node_and_keeps_the_usage_of_what_it_places():
    listed = gpucollect.Reading(devices=(gpucollect.Device(id="a", vendor="acme", up=None),))
    cards = [gpucollect.Device(id=i, vendor="acme", node="n2", utilization_ratio=1) for i in "ab"]
    row = gpucollect.Usage(device_id="a", tenant=gpucollect.Tenant(pod="p"), memory_bytes=3)
    anywhere = gpucollect.Reading(devices=tuple(cards), usage=(row,), unplaced=True)
    snapshot = gpucollect.build_snapshot([listed, anywhere], node="n1")
    assert [(device.node, device.id) for device in snapshot.devices] == [("n1", "a")]
    assert [row.memory_bytes for row in snapshot.usage] == [3]
