"""A pod holds its peak: each init container beside the sidecars before it, or all the others."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpucollect import build_snapshot
from gpucollect.kubernetes import parse_hami
from support import GIB, MIB
from support.cli import collect, rows
from support.cluster import GPU, GPU_KEY, RUNNING, container, gpu_node, pod, save
from support.series import Series


def starting(*sizes):
    """A pod in its init stage. Each size is a container's role and its MiB, in starting order."""
    specs = [
        container(f"{role}{n}", GPU, **({"restartPolicy": "Always"} if role == "side" else {}))
        for n, (role, _) in enumerate(sizes)
    ]
    init = [spec for spec in specs if not spec["name"].startswith("app")]
    annotations = {GPU_KEY: "".join(f"GPU-a,NVIDIA,{mib},10:;" for _, mib in sizes)}
    states = {spec["name"]: RUNNING for spec in init}
    return pod("p", annotations, specs[len(init) :], init=init, phase="Pending", states=states)


@pytest.mark.parametrize(
    ("sizes", "gib", "at_once"),
    [
        ((("side", 4096), ("init", 8192), ("app", 2048)), 12, 2),
        ((("init", 8192), ("side", 4096), ("app", 2048)), 8, 2),
        ((("side", 1024), ("init", 2048), ("side", 1024), ("init", 3072), ("app", 1024)), 5, 3),
        ((("side", 4096), ("init", 1024), ("app", 2048), ("app", 2048)), 8, 3),
    ],
)
def test_every_command_and_schema_gives_the_same_peak(tmp_path, sizes, gib, at_once):
    objects = ("-f", save(tmp_path, gpu_node("GPU-a"), starting(*sizes)))
    schemas = ("--schema=native", "--schema=hami")
    series = collect("--node-name=n1", "--source=kubernetes", *objects, *schemas)
    assert series.value("device_memory_allocated_bytes") == gib * GIB
    assert series.value("device_tenants") == at_once
    hami = Series(series.text, prefix="hami_")
    assert hami.value("vgpu_memory_allocated_bytes") == gib * GIB
    assert hami.value("gpu_core_allocated_ratio") == 10 * at_once
    assert [row["memory_allocated_bytes"] for row in rows("pods", *objects)] == [gib * GIB]
    (row,) = rows("allocations", *objects, "--resource=nvidia.com/gpumem")
    assert row["requested"] == gib * GIB


@given(
    st.lists(st.tuples(st.sampled_from(["init", "side"]), st.integers(1, 999)), max_size=5),
    st.lists(st.tuples(st.just("app"), st.integers(1, 999)), min_size=1, max_size=3),
)
def test_the_total_is_the_most_that_a_simulated_start_ever_holds(first, then):
    running = most = 0
    for role, mib in first + then:
        most = max(most, running + mib)
        running += 0 if role == "init" else mib
    reading = parse_hami([gpu_node("GPU-a"), starting(*first, *then)])
    (device,) = build_snapshot([reading], node="n1").devices
    assert device.memory_allocated_bytes == most * MIB
