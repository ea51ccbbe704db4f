"""A tenant's kind and identity, and the groupings of a snapshot."""

import pickle

import pytest

from gpucollect import Partition, Pod, Process, Reading, Snapshot, Tenant, build_snapshot
from support.sources import card, holds, tenant


@pytest.mark.parametrize(
    ("fields", "kind", "identity"),
    [
        ({"namespace": "a", "pod": "b", "container": "c"}, "pod", "a/b"),
        ({"namespace": "a", "pod": "b", "hpc_job": "7", "uid": "u"}, "pod", "u"),
        ({"pod": "u", "container": "0123"}, "unnamed-pod", "u"),
        ({"hpc_job": "7", "container": "0123"}, "job", "7"),
        ({"container": "0123"}, "container", "0123"),
        ({}, "unknown", ""),
    ],
)
def test_kind_and_identity(fields, kind, identity):
    assert (Tenant(**fields).kind, Tenant(**fields).identity) == (kind, identity)


def test_the_uid_is_no_part_of_equality_or_order():
    plain, known = tenant("a"), Tenant(namespace="team", pod="a", container="main", uid="u")
    assert (plain == known, plain != known, {plain: 1}[known]) == (True, False, 1)
    assert (plain < known, plain > known, known <= plain, known >= plain) == (False,) * 2 + (
        True,
    ) * 2
    assert known < tenant("b") != known
    assert tenant("b") > known != ("team", "a", "main", "")
    assert pickle.loads(pickle.dumps(known)).uid == "u"


def seen(*pods, cgroup_uid):
    """A process in the pod with that UID, and the holder that the kubelet names."""
    process = Process(pid=1, memory_bytes=5, tenant=Tenant(pod=cgroup_uid, container="main"))
    readings = [Reading(devices=(card(processes=(process,)),)), Reading(pods=pods)]
    if pods:
        readings.append(Reading(allocations=(holds("web-0", 100, tentative=True),)))
    snapshot = Snapshot.from_json(build_snapshot(readings, node="n1").to_json())
    return {(r.tenant.pod, r.tenant.identity) for r in (*snapshot.usage, *snapshot.allocations)}


def web(*uids):
    return Pod(namespace="team", name="web-0", uids=uids, containers={"main": ""})


def test_an_identity_outlasts_a_late_name_and_tells_a_reused_one_apart():
    assert seen(cgroup_uid="u1") == {("u1", "u1")}
    assert seen(web("u1"), cgroup_uid="u1") == {("web-0", "u1")}
    assert seen(web("u2"), cgroup_uid="u2") == {("web-0", "u2")}
    assert seen(web("mirror", "hash"), cgroup_uid="hash") == {("web-0", "hash")}


def test_the_groupings():
    parts = [Partition(id=name, memory_total_bytes=400, memory_used_bytes=30) for name in "12"]
    guest = Process(pid=1, memory_bytes=5, tenant=tenant("guest"))
    reading = Reading(
        devices=(
            card(memory_total_bytes=None, memory_used_bytes=None, partitions=tuple(parts)),
            card(id="c1", processes=(guest,)),
            card(id="c1", node="n2"),
        ),
        allocations=(
            *(holds("web-0", 400, partition=name) for name in "12"),
            holds("web-0", 100, device_id="c1"),
            holds("lost", None, device_id=None),
        ),
        pods=(web("u1"),),
    )
    snapshot = build_snapshot([reading], node="n1")
    sliced, shared, far = snapshot.by_device()
    assert (sliced.memory_total_bytes, sliced.memory_used_bytes) == (800, 60)
    assert (shared.memory_total_bytes, shared.memory_used_bytes, far.tenancies) == (1000, 600, [])
    assert [(t.tenant.pod, bool(t.allocation), t.processes) for t in shared.tenancies] == [
        ("guest", False, [guest]),
        ("web-0", True, []),
    ]
    by_tenant = snapshot.by_tenant()
    assert by_tenant.keys() == {("n1", tenant("guest")), ("n1", tenant("web-0"))}
    assert [
        (t.device.id, t.usage.partition, t.allocation.memory_bytes, t.pod.uid)
        for t in by_tenant["n1", tenant("web-0")]
    ] == [("c0", "1", 400, "u1"), ("c0", "2", 400, "u1"), ("c1", None, 100, "u1")]


def test_a_subclass_is_compared_by_its_own_fields_too():
    class Member(Tenant, frozen=True):
        team: str

    assert len({Member("x"), Member("y"), Member("y", uid="u")}) == 2
