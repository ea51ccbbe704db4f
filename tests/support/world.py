"""A random node whose truth is known, and what its driver, kubelet and API server say of it.

Nothing here reads gpucollect's tables. `FLAWS` are the ways in which an account can fall short.
"""

import string
from dataclasses import dataclass, field

from gpucollect import Device, Process
from support import GIB, MIB, cluster, dra
from support.kubelet import holding
from support.nvml import uuid
from support.procfs import ON_HOST, in_pod

SIZE = 40 * GIB
ALLOCATORS = ("whole", "replicas", "hami", "fractions", "gpushare", "dra")
FLAWS = (
    "renamed resource",
    "opaque IDs",
    "renamed annotations",
    "garbled annotation",
    "lost claim",
    "lost slice",
    "no kubelet",
    "kubelet down",
    "no API server",
    "API server down",
    "no offers",
    "no host PIDs",
    "no processes listed",
    "hidden tenant",
    "all samples dropped",
    "some samples dropped",
)


@dataclass
class Run:
    """A process. Its owner is a pod's name, or else it is the host's or has leaked."""

    pid: int
    owner: str | None
    memory: int
    percent: int
    leaked: bool = False


@dataclass
class Card:
    index: int
    holders: dict[str, int | None] = field(default_factory=dict)
    """The bytes that each pod holds. A replica has no size."""
    runs: list[Run] = field(default_factory=list)

    def use(self, pod):
        own = [run for run in self.runs if run.owner == pod]
        return sum(run.memory for run in own), sum(run.percent for run in own) / 100


class World:
    def __init__(self, random, flaws):
        self.random, self.flaws = random, flaws
        self.allocator = random.choice(ALLOCATORS)
        self.cards = [self._card(index) for index in range(random.randint(1, 3))]
        self._domain, self._word = self._made_up() + ".example", self._made_up()
        self.objects, self.kubelet_pods, self.offers = [], [], {}
        getattr(self, f"_hand_out_{self.allocator}")()
        self._add_bystanders()

    def _made_up(self):
        return "".join(self.random.choices(string.ascii_lowercase, k=6))

    def _card(self, index):
        card, random = Card(index), self.random
        size = {"whole": SIZE, "dra": SIZE, "replicas": None}.get(self.allocator, SIZE // 4)
        for number in range(random.randint(0, 1 if size == SIZE else 3)):
            card.holders[f"pod-{index}-{number}"] = size
        owners = [pod for pod in card.holders for _ in range(random.randint(0, 2))]
        owners += [None] * random.choice((0, 0, 0, 1))
        left = 100
        for number, owner in enumerate(owners):
            leaked = owner is None and random.random() < 0.5
            percent = 0 if leaked else random.choice((0, random.randint(0, left)))
            left -= percent
            memory = random.randint(2, 4) * GIB
            card.runs.append(Run(100 * (index + 1) + number, owner, memory, percent, leaked))
        return card

    def _holders(self):
        return [(card, pod) for card in self.cards for pod in card.holders]

    def _resource(self, usual):
        return f"{self._domain}/{self._word}" if "renamed resource" in self.flaws else usual

    def _offer(self, usual, ids_of, annotations=None):
        """Make the node, whose device plugin offers each card under some IDs."""
        resource = self._resource(usual)
        self._ids = {card.index: ids_of(uuid(card.index)) for card in self.cards}
        if "opaque IDs" in self.flaws and "renamed resource" in self.flaws:
            self._ids = {n: [self._made_up() for _ in ids] for n, ids in self._ids.items()}
        every = [name for ids in self._ids.values() for name in ids]
        self.offers[resource] = every
        node = cluster.offering("n1", {resource: len(every)})
        node["metadata"]["annotations"] = self._noted(annotations or {})
        self.objects.append(node)
        return resource

    def _noted(self, annotations):
        if "renamed annotations" in self.flaws:
            return {f"{self._domain}/{self._made_up()}": text for text in annotations.values()}
        return annotations

    def _pod(self, name, limits, annotations=None, labels=None):
        notes = self._noted(annotations or {})
        if notes and "garbled annotation" in self.flaws and self.random.random() < 0.5:
            notes = {key: text.replace("0", "O") + "?" for key, text in notes.items()}
        pod = cluster.pod(name, {}, [cluster.container(limits=limits)], states=_RUNS)
        pod["metadata"] |= {"annotations": notes, "labels": self._noted(labels or {})}
        self.objects.append(pod)

    def _take(self, pod, resource, card, count=1):
        ids = [self._ids[card.index].pop() for _ in range(count)]
        self.kubelet_pods.append(holding(pod, *ids, resource=resource))

    def _hand_out_whole(self, usual="nvidia.com/gpu", ids_of=lambda name: [name]):
        resource = self._offer(usual, ids_of)
        for card, pod in self._holders():
            self._pod(pod, {resource: "1"})
            self._take(pod, resource, card)

    def _hand_out_replicas(self):
        self._hand_out_whole("nvidia.com/gpu.shared", lambda n: [f"{n}::{i}" for i in range(4)])

    def _hand_out_hami(self):
        cards = cluster.register(*(uuid(card.index) for card in self.cards), devmem=SIZE // MIB)
        register = {cluster.GPU_REGISTER: cards}
        resource = self._offer(
            "nvidia.com/gpu", lambda n: [f"{n}-{i}" for i in range(10)], register
        )
        for card, pod in self._holders():
            granted = f"{uuid(card.index)},NVIDIA,{card.holders[pod] // MIB},25:;"
            self._pod(pod, {resource: "1"}, {cluster.GPU_KEY: granted})
            self._take(pod, resource, self.random.choice(self.cards))  # HAMi ignores this choice.

    def _hand_out_fractions(self):
        resource = self._offer("nvidia.com/gpu", lambda name: [name])
        for card in (card for card in self.cards if card.holders):
            group, keeper = {"runai-gpu-group": f"g{card.index}"}, f"keeper-{card.index}"
            kept = {"run.ai/reserve_for_gpu_index": uuid(card.index)}
            self._pod(keeper, {resource: "1"}, kept, group)
            self._take(keeper, resource, card)
            for pod in card.holders:
                self._pod(pod, {}, {"gpu-fraction": "0.25"}, group)

    def _hand_out_gpushare(self):
        resource = self._offer("aliyun.com/gpu-mem", lambda n: [f"{n}-_-{i}" for i in range(40)])
        for card, pod in self._holders():
            self._pod(pod, {resource: "10"}, {"ALIYUN_COM_GPU_MEM_IDX": str(card.index)})
            # Any of the node's IDs will do for the kubelet, which only counts them.
            fullest = max(self.cards, key=lambda one: len(self._ids[one.index]))
            self._take(pod, resource, fullest, 10)

    def _hand_out_dra(self):
        driver = f"{self._word}.{self._domain}" if "renamed resource" in self.flaws else dra.DRIVER
        offers = (dra.offer(f"gpu-{c.index}", "40Gi", uuid=uuid(c.index)) for c in self.cards)
        offered = dra.resource_slice("n1", *offers)
        offered["spec"]["driver"] = driver
        self.objects += [cluster.node(), *([] if "lost slice" in self.flaws else [offered])]
        for card, name in self._holders():
            pod, device = dra.claiming(name, name), f"gpu-{card.index}"
            pod["status"] = cluster.pod(name, {}, [cluster.container()], states=_RUNS)["status"]
            claim = dra.claim(name, "n1", extra={"driver": driver}, gpu=device)
            self.objects += [pod, *([] if "lost claim" in self.flaws else [claim])]
            claimed = {"driver_name": driver, "pool_name": "n1", "device_name": device}
            self.kubelet_pods.append(holding(name, claimed=[claimed]))

    def _add_bystanders(self):
        """Pods whose resources have nothing to do with cards."""
        self._pod("storage", {"hugepages-2Mi": "1Gi", "rdma/hca": "1"})
        self.kubelet_pods.append(holding("storage", "0000:c1:00.2", resource="rdma/hca"))

    def add_processes(self, procfs):
        for run in (run for card in self.cards for run in card.runs if not run.leaked):
            procfs.add(run.pid, in_pod(run.owner) if run.owner else ON_HOST)

    def as_the_driver_says(self, card):
        hidden = self.random.choice([*card.holders, ""]) if "hidden tenant" in self.flaws else ""
        runs = [] if "no processes listed" in self.flaws else card.runs
        odds = 0.5 * ("some samples dropped" in self.flaws) + ("all samples dropped" in self.flaws)
        # A process with no sample looks just like an idle one.
        listed = [
            (run, 0 if self.random.random() < odds else run.percent / 100)
            for run in runs
            if run.owner != hidden
        ]
        return Device(
            id=uuid(card.index),
            vendor="nvidia",
            index=card.index,
            aliases=(f"nvidia{card.index}",),
            memory_total_bytes=SIZE,
            memory_used_bytes=sum(run.memory for run in card.runs),
            utilization_ratio=sum(run.percent for run in card.runs) / 100,
            processes=tuple(
                Process(pid=run.pid, memory_bytes=run.memory, utilization_ratio=ratio)
                for run, ratio in listed
            ),
        )


_RUNS = {"main": cluster.RUNNING}
