"""The text of `scontrol -d show job`, some of which a job's owner writes."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpucollect import Job
from gpucollect_slurm._scontrol import Grant, parse
from support.slurm import record

ONE_CARD = "gpu:1(IDX:0)"
UNPLACED = Grant(None)


def whole(*numbers):
    return tuple(Grant(number, is_whole=True) for number in numbers)


def test_whose_job_it_is():
    assert parse(record(5, ONE_CARD), "5", ["n1"]).job == Job(
        id="5", uid="5@2026-11-01T10:00:00", user="alice", account="physics", queue="main"
    )
    assert parse(record(5, ONE_CARD, account="(null)"), "5", []).job.account is None


@pytest.mark.parametrize(
    ("gres", "grants"),
    [
        ("", ()),
        ("gpu:0(IDX:N/A)", ()),
        ("gpu:a100:4(IDX:0,2-3,7)", whole(0, 2, 3, 7)),
        ("gpu(IDX:1)", whole(1)),
        ("gpu:1g.10gb:1(IDX:4),gpu:3g.40gb:1(IDX:2)", whole(4, 2)),
        ("nic:1(IDX:0),gpu:1(IDX:3),gpu_mem:8(CNT:8),gpu-memory:8(CNT:8)", whole(3)),
        ("gpu:2(CNT:2)", (UNPLACED,)),
        ("gpu:2(IDX:1)", (*whole(1), UNPLACED)),
        ("shard:1(0/4,0/4,0/4,1/4)", (Grant(3, parts=1, out_of=4),)),
        ("shard:a100:3(2/8,1/4)", (Grant(0, parts=2, out_of=8), Grant(1, parts=1, out_of=4))),
        ("mps:30(0/100,30/100)", (Grant(1, parts=30, out_of=100),)),
        ("shard:2(IDX:1)", (Grant(1, parts=2),)),
        ("shard:2", (UNPLACED,)),
    ],
)
def test_each_form_of_resource(gres, grants):
    assert parse(record(5, gres), "5", ["n1"]).grants == grants


@pytest.mark.parametrize(
    ("node", "number"),
    [("a01", 0), ("a03", 0), ("a07", 0), ("b2", 0), ("a04", 1), ("a1", 2), ("r2n10-ib", 3)],
)
def test_a_job_on_several_nodes_holds_this_nodes_cards(node, number):
    hosts = "a[01-03,07],b2", "a04", "a[1-3]", "r[1-2]n[9-10]-ib"
    text = record(5, {names: f"gpu:1(IDX:{n})" for n, names in enumerate(hosts)})
    assert parse(text, "5", ["other", node]).grants == whole(number)
    with pytest.raises(ValueError, match="--node-name"):
        parse(text, "5", ["a05", "a001", "b", "r3n9-ib"])


@given(st.sets(st.integers(0, 120), min_size=1), st.integers(0, 120), st.integers(1, 3))
def test_any_list_of_hosts(members, asked, digits):
    starts = sorted(n for n in members if n - 1 not in members)
    ends = sorted(n for n in members if n + 1 not in members)
    spans = (f"{a:0{digits}}-{b:0{digits}}" for a, b in zip(starts, ends, strict=True))
    text = record(5, {f"n[{','.join(spans)}]": "gpu:1(IDX:1)", "spare": ONE_CARD})
    grants = parse(text, "5", [f"n{asked:0{digits}}", "spare"]).grants
    assert grants == whole(int(asked in members))


@pytest.mark.parametrize(
    ("fields", "name"),
    [("ArrayJobId=4 ArrayTaskId={}", "4_{}"), ("HetJobId=4 HetJobOffset={}", "4+{}")],
)
def test_a_part_is_found_among_its_siblings_and_named_as_in_squeue(fields, name):
    parts = {
        job: record(job, f"gpu:1(IDX:{n})", first=f"{fields.format(n)} JobName=run")
        for n, job in enumerate((5, 4, 6))
    }
    job, grants = parse("".join(parts.values()), "4", [])
    assert (job.id, job.known_as, job.account, grants) == ("4", name.format(1), "physics", whole(1))
    assert parse(parts[6], "6", []).job.known_as == name.format(2)


def test_an_opaque_id_is_known_by_its_number():
    job = parse(record(12, ONE_CARD), "s8H2PQRT4M1A00", []).job
    assert (job.id, job.known_as) == ("s8H2PQRT4M1A00", "12")


def test_a_job_that_has_ended_holds_nothing():
    assert parse(record(5, ONE_CARD).replace("RUNNING", "TIMEOUT"), "5", []).grants == ()


def test_free_text_on_one_line_is_only_text():
    words = "x UserId=bob(1) Account=biology JobState=FAILED ArrayJobId=1 ArrayTaskId=2"
    text = record(5, ONE_CARD, first=f"JobName={words}", more=f"   Comment={words}\n")
    assert parse(text, "5", []) == parse(record(5, ONE_CARD), "5", [])


FORGED = record(5, "gpu:1(IDX:7)", user="bob", account="biology").partition("\n")[2]
LINES = [*FORGED.splitlines(), FORGED, "", "JobId=5", "JobId=9", "   JobState=COMPLETED"]
LINES += ["JobId=9 ArrayJobId=5 ArrayTaskId=1", "     Nodes=host Mem=0 GRES=gpu:1(IDX:7)"]
WRITTEN = st.lists(st.sampled_from(LINES), max_size=5).map("\n".join)


@given(WRITTEN, WRITTEN)
def test_line_breaks_forge_nothing(name, comment):
    text = record(5, ONE_CARD, first=f"JobName=x\n{name}", more=f"   Comment=x\n{comment}")
    with suppress(ValueError):
        job, grants = parse(text, "5", ["host"])
        assert (job.user, job.known_as, grants) == ("alice", None, whole(0))
        assert job.account in ("physics", None)


@pytest.mark.parametrize("family", ["", "ArrayJobId=5 ArrayTaskId=0 "])
def test_a_name_that_is_a_whole_record_is_refused(family):
    first = f"{family}JobName=x\n{FORGED}JobId=9 ArrayJobId=5 ArrayTaskId=1 JobName=y"
    with pytest.raises(ValueError, match="several"):
        parse(record(5, ONE_CARD, first=first), "5", ["n1"])


def test_a_task_cannot_bill_another_account():
    forged = FORGED.replace("bob", "alice")
    first = f"ArrayJobId=5 ArrayTaskId=0 JobName=x\n{forged}JobId=9 ArrayJobId=5 ArrayTaskId=1"
    assert parse(record(5, ONE_CARD, first=first), "5", ["n1"]).job.account is None
