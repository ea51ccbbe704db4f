"""Slurm on Kubernetes: these schemas know a container, whatever jobs run in it."""

import pytest
from msgspec.structs import replace

from gpucollect import Process, Reading, build_snapshot
from gpucollect_compat import DCGM, HAMI, HAMI_LEGACY, WEBUI
from support import GIB
from support.sources import card, holds, tenant


def samples_of(schema, name, *jobs, sizes=(GIB, 2 * GIB)):
    """A pod holds a card, and has a process in each job. The job "" is none."""
    processes = tuple(
        Process(pid=pid, tenant=replace(tenant("slurmd"), hpc_job=job), memory_bytes=size)
        for pid, (job, size) in enumerate(zip(jobs, sizes, strict=False))
    )
    figures = {"memory_total_bytes": 8 * GIB, "memory_used_bytes": 4 * GIB}
    device = card(vendor="nvidia", processes=processes, processes_complete=True, **figures)
    reading = Reading(devices=(device,), allocations=(holds("slurmd", 4 * GIB),))
    return [one for one in schema.samples(build_snapshot([reading], node="n1")) if one.name == name]


@pytest.mark.parametrize("jobs", [("1", "2"), ("", "1"), ("1", "1")])
@pytest.mark.parametrize(
    ("schema", "name", "value"),
    [
        (HAMI, "hami_vgpu_memory_used_bytes", 3 * GIB),
        (HAMI, "hami_vgpu_memory_limit_bytes", 4 * GIB),
        (HAMI_LEGACY, "vGPU_device_memory_usage_in_bytes", 3 * GIB),
        (WEBUI, "hami_container_memory_util", 75),
    ],
)
def test_a_container_has_one_series_for_all_of_its_jobs(schema, name, value, jobs):
    assert [one.value for one in samples_of(schema, name, *jobs)] == [value]


@pytest.mark.parametrize("jobs", [("1", "2"), ("", "1")])
def test_a_part_that_is_not_known_leaves_no_sum(jobs):
    assert not samples_of(HAMI, "hami_vgpu_memory_used_bytes", *jobs, sizes=(None, GIB))


@pytest.mark.parametrize(("jobs", "job"), [(("1",), "1"), (("1", "2"), None), (("", "1"), None)])
def test_dcgm_names_the_pod_and_only_a_sole_job(jobs, job):
    (sample,) = samples_of(DCGM, "DCGM_FI_DEV_FB_USED", *jobs)
    assert (sample.labels["pod"], sample.labels.get("hpc_job")) == ("slurmd", job)
