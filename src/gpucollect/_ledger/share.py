"""Each holder's share: the part of a card that it keeps from others.

Every table, rule and report that says "cards held" means this.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from gpucollect._model.records import Allocation, Device, Slot, divisible_bytes
from gpucollect._model.sums import held_at_once, tidy

# Shares that an agent has scaled down to 1 may add up to this much more.
_ROUNDING = 1e-9


def with_shares(
    device: Device, holdings: Mapping[Slot, Allocation], claimants: Collection[Slot]
) -> dict[Slot, Allocation]:
    """`claimants` were given all of their device or partition, though perhaps together."""
    shares = {slot: held.share_ratio for slot, held in holdings.items()}
    # An agent's shares stand, those that it did not know included, unless others know of more.
    agents = {held.source for held in holdings.values() if held.share_ratio is not None}
    if any(held.source not in agents for held in holdings.values()):
        together = Counter(partition for _, partition in claimants)
        shares = {
            slot: _share(device, held, together[slot[1]] if slot in claimants else 1)
            for slot, held in holdings.items()
        }
        if any(held.init for held in holdings.values()):
            shares = _at_each_pods_peak(holdings, shares)
    total = sum(filter(None, shares.values()))
    total = total if total > 1 + _ROUNDING else 1
    return {
        slot: replace(holdings[slot], share_ratio=share and tidy(share / total))
        for slot, share in shares.items()
    }


def _share(device: Device, held: Allocation, claimants: int) -> float | None:
    memory, compute = held.memory_bytes, held.compute_ratio
    part = next((one for one in device.partitions if one.id == held.partition), None)
    if claimants > 1 and part and memory is None and compute is None:
        whole = replace(
            held, memory_bytes=part.memory_total_bytes, compute_ratio=part.compute_ratio
        )
        return (share := _share(device, whole, 1)) and share / claimants
    if held.partition is None and (held.exclusive or (claimants > 1 and memory is None)):
        return 1
    size = divisible_bytes(device)
    if memory is None and compute is None:
        return held.memory_ratio
    if memory is None:
        # A record of HAMi's always reserves memory, so its cores alone would be too little.
        return compute if held.cores is None else None
    if not size or (held.partition and compute is None):
        return None
    return min(max(memory / size, compute or 0), 1)


def _at_each_pods_peak(
    holdings: Mapping[Slot, Allocation], shares: Mapping[Slot, float | None]
) -> dict[Slot, float | None]:
    """An init container and those after it do not run at once, so they divide the pod's peak."""
    pods: dict[str, list[Slot]] = defaultdict(list)
    for slot in shares:
        pods[slot[0].identity].append(slot)
    scaled = dict(shares)
    for slots in pods.values():
        peak = held_at_once(
            map(holdings.__getitem__, slots), lambda a: shares[a.tenant, a.partition]
        )
        total = sum(shares[slot] or 0 for slot in slots)
        for slot in slots if total else ():
            scaled[slot] = peak and (shares[slot] or 0) * peak / total
    return scaled
