"""What ails a card, from a plugin's records to the series and the pages."""

import pytest

from gpucollect import Condition, Reading, build_snapshot
from gpucollect._outputs.exposition import Exposition
from gpucollect._outputs.native import NATIVE
from gpucollect._views.explain import target_page
from support import account, nvml
from support.cli import rows, run
from support.cluster import gpu_node, gpu_pod, save
from support.sources import card, snapshot_of, spec

HOT = Condition(code="hot", message="it is hot", fix="cool it")
BROKEN = Condition(code="broken", severity="critical", message="it is broken", count=2)


def served(snapshot):
    samples = Exposition([NATIVE]).samples(snapshot)
    own = (s.labels for s in samples if s.name == "gpucollect_device_condition_info")
    return [(labels["condition"], labels["severity"], labels.get("partition")) for labels in own]


def with_conditions(*conditions):
    return Reading(devices=(card(conditions=conditions),))


def test_two_sources_give_each_condition_one_series_at_its_gravest():
    also = Condition(code="broken"), Condition(code="hot"), Condition(code="hot", partition="1")
    readings = {"a": with_conditions(*also), "b": with_conditions(HOT, BROKEN, BROKEN)}
    snapshot = build_snapshot(readings, node="n1")
    assert served(snapshot) == [
        ("broken", "critical", None),
        ("hot", "warning", None),
        ("hot", "warning", "1"),
    ]
    assert snapshot.devices[0].conditions[:2] == (BROKEN, HOT)


def test_an_impossible_condition_costs_only_itself():
    odd = Condition(code="odd", severity="dire", message="two\nlines \x1b[2J")
    snapshot = snapshot_of(spec(with_conditions(HOT, Condition(code=""), "hot", odd)))
    assert served(snapshot) == [("hot", "warning", None), ("odd", "warning", None)]
    assert snapshot.devices[0].conditions[1].message == "two lines \\x1b[2J"
    assert snapshot.sources[0].rejected_values == 3


def test_a_fault_is_a_problem_with_its_fix_and_information_is_none():
    note = Condition(code="note", severity="info")
    snapshot = build_snapshot({"a": with_conditions(HOT, note)}, node="n1")
    (problem,) = (one for one in snapshot.problems if one.subject == "c0")
    assert (problem.message, problem.fix) == ("device c0 has hot (warning): it is hot", "cool it")


@pytest.fixture
def sick_exporter(driver, serve, tmp_path):
    """`train` is on a card when it gets hot and has XID 48. `late` comes afterwards."""
    well = nvml.card(0, reasons="0x0"), nvml.card(1, reasons="0x0")
    driver.set(*well)
    objects = [gpu_node(nvml.uuid(0), nvml.uuid(1)), gpu_pod("train", nvml.uuid(0), 4096)]
    flags = "--source=nvidia", "--node-name=n1", "-f", save(tmp_path, *objects)
    exporter = serve(*flags)
    exporter.scrape_until(lambda s: s.find("device_power_watts") and s.find("container_shares"))
    driver.set(*well, {"0.reasons": "0x48", "xids": "0:48 0:48"})
    exporter.scrape_until(lambda s: s.by("fault", "container_faults_total").get("xid-48") == 2)
    driver.set(*well, {"0.reasons": "0x48"})  # The stand-in replays its events to a new process.
    save(tmp_path, *objects, gpu_pod("late", nvml.uuid(0), 4096))
    exporter.scrape_until(lambda series: series.find("container_shares", pod="late"))
    return exporter


def test_a_running_exporter_says_what_a_fresh_look_cannot(sick_exporter):
    def lines(*arguments):
        return [" ".join(line.split()) for line in run(*arguments).stdout.splitlines()]

    fresh = "\n".join(lines("explain", "--source=nvidia"))
    assert ("thermal-throttling" in fresh, "xid-48" in fresh) == (True, False)
    assert "--exporter URL" in fresh
    assert "--exporter URL" in run("explain", "--source=nvidia", "0").stdout
    asked = "explain", "--exporter", f"{sick_exporter.url}/metrics"
    page = lines(*asked)
    assert [line for line in page if line.startswith("condition")] == [
        "condition xid-48 (critical, 2 times): the driver reported XID 48: "
        "a memory error that ECC could not correct",
        "condition thermal-throttling (warning): heat is holding its clocks down",
    ]
    faults = "thermal-throttling, xid-48 (2 times)"
    assert [line for line in page if line.startswith("hit")] == [f"hit team/train/main: {faults}"]
    assert f"faults {faults}" in lines(*asked, "train")
    assert not any(line.startswith("faults") for line in lines(*asked, "team/late"))
    assert "xid-48" not in " ".join(lines(*asked, "1"))
    afar = "top", "--exporter", sick_exporter.url
    assert {"! xid-48 (critical)", "! thermal-throttling (warning)"} <= set(lines(*afar))
    assert [row["conditions"] for row in rows(*afar)] == ["xid-48 thermal-throttling", ""]


def test_an_exporter_that_is_none_is_named_and_costs_only_itself(npu, serve):
    npu.page = "some_metric 1\n"
    assert npu.url.split("/")[2] in run("explain", "--exporter", npu.url, status=1).stderr
    both = run("explain", "--exporter", npu.url, "--exporter", serve("--demo").url, "pretrain-0")
    assert "thermal-throttling" in both.stdout
    assert len(both.stderr.splitlines()) == 1


def test_a_namesake_on_another_node_is_not_called_sick():
    pages = (run("explain", "--demo", "--cluster", f"pretrain-{n}").stdout for n in range(2))
    assert ["thermal-throttling" in page for page in pages] == [True, False]


def test_explain_knows_the_tenant_that_a_fault_has_ended():
    def world(second):
        holder = account.Holder("a/first" if second < 60 else "a/second")
        return account.reading(holder, conditions=(HOT,) * (second >= 60))

    *_, last = account.exporter(world, 0, 120)
    assert target_page(last, "a/first")[:2] == [
        (0, "", "a/first/main, which has left GPU-a"),
        (1, "faults", "hot"),
    ]
