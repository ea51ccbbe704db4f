"""What a source declares about itself, and what the collector tells it."""

from typing import Any

import pytest
from msgspec import Struct

from gpucollect import Collector, Context, Metric, Pod, Reading, Sample, SourceSpec, build_snapshot
from support import GIB
from support.cli import collect, rows, run
from support.cluster import offering, plain_pod, save
from support.kubelet import holding
from support.nvml import uuid
from support.pages import Agent
from support.sources import Scripted, card, holds, snapshot_of, spec

SCHEDULER = """
import gpucollect as g
from gpucollect.testing import allocation, fixed_source
@g.hookimpl
def gpucollect_sources():
    share = dict(vendor="nvidia", node=NODE, memory_bytes=2**33, compute_ratio=0.25)
    held = [allocation(f"team/{name}", "GPU-a", **share) for name in ("listed", "unlisted")]
    return [fixed_source(*held, name="queue", DECLARED)]
"""


@pytest.mark.parametrize(
    ("role", "device"), [("scheduler", None), ("reader", "c0"), ("relay", "c0"), (None, "c0")]
)
def test_only_a_schedulers_outage_withdraws_an_uncertain_holder(role, device):
    guess = Reading(allocations=(holds("a", 1, tentative=True, uncertain=True),))
    snapshot = snapshot_of(spec(guess), spec(Reading(error="gone"), "other", role=role))
    assert [held.device_id for held in snapshot.allocations] == [device]


@pytest.mark.parametrize("broken", ["--exporters.mapping", "--hami-core.path"])
def test_a_broken_file_of_another_source_does_not_erase_the_kubelets_holders(
    kubelet, tmp_path, broken
):
    kubelet.pods = [holding("a", f"{uuid(0)}-1")]
    (tmp_path / "mine.toml").write_text("[utilization")
    flags = ("--disable=nvidia", "--kubelet.socket", kubelet.socket)
    series = collect("--node-name=n1", *flags, broken, tmp_path / "mine.toml")
    assert sorted(series.by("source", "source_up").values()) == [0, 1]
    assert series.by("pod", "container_shares", device_uuid=uuid(0)) == {"a": 1}


@pytest.mark.parametrize(("complete", "kept"), [(False, ["old"]), (True, [])])
def test_a_fresh_source_ends_a_holder_only_if_it_says_that_it_lists_every_pod(complete, kept):
    relayed = Reading(allocations=(holds("old", 1, node="n1", tentative=True),))
    pods = (Pod(namespace="team", name="other", node="n1"),)
    fresh = Reading(allocations=(), nodes=("n1",), pods=pods, age_seconds=0, pods_complete=complete)
    snapshot = build_snapshot([relayed, fresh], node="n1")
    assert [held.tenant.pod for held in snapshot.allocations] == kept


@pytest.mark.parametrize(
    ("node", "declared", "flags"),
    [
        ("'n1'", "cluster=True, role='scheduler'", []),
        ("'n1'", "cluster=True", []),
        ("None", "", ["--node-name=n1"]),
        ("'n1'", "vendor='acme'", ["--source=queue"]),
    ],
)
def test_a_third_partys_scheduler_reaches_pods(install, tmp_path, node, declared, flags):
    install("queue", SCHEDULER.replace("NODE", node).replace("DECLARED", declared))
    objects = save(tmp_path, offering("n1", {}), plain_pod("listed", {}), plain_pod("web", {}))
    with Agent() as agent:
        agent.card("GPU-a", memory_total_bytes=80 * GIB)
        agent.tenant("GPU-a", "listed", utilization_ratio=0.2)
        found = rows("pods", "-f", objects, "--exporter", agent.url, *flags)
    keys = ("pod", "node", "gpu_request", "gpu_request_percent", "memory_allocated_bytes")
    assert [tuple(row[key] for key in keys) for row in found] == [
        ("listed", "n1", 0, 80, 8 * GIB),
        ("unlisted", "n1", None, None, 8 * GIB),
    ]


def test_a_scheduler_needs_no_kubeconfig_and_can_be_disabled(install, driver):
    install("queue", SCHEDULER.replace("NODE", "None").replace("DECLARED", ""))
    assert [row["gpu_entitled"] for row in rows("pods")] == [0.25, 0.25]
    assert not driver.path.with_suffix(".calls").exists(), "the local cards are not read"
    assert "no such kubeconfig" in run("pods", "--disable=queue", status=1).stderr


class Modern(Struct):
    known: Context = Context()


class Released(Struct):
    node_name: str | None = None
    whole_cluster: bool = True
    vendor_resources: dict[str, str] = {}
    declared_metrics: tuple[str, ...] = ()
    worker_notes: Any = "unset"


CLOCK = Metric(name="gpucollect_acme_clock", help="")


def opened_with(settings, **declared):
    """The settings that a source gets, and how many of another's samples it may pass on."""
    received, reading = [], Reading(devices=(card(samples=(Sample(name=CLOCK.name, value=1),)),))
    source = SourceSpec(
        name="b",
        settings=settings,
        open=lambda s: received.append(s) or Scripted(reading),
        **declared,
    )
    snapshot = snapshot_of(spec(Reading(), metrics=[CLOCK], resources=["a.io/x"]), source)
    return received[0], len(snapshot.devices[0].samples)


def test_the_context_arrives_by_its_type_and_by_the_released_field_names():
    assert opened_with(Released) == (
        Released("n1", False, {"a.io/x": "acme"}, (CLOCK.name,), None),
        1,
    )
    given, passed_on = opened_with(Modern)
    assert (given.known.node_name, given.known.declared_metrics) == ("n1", (CLOCK.name,))
    assert [(v.name, v.resources[0].name) for v in given.known.vendors] == [("acme", "a.io/x")]
    assert (passed_on, opened_with(Modern, role="relay")[1]) == (0, 1)
    with pytest.raises(ValueError, match="unknown b setting 'known'"):
        Collector([SourceSpec(name="b", open=id, settings=Modern)], settings={"b": {"known": 1}})


def test_a_clusters_scheduler_that_has_no_settings_is_something_to_read(install):
    install("queue", SCHEDULER.replace("NODE", "'n7'").replace("DECLARED", "cluster=True"))
    assert collect("--cluster").by("node", "device_tenants") == {"n7": 2}


def test_pods_asks_for_the_name_of_the_node_whose_cards_it_reads(driver, tmp_path):
    flags = ("pods", "--source=nvidia", "-f", save(tmp_path, plain_pod("a")))
    assert "give --node-name" in run(*flags).stderr
    assert "give --node-name" not in run(*flags, "--node-name=n1").stderr
