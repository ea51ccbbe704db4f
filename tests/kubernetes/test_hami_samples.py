"""A sample cluster that mixes several HAMi releases, against its expected totals."""

import json
from collections import Counter

import msgspec
import pytest

from gpucollect._kube.objects import Node
from gpucollect._kube.scheduler.hami.register import registered_cards
from gpucollect._vendors.table import VendorTable
from support import MIB
from support.cli import embedded, render


@pytest.fixture(scope="module")
def sample(samples):
    return {path.stem: json.loads(path.read_text()) for path in (samples / "hami").glob("*.json")}


@pytest.fixture(scope="module", params=["files", "apiserver"])
def settings(request, samples, sample, tmp_path_factory):
    if request.param == "files":
        return {"files": [samples / "hami/nodes.json", samples / "hami/pods.json"]}
    server = request.getfixturevalue("apiserver")
    server.create(*sample["nodes"]["items"], *sample["pods"]["items"])
    return {"kubeconfig": server.kubeconfig(tmp_path_factory.mktemp("access"))}


def test_every_card_and_container_matches(sample, settings):
    cards, held = {}, {}
    for node in sample["nodes"]["items"]:
        with embedded(node["metadata"]["name"], kubernetes=settings) as collector:
            snapshot, series = collector.snapshot(), render(collector)
        assert (snapshot.sources[0].error, snapshot.sources[0].warnings) == (None, ())
        for device in snapshot.devices:
            names = ("memory_allocatable_bytes", "memory_allocated_bytes", "healthy", "tenants")
            values = (series.value(f"device_{name}", device_uuid=device.id) for name in names)
            cards[device.node, device.id] = (device.vendor, *values, device.shares)
        for row in series.find("container_memory_allocated_bytes"):
            names = ("node", "device_uuid", "namespace", "pod", "container")
            held[tuple(row.labels[name] for name in names)] = row.value

    expected_held, tenants = Counter(), Counter()
    for pod in sample["expected"]["pods"]:
        holding = [container for container in pod["containers"] if container["holds_allocation"]]
        for container in holding:
            for entry in container["devices"]:
                key = pod["node"], entry["card"], pod["namespace"], pod["name"], container["name"]
                expected_held[key] += entry["mib"] * MIB
            if not container["init"]:
                tenants.update({entry["card"] for entry in container["devices"]})
    assert held == expected_held
    assert cards == {
        (card["node"], card["id"]): (
            "nvidia" if card["vendor_word"] == "NVIDIA" else "ascend",
            card["registered_mib"] * MIB,
            card["allocated_mib"] * MIB,
            card["healthy"],
            tenants[card["id"]],
            card["shared_count"],
        )
        for card in sample["expected"]["cards"]
    }


def test_shares_of_compute(sample, settings):
    # Templates: 5 and 10 of 20 AI Cores, whole chips, 1 + 2 and 2 of 8. Then a soft slice.
    expected = {"npu-910b": [0.75, 0, 1, 1], "npu-310p": [0.375, 0.25], "npu-soft": [0.3]}
    for name in ("nv-csv", "nv-json", "nv-mig", *expected):
        cards = [card for card in sample["expected"]["cards"] if card["node"] == name]
        with embedded(name, kubernetes=settings) as collector:
            found = {d.id: d.compute_allocated_ratio for d in collector.snapshot().devices}
        percents = [card["allocated_cores"] / 100 for card in cards]
        assert [found[card["id"]] for card in cards] == expected.get(name, percents)


def test_the_registers_other_fields(sample):
    nodes = msgspec.convert(sample["nodes"]["items"], list[Node])
    found = {
        card.id: (card.index, card.type, card.mode or None, card.numa, card.count, card.devcore)
        for node in nodes
        for _, card in registered_cards(node, VendorTable(), [])
    }
    names = ("index", "type", "mode", "numa", "split_count", "registered_cores")
    assert found == {c["id"]: tuple(c[name] for name in names) for c in sample["expected"]["cards"]}
