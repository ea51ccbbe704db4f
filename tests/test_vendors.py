"""The table of vendors, and what a plugin adds to it."""

import re
from pathlib import Path

import pytest

import gpucollect
from gpucollect import Collector, Process, Reading, Resource, Vendor, kubernetes
from gpucollect._sources import kubelet as kubelet_source
from support import GIB
from support.cli import rows
from support.cluster import container, offering, plain_pod, pod, save
from support.kubelet import holding
from support.procfs import Procfs, in_pod
from support.sources import card, spec

ACME = Vendor(
    name="acme",
    resources=[
        Resource("acme.example/card", whole=True),
        Resource("acme.example/vram", "bytes", GIB, per_device=True),
        Resource("acme.example/cores", "percent"),
        Resource("acme.example/slice-*"),
    ],
    id_patterns=[r"acme:(?P<device>c\d+)(?P<share>#\d+)?"],
    annotations=["acme.example/granted"],
    device_files=["/dev/acme"],
)
PLUGIN = f"""
from gpucollect import *
from gpucollect.testing import fixed_source
@hookimpl
def gpucollect_sources():
    return [fixed_source(name="acme", vendor="acme", vendors=[{ACME!r}])]
"""
CARDS = Reading(devices=(card(id="c0"), card(id="c1")))


def holders(other, **settings):
    specs = [spec(CARDS, vendors=[ACME]), other]
    with Collector(specs, node="n1", settings={other.name: settings}, timeout=30) as collector:
        snapshot = collector.snapshot()
    return {held.tenant.pod: (held.device_id, held.exclusive) for held in snapshot.allocations}


def test_a_plugins_ids_are_read_under_any_resource_name(kubelet):
    kubelet.pods = [
        holding("whole", "acme:c0", resource="acme.example/card"),
        holding("part", "acme:c1#3", resource="renamed.example/thing"),
        holding("amount", "acme:c0", resource="acme.example/vram"),
    ]
    found = holders(kubelet_source.SOURCE, socket=str(kubelet.socket))
    assert found == {"whole": ("c0", True), "part": ("c1", False)}


def test_a_plugins_annotation_names_the_card_and_a_bad_one_names_none(tmp_path):
    pods = [
        pod(name, {"acme.example/granted": ids}, [container(limits=limits)])
        for name, ids, limits in (
            ("good", " acme:c1 ,", {"acme.example/card": "1"}),
            ("bad", "junk", {"acme.example/card": "1"}),
            ("copied", "acme:c0", {}),
        )
    ]
    found = holders(kubernetes.SOURCE, files=[save(tmp_path, *pods)])
    assert found == {"good": ("c1", True), "bad": (None, False)}


def test_a_plugins_units_reach_the_tables(install, tmp_path):
    install("acme", PLUGIN)
    asked = {"acme.example/slice-a": "2", "acme.example/vram": "3", "acme.example/cores": "25"}
    node = offering("n1", {"acme.example/vram": 2048, "acme.example/card": 4})
    whole = plain_pod("whole", {"acme.example/card": "3"})
    objects = ("-f", save(tmp_path, node, plain_pod("part", asked), whole))
    found = {r["resource"]: (r["requested"], r["free"]) for r in rows("allocations", *objects)}
    assert found["acme.example/vram"] == (6 * GIB, 2042 * GIB)
    assert [
        (r["gpu_request"], r["gpu_entitled"], r["memory_allocated_bytes"])
        for r in rows("pods", *objects)
    ] == [(2, 0.25, 6 * GIB), (3, 3, None)]


@pytest.mark.parametrize(("vendors", "is_found"), [([ACME], True), ([], False)])
def test_in_a_container_a_pid_counts_only_with_a_known_device_file(tmp_path, vendors, is_found):
    procfs = Procfs(tmp_path / "proc", host=False)
    procfs.add(7, in_pod("a"))
    (procfs.root / "7/fd").mkdir(exist_ok=True)
    (procfs.root / "7/fd/9").symlink_to("/dev/acme0")
    reading = Reading(devices=(card(processes=(Process(pid=7, memory_bytes=1),)),))
    source = spec(reading, vendors=vendors, host_pids=True)
    with Collector([source], node="n1", procfs=procfs.root, timeout=30) as collector:
        assert bool(collector.snapshot().usage) == is_found


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"id_patterns": ["("]}, "unterminated"),
        ({"id_patterns": ["c.*"]}, "a group called `device`"),
        ({"device_files": "/dev/acme"}, "device_files: Expected `array`"),
        ({"resources": ["a.io/b"]}, "expected a Resource"),
        ({"resources": [Resource("card")]}, "must look like"),
        ({"resources": [Resource("a.io/b", "MiB")]}, "a unit of ('devices', 'bytes'"),
        ({"resources": [Resource("a.io/b", "bytes", 0)]}, ">= 1"),
    ],
)
def test_a_faulty_entry_is_refused_before_any_source_uses_it(fields, cause):
    with pytest.raises(ValueError, match=f"vendor 'acme': .*{re.escape(cause)}"):
        Collector([spec(CARDS, vendors=[Vendor(name="acme", **fields)])], node="n1")


def test_outside_the_table_the_core_names_no_vendor():
    root = Path(gpucollect.__file__).parent
    vendors = re.compile(r"nvidia|ascend|huawei|hopper|metax|enflame|hygon", re.IGNORECASE)
    naming = {str(f.relative_to(root)) for f in root.rglob("*.py") if vendors.search(f.read_text())}
    # The exception lists the plugins whose names 0.1 reserved.
    assert {name for name in naming if not name.startswith("_vendors/")} == {"_plugins/loading.py"}


def test_a_share_that_an_annotation_names_has_the_size_that_its_container_asked_for(tmp_path):
    pods = [
        pod(name, {"acme.example/granted": ids}, [container(limits=limits)])
        for name, ids, limits in (
            ("one", "acme:c0#1", {"acme.example/vram": "1"}),
            ("two", "acme:c0#2,acme:c1#1", {"acme.example/card": "2", "acme.example/vram": "2"}),
        )
    ]
    pods[1]["spec"]["containers"][0]["resources"]["limits"]["acme.example/cores"] = "50"
    specs = [spec(CARDS, vendors=[ACME], estimate=gpucollect.estimate_by_memory), kubernetes.SOURCE]
    settings = {"kubernetes": {"files": [save(tmp_path, *pods)]}}
    with Collector(specs, node="n1", settings=settings, timeout=30) as collector:
        first, _ = collector.snapshot().by_device()
    assert [
        (t.allocation.memory_bytes, t.allocation.compute_ratio, t.usage.memory_bytes)
        for t in first.tenancies
    ] == [(GIB, None, 200), (2 * GIB, 0.25, 400)]
