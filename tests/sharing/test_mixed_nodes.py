"""On generated nodes that mix every mode, the ledger adds up and no two series collide."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpucollect_ascend
from gpucollect import Allocation, Partition, Pod, Process, Reading, Tenant, Usage, build_snapshot
from gpucollect.testing import device, fixed_source, render
from support import MIB

PODS = [f"p{n}" for n in range(4)]
DIRECTORY = [
    Pod(namespace="t", name=name, uids=[f"uid-{name}"], containers={"main": ""}) for name in PODS
]


def named(pod):
    return Tenant(namespace="t", pod=pod, container="main")


@st.composite
def cards(draw, name):
    """A device, its allocations, its tenants' own claims, and each pod's true use in bytes."""
    mode = draw(st.sampled_from(["whole", "replicas", "hami", "mig", "ascend", "free"]))
    visible = mode != "ascend" and draw(st.booleans())
    holders = draw(
        st.lists(st.sampled_from(PODS), unique=True, max_size=1 if mode == "whole" else 3)
    )
    guests = draw(st.lists(st.sampled_from([*PODS, "unknown-pod", "host", "job"]), max_size=2))
    slices = {pod: str(n) for n, pod in enumerate(holders)} if mode == "mig" else {}
    processes, truth, inside = [], Counter(), Counter()
    for pid, user in enumerate([pod for pod in holders if draw(st.booleans())] + guests):
        size = draw(st.integers(1, 1000)) * MIB
        part = slices.get(user, "0") if slices else None
        other = {"host": None, "job": Tenant(hpc_job="7")}
        tenant = other.get(user, Tenant(pod=f"uid-{user}", container="abc"))
        ratio = None if mode == "mig" else draw(st.integers(0, 100)) / 100
        figures = {"memory_bytes": size, "utilization_ratio": ratio, "partition": part}
        processes.append(Process(pid=pid, tenant=tenant, **figures))
        truth[user] += size
        inside[part] += size
    partitions = [
        Partition(
            id=n,
            aliases=[f"{name}-{n}"],
            compute_ratio=2 / 7,
            utilization_ratio=1,
            memory_used_bytes=inside[n],
        )
        for n in slices.values()
    ]
    card = device(
        name,
        vendor="ascend" if mode == "ascend" else "nvidia",
        memory_used_bytes=truth.total() + draw(st.integers(0, 99)),
        partitions=partitions,
        processes=processes if visible else None,
        processes_complete=visible,
    )
    held = [
        Allocation(
            device_id=None if slices else name,
            alias=f"{name}-{slices[pod]}" if slices else None,
            tenant=named(pod),
            exclusive=mode in ("whole", "mig"),
            memory_bytes=4096 * MIB if mode in ("hami", "ascend") else None,
        )
        for pod in ([] if mode == "free" else holders)
    ]
    claims = [
        Usage(
            device_id=name,
            tenant=Tenant(pod=f"uid-{pod}"),
            memory_bytes=truth[pod],
            self_reported=True,
        )
        for pod in (holders if mode == "hami" else ())
    ]
    return card, held, claims, truth


@settings(max_examples=250)
@given(st.tuples(*(cards(f"c{n}") for n in range(3))), st.booleans())
def test_tenants_plus_unattributed_is_the_card(node, has_directory):
    def of(vendor):
        return Reading(devices=[card for card, *_ in node if card.vendor == vendor])

    readings = {
        "nvidia": of("nvidia"),
        "ascend": of("ascend"),
        "held": Reading(
            allocations=[one for _, held, *_ in node for one in held],
            pods=DIRECTORY if has_directory else (),
        ),
        "claims": Reading(usage=[one for *_, claims, _ in node for one in claims]),
    }
    splits = fixed_source(name="ascend", estimate=gpucollect_ascend.estimate)
    snapshot = build_snapshot(readings, node="n1", sources=[splits])
    series = render(snapshot)  # It refuses a collision.
    assert not any(source.warnings for source in snapshot.sources)
    for card, _, _, truth in node:
        used = series.find("gpucollect_container_memory_used_bytes", device_uuid=card.id)
        rest = series.value("gpucollect_device_memory_unattributed_bytes", device_uuid=card.id)
        assert sum(sample.value for sample in used) + rest == card.memory_used_bytes
        rows = [row for row in snapshot.usage if row.device_id == card.id]
        busy = sum(row.utilization_ratio or 0 for row in rows)
        assert busy <= 1 or busy == pytest.approx(1)
        for row in rows:
            if row.memory_method == "measured" and row.tenant.namespace:
                assert row.memory_bytes == truth[row.tenant.pod]
