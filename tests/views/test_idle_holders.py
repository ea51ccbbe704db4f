"""`pods --idle` and `jobs --idle`: the largest share first, and for how long."""

import pytest

from gpucollect import Allocation, Reading, Tenant, Usage, accumulate, build_snapshot
from gpucollect._outputs.exposition import Exposition
from gpucollect._outputs.native import NATIVE
from gpucollect._views.words import duration
from support.cli import rows, run
from support.sources import card, tenant

MINUTES = 200


def page(owner):
    """`big` names no cores and rests from minute 5, `small` always does, and `busy` never."""
    sizes = {"small": (100, 0.1), "big": (700, None), "busy": (200, 0.2)}
    held = tuple(
        Allocation(device_id="c0", tenant=owner(name), memory_bytes=memory, compute_ratio=cores)
        for name, (memory, cores) in sizes.items()
    )
    snapshot = None
    for minute in range(MINUTES + 1):
        loads = {"small": 0, "big": 0.1 * (minute < 5), "busy": 0.7}
        usage = tuple(
            Usage(device_id="c0", tenant=owner(name), utilization_ratio=load)
            for name, load in loads.items()
        )
        reading = Reading(devices=(card(utilization_ratio=0.7),), allocations=held, usage=usage)
        snapshot = accumulate(
            snapshot, build_snapshot({"a": reading}, node="n1"), clock=60 * minute
        )
    return Exposition([NATIVE]).text(snapshot).decode()


@pytest.mark.parametrize(
    ("command", "key", "owner"),
    [("pods", "pod", tenant), ("jobs", "job", lambda name: Tenant(hpc_job=name))],
)
def test_the_largest_share_comes_first_with_its_time(npu, command, key, owner):
    npu.page = page(owner)
    flags = command, "--idle", "--exporter", npu.url
    found = [(row[key], row["gpu_held"], row["idle_duration_seconds"]) for row in rows(*flags)]
    assert found == [("big", 0.7, 195 * 60), ("small", 0.1, 200 * 60)]
    heading, *lines = map(str.split, run(*flags, "--sort=idle-for").stdout.splitlines())
    assert [line[heading.index("IDLE-FOR")] for line in lines] == ["3h20m", "3h15m"]


def test_a_group_has_been_idle_for_as_long_as_all_of_its_pods(npu):
    npu.page = page(tenant)
    (team,) = rows("pods", "--idle", "-g", "namespace", "--exporter", npu.url)
    assert (team["gpu_held"], team["idle_duration_seconds"]) == (0.8, 195 * 60)


def test_top_and_pods_give_the_method_for_compute_first(npu):
    npu.page = page(tenant)
    (big,) = (row for row in rows("pods", "--exporter", npu.url) if row["pod"] == "big")
    assert big["method"] == "measured/unknown"
    assert "meas/unkn" in run("top", "--exporter", npu.url).stdout


def test_a_duration_has_its_two_largest_units():
    seconds = 0, 59.9, 60, 3599, 3600, 86399, 86400, 200_000
    assert " ".join(map(duration, seconds)) == "0s 59s 1m 59m 1h 23h59m 1d 2d7h"
