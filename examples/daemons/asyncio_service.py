"""An asyncio service that tells each client which unheld card has the most free memory.

python asyncio_service.py --port 8001 --demo
nc 127.0.0.1 8001
"""

import argparse
import asyncio
import json
import signal
from contextlib import closing

import gpucollect


def roomiest(snapshot: gpucollect.Snapshot) -> dict[str, object]:
    # A card whose use is unknown is not a free card, and a partitioned one is not one card.
    free = {
        card.id: card.memory_total_bytes - card.memory_used_bytes
        for card in snapshot.devices
        if card.memory_total_bytes is not None and card.memory_used_bytes is not None
        if card.healthy is not False and not card.partitions and not card.tenants
    }
    best = max(free, key=free.__getitem__, default=None)
    return {"device": best, "free_bytes": best and free[best]}


async def serve(collector: gpucollect.Collector, port: int) -> None:
    async def answer(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            # snapshot() blocks, so it runs on a thread. Concurrent callers share one collection.
            snapshot = await asyncio.to_thread(collector.snapshot)
            writer.write(json.dumps(roomiest(snapshot)).encode() + b"\n")

    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with await asyncio.start_server(answer, "127.0.0.1", port) as server:
        print(f"listening on 127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
        await stopping.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8001)
    parser.add_argument("--node-name")
    parser.add_argument("--demo", action="store_true", help="simulate a node")
    options = parser.parse_args()
    with gpucollect.Collector.from_plugins(
        node=options.node_name,
        only=["demo"] if options.demo else None,
        settings={"demo": {"enabled": options.demo}},
    ) as collector:
        asyncio.run(serve(collector, options.port))


if __name__ == "__main__":
    main()
