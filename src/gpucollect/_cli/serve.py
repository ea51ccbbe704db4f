"""`gpucollect serve`: the exporter."""

import signal
import threading

import click

from gpucollect._cli.options import CollectingCommand
from gpucollect._cli.setup import Setup, explain_if_idle, seconds, usage_errors
from gpucollect._runtime.collector import Collector, CollectorClosed, warn_of_failures
from gpucollect._runtime.journal import log

_DEFAULT_ADDRESS = "127.0.0.1:19400"
_DEFAULT_CACHE_SECONDS = 1
_CLOSE_SECONDS = 1.5


@click.command(cls=CollectingCommand)
@click.option(
    "--web.listen-address",
    "address",
    metavar="[HOST]:PORT",
    help=f"Where to listen; no HOST means everywhere. Default: {_DEFAULT_ADDRESS}.",
)
@click.option(
    "--cache-seconds",
    metavar="SECONDS",
    help=f"Reuse a collection for this long; 0 never does. Default: {_DEFAULT_CACHE_SECONDS}.",
)
def serve(setup: Setup, address: str | None, cache_seconds: str | None) -> None:
    """Serve /metrics for Prometheus."""
    from gpucollect._sinks.http import Server  # The other commands need no HTTP server.

    address = address or setup.config.listen_address or _DEFAULT_ADDRESS
    with usage_errors("web.listen-address"):
        host, port = _split_address(address)
    reuse = seconds(
        "cache-seconds", cache_seconds, setup.config.cache_seconds, _DEFAULT_CACHE_SECONDS
    )
    exposition, collector = setup.exposition(), setup.collector(cache_seconds=reuse)
    warn_of_failures(setup.plugins)
    try:
        server = Server(host, port, collector, exposition)
    except OSError as error:
        message = f"cannot listen on {address}: {error.strerror}; see --web.listen-address"
        raise click.ClickException(message) from None

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.default_int_handler)
    try:
        log.info("serving node %s at %s/metrics", collector.node, server.url)
        threading.Thread(target=_first_collection, args=(collector,), daemon=True).start()
        server.serve_forever(poll_interval=3600)  # A signal interrupts the wait.
    except KeyboardInterrupt:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        server.server_close()
        # Closing waits for a collection in progress, which may be waiting for a hung driver.
        closing = threading.Thread(target=collector.close, daemon=True)
        closing.start()
        closing.join(_CLOSE_SECONDS)


def _first_collection(collector: Collector) -> None:
    """Start the watches and report problems now, not at the first scrape."""
    try:
        sources = collector.snapshot().sources
    except CollectorClosed:  # We were told to stop first.
        return
    if not explain_if_idle(sources):
        log.info("sources: %s", ", ".join(f"{source.name} {source.state}" for source in sources))


def _split_address(address: str) -> tuple[str, int]:
    host, colon, port = address.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 65536) or "/" in host:
        raise ValueError(f"{address!r} must look like 127.0.0.1:19400, [::1]:19400 or :19400")
    return host.removeprefix("[").removesuffix("]"), int(port)
