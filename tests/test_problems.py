"""Problems are records that reach the log and `explain`, and each figure carries its inputs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpucollect_ascend
from gpucollect import Partition, Problem, Process, Reading, Snapshot, Usage, build_snapshot
from gpucollect._views.arithmetic import _WORDING
from gpucollect.upstream import UpstreamError
from support.cli import run
from support.programs import ROOT
from support.sources import card, holds, snapshot_of, spec, tenant

PLUGIN = """
import gpucollect as g
from gpucollect.testing import allocation, device, fixed_source

def refuse(settings):
    raise g.ProblemError("no licence", code="licence", fix="run acme-license renew")

hot = g.Problem(code="hot", message="b is hot", subject="b", fix="clean the fan")
reset = g.Problem(code="wedged", fix="run acme-smi --reset")
reading = g.Reading(
    devices=(
        device("a", vendor="acme", partitions=(g.Partition(id="1"),)),
        device("b", vendor="acme", up=False, error="no answer", cause=reset),
    ),
    allocations=(allocation("ml/train", "a", partition="1"),),
    problems=(hot,),
)

@g.hookimpl
def gpucollect_sources():
    locked = g.SourceSpec(name="locked", open=refuse, isolate=True)
    return [fixed_source(reading, name="acme", isolate=True), locked]
"""


def test_a_plugins_problems_reach_explain_with_their_fixes_and_no_other_vendors_words(install):
    install("acme", PLUGIN)
    flags = ("--node-name=n1", "--source=acme", "--source=locked", "--timeout=30")
    text = " ".join(run("explain", *flags).stdout.split())
    assert "source locked is down: no licence Fix: run acme-license renew" in text
    assert "device b cannot be read: no answer Fix: run acme-smi --reset" in text
    assert "source acme: b is hot Fix: clean the fan" in text
    assert "source acme gives no utilization for the partition" in text
    assert not any(word in text for word in ("MIG", "Hopper", "MPS"))
    of_one_pod = run("explain", "ml/train", *flags).stdout
    assert ("licence" in of_one_pod, "is hot" in of_one_pod) == (True, False)


def test_a_problem_is_logged_once_stored_with_its_code_and_counted_as_a_warning(caplog):
    hot = Problem(code="hot", message="c0 is\nhot", subject="c0", severity="error")
    hint = Problem(code="hint", message="try more", severity="advice")
    reading = Reading(allocations=(), warnings=("c0 is hot", "plain"), problems=(hot, hint, 7))
    snapshot = Snapshot.from_json(snapshot_of(spec(reading)).to_json())
    assert [(p.code, p.subject, p.severity, p.source) for p in snapshot.problems] == [
        ("hot", "c0", "warning", "acme"),
        ("source-warning", "", "warning", "acme"),
        ("hint", "", "advice", "acme"),
        ("rejected-value", "", "warning", "acme"),
    ]
    lines = ("c0 is hot", "plain", "expected a Problem, got int")
    assert (snapshot.sources[0].up, snapshot.sources[0].warnings) == (True, lines)
    assert caplog.messages == [f"source acme: {line}" for line in lines]


def test_words_in_a_message_bring_no_fix():
    reading = Reading(error="HTTP 403: stale cache", warnings=("host PIDs are not visible",))
    assert [p.fix for p in build_snapshot({"kubernetes": reading}, node="n1").problems] == ["", ""]


@pytest.mark.parametrize(
    ("flags", "is_said"), [(["--demo", "--cluster"], False), (["--demo"], False), ([], True)]
)
def test_only_a_real_node_needs_a_name(driver, flags, is_said):
    assert ("the node has no name" in run("explain", *flags).stdout) == is_said


def test_the_basis_names_the_weights_that_were_used_where_two_would_fit():
    held = [holds(name, None, compute_ratio=share) for name, share in (("a", 0.25), ("b", 0.5))]
    reading = Reading(devices=(card(vendor="ascend"),), allocations=tuple(held))
    row, _ = build_snapshot(
        {"ascend": reading}, node="n1", sources=[gpucollect_ascend.SOURCE]
    ).usage
    basis = row.memory_basis
    assert (basis.rule, basis.whole, basis.part, basis.total) == (
        "split-by-compute",
        600,
        0.25,
        0.75,
    )
    assert row == Usage(**{name: getattr(row, name) for name in Usage.__struct_fields__[:-2]})


NAMES, PLACES = st.sampled_from("abcd"), st.sampled_from([None, None, "1"])
RATIOS = st.none() | st.integers(0, 100).map(lambda percent: percent / 100)
PROCESSES = st.builds(
    Process,
    pid=st.just(1),
    tenant=NAMES.map(tenant),
    partition=PLACES,
    memory_bytes=st.none() | st.integers(0, 200),
    utilization_ratio=RATIOS,
)
SLICE = Partition(id="1", compute_ratio=0.25, memory_used_bytes=300, utilization_ratio=0.5)


@given(
    st.builds(
        card,
        vendor=st.just("ascend"),
        utilization_ratio=RATIOS,
        processes=st.none() | st.lists(PROCESSES, max_size=3).map(tuple),
        processes_complete=st.booleans(),
        partitions=st.sampled_from([(), (SLICE,)]),
    ),
    st.lists(
        st.builds(
            holds,
            NAMES,
            st.none() | st.integers(0, 1000),
            partition=PLACES,
            exclusive=st.booleans(),
        ),
        max_size=3,
    ),
)
def test_every_figure_follows_from_its_basis_and_every_gap_has_a_reason(device, held):
    reading = Reading(devices=(device,), allocations=tuple(held))
    snapshot = build_snapshot({"ascend": reading}, node="n1", sources=[gpucollect_ascend.SOURCE])
    for row in Snapshot.from_json(snapshot.to_json()).usage:
        for value, basis, slack in (
            (row.memory_bytes, row.memory_basis, 1),
            (row.utilization_ratio, row.utilization_basis, 1e-9),
        ):
            assert basis.rule in _WORDING
            rest = max((basis.whole or 0) * basis.factor - basis.taken, 0)
            expected = rest * basis.part / basis.total if basis.total else rest
            assert (value or 0) == pytest.approx(expected, abs=slack)


def test_the_manual_lists_every_rule():
    page = (ROOT / "docs/attribution.md").read_text()
    assert [rule for rule in _WORDING if f"`{rule}`" not in page] == []


def test_a_cause_without_an_error_speaks_for_itself():
    wedged = card(up=False, cause=Problem(code="wedged", message="it is wedged"))
    readings = {"a": Reading(devices=(wedged,)), "b": Reading(cause=Problem(code="licence"))}
    assert [problem.message for problem in build_snapshot(readings, node="n1").problems[:2]] == [
        "source b is down: licence",
        "device c0 cannot be read: it is wedged",
    ]


def test_an_upstream_error_can_be_made_and_subclassed_like_any_exception():
    class Coded(UpstreamError):
        def __init__(self, number):
            self.args = (f"code {number}",)

    def fail():
        raise Coded(3)

    assert snapshot_of(spec(fail)).sources[0].error == "code 3"
    assert UpstreamError("a", 2).args == ("a", 2)
