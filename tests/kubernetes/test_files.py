"""`-f`: objects as people save them."""

import json
import subprocess

import pytest
import yaml

from gpucollect._kube import files
from support import MIB
from support.cli import PROGRAM, embedded
from support.cluster import gpu_node, gpu_pod, save
from support.series import Series

NODE, POD = gpu_node("GPU-a"), gpu_pod("p", "GPU-a", 7)
LIST = {"kind": "List", "items": [NODE, POD, {"kind": "Service", "spec": {"containers": 1}}]}


def without_kind(item):
    return {key: value for key, value in item.items() if key != "kind"}


def read(*paths, node="n1"):
    with embedded(node, kubernetes={"files": paths}) as collector:
        return collector.snapshot()


def totals(snapshot):
    return [(d.memory_allocatable_bytes, d.memory_allocated_bytes) for d in snapshot.devices]


GOOD = [(81920 * MIB, 7 * MIB)]
SHAPES = {
    "list": [json.dumps(LIST, indent=2)],
    "yaml": [yaml.safe_dump(LIST)],
    "documents": ["---\n" + yaml.safe_dump_all([NODE, None, POD])],
    "bare objects": [json.dumps(NODE), yaml.safe_dump(POD)],
    "array": [json.dumps([without_kind(NODE), without_kind(POD)])],
    "typed lists": [
        json.dumps({"kind": "NodeList", "items": [without_kind(NODE)]}),
        json.dumps({"kind": "PodList", "items": [without_kind(POD)]}),
    ],
    "nulls": [json.dumps([NODE | {"status": None}, POD | {"status": {"phase": None}}, None])],
    "appended": [json.dumps(NODE, indent=2) + "\n" + json.dumps(POD, indent=2)],
    "twice": [json.dumps(LIST)] * 2,
    "with an empty list": [json.dumps(LIST), '{"kind": "PodList", "items": null}'],
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_shape_and_encoding_reads_alike(tmp_path, shape, encoding):
    paths = [tmp_path / f"{number}.txt" for number in range(len(SHAPES[shape]))]
    for path, text in zip(paths, SHAPES[shape], strict=True):
        path.write_text(f"\n{text}\n\n", encoding=encoding, newline="\r\n")
    snapshot = read(*paths)
    assert totals(snapshot) == GOOD
    assert (snapshot.sources[0].up, snapshot.sources[0].warnings) == (True, ())


def test_standard_input_may_take_longer_than_the_deadline(tmp_path):
    pipeline = '(sleep 4; cat "$1") | "$0" collect --node-name=n1 --timeout=2 -f -'
    command = ["sh", "-c", pipeline, PROGRAM, save(tmp_path, NODE, POD)]
    assert (
        Series(subprocess.check_output(command, text=True)).value(
            "container_memory_allocated_bytes"
        )
        == 7 * MIB
    )


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{"items": [', "truncated"),
        (b"a: [\nb: }", "neither JSON nor YAML at line 2"),
        (b"", "no nodes or pods"),
        (b"NAME READY\npod 1/1", "no nodes or pods"),
        (b"kind: Config\nusers: []", "no nodes or pods"),
        (b"\x89PNG", "not UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (b"a: &a [*a]", "nested too deeply"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_named_and_the_good_one_is_kept(tmp_path, data, cause):
    bad = tmp_path / "bad.json"
    bad.write_bytes(data)
    snapshot = read(bad, save(tmp_path, NODE, POD))
    assert snapshot.sources[0].error.startswith(f"{bad}: ")
    assert cause in snapshot.sources[0].error
    assert_only_the_sum_is_withheld(snapshot)
    assert totals(read(bad, save(tmp_path, NODE))) == [(81920 * MIB, None)]


def assert_only_the_sum_is_withheld(snapshot):
    assert [held.memory_bytes for held in snapshot.allocations if held.device_id] == [7 * MIB]
    assert totals(snapshot) == [(81920 * MIB, None)], "what was lost may hold more of the card"
    assert snapshot.sources[0].unreadable_allocations == 1


def test_a_malformed_pod_costs_only_itself(tmp_path):
    odd = gpu_pod("odd", "GPU-a", 1)
    odd["spec"]["containers"] = "main"
    snapshot = read(save(tmp_path, NODE, odd, POD))
    assert "Pod 'odd' is skipped" in snapshot.sources[0].warnings[0]
    assert_only_the_sum_is_withheld(snapshot)


def test_files_without_any_pod_are_idle_with_a_warning(tmp_path):
    snapshot = read(save(tmp_path, NODE))
    assert totals(snapshot) == [(81920 * MIB, 0)]
    assert "hold no pods" in snapshot.sources[0].warnings[0]


def test_a_wrong_node_name_is_a_failure_not_an_idle_node(tmp_path):
    (source,) = read(save(tmp_path, gpu_node(name="gpu-node-1")), node="gpu-node1").sources
    assert source.error == "unknown node 'gpu-node1'; did you mean 'gpu-node-1'? (see --node-name)"


@pytest.mark.parametrize("error", [OSError("too many open files"), MemoryError()])
def test_a_read_that_failed_is_repeated_though_the_file_is_the_same(tmp_path, monkeypatch, error):
    def fail(data, **_):
        raise error

    with embedded(kubernetes={"files": save(tmp_path, NODE, POD)}) as collector:
        with monkeypatch.context() as patch:
            patch.setattr(files, "load_documents", fail)
            assert [collector.snapshot().sources[0].up for _ in range(2)] == [False, False]
        assert totals(collector.snapshot()) == GOOD


def test_a_changed_file_is_read_again(tmp_path):
    with embedded(kubernetes={"files": save(tmp_path, NODE, POD)}) as collector:
        assert totals(collector.snapshot()) == GOOD
        save(tmp_path, NODE)
        assert totals(collector.snapshot()) == [(81920 * MIB, 0)]


def as_kubectl(*items):
    return yaml.safe_dump({"apiVersion": "v1", "items": items, "kind": "List", "metadata": {}})


WARNING = "Warning: tokens of this kind are going away\n"
LONGHORNS = {"apiVersion": "longhorn.io/v1beta2", "kind": "Node", "metadata": {"name": "n1"}}


@pytest.mark.parametrize(
    "text",
    [
        WARNING + as_kubectl(POD) + as_kubectl(NODE),
        WARNING * 2 + as_kubectl(POD) + WARNING + as_kubectl(NODE),
        f"\ufeff{as_kubectl(POD)}\ufeff{as_kubectl(NODE)}",
        f"\ufeff{json.dumps(POD)}\ufeff{json.dumps(NODE)}",
        as_kubectl(NODE, POD, LONGHORNS),
    ],
    ids=["a warning", "several", "YAML with two BOMs", "JSON with two BOMs", "another Node"],
)
def test_what_was_saved_along_with_the_objects_changes_nothing(tmp_path, text):
    (path := tmp_path / "saved").write_text(text, encoding="utf-8")
    snapshot = read(path)
    assert (totals(snapshot), snapshot.sources[0].up) == (GOOD, True)


REFUSAL = {"kind": "Status", "status": "Failure", "message": "pods is forbidden"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (WARNING + as_kubectl(NODE, POD, POD).partition("\nkind: List")[0], "cut off"),
        (json.dumps(LIST) + json.dumps(REFUSAL), "pods is forbidden"),
        (json.dumps(LIST) + json.dumps(LIST)[:50], "JSON document 2"),
        (as_kubectl(NODE, POD | {"kind": "Pods", "apiVersion": "V1"}), "unknown kind"),
        (as_kubectl(NODE, POD) + "---\nkind: Pod\nmetadata:\n  annotations:\n", "may be cut off"),
    ],
)
def test_objects_that_were_lost_leave_no_totals(tmp_path, text, cause):
    (path := tmp_path / "saved").write_text(text)
    snapshot = read(path)
    assert any(cause in problem.message for problem in snapshot.problems)
    assert all(allocated is None for _, allocated in totals(snapshot))
