"""HAMi-core's cache files, which the container itself can write."""

import os
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpucollect._sources import hami_core
from gpucollect.testing import check_source
from support import GIB, cluster
from support.cli import collect
from support.hami_core import LAYOUTS, process, write_cache
from support.nvml import card, uuid
from support.procfs import Procfs, in_pod

GPU = uuid(0)
LIMITED = [(GPU, 8 * GIB, 30)]


def read(root):
    with closing(hami_core.SOURCE.open(hami_core.Settings(path=root))) as source:
        return source.read(30)


def figures(root):
    return [(row.memory_bytes, row.utilization_ratio) for row in read(root).usage]


@pytest.mark.parametrize("release", LAYOUTS)
def test_each_layout(tmp_path, release):
    devices = [*LIMITED, (uuid(1), 0, 0), ("", 1, 1), ("GPU-\udcff", 1, 1)]
    processes = [
        process(2 * GIB, GIB, percent=20),
        process(GIB, 0, percent=5, status=2),
        process(40 * GIB, 40 * GIB, percent=70, status=0),
    ]
    write_cache(tmp_path, "a", devices, processes, release=release)
    assert figures(tmp_path) == [(3 * GIB, 0.25), (GIB, 0.25)]
    limits = [(r.memory_limit_bytes, r.utilization_limit_ratio) for r in read(tmp_path).usage]
    assert limits == [(8 * GIB, 0.3), (None, None)]
    check_source(hami_core.SOURCE, {"path": tmp_path})


@pytest.mark.parametrize(
    ("one", "slots", "expected"),
    [
        (process(GIB, host_pid=0), None, (GIB, None)),
        (process(GIB, percent=250), None, (GIB, None)),
        (process(2**64 - 1), None, (None, 0)),
        (process(GIB, lock=3), None, (None, None)),
        (process(GIB), 2**31 - 1, (GIB, 0)),
        (process(GIB), -5, (0, 0)),
    ],
)
def test_doubtful_contents(tmp_path, one, slots, expected):
    write_cache(tmp_path, "a", LIMITED, [one], slots=slots)
    assert figures(tmp_path) == [expected]


def test_links_fifos_and_junk_are_not_read_and_cost_only_their_pod(tmp_path):
    root = tmp_path / "containers"
    write_cache(root, "good", LIMITED, [process(GIB)])
    elsewhere = write_cache(tmp_path, "victim", LIMITED, [process(7 * GIB)])
    link, fifo, short, magic = (write_cache(root, pod, LIMITED, []) for pod in "abcd")
    link.unlink()
    link.symlink_to(elsewhere)
    fifo.unlink()
    os.mkfifo(fifo)
    os.truncate(short, 100)
    magic.write_bytes(b"junk" + magic.read_bytes()[4:])
    (root / elsewhere.parent.name).symlink_to(elsewhere.parent)
    (root / "stray").touch()
    assert figures(root) == [(GIB, 0)]
    assert len(read(root).warnings) == 3


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(4, 4000) | st.just(2008896), st.binary(max_size=8))))
def test_any_damage_gives_only_possible_figures(tmp_path_factory, patches):
    root = tmp_path_factory.getbasetemp() / "damaged-cache"
    with write_cache(root, "a", LIMITED, [process(GIB)]).open("r+b") as file:
        for offset, data in patches:
            os.pwrite(file.fileno(), data, offset)
    assert all(0 <= (m or 0) < 2**44 and 0 <= (r or 0) <= 1 for m, r in figures(root))


@pytest.fixture
def scrape(driver, tmp_path):
    def with_pids(visible, *pods):
        procfs = Procfs(tmp_path / "proc", host=visible)
        procfs.add(10, in_pod("a"))
        driver.set(
            card(0, compute=f"10:{6 * GIB}" if visible else "", samples="10:60:100"), card(1)
        )
        flags = ("--source=nvidia", "--source=hami-core", "--hami-core.path", tmp_path / "cache")
        files = cluster.save(tmp_path, *pods)
        return collect("--node-name=n1", *flags, "--path.procfs", procfs.root, "-f", files)

    return with_pids


@pytest.mark.parametrize(("visible", "use"), [(True, (6 * GIB, 0.6)), (False, (5 * GIB, 0.55))])
def test_limits_always_count_and_use_only_where_processes_are_hidden(
    scrape, tmp_path, visible, use
):
    # Up to HAMi 2.8 the folder can have another container's name.
    write_cache(tmp_path / "cache", "a", LIMITED, [process(5 * GIB, percent=55)], container="logs")
    series = scrape(visible, cluster.gpu_pod("a", GPU, 8192, 30))
    assert series.use("a", container="main") == (*use, "measured", "measured")
    assert series.value("container_memory_limit_bytes") == 8 * GIB
    assert series.value("container_utilization_limit_ratio") == 0.3


def test_a_file_cannot_speak_for_a_card_or_a_pod_that_holds_nothing(scrape, tmp_path):
    forged = [*LIMITED, (uuid(1), 0, 0), ("GPU-made-up", 0, 0)]
    write_cache(tmp_path / "cache", "a", forged, [process(70 * GIB, GIB, GIB)])
    write_cache(tmp_path / "cache", "departed", LIMITED, [process(GIB)])
    series = scrape(False, cluster.gpu_pod("a", GPU, 8192))
    assert series.by("device_uuid", "container_info") == {GPU: 1}
    assert series.use("a")[0] is None, "it claims more than the whole card uses"
    assert len(series.find("device_info")) == 2


def test_counts_that_cannot_all_be_true_are_all_left_out(scrape, tmp_path):
    for pod in "abc":
        write_cache(tmp_path / "cache", pod, LIMITED, [process(8 * GIB)])
    series = scrape(False, *(cluster.gpu_pod(pod, GPU, 8192) for pod in "abc"))
    assert not series.find("container_memory_used_bytes")
    assert len(series.find("container_memory_limit_bytes")) == 3


def test_folders_with_shifted_names_are_matched_by_their_limits(scrape, tmp_path):
    containers = [cluster.container("proxy"), *(cluster.container(n, cluster.GPU) for n in "xy")]
    granted = {cluster.GPU_KEY: f"{GPU},NVIDIA,4096,0:;{GPU},NVIDIA,16384,0:;"}
    for name, gib in (("proxy", 4), ("x", 16)):
        limits, use = [(GPU, gib * GIB, 0)], [process(gib * GIB // 2)]
        write_cache(tmp_path / "cache", "p", limits, use, container=name)
    series = scrape(False, cluster.pod("p", granted, containers))
    assert series.by("container", "container_memory_used_bytes") == {"x": 2 * GIB, "y": 8 * GIB}
