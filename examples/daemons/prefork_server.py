"""A pre-fork web server whose processes share one collector.

python prefork_server.py --port 8002 --demo
curl 127.0.0.1:8002/cards 127.0.0.1:8002/metrics

A collector in each process would read the driver once for each, and each would keep counters of
its own. So the parent has the only one, and the others ask it over a Unix socket.
"""

import argparse
import json
import multiprocessing
import signal
import socket
import sys
import tempfile
from collections.abc import Iterable
from functools import partial
from socketserver import StreamRequestHandler, UnixStreamServer
from wsgiref.simple_server import make_server
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import CollectorRegistry, generate_latest

import gpucollect


def ask(address: str, question: bytes) -> bytes:
    with socket.socket(socket.AF_UNIX) as parent:
        parent.settimeout(30)
        parent.connect(address)
        parent.sendall(question + b"\n")
        with parent.makefile("rb") as answer:
            return answer.read()


def application(address: str, request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
    """This runs in the forked processes."""
    if request["PATH_INFO"] == "/metrics":
        body, kind = ask(address, b"metrics"), "text/plain; version=0.0.4; charset=utf-8"
    else:
        snapshot = gpucollect.Snapshot.from_json(ask(address, b"snapshot"))
        cards = {card.id: card.utilization_ratio for card in snapshot.devices}
        body, kind = json.dumps(cards).encode() + b"\n", "application/json"
    start("200 OK", [("Content-Type", kind)])
    return [body]


def handler_for(collector: gpucollect.Collector) -> type[StreamRequestHandler]:
    registry = CollectorRegistry()
    registry.register(gpucollect.PrometheusCollector(collector))

    class Answer(StreamRequestHandler):
        timeout = 30

        def handle(self) -> None:
            if self.rfile.readline() == b"metrics\n":
                self.wfile.write(generate_latest(registry))
            else:
                self.wfile.write(collector.snapshot().to_json())

    return Answer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8002)
    parser.add_argument("--processes", type=int, default=4)
    parser.add_argument("--node-name")
    parser.add_argument("--demo", action="store_true", help="simulate a node")
    options = parser.parse_args()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit())
    # It starts no thread or worker before its first snapshot, so the forks below copy none.
    collector = gpucollect.Collector.from_plugins(
        node=options.node_name,
        only=["demo"] if options.demo else None,
        settings={"demo": {"enabled": options.demo}},
        cache_seconds=1,
        isolate=True,
    )
    with collector, tempfile.TemporaryDirectory() as folder:
        address = f"{folder}/collector"
        with make_server("127.0.0.1", options.port, partial(application, address)) as web:
            for _ in range(options.processes):
                forking = multiprocessing.get_context("fork")
                forking.Process(target=web.serve_forever, daemon=True).start()
        with UnixStreamServer(address, handler_for(collector)) as answers:
            print(f"serving http://127.0.0.1:{web.server_port}/cards", flush=True)
            answers.serve_forever()


if __name__ == "__main__":
    main()
