"""List the tenants that held a card and were idle in every saved snapshot of their node.

gpucollect collect --demo --format json --output now.json
python idle_holders.py now.json
"""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpucollect import Allocation, Snapshot

# A `fallback` zero means that the card could not be read, and `unknown` has no figure at all.
KNOWN = ("measured", "exclusive", "proportional")


def idle_in(snapshot: Snapshot, below: float) -> Iterator[Allocation]:
    quiet = {
        (row.node, row.device_id, row.partition, row.tenant)
        for row in snapshot.usage
        if row.utilization_method in KNOWN and (row.utilization_ratio or 0) < below
    }
    for held in snapshot.allocations:
        if held.running and (held.node, held.device_id, held.partition, held.tenant) in quiet:
            yield held


def always_idle(snapshots: Sequence[Snapshot], below: float) -> list[Allocation]:
    looks = Counter(node for s in snapshots for node in {device.node for device in s.devices})
    idle = Counter(held for snapshot in snapshots for held in idle_in(snapshot, below))
    found = [held for held, times in idle.items() if times == looks[held.node]]
    return sorted(found, key=lambda held: -(held.memory_bytes or 0))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="snapshots saved as JSON")
    parser.add_argument("--below", type=float, default=0.02, help="the idle limit, as a ratio")
    options = parser.parse_args()
    snapshots = []
    for file in options.files:
        try:
            snapshots.append(Snapshot.from_json(file.read_bytes()))
        except (OSError, ValueError) as error:
            print(f"{file} is skipped: {error}", file=sys.stderr)
    for held in always_idle(snapshots, options.below):
        who = held.tenant
        name = "/".join(filter(None, (who.namespace, who.pod, who.container, who.hpc_job)))
        size = "part" if held.memory_bytes is None else f"{held.memory_bytes / 2**30:.3g} GiB"
        line = f"{name} holds {size} of {held.device_id} on {held.node}"
        print(line if line.isprintable() else ascii(line))
    return 0 if len(snapshots) == len(options.files) else 1


if __name__ == "__main__":
    sys.exit(main())
