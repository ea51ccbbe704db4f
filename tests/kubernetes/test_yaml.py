"""YAML as kubectl writes it is read, and half of it is not believed."""

import subprocess
from itertools import islice

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gpucollect._io.documents import load_documents
from support import MIB
from support.cli import PROGRAM, collect, embedded
from support.cluster import gpu_node, gpu_pod, save
from support.programs import limited, require

NODE = gpu_node("GPU-a")
SIZES = {"first": 71000, "second": 2345}
PODS = [gpu_pod(name, "GPU-a", mib) for name, mib in SIZES.items()]
# Each of these means something to some YAML parser.
ODD_VALUES = [
    *("=", "<<", "0000-00-00", "2026-13-45T99:00:00Z", "2026-01-01", "12:30:45", "1:2.5", "-", "?"),
    *("0x_", "0b_", "0_", "._", "1e3", "1.e+", "09", "0o17", ".inf", "~", "null", "y", "No", "on"),
    *("!", "&a", "*a", "---", "...", "a: b", "\t", "é\U0001f600", "9" * 5000, ""),
]


def read(path):
    with embedded(kubernetes={"files": path}) as collector:
        return collector.snapshot()


def held(snapshot):
    return {one.tenant.pod: one.memory_bytes / MIB for one in snapshot.allocations if one.device_id}


def as_list(*items):
    return yaml.safe_dump({"apiVersion": "v1", "items": items, "kind": "List"}, width=10**6)


def test_every_text_that_kubectl_writes_is_read_back(tmp_path):
    pod = gpu_pod("p", "GPU-a", 1000)
    variables = [{"name": f"V{n}", "value": value} for n, value in enumerate(ODD_VALUES) if value]
    pod["spec"]["containers"][0]["env"] = variables
    command = [require("kubectl"), "label", "--local", "-f", save(tmp_path, NODE, pod), "a=b"]
    (tmp_path / "out").write_bytes(subprocess.check_output([*command, "-o", "yaml"]))
    as_json = subprocess.check_output([*command, "-o", "json"])
    assert load_documents((tmp_path / "out").read_bytes(), appended=True) == load_documents(as_json)
    series = collect("--node-name=n1", "--source=kubernetes", "-f", tmp_path / "out")
    assert series.value("container_memory_allocated_bytes") == 1000 * MIB


VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.none(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(VALUES, st.booleans())
def test_what_pyyaml_writes_is_read_back(value, in_flow_style):
    document = {"a": value, "as an alias": value}
    text = yaml.safe_dump(document, default_flow_style=in_flow_style)
    assert load_documents(text.encode(), strict=True) == [document]


def test_merged_keys_give_way_to_own_ones_and_to_earlier_ones():
    text = b"a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}\nd: {'<<': *b}\n"
    (document,) = load_documents(text)
    assert document["c"] == {"x": 3, "y": 1, "z": 2}
    assert document["d"] == {"<<": {"y": 2, "z": 2}}


def test_aliases_cannot_nest_deeper_than_text_can(tmp_path):
    lines = (f"a{n + 1}: &a{n + 1} {'[' * 90}*a{n}{']' * 90}\n" for n in range(30))
    (tmp_path / "deep").write_text(f"a0: &a0 x\n{''.join(lines)}kind: List\nitems: *a30\n")
    assert read(tmp_path / "deep").sources[0].error.startswith(f"{tmp_path}/deep: it is nested")


def test_a_list_that_is_cut_anywhere_is_named_and_gives_no_wrong_figure(tmp_path):
    text, path = as_list(NODE, *PODS), tmp_path / "objects"
    path.write_text(text)
    with embedded(kubernetes={"files": path}) as collector:
        assert held(collector.snapshot()) == SIZES
        # Each step changes the file's size, so that it is read again.
        digits = text.index("71000")
        ends = {*range(25), *range(digits, digits + 9), *range(0, text.rindex("kind: List"), 11)}
        for length in sorted(ends):
            path.write_text(text[:length])
            snapshot = collector.snapshot()
            assert snapshot.sources[0].error.startswith(f"{path}: "), text[:length]
            assert held(snapshot).items() <= SIZES.items()
            assert all(device.memory_allocated_bytes is None for device in snapshot.devices)


def test_the_second_of_two_appended_lists_may_be_the_one_that_is_cut(tmp_path, serve):
    (tmp_path / "both").write_text(as_list(NODE) + as_list(*PODS).removesuffix("kind: List\n"))
    server = serve("--node-name=n1", "--source=kubernetes", "-f", tmp_path / "both", "--timeout=60")
    assert server.scrape().value("source_up") == 0
    assert "it is cut off: its list has no closing `kind: List`" in server.log


@pytest.mark.parametrize(
    ("version", "kind", "meant"),
    [
        ("v1", "Pods", "Pod"),
        ("v1", "Pdo", "Pod"),
        (None, "Podd", "Pod"),
        ("v1", "Nod", "Node"),
        ("resource.k8s.io/v1", "ResourceClaims", "ResourceClaim"),
    ],
)
def test_a_mistyped_kind_is_named(tmp_path, version, kind, meant):
    odd = (NODE if meant == "Node" else PODS[1]) | {"apiVersion": version, "kind": kind}
    snapshot = read(save(tmp_path, NODE, PODS[0], odd))
    assert f"unknown kind {kind!r}; did you mean {meant!r}?" in snapshot.sources[0].warnings[0]
    assert held(snapshot) == {"first": 71000}
    assert snapshot.devices[0].memory_allocated_bytes == (71000 * MIB if meant == "Node" else None)


def test_other_kinds_pass_in_silence_and_a_kinds_case_does_not_matter(tmp_path):
    kinds = {
        "v1": "Service",
        "apps/v1": "Deployment",
        "resource.k8s.io/v1": "ResourceClaimTemplate",
    }
    others = [{"apiVersion": version, "kind": kind} for version, kind in kinds.items()]
    snapshot = read(save(tmp_path, NODE, *others, PODS[0], PODS[1] | {"kind": "pod"}))
    assert (held(snapshot), snapshot.sources[0].warnings) == (SIZES, ())


def test_yaml_that_is_not_read_in_time_says_so_and_arrives_later(tmp_path, serve, timers):
    # The source has 0.1 s, and a busy machine cannot make its account of that late too.
    timers({"gpucollect._runtime.runner._SOURCE_SHARE_OF_TIMEOUT": 0.002})
    many = as_list(NODE, *PODS).replace("items:\n", "items:\n" + "- {kind: Event}\n" * 60_000)
    (tmp_path / "big").write_text(many)
    server = serve("--node-name=n1", "--source=kubernetes", "-f", tmp_path / "big", "--timeout=50")
    errors = list(islice(iter(lambda: server.snapshot().sources[0].error, None), 1000))
    assert all(error.startswith(f"{tmp_path}/big is still being read; ") for error in errors)
    assert "save it with `-o json`" in errors[-1]
    assert server.scrape().value("device_memory_allocated_bytes") == (71000 + 2345) * MIB


def test_yaml_that_does_not_fit_in_memory_says_so(tmp_path):
    (tmp_path / "big").write_text("items:\n" + "- [[[[[[[[[[]]]]]]]]]]\n" * 400_000)
    flags = ("--node-name=n1", "--source=kubernetes", "-f", tmp_path / "big", "--timeout=100")
    command = limited([PROGRAM, "collect", *flags], "-d 102400")
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "big: there is not enough memory to read it; save it with `-o json`" in result.stderr
    assert 'gpucollect_source_up{node="n1",source="kubernetes"} 0' in result.stdout
