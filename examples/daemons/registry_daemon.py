"""A daemon that serves gpucollect's series beside its own, from its own registry.

python registry_daemon.py --port 8000 --demo
"""

import argparse
import signal

from prometheus_client import CollectorRegistry, Gauge, start_http_server

import gpucollect


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--node-name")
    parser.add_argument("--demo", action="store_true", help="simulate a node")
    options = parser.parse_args()
    # Blocked before any thread starts, so that only `sigwait` below receives them.
    stop = {signal.SIGINT, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, stop)

    registry = CollectorRegistry()
    Gauge("daemon_start_time_seconds", "When it started.", registry=registry).set_to_current_time()
    with gpucollect.Collector.from_plugins(
        node=options.node_name,
        only=["demo"] if options.demo else None,
        settings={"demo": {"enabled": options.demo}},
        cache_seconds=1,
    ) as collector:
        registry.register(gpucollect.PrometheusCollector(collector))
        server, _ = start_http_server(options.port, "127.0.0.1", registry)
        print(f"serving http://127.0.0.1:{server.server_port}/metrics", flush=True)
        signal.sigwait(stop)
        server.shutdown()
        server.server_close()


if __name__ == "__main__":
    main()
