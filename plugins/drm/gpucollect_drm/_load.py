"""Turn the clients' counters into utilization since the last collection."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from gpucollect_drm._fdinfo import Client, Engine

Load = Mapping[str, float]
"""The busy fraction of each kind of engine."""

# A driver's counter and our clock are read a moment apart.
_MOST_BELIEVABLE = 1.1


class Meter:
    """One card's. A client's time goes when it closes, so each is followed by itself."""

    def __init__(self) -> None:
        self._last: dict[str, Client] = {}
        self._saw_all_at: int | None = None

    def loads(self, clients: Sequence[Client], saw_all_at: int | None) -> dict[str, Load | None]:
        """By each client's ID. `saw_all_at` is when the search began, if it missed nobody."""
        old = [client for client in clients if client.id in self._last]
        ticks = {
            name: engine.clock - before.clock
            for client in old
            for name, engine in (client.engines or {}).items()
            if (before := (self._last[client.id].engines or {}).get(name))
        }
        loads = {client.id: self._load(client, ticks) for client in clients}
        self._last = {client.id: self._at_its_highest(client) for client in clients}
        self._saw_all_at = saw_all_at
        return loads

    def _load(self, client: Client, ticks: Mapping[str, int]) -> Load | None:
        last = self._last.get(client.id)
        since = last.read_at if last else self._saw_all_at
        if client.engines is None or since is None or (last and last.engines is None):
            return None
        load = {}
        for name, engine in client.engines.items():
            before = (last.engines or {}).get(name) if last else None
            if before:
                elapsed = engine.clock - before.clock
            else:  # All of its time is new. The card's own clock is known only from its neighbours.
                is_in_nanoseconds = engine.clock == client.read_at
                elapsed = client.read_at - since if is_in_nanoseconds else ticks.get(name, 0)
            rise = max(engine.busy - (before.busy if before else 0), 0)
            if elapsed <= 0 and (before or rise):
                return None
            ratio = rise and rise / elapsed / engine.capacity
            if ratio > _MOST_BELIEVABLE and not before:
                return None
            load[name] = min(ratio, 1.0)
        return load

    def _at_its_highest(self, client: Client) -> Client:
        """The kernel lets a counter step back for a while."""
        last = self._last.get(client.id)
        if not (last and last.engines and client.engines):
            return client
        engines = {
            name: Engine(max(now.busy, last.engines.get(name, now).busy), now.clock, now.capacity)
            for name, now in client.engines.items()
        }
        return replace(client, engines=engines)


def added(loads: Iterable[Load | None]) -> Load | None:
    total: dict[str, float] = defaultdict(float)
    for load in loads:
        if load is None:
            return None
        for name, ratio in load.items():
            total[name] = min(total[name] + ratio, 1.0)
    return total


def busiest(load: Load | None) -> float | None:
    """Engines work side by side, so their fractions cannot be added."""
    return None if load is None else max(load.values(), default=0.0)
