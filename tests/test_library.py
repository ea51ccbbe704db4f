"""What a daemon that embeds gpucollect, or one piece of it, may rely on."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpucollect
import gpucollect_ascend
from gpucollect import Reading, Snapshot, build_snapshot
from gpucollect.kubernetes import parse_hami
from gpucollect.testing import allocation, device, fixed_source, usage
from support import GIB, MIB, cluster, nvml
from support.cli import embedded, run
from support.npu import NpuExporter, chip, vdie
from support.sources import spec

SCHEMA = json.loads((files("gpucollect") / "snapshot.schema.json").read_text())
HEAVY = {"click", "rich", "yaml", "pynvml", "grpc", "urllib3", "prometheus_client"}


def python(program, *arguments):
    command = [sys.executable, "-W", "error", "-c", program, *map(str, arguments)]
    return json.loads(subprocess.check_output(command))


@pytest.mark.parametrize(
    "module",
    [
        *("gpucollect", "gpucollect.kubernetes", "gpucollect.testing", "gpucollect.upstream"),
        *("gpucollect_ascend", "gpucollect_exporters", "gpucollect_nvidia"),
    ],
)
def test_importing_starts_nothing_and_loads_nothing_heavy(module):
    program = f"""
import atexit, json, logging, signal, sys, threading
before = atexit._ncallbacks(), signal.getsignal(signal.SIGTERM)
import {module}
handlers = logging.getLogger("gpucollect").handlers + logging.root.handlers
same = before == (atexit._ncallbacks(), signal.getsignal(signal.SIGTERM))
print(json.dumps([list(sys.modules), threading.active_count(), len(handlers), same]))
"""
    loaded, *state = python(program)
    assert (HEAVY & set(loaded), state) == (set(), [1, 0, True])


LEFT_BEHIND = """
import json, os, sys, threading, gpucollect

def held():
    children = open(f"/proc/self/task/{os.getpid()}/children").read().split()
    return [threading.active_count(), len(os.listdir("/proc/self/fd")), children]

before, states = held(), []
for _ in range(3):
    settings, more = json.loads(sys.argv[1]), {"timeout": 60, "disable": ["drm"]}
    collector = gpucollect.Collector.from_plugins(node="embedded", settings=settings, **more)
    with collector:
        states += [s.name for s in collector.snapshot().sources if s.up]
        during = held()
print(json.dumps([before, during, held(), sorted(set(states))]))
"""


def test_closing_leaves_no_thread_child_or_descriptor(driver, npu, apiserver, tmp_path):
    driver.set(nvml.card(0))
    npu.page = chip(0) + 'dcu_temp{device_id="a"} 40\n'
    apiserver.create(cluster.node("embedded"))
    given = {
        "ascend": {"url": npu.url},
        "hygon": {"url": npu.url},
        "kubernetes": {"kubeconfig": str(apiserver.kubeconfig(tmp_path))},
    }
    before, during, after, up = python(LEFT_BEHIND, json.dumps(given))
    assert up == ["ascend", "hygon", "kubernetes", "nvidia"]
    assert during[0] > before[0]
    assert during[1] > before[1]
    assert after == before


def test_two_collectors_coexist_and_one_outlives_the_other(npu):
    npu.page = chip(0, utilization=60)
    with NpuExporter() as other, embedded("a", ascend={"url": npu.url}) as first:
        other.page = chip(1, utilization=10)
        with embedded("b", ascend={"url": other.url}) as second:
            seen = [collector.snapshot().devices[0] for collector in (first, second)]
        seen.append(first.snapshot().devices[0])
    assert [(d.node, d.utilization_ratio) for d in seen] == [("a", 0.6), ("b", 0.1), ("a", 0.6)]


def test_closing_one_collector_leaves_anothers_nvml_running(driver):
    driver.set(nvml.card(0))
    program = """
import json, gpucollect, gpucollect_nvidia
a, b = (gpucollect.Collector([gpucollect_nvidia.SOURCE], node=n, timeout=60) for n in "ab")
a.snapshot(), b.snapshot(), a.close()
alone = gpucollect_nvidia.SOURCE.open(None)
print(json.dumps([b.snapshot().devices[0].up, alone.read(60).devices[0].id]))
"""
    assert python(program) == [True, nvml.uuid(0)]


def test_snapshot_is_safe_from_many_threads():
    inside, count = [], iter(range(10**6))

    def read():
        inside.append(1)
        used = next(count)
        assert len(inside) == 1
        inside.pop()
        return Reading(devices=tuple(device(name, memory_used_bytes=used) for name in "ab"))

    collector = gpucollect.Collector([spec(read)], node="n1", timeout=60)
    with collector, ThreadPoolExecutor(16) as pool:
        snapshots = list(pool.map(lambda _: collector.snapshot(), range(300)))
    assert all(snapshot.sources[0].up for snapshot in snapshots)
    assert all(len({d.memory_used_bytes for d in s.devices}) == 1 for s in snapshots)


def test_the_pure_parts_make_the_ledger_with_no_collector():
    pods = [cluster.npu_pod("small", 0, 16384), cluster.npu_pod("large", 0, 32768)]
    readings = {
        "ascend": gpucollect_ascend.parse_text(chip(0, age=None)),
        "hami": parse_hami([cluster.npu_node(0), *pods]),
    }
    snapshot = build_snapshot(readings, node="n1", sources=[gpucollect_ascend.SOURCE], time=5)
    figures = {u.tenant.pod: (u.memory_bytes, u.utilization_ratio) for u in snapshot.usage}
    assert figures == {"small": (10000 * MIB, 0.2), "large": (20000 * MIB, 0.4)}
    assert snapshot.time == 5


def test_build_snapshot_validates_and_names_a_spec_without_a_reading():
    snapshot = build_snapshot([Reading(devices=(device(utilization_ratio=55),))], node="n1")
    assert (snapshot.devices[0].utilization_ratio, snapshot.sources[0].rejected_values) == (None, 1)
    with pytest.raises(ValueError, match="'ascend'"):
        build_snapshot({"npu": Reading()}, node="n1", sources=[gpucollect_ascend.SOURCE])


def test_a_saved_npu_page_reads_as_it_did_then():
    page = chip(0).replace("@1", "1700000000000")
    assert gpucollect_ascend.parse_text(page).devices[0].up
    assert "stale" in gpucollect_ascend.parse_text(page, now=1700000200).error


def test_a_source_works_without_a_collector(npu):
    npu.page = chip(0)
    with closing(gpucollect_ascend.SOURCE.open(gpucollect_ascend.Settings(url=npu.url))) as source:
        assert source.read(30).devices[0].id == vdie(0)


def test_parse_hami_takes_any_nodes_objects_and_keeps_the_good_ones():
    reading = parse_hami(
        {
            "kind": "List",
            "items": [
                cluster.gpu_node("GPU-a", name="n1"),
                cluster.gpu_pod("far", "GPU-b", 4096, 30, on="n2"),
                cluster.gpu_pod("bad", "GPU-a", "4Gi"),
                cluster.gpu_pod("done", "GPU-a", 1, phase="Succeeded"),
                cluster.pod(
                    "waits", {}, [cluster.container(limits=cluster.GPU)], on=None, phase="Pending"
                ),
            ],
        }
    )
    held = [(a.node, a.tenant.pod, a.device_id, a.memory_bytes) for a in reading.allocations]
    assert held == [("n1", "bad", None, None), ("n2", "far", "GPU-b", 4 * GIB)]
    assert [(d.node, d.memory_allocatable_bytes) for d in reading.devices] == [("n1", 80 * GIB)]
    assert "team/bad" in reading.warnings[0]
    assert parse_hami(cluster.gpu_node("GPU-a")).allocations is None


def test_a_plugin_teaches_the_core_its_resource_names(tmp_path):
    asks = [cluster.container("logs"), cluster.container(limits={"acme.io/x9": "1"})]
    register = {"hami.io/node-x9-register": cluster.register("card-0", devmem=16384)}
    objects = (
        cluster.node("n1", register),
        cluster.pod("hami", {"hami.io/x9-devices-allocated": "card-0,X9,16384,0:;"}, asks),
        cluster.pod("plain", {}, [cluster.container(limits={"acme.io/slice-2": "1"})]),
    )

    def held(**more):
        cards = fixed_source(device(vendor="acme"), vendor="acme", **more)
        given = {"kubernetes": {"files": [cluster.save(tmp_path, *objects)]}}
        sources = [cards, gpucollect.kubernetes.SOURCE]
        with gpucollect.Collector(sources, node="n1", settings=given, timeout=30) as collector:
            allocations = collector.snapshot().allocations
        return [(a.tenant.pod, a.tenant.container, a.device_id, a.vendor) for a in allocations]

    assert held() == [("hami", "", "card-0", "acme")]
    assert held(resources=["acme.io/x9", "acme.io/slice-*"]) == [
        ("hami", "main", "card-0", "acme"),
        ("plain", "", None, "acme"),
    ]


sizes = st.sampled_from([None, 2**53]) | st.integers(0, 2**53)
ratios = st.none() | st.floats()
names = st.sampled_from(["a", "b"])
cards = st.builds(
    device, names, model=st.none() | st.text(), memory_used_bytes=sizes, power_watts=ratios
)
rows = {"memory_bytes": sizes, "partition": st.none() | names}
readings = st.builds(
    Reading,
    devices=st.lists(cards, max_size=2),
    allocations=st.none()
    | st.lists(st.builds(allocation, names, names, compute_ratio=ratios, **rows)),
    usage=st.lists(st.builds(usage, names, names, utilization_ratio=ratios, **rows)),
    error=st.none() | st.text(),
)


@settings(max_examples=150)
@given(st.lists(readings, max_size=2), st.text(min_size=1))
def test_any_snapshot_goes_to_json_and_back_and_fits_the_schema(readings, node):
    snapshot = build_snapshot(readings, node=node)
    assert Snapshot.from_json(snapshot.to_json()) == snapshot
    jsonschema.Draft202012Validator(SCHEMA).validate(json.loads(snapshot.to_json()))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_commands_json_opens_however_it_was_saved(encoding):
    text = run("collect", "--demo", "--format=json").stdout
    snapshot = Snapshot.from_json(text.replace("\n", "\r\n").encode(encoding))
    assert json.loads(snapshot.to_json()) == json.loads(text)


def test_the_schema_accepts_stored_snapshots_and_refuses_wrong_ones():
    stored = json.loads(Path(__file__).with_name("data").joinpath("snapshot-v1.json").read_text())
    jsonschema.validate(stored, SCHEMA)
    stored["devices"][0]["utilization_ratio"] = 55
    for wrong in (stored, {"node": "n", "time": 0}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(wrong, SCHEMA)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"version": 2, "node": 7}', "format version 2.*upgrade"),
        ('{"node": "n", "time": 0}', "not a gpucollect snapshot.*version"),
        ('{"version": 1, "node": "n"', "not a gpucollect snapshot"),
        ("[" * 10**5, "not a gpucollect snapshot"),
    ],
    ids=["newer", "unversioned", "cut off", "deep"],
)
def test_other_json_is_refused_in_one_line(text, cause):
    with pytest.raises(ValueError, match=cause):
        Snapshot.from_json(text)
