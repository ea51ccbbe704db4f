"""What ails a card, from a plugin's records to the series and the pages."""

from gpucollect import Condition, Reading, build_snapshot
from gpucollect._outputs.exposition import Exposition
from gpucollect._outputs.native import NATIVE
from support.sources import card, snapshot_of, spec

HOT = Condition(code="hot", message="it is hot", fix="cool it")
BROKEN = Condition(code="broken", severity="critical", message="it is broken", count=2)


def served(snapshot):
    samples = Exposition([NATIVE]).samples(snapshot)
    own = (s.labels for s in samples if s.name == "gpucollect_device_condition_info")
    return [(labels["condition"], labels["severity"], labels.get("partition")) for labels in own]


def with_conditions(*conditions):
    return Reading(devices=(card(conditions=conditions),))


def test_two_sources_give_each_condition_one_series_at_its_gravest():
    also = Condition(code="broken"), Condition(code="hot"), Condition(code="hot", partition="1")
    readings = {"a": with_conditions(*also), "b": with_conditions(HOT, BROKEN, BROKEN)}
    snapshot = build_snapshot(readings, node="n1")
    assert served(snapshot) == [
        ("broken", "critical", None),
        ("hot", "warning", None),
        ("hot", "warning", "1"),
    ]
    assert snapshot.devices[0].conditions[:2] == (BROKEN, HOT)


def test_an_impossible_condition_costs_only_itself():
    odd = Condition(code="odd", severity="dire", message="two\nlines \x1b[2J")
    snapshot = snapshot_of(spec(with_conditions(HOT, Condition(code=""), "hot", odd)))
    assert served(snapshot) == [("hot", "warning", None), ("odd", "warning", None)]
    assert snapshot.devices[0].conditions[1].message == "two lines \\x1b[2J"
    assert snapshot.sources[0].rejected_values == 3


def test_a_fault_is_a_problem_with_its_fix_and_information_is_none():
    note = Condition(code="note", severity="info")
    snapshot = build_snapshot({"a": with_conditions(HOT, note)}, node="n1")
    (problem,) = (one for one in snapshot.problems if one.subject == "c0")
    assert (problem.message, problem.fix) == ("device c0 has hot (warning): it is hot", "cool it")
