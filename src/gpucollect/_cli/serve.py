"""`gpucollect serve`: the exporter."""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpucollect._cli.options import CollectingCommand
from gpucollect._cli.setup import Setup, explain_if_idle, usage_errors
from gpucollect._io.log import log
from gpucollect._io.stderr import Relay
from gpucollect._model.snapshot import Snapshot
from gpucollect._outputs.web.routes import routes
from gpucollect._outputs.web.server import Server
from gpucollect._plugins.discovery import warn_of_failures
from gpucollect._runtime.collector import CollectorClosed
from gpucollect._runtime.restart import wait_until_restart_is_due
from gpucollect._runtime.schedule import Schedule

if TYPE_CHECKING:
    from gpucollect._outputs.web.policy import PolicyFile

_CLOSE_SECONDS = 1.2


@click.command(cls=CollectingCommand, serving=True)
def serve(setup: Setup) -> None:
    """Serve /metrics for Prometheus."""
    with closing(Relay()):
        status = _serve_until_stopped(setup)
    os._exit(status)  # Python's own exit would wait for any thread that a plugin has left running.


def _serve_until_stopped(setup: Setup) -> int:
    address = setup.web.listen_address or "127.0.0.1:19400"
    with usage_errors("web.listen-address"):
        host, port = _split_address(address)
    if setup.typed.get("--web.config-file") == "":  # What an unset variable leaves.
        raise click.UsageError("web.config.file is empty; leave it out to serve without protection")
    policy_file = _policy_file(setup.web.config_file)
    tries_file = _tries_file(setup.options.restart_dir)
    every, reuse = setup.options.interval.total_seconds(), setup.options.cache_seconds
    exposition = setup.exposition()
    collector = setup.collector(cache_seconds=0 if every else reuse.total_seconds())
    warn_of_failures(setup.plugins)
    outputs = setup.outputs(collector.node)
    take = Schedule(collector, outputs, every).snapshot
    title = "cluster" if setup.options.cluster else collector.node
    served = routes(title, take, exposition, collector.timeout, _reports(setup))
    try:
        server = Server(host, port, served, policy_file)
    except OSError as error:
        message = f"cannot listen on {address}: {error.strerror}; see --web.listen-address"
        raise click.ClickException(message) from None

    restarting = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.default_int_handler)
    try:
        subject = "the cluster" if setup.options.cluster else f"node {collector.node}"
        log.info("serving %s at %s/metrics", subject, server.url)
        threading.Thread(target=_first_collection, args=(take,), daemon=True).start()
        if tries_file:
            drivers = [name for name, spec in setup.specs.items() if spec.isolate]
            arguments = take, drivers, tries_file, restarting
            threading.Thread(target=_stop_for_a_restart, args=arguments, daemon=True).start()
        server.serve_forever(poll_interval=3600)  # A signal interrupts the wait.
    except KeyboardInterrupt:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        server.server_close()
        # Closing waits for a collection in progress, which may be waiting for a hung driver.
        closer = threading.Thread(target=collector.close, daemon=True)
        closer.start()
        deadline = time.monotonic() + _CLOSE_SECONDS
        outputs.close(_CLOSE_SECONDS)
        closer.join(max(deadline - time.monotonic(), 0))
    return os.EX_TEMPFAIL if restarting.is_set() else 0


def _reports(setup: Setup) -> Callable[[str, str], bytes] | None:
    """What answers the page's report, if there is a past to read."""
    has_history = setup.given.get("history", {}).get("file")
    has_prometheus = setup.options.cluster and setup.given.get("agents", {}).get("prometheus_url")
    if not (has_history or has_prometheus or setup.is_demo):
        return None
    from gpucollect._cli.past import source_to_serve  # These load SQLite and the HTTP client.
    from gpucollect._report.served import Reports

    return Reports(lambda: source_to_serve(setup)).answer


def _policy_file(path: str | None) -> "PolicyFile | None":
    if not path:
        return None
    from gpucollect._outputs.web.policy import PolicyFile  # It loads bcrypt.

    with usage_errors():
        policy_file = PolicyFile(Path(path).expanduser())
    if not policy_file.policy().protections:
        log.warning("%s sets neither TLS nor passwords, so the port is open to all", path)
    return policy_file


def _tries_file(folder: str) -> Path | None:
    if not folder:
        return None
    file = Path(folder).expanduser() / "gpucollect-restarts"
    try:
        file.touch()
    except OSError as error:
        raise click.UsageError(f"restart-dir: cannot write in {folder}: {error.strerror}") from None
    return file


def _stop_for_a_restart(
    take: Callable[[], Snapshot], drivers: list[str], tries_file: Path, restarting: threading.Event
) -> None:
    try:
        with suppress(CollectorClosed):
            if wait_until_restart_is_due(take, drivers, tries_file):
                restarting.set()
                signal.raise_signal(signal.SIGTERM)
    except OSError as error:  # A try that is not counted could be repeated for ever.
        log.error("restart-dir: cannot write %s: %s", tries_file, error.strerror)


def _first_collection(take: Callable[[], Snapshot]) -> None:
    """Start the watches and report problems now, not at the first scrape."""
    try:
        sources = take().sources
    except CollectorClosed:  # We were told to stop first.
        return
    if not explain_if_idle(sources):
        log.info("sources: %s", ", ".join(f"{source.name} {source.state}" for source in sources))


def _split_address(address: str) -> tuple[str, int]:
    host, colon, port = address.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 65536) or "/" in host:
        raise ValueError(f"{address!r} must look like 127.0.0.1:19400, [::1]:19400 or :19400")
    return host.removeprefix("[").removesuffix("]"), int(port)
