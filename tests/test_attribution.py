"""The ledger's choice of method, through the public API."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpucollect import Partition, Process, Reading, Usage
from gpucollect_ascend import estimate
from support.sources import card, holds, snapshot_of, spec, tenant

UNKNOWN = (None, None, "unknown", "unknown")


def ledger(device, *allocations, usage=(), **more):
    reading = Reading(devices=(device,), allocations=allocations, usage=usage)
    return snapshot_of(spec(reading, **more))


def use(snapshot):
    return {
        u.tenant.pod: (u.memory_bytes, u.utilization_ratio, u.memory_method, u.utilization_method)
        for u in snapshot.usage
    }


def measured(pod, memory=None, busy=None, **more):
    return Usage(
        device_id="c0", tenant=tenant(pod), memory_bytes=memory, utilization_ratio=busy, **more
    )


def process(pod, memory=None, busy=None):
    return Process(pid=1, tenant=pod and tenant(pod), memory_bytes=memory, utilization_ratio=busy)


def test_sharers_never_get_the_cards_figure():
    snapshot = ledger(card(), holds("a", 500), holds("b", 500))
    assert use(snapshot) == {"a": UNKNOWN, "b": UNKNOWN}
    assert snapshot.devices[0].memory_unattributed_bytes == 600


@pytest.mark.parametrize(
    ("device", "holding", "whole"),
    [
        (card(), holds("a", 1000), True),
        (card(), holds("a", 999), False),
        (card(), holds("a", None), False),
        (card(), holds("a", None, exclusive=True), True),
        (card(), holds("a", 1000, running=False), False),
        (card(memory_allocatable_bytes=700), holds("a", 700), True),
        (card(memory_allocatable_bytes=1500), holds("a", 1000), False),
    ],
)
def test_exclusive_needs_one_running_holder_of_everything(device, holding, whole):
    expected = (600, 0.8, "exclusive", "exclusive") if whole else UNKNOWN
    assert use(ledger(device, holding)) == {"a": expected}


def test_two_holders_of_a_whole_card_are_not_exclusive():
    assert use(ledger(card(), holds("a", 1000), holds("b", 1000))) == {"a": UNKNOWN, "b": UNKNOWN}


def test_a_guest_is_taken_off_the_exclusive_figure_or_spoils_it():
    snapshot = ledger(card(), holds("a", 1000), usage=(measured("guest", memory=100),))
    assert use(snapshot) == {
        "a": (500, None, "exclusive", "unknown"),
        "guest": (100, None, "measured", "unknown"),
    }
    assert snapshot.devices[0].tenants == 1


def test_processes_add_up_and_a_host_process_is_unattributed():
    processes = (process("a", 100, 0.1), process("a", 200, 0.2), process(None, 250, 0.3))
    snapshot = ledger(card(processes=processes), holds("a", 1000))
    assert use(snapshot) == {"a": (300, 0.3, "measured", "measured")}
    assert snapshot.devices[0].memory_unattributed_bytes == 300


def test_one_unknown_process_makes_its_tenants_sum_unknown():
    device = card(
        processes=(process("a", 100, 0.1), process("a", None, 0.2)), processes_complete=True
    )
    assert use(ledger(device, holds("a", 500))) == {"a": (None, 0.3, "unknown", "measured")}


@pytest.mark.parametrize(
    ("processes", "complete", "expected"),
    [
        ((), True, (0, 0, "measured", "measured")),
        ((), False, UNKNOWN),
        (None, True, UNKNOWN),
        ((Process(pid=-1, tenant=tenant("a")),), True, UNKNOWN),
    ],
)
def test_an_idle_holder_gets_zero_only_from_a_complete_view(processes, complete, expected):
    device = card(processes=processes, processes_complete=complete, utilization_ratio=0)
    assert use(ledger(device, holds("a", 500))) == {"a": expected}


def test_measured_bytes_are_never_altered():
    rows = (measured("a", 700, 0.9),)
    snapshot = ledger(card(), holds("a", 100), holds("b", 100), usage=rows, estimate=estimate)
    assert use(snapshot) == {
        "a": (700, 0.9, "measured", "measured"),
        "b": (0, 0, "proportional", "proportional"),
    }
    assert snapshot.devices[0].memory_unattributed_bytes == 0


@pytest.mark.parametrize(
    ("same_window", "given", "expected"),
    [
        (False, (0.6, 0.3), (0.6, 0.3)),
        (False, (0.9, 0.6), (0.6, 0.4)),
        (True, (0.75, 0.25), (0.6, 0.2)),
        (True, (0.3, 0.1), (0.3, 0.1)),
    ],
)
def test_utilization_is_scaled_to_the_card_only_over_one_window(same_window, given, expected):
    rows = (measured("a", busy=given[0]), measured("b", busy=given[1]))
    snapshot = ledger(card(same_window=same_window), usage=rows)
    assert tuple(row.utilization_ratio for row in snapshot.usage) == expected


SLICE = Partition(
    id="p0", compute_ratio=0.25, memory_total_bytes=250, memory_used_bytes=90, utilization_ratio=0.8
)


def test_a_partitions_holder_gets_its_figures_as_a_fraction_of_the_card():
    holders = (holds("a", 250, partition="p0"), holds("b", 250, partition="gone"))
    snapshot = ledger(card(partitions=(SLICE,)), *holders)
    assert use(snapshot) == {"a": (90, 0.2, "exclusive", "exclusive"), "b": UNKNOWN}


def test_use_meets_its_allocation_when_only_one_names_the_partition():
    device = card(partitions=(SLICE,), processes=(process("a", 70),))
    (row,) = ledger(device, holds("a", 250, partition="p0")).usage
    assert (row.partition, row.memory_bytes, row.utilization_ratio) == ("p0", 70, 0.2)


def raises(device, holders):
    raise KeyError("oops")


def copies_the_card(device, holders):
    return [measured(h.tenant.pod, device.memory_used_bytes, 0.8) for h in holders]


@pytest.mark.parametrize(
    ("faulty", "warning"),
    [(raises, "KeyError"), (copies_the_card, "hands out more"), (lambda *_: [7], "got int")],
)
def test_a_faulty_estimate_gives_no_figures(faulty, warning):
    snapshot = ledger(card(), holds("a", 10), holds("b", 10), estimate=faulty)
    assert use(snapshot) == {"a": UNKNOWN, "b": UNKNOWN}
    assert warning in snapshot.sources[0].warnings[0]


tenants = st.lists(
    st.tuples(st.integers(0, 1000), st.booleans(), st.none() | st.integers(0, 300)), max_size=6
)


@given(tenants, st.none() | st.integers(0, 1000), st.booleans())
def test_tenants_and_unattributed_add_up_to_the_card(rows, used, has_estimate):
    holdings = [holds(f"p{i}", size, running=runs) for i, (size, runs, _) in enumerate(rows)]
    seen = {f"p{i}": row[2] for i, row in enumerate(rows) if row[2] is not None}
    snapshot = ledger(
        card(memory_used_bytes=used),
        *holdings,
        usage=tuple(measured(pod, memory) for pod, memory in seen.items()),
        estimate=estimate if has_estimate else None,
    )
    figures = {row.tenant.pod: row.memory_bytes or 0 for row in snapshot.usage}
    unattributed = snapshot.devices[0].memory_unattributed_bytes
    assert len(figures) == len(rows)
    assert seen.items() <= figures.items()
    assert sum(row.utilization_ratio or 0 for row in snapshot.usage) <= 0.8 + 1e-9
    if used is None:
        assert unattributed is None
    else:
        assert sum(figures.values()) + unattributed == max(used, sum(seen.values()))
