"""Whatever is hidden of a node, what we do say of it is true, within the manual's errors."""

import os
from random import Random

import pytest

from gpucollect import Collector, Reading
from gpucollect._sources import kubelet as kubelet_source
from gpucollect._sources import kubernetes
from support import cluster
from support.nvml import uuid
from support.procfs import Procfs, uid
from support.sources import spec
from support.world import FLAWS, World

WORLDS = int(os.environ.get("GPUCOLLECT_WORLDS", "450"))
SAMPLING_ERROR = 0.1 + 1e-9


@pytest.fixture
def observe(kubelet, tmp_path_factory):
    def snapshot_of(world):
        flaws, folder = world.flaws, tmp_path_factory.mktemp("world")
        procfs = Procfs(folder / "proc", host="no host PIDs" not in flaws)
        if "no host PIDs" not in flaws:
            world.add_processes(procfs)
        kubelet.pods = world.kubelet_pods
        kubelet.offers = {} if "no offers" in flaws else world.offers
        socket = folder / "gone.sock" if "kubelet down" in flaws else kubelet.socket
        objects = cluster.save(folder, *world.objects)
        if "API server down" in flaws:
            objects.write_text("")
        settings = {} if "no kubelet" in flaws else {"kubelet": {"socket": str(socket)}}
        settings |= {} if "no API server" in flaws else {"kubernetes": {"files": [objects]}}
        devices = tuple(map(world.as_the_driver_says, world.cards))
        driver = spec(Reading(devices=devices), "nvidia", vendor="nvidia", host_pids=True)
        sources = driver, kubernetes.SOURCE, kubelet_source.SOURCE
        with Collector(sources, node="n1", settings=settings, procfs=procfs.root) as collector:
            return collector.snapshot()

    return snapshot_of


def untruths(world, snapshot):
    # A placeholder that nothing marks as one does hold its card, for all that anybody can tell.
    unmarked = {"renamed annotations", "no API server", "API server down"} & world.flaws
    for card in world.cards:
        (device,) = (one for one in snapshot.devices if one.id == uuid(card.index))
        held = {a.tenant.pod: a for a in snapshot.allocations if a.device_id == device.id}
        keeper = f"keeper-{card.index}"
        if not (unmarked and keeper in held):
            yield from about_holders(card, device, held)
        pods = {name: pod for pod in card.holders for name in (pod, uid(pod))}
        for row in (one for one in snapshot.usage if one.device_id == device.id):
            if not (unmarked and row.tenant.pod == keeper):
                yield from about_use(world, card, device, row, pods.get(row.tenant.pod))


def about_holders(card, device, held):
    if device.tenants not in (None, len(card.holders)):
        yield f"card {card.index} has {device.tenants} tenants"
    sizes = list(card.holders.values())
    if device.memory_allocated_bytes not in (None, None if None in sizes else sum(sizes)):
        yield f"card {card.index} has {device.memory_allocated_bytes} bytes allocated"
    for pod, allocation in held.items():
        is_true = pod in card.holders and allocation.memory_bytes in (None, card.holders[pod])
        if not (is_true or allocation.uncertain):
            yield f"{pod} holds {allocation.memory_bytes} bytes of card {card.index}"


def about_use(world, card, device, row, pod):
    memory, busy = card.use(pod) if pod else (0, 0)
    # An exclusive figure includes the processes that could not be told from its holder's.
    strangers = [run for run in card.runs if run.owner is None]
    is_blind = {"no host PIDs", "no processes listed", "no API server", "API server down"}
    unseen = strangers if is_blind & world.flaws else []
    most = memory + sum(run.memory for run in unseen if row.memory_method == "exclusive")
    # What the driver lists for nobody stays unattributed, and may be any tenant's.
    unlisted = device.memory_used_bytes - sum(one.memory_bytes for one in device.processes)
    if row.memory_bytes is not None and not memory - unlisted <= row.memory_bytes <= most:
        yield f"{row.tenant.name} uses {row.memory_bytes} bytes ({row.memory_method}), not {memory}"
    ratio, method = row.utilization_ratio, row.utilization_method
    most = busy + sum(run.percent / 100 for run in unseen if method == "exclusive")
    if ratio is not None and not busy - SAMPLING_ERROR <= ratio <= most + SAMPLING_ERROR:
        yield f"{row.tenant.name} is {ratio} busy ({method}), not {busy}"


def test_whatever_is_hidden_or_renamed_nothing_untrue_is_said(observe):
    wrong, said = {}, 0
    for seed in range(WORLDS):
        random = Random(seed)
        world = World(random, set(random.sample(FLAWS, random.randint(1, 4))))
        snapshot = observe(world)
        said += sum(row.utilization_ratio is not None for row in snapshot.usage)
        if found := list(untruths(world, snapshot)):
            wrong[seed] = world.allocator, sorted(world.flaws), found[0]
    assert not wrong, "\n".join(map(str, wrong.items()))
    assert said > WORLDS / 2, "silence is no way to pass"


def test_with_nothing_hidden_nothing_is_unknown(observe):
    for seed in range(WORLDS // 3):
        world = World(Random(seed), set())
        snapshot = observe(world)
        assert list(untruths(world, snapshot)) == [], seed
        assert [d.tenants for d in snapshot.devices] == [len(c.holders) for c in world.cards], seed
        assert {
            row.tenant.pod: (row.memory_bytes, row.utilization_ratio) for row in snapshot.usage
        } == {pod: card.use(pod) for card in world.cards for pod in card.holders}, seed
        sizes = {held.tenant.pod: held.memory_bytes for held in snapshot.allocations}
        assert sizes == {pod: size for c in world.cards for pod, size in c.holders.items()}, seed
        leaks = [uuid(c.index) for c in world.cards if any(run.leaked for run in c.runs)]
        problems = [(one.code, one.subject) for one in snapshot.problems]
        assert problems == [("leaked-memory", name) for name in leaks], seed
