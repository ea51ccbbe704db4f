"""What the two sources share: find the cards, and read each under the deadline."""

import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path
from typing import ClassVar, NamedTuple

from msgspec.structs import replace

from gpucollect import DaemonThreads, Device, Metric, Problem, Process, Reading, Sample, Unavailable
from gpucollect_drm._cards import Card, find_cards
from gpucollect_drm._fdinfo import Client, read_clients, unread_clients
from gpucollect_drm._load import Load, Meter, added, busiest
from gpucollect_drm._procfs import Descriptor, Search

_MOST_CARDS = 256
_SEARCH_SHARE_OF_TIMEOUT = 0.6
_STUCK = Problem(
    code="timed-out",
    message="a read of its files has not returned",
    fix="if this lasts, the card has hung; see `dmesg`",
)


class Answer(NamedTuple):
    """What one card's thread has read."""

    device: Device
    clients: Sequence[Client]
    is_asleep: bool


class Use(NamedTuple):
    """Who has one card open, and how busy each has been."""

    clients: Sequence[Client]
    loads: Mapping[str, Load | None]
    search: Search
    is_known: bool
    """No client is missing, now or at the last collection."""


class DrmSource(ABC):
    """A read can block while a card resets, so each card is read on a thread of its own."""

    NAME: ClassVar[str]
    VENDOR: ClassVar[str]
    PCI_VENDOR: ClassVar[str]
    DRIVERS: ClassVar[Collection[str]]
    ASLEEP: ClassVar[Metric]

    def __init__(self, sysfs: Path, procfs: str, integrated: bool) -> None:
        self._sysfs, self._procfs, self._reads_integrated = sysfs, procfs, integrated
        self._integrated: dict[str, bool] = {}
        self._threads = DaemonThreads(f"gpucollect-{self.NAME}-card", _MOST_CARDS)
        self._calls: dict[str, Future[Answer]] = {}
        self._identities: dict[str, Device] = {}
        self._meters: dict[str, Meter] = defaultdict(Meter)
        self._seen_whole: set[str] = set()
        if not self._wanted(find_cards(sysfs)):
            if self._integrated:
                raise Unavailable(f"the only GPU is integrated; give --{self.NAME}.integrated")
            drivers = " or ".join(self.DRIVERS)
            raise Unavailable(f"no card in {sysfs / 'class/drm'} has the driver {drivers}")

    @abstractmethod
    def _is_integrated(self, card: Card) -> bool: ...

    @abstractmethod
    def _with_names(self, card: Card, device: Device) -> Device:
        """Its names and partitions, from files that do not wake it."""

    @abstractmethod
    def _with_sensors(self, card: Card, device: Device) -> Device:
        """For a card that is awake."""

    def _at_rest(self, card: Card, device: Device) -> Device:
        """A driver powers a card down only when it has no work."""
        return replace(device, utilization_ratio=0.0)

    @abstractmethod
    def _with_use(self, card: Card, device: Device, use: Use) -> Device: ...

    def _prepare(self, cards: Sequence[Card]) -> Sequence[Problem]:
        """Read what concerns all cards, before any of them."""
        return ()

    def _nodes(self, card: Card) -> Collection[str]:
        return card.nodes

    def read(self, timeout: float) -> Reading:
        started, started_ns = time.monotonic(), time.monotonic_ns()
        every = find_cards(self._sysfs)
        cards = self._wanted(every)
        search = Search(self._procfs, started + timeout * _SEARCH_SHARE_OF_TIMEOUT)
        problems = (*filter(None, [search.problem]), *self._prepare(cards))
        answers = self._answers(cards, self._descriptors(every, cards, search), started + timeout)
        clients = [client for answer in answers.values() for client in answer.clients]

        devices, seen_before = [], self._seen_whole
        self._seen_whole = set(answers) if search.is_whole else set()
        for card in cards:
            if (answer := answers.get(card.address)) is None:
                devices.append(replace(self._identities[card.address], up=False, cause=_STUCK))
                continue
            own = [*{c.id: c for c in clients if c.address == card.address}.values()]
            meter, is_whole = self._meters[card.address], search.is_whole and not answer.is_asleep
            loads = meter.loads(own, started_ns if is_whole else None)
            loads = {name: {} for name in loads} if answer.is_asleep else loads
            use = Use(own, loads, search, search.is_whole and card.address in seen_before)
            devices.append(self._with_use(card, answer.device, use))
        error = None if cards else "every card has left sysfs; the driver may have been unloaded"
        return Reading(devices=tuple(devices), problems=problems, error=error)

    def close(self) -> None:
        self._threads.close()

    def _wanted(self, every: Sequence[Card]) -> list[Card]:
        for card in every:
            is_ours = card.pci_vendor == self.PCI_VENDOR and card.driver in ("", *self.DRIVERS)
            if is_ours and card.address not in self._integrated:
                self._meet(card)
        return [card for card in every if card.address in self._identities]

    def _meet(self, card: Card) -> None:
        """A card keeps its index when its neighbour goes."""
        address, index = card.address, len(self._identities)
        self._integrated[address] = self._is_integrated(card)
        if self._reads_integrated or not self._integrated[address]:
            device = Device(id=address, vendor=self.VENDOR, index=index, pci_bus_id=address)
            self._identities[address] = device

    def _descriptors(
        self, every: Sequence[Card], cards: Sequence[Card], search: Search
    ) -> dict[str, list[Descriptor]]:
        """By the address of the card whose thread reads them."""
        owners = {node: card.address for card in every for node in card.nodes}
        owners |= {node: card.address for card in cards for node in self._nodes(card)}
        found: dict[str, list[Descriptor]] = defaultdict(list)
        for descriptor in search.descriptors:
            found[owners.get(descriptor.node, "")].append(descriptor)
        # Only its fdinfo says whose any other file is, and reading that could wake a card.
        if found[""] and cards and not any(card.is_asleep() for card in every):
            found[cards[0].address] += found[""]
        return found

    def _answers(
        self, cards: Sequence[Card], descriptors: Mapping[str, list[Descriptor]], deadline: float
    ) -> dict[str, Answer]:
        """A card whose last read has not returned is not read again, nor waited for."""
        stuck = {address: call for address, call in self._calls.items() if not call.done()}
        calls = {
            card.address: self._threads.submit(partial(self._read, card, descriptors[card.address]))
            for card in cards
            if card.address not in stuck
        }
        self._calls = stuck | calls
        wait(calls.values(), deadline - time.monotonic())
        return {address: call.result() for address, call in calls.items() if call.done()}

    def _read(self, card: Card, descriptors: Sequence[Descriptor]) -> Answer:
        known = self._identities[card.address]
        device = self._with_names(card, known)
        # A card that is resetting no longer gives all of its names.
        aliases = max(device.aliases, known.aliases, key=len)
        device = self._identities[card.address] = replace(device, aliases=aliases)
        if not card.is_asleep():
            awake = self._with_sensors(card, device)
            # Newer kernels refuse a read where older ones wake the card.
            if awake.up or not card.is_asleep():
                own = self._nodes(card)
                read = partial(read_clients, is_integrated=self._integrated[card.address])
                clients = read((one for one in descriptors if one.node in own), card.address)
                clients += read((one for one in descriptors if one.node not in own), "")
                return Answer(self._marked(awake, 0), clients, is_asleep=False)
        resting = self._marked(self._at_rest(card, device), 1)
        return Answer(resting, unread_clients(descriptors, card.address), is_asleep=True)

    def _marked(self, device: Device, is_asleep: int) -> Device:
        mark = Sample(name=self.ASLEEP.name, value=is_asleep)
        return replace(device, samples=(*device.samples, mark))


def process_of(pid: int, clients: Sequence[Client], use: Use) -> Process:
    sizes = [client.memory_bytes for client in clients]
    return Process(
        pid=pid,
        memory_bytes=None if None in sizes else sum(filter(None, sizes)),
        utilization_ratio=busiest(added(use.loads[client.id] for client in clients)),
    )
