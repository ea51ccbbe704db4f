"""KAI and Run:ai, gpushare, HAMi's DRA driver, replicas, and resources that a user describes."""

import pytest

from support import GIB, cluster, dra
from support.cli import collect, rows, run
from support.cluster import offering, plain_pod, save
from support.kubelet import holding
from support.node import codes, holders, tenants
from support.nvml import card, uuid

PLAIN = offering("n1", {"nvidia.com/gpu": 2}, {"nvidia.com/gpu.memory": "40960"})


def noted(name, annotations, labels=None, limits=None):
    item = plain_pod(name, limits or {})
    item["metadata"] |= {"annotations": annotations, "labels": labels or {}}
    return item


def keeper(card_name=None, group="g"):
    kept = {"run.ai/reserve_for_gpu_index": card_name or uuid(1)}
    return noted(f"keeper-{group}", kept, {"runai-gpu-group": group}, cluster.GPU)


def sharer(name, **size):
    notes = {key.replace("_", "-"): value for key, value in size.items()}
    return noted(name, notes, {"runai-gpu-group": "g"})


def requested(tmp_path, *objects, flags=()):
    found = rows("allocations", "-f", save(tmp_path, *objects), *flags)
    return {row["resource"]: (row["requested"], row["free"]) for row in found}


@pytest.mark.parametrize("with_kubelet", [False, True])
@pytest.mark.parametrize("card_name", [uuid(1), "1"])
def test_fractions_hold_the_card_and_their_placeholder_does_not(node, with_kubelet, card_name):
    node.kubelet.pods = [holding("keeper-g", uuid(1))] * with_kubelet
    pods = sharer("a", gpu_fraction="0.25"), sharer("b", gpu_memory="20480")
    snapshot = node.snapshot(PLAIN, keeper(card_name), *pods)
    assert holders(snapshot) == [("a/main", 1, 10), ("b/main", 1, 20)]
    assert (tenants(snapshot), codes(snapshot)) == ([0, 2], [])


def test_the_table_counts_fractions_once(tmp_path):
    objects = PLAIN, keeper(), sharer("a", gpu_fraction="0.25"), sharer("b", gpu_fraction=".5")
    assert requested(tmp_path, *objects) == {"nvidia.com/gpu": (0.75, 1.25)}


def test_a_share_of_two_cards_is_on_both(node):
    notes = {"gpu-fraction": "0.5", "gpu-fraction-num-devices": "2"}
    pod = noted("a", notes, {"runai-gpu-group/g": "g", "runai-gpu-group/h": "h"})
    snapshot = node.snapshot(PLAIN, keeper(), keeper(uuid(0), "h"), pod)
    assert holders(snapshot) == [("a/main", 0, 20), ("a/main", 1, 20)]


def test_the_kubelet_alone_bills_no_placeholder_and_calls_its_card_no_free_one(node):
    listed = holding("gpu-reservation-n1-x", uuid(1)) | {"namespace": "kai-resource-reservation"}
    node.kubelet.pods = [listed]
    snapshot = node.snapshot()
    assert (snapshot.usage, tenants(snapshot)) == ((), [0, None])


@pytest.mark.parametrize("fraction", ["half", "1.5", "-0.5"])
def test_a_bad_fraction_is_named_and_costs_only_its_pod(node, fraction):
    pods = sharer("a", gpu_fraction=fraction), sharer("b", gpu_fraction="0.5")
    snapshot = node.snapshot(PLAIN, keeper(), *pods)
    assert (holders(snapshot), snapshot.devices[1].tenants) == ([("b/main", 1, 20)], None)
    assert "pod team/a is left out: gpu-fraction" in snapshot.problems[0].message


@pytest.mark.parametrize(
    ("notes", "amount"),
    [
        ({"ALIYUN_COM_GPU_MEM_IDX": "1", "ALIYUN_COM_GPU_MEM_DEV": "40"}, "3"),
        ({"ALIYUN_COM_GPU_MEM_IDX": "1", "ALIYUN_COM_GPU_MEM_DEV": "40960"}, "3072"),
        ({"scheduler.framework.gpushare.allocation": '{"0":{"1":3}}'}, "3"),
    ],
)
def test_gpushare_is_placed_by_its_annotation_and_not_by_the_kubelets_ids(node, notes, amount):
    resource = "aliyun.com/gpu-mem"
    node.kubelet.pods = [holding("a", f"{uuid(0)}-_-4", resource=resource)]
    snapshot = node.snapshot(cluster.node(), noted("a", notes, limits={resource: amount}))
    assert (holders(snapshot), tenants(snapshot)) == ([("a/main", 1, 3)], [0, 1])
    assert tenants(node.snapshot()) == [None, None]


def shared_by_dra(driver):
    offers = [dra.offer(f"dev-{n}", "40Gi", uuid=uuid(n)) for n in (0, 1)]
    for offer in offers:
        offer["allowMultipleAllocations"] = True
        offer["capacity"]["cores"] = {"value": "100"}
    offered = dra.resource_slice("n1", *offers)
    offered["spec"]["driver"] = driver
    objects = [cluster.node(), offered]
    for name, memory, cores in (("a", "8Gi", "30"), ("b", "4096Mi", "10")):
        consumed = {"shareID": name, "consumedCapacity": {"memory": memory, "cores": cores}}
        objects.append(dra.claim(name, "n1", extra={"driver": driver} | consumed, gpu="dev-1"))
        objects.append(dra.claiming(name, name))
    return objects


@pytest.mark.parametrize("driver", ["hami-core-gpu.project-hami.io", "share.acme.example"])
def test_a_dra_share_is_known_by_its_attributes_and_charged_what_it_consumes(
    node, tmp_path, driver
):
    snapshot = node.snapshot(*shared_by_dra(driver))
    assert holders(snapshot) == [("a/main", 1, 8), ("b/main", 1, 4)]
    assert [device.compute_allocated_ratio for device in snapshot.devices] == [0, 0.4]
    table = requested(tmp_path, *shared_by_dra(driver))
    assert table[f"{driver}/memory"] == (12 * GIB, 68 * GIB)


def test_cluster_mode_has_dras_sizes_and_unclaimed_cards(tmp_path):
    series = collect("--cluster", "-f", save(tmp_path, *shared_by_dra(dra.DRIVER)))
    sizes = {
        word: series.by("device_uuid", f"device_memory_{word}_bytes")
        for word in ("allocatable", "allocated")
    }
    assert sizes["allocatable"] == {uuid(0): 40 * GIB, uuid(1): 40 * GIB}
    assert sizes["allocated"] == {uuid(0): 0, uuid(1): 12 * GIB}


@pytest.mark.parametrize("counted_by", ["the kubelet", "a label", "nobody"])
def test_a_replica_is_entitled_to_its_part_of_the_compute(node, counted_by):
    replicas = [f"{uuid(0)}::{n}" for n in range(5)]
    node.kubelet.pods = [holding("a", *replicas[:2])]
    node.kubelet.offers = {"nvidia.com/gpu": replicas} if counted_by == "the kubelet" else {}
    labels = {"nvidia.com/gpu.replicas": "5"} if counted_by == "a label" else {}
    objects = (
        offering("n1", {"nvidia.com/gpu": 10}, labels),
        plain_pod("a", {"nvidia.com/gpu": "2"}),
    )
    (held,) = node.snapshot(*objects).allocations
    assert (held.memory_bytes, held.compute_ratio) == (
        None,
        None if counted_by == "nobody" else 0.4,
    )


@pytest.mark.parametrize("resource", ["hygon.com/xcumem", "nvidia.com/vram", "acme.example/brain"])
def test_an_unknown_amount_is_shown_under_its_name_and_never_counted_as_cards(tmp_path, resource):
    objects = offering("n1", {resource: 65536}), plain_pod("a", {resource: "16384"})
    result = run("allocations", "-f", save(tmp_path, *objects))
    assert resource in result.stdout
    assert f"the unit of {resource} is not known" in result.stderr
    found = rows("pods", "-f", save(tmp_path, *objects))
    is_a_vendors = not resource.startswith("acme")
    assert [(r["gpu_request"], r["gpu_entitled"]) for r in found] == [(None, None)] * is_a_vendors
    assert resource in run("pods", "-f", save(tmp_path, *objects)).stderr


DESCRIBED = """
[resources]
"acme.example/b*" = "other"
"acme.example/brain" = "cards"
"acme.example/licence" = "other"
[resources."acme.example/brain-ram"]
unit = "256 MiB"
per_device = true
[resources."acme.example/brain-lanes"]
unit = "Compute"
whole-card = 8
"""


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "gpucollect.toml"
    path.write_text(DESCRIBED)
    return path


def test_described_resources_have_units_in_the_tables(tmp_path, config):
    offers = {"brain": 4, "brain-ram": 640, "brain-lanes": 32, "licence": 9}
    asks = {"brain": "2", "brain-ram": "16", "brain-lanes": "2", "licence": "1"}
    offers, asks = ({f"acme.example/{k}": v for k, v in one.items()} for one in (offers, asks))
    objects = offering("n1", offers), plain_pod("a", asks)
    assert requested(tmp_path, *objects, flags=["--config", config]) == {
        "acme.example/brain": (2, 2),
        "acme.example/brain-ram": (8 * GIB, 152 * GIB),
        "acme.example/brain-lanes": (25, 375),
    }
    assert run("allocations", "-f", save(tmp_path, *objects), "--config", config).stderr == ""


def test_describing_a_resource_as_other_ends_its_doubt(driver, tmp_path, config):
    driver.set(card(0, utilization=0))
    objects = save(tmp_path, cluster.node(), plain_pod("a", {"acme.example/licence": "1"}))
    flags = "--node-name=n1", "--source=nvidia", "-f", objects
    assert not collect(*flags).find("device_tenants")
    assert collect(*flags, "--config", config).value("device_tenants") == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[resources]\n"a.io/x" = "furlongs"', "a.io/x: unit: 'furlongs' is not cards, shares"),
        ('[resources."a.io/x"]\nunit = "cards"\nvendor = "nvidia.com"', "did you mean nvidia?"),
        ('[resources."a.io/x"]\nunit = "cards"\nvendor = "Nvidai"', "did you mean nvidia?"),
        ('[resources]\ngpu = "cards"', "give a whole name in quotes"),
        ('[resources."a.io/x"]\nunits = "cards"', "unknown field `units`"),
    ],
)
def test_a_wrong_description_is_refused_in_one_line(config, text, cause):
    config.write_text(text)
    (line,) = run("collect", "--config", config, status=2).stderr.splitlines()
    assert cause in line


def test_an_annotation_called_gpu_memory_is_not_kais_without_a_second_sign(node, tmp_path):
    pod = noted("a", {"gpu-memory": "16GB"}, limits=cluster.GPU)
    node.kubelet.pods = [holding("a", uuid(0))]
    assert holders(node.snapshot(PLAIN, pod)) == [("a/main", 0, 40)]
    assert requested(tmp_path, PLAIN, pod) == {"nvidia.com/gpu": (1, 1)}


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        ((keeper(), sharer("a", gpu_fraction=".2"), sharer("b", gpu_part=".5")), "has its size"),
        ((keeper(), sharer("a", gpu_memory="2G")), "must be MiB"),
        ((sharer("a", gpu_fraction="0.5"),), "its reservation pod"),
        ((keeper(),), "for pods that are not known"),
        ((noted("a", {"acme.ai/gpu-ids": f"{uuid(1)},"}),), "names a card in acme.ai/gpu-ids"),
    ],
)
def test_a_share_that_cannot_be_read_leaves_no_totals_and_says_why(node, objects, cause):
    snapshot = node.snapshot(PLAIN, *objects)
    assert tenants(snapshot)[1] is None
    assert any(cause in problem.message for problem in snapshot.problems)


@pytest.mark.parametrize("key", ["nvidia.com/nouse-gpuuuid", "description"])
def test_a_mention_of_a_card_is_no_claim_on_it(node, key):
    snapshot = node.snapshot(PLAIN, noted("a", {key: uuid(1)}))
    assert (tenants(snapshot), codes(snapshot)) == ([0, 0], [])
