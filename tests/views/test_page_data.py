"""The sums behind the page's list of tenants, and the keys that the page's data has always had."""

import json

import pytest

from gpucollect import Partition, Process, Reading, Tenant, Usage
from gpucollect._views.page.data import overview
from support.sources import card, holds, snapshot_of, spec, tenant


def data_of(**reading):
    return json.loads(overview(snapshot_of(spec(Reading(**reading)))))


def used_by(*loads, **changes):
    """A card with a process of 100 bytes for each tenant and its utilization."""
    processes = tuple(
        Process(pid=1, tenant=who, memory_bytes=100, utilization_ratio=busy) for who, busy in loads
    )
    busy = sum(busy for _, busy in loads)
    return card(processes=processes, processes_complete=True, utilization_ratio=busy, **changes)


@pytest.mark.parametrize(("busy", "is_idle"), [(0, True), (0.5, False)])
def test_a_pod_is_idle_only_if_all_of_its_containers_are(busy, is_idle):
    device = used_by((tenant("a"), 0), (tenant("a", "side"), busy))
    held = holds("a", 250), holds("a", 500, "side")
    (row,) = data_of(devices=(device,), allocations=held)["tenants"]
    assert (row["name"], row["idle"]) == ("team/a", is_idle)
    figures = [row[key]["value"] for key in ("share", "requested", "used", "utilization")]
    assert figures == [0.75, 750, 200, busy]


@pytest.mark.parametrize(("seconds", "together"), [((90, 60), 60), ((90, None), None)])
def test_a_pod_has_been_idle_only_as_long_as_is_known_of_each_container(seconds, together):
    usage = tuple(
        Usage(device_id="c0", tenant=who, utilization_ratio=0, idle_duration_seconds=own)
        for who, own in zip((tenant("a"), tenant("a", "side")), seconds, strict=True)
    )
    held = holds("a", 250), holds("a", 500, "side"), holds("a", 1, "ended", running=False)
    (row,) = data_of(devices=(card(utilization_ratio=0),), allocations=held, usage=usage)["tenants"]
    assert (row["idle"], row["idle_seconds"]) == (True, together)


def test_a_pod_with_a_card_that_cannot_be_told_has_partial_sums_and_is_not_idle():
    held = holds("a", 250), holds("a", None, device_id=None), holds("b", None, device_id=None)
    first, second = data_of(devices=(used_by((tenant("a"), 0)),), allocations=held)["tenants"]
    assert first["share"] == {"value": 0.25, "missing": 1}
    assert second["used"] == {"value": None, "missing": 1}
    assert not first["idle"]
    assert not second["idle"]


def test_an_init_container_counts_at_its_pods_peak():
    held = holds("a", 250), holds("a", 500, "setup", init=True, running=False)
    (row,) = data_of(devices=(used_by((tenant("a"), 0.5)),), allocations=held)["tenants"]
    assert row["requested"] == {"value": 500, "missing": 0}
    assert row["share"] == {"value": 0.5, "missing": 0}
    assert row["used"] == {"value": 100, "missing": 0}


def test_a_user_of_two_hosts_is_two_tenants_and_without_an_allocation_is_not_idle():
    devices = tuple(used_by((Tenant(user="u"), 0), node=node) for node in ("n1", "n2"))
    rows = data_of(devices=devices, allocations=())["tenants"]
    assert [(row["nodes"], row["user"], row["holds"], row["idle"]) for row in rows] == [
        (["n1"], "u", False, False),
        (["n2"], "u", False, False),
    ]


@pytest.mark.parametrize(
    "changes",
    [{}, {"up": None}, {"up": False, "error": "lost"}, {"partitions": (Partition(id="p"),)}],
)
@pytest.mark.parametrize("held", [None, (holds("a", None), holds("b", None))])
def test_every_unknown_figure_has_a_reason(changes, held):
    blank = dict.fromkeys(("memory_total_bytes", "memory_used_bytes", "utilization_ratio"))
    device = card(processes=(Process(pid=1, tenant=tenant("a")),), **blank, **changes)
    (described,) = data_of(devices=(device,), allocations=held)["nodes"][0]["cards"]
    assert described["why"].keys() == {"capacity", "requested", "used", "utilization"}
    for one in described["consumers"]:
        assert one["why"].keys() == {"share", "requested", "used", "utilization"}
        assert "None" not in str([one["why"], described["why"]])


def test_the_keys_of_0_3_0_are_still_there():
    data = data_of(devices=(card(),), allocations=(holds("a", 250),))
    (described,) = data["nodes"][0]["cards"]
    for found, released in (
        (data, "time totals nodes sources"),
        (data["totals"], "cards troubled capacity requested used utilization"),
        (described, "id vendor model index trouble capacity requested holders used unattributed"),
        (described, "utilization temperature power partitions consumers"),
        (described["consumers"][0], "name partition holds requested used utilization labels"),
        (described["consumers"][0], "memory_method utilization_method"),
    ):
        assert set(released.split()) <= found.keys()
