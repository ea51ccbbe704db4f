"""Run gpucollect as its users do: as a program, or inside a prometheus-client registry."""

import json
import re
import subprocess
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

from prometheus_client import CollectorRegistry, generate_latest

import gpucollect
from support.programs import end, eventually, spawn
from support.series import Series

PROGRAM = str(Path(sys.executable).with_name("gpucollect"))


def run(*arguments, status=0):
    result = subprocess.run(
        [PROGRAM, *map(str, arguments)], input="", capture_output=True, text=True, timeout=120
    )
    assert "Traceback" not in result.stderr
    assert result.returncode == status, result.stderr
    return result


def collect(*arguments):
    return Series(run("collect", *arguments).stdout)


def collect_json(*arguments):
    return json.loads(run("collect", "--format", "json", *arguments).stdout)


def rows(*arguments):
    document = json.loads(run(*arguments, "-o", "json").stdout)
    assert document["version"] == 1
    return document["rows"]


def render(collector):
    registry = CollectorRegistry()
    registry.register(gpucollect.PrometheusCollector(collector))
    return Series(generate_latest(registry).decode())


def embedded(node="n1", **settings):
    """A collector over just the built-in sources that are given settings."""
    return gpucollect.Collector.from_plugins(
        node=node, settings=settings, only=settings, timeout=30
    )


def http_get(url, timeout=60):
    no_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with no_proxy.open(url, timeout=timeout) as response:
        return response.read().decode()


def _text_if_there(file):
    with suppress(OSError):  # Its thread has just ended.
        return file.read_text()
    return ""


def children_of(parent):
    files = Path(f"/proc/{parent}/task").glob("*/children")
    return [int(pid) for file in files for pid in _text_if_there(file).split()]


class Exporter:
    def __init__(self, log_path, arguments, program=(PROGRAM,)):
        self._log_path = log_path
        defaults = ["--web.listen-address=127.0.0.1:0", "--cache-seconds=0"]
        self.process = spawn([*program, "serve", *defaults, *map(str, arguments)], log_path)

    def wait_until_listening(self):
        pattern = re.compile(r"at (https?://\S+)/metrics")
        eventually(lambda: bool(pattern.search(self.log)) or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        self.url = pattern.search(self.log)[1]

    @property
    def log(self):
        return self._log_path.read_text()

    def get(self, path):
        return http_get(self.url + path)

    def scrape(self):
        return Series(self.get("/metrics"))

    def snapshot(self):
        return gpucollect.Snapshot.from_json(self.get("/api/v1/snapshot"))

    def scrape_until(self, check):
        """The first scrape that passes `check`."""

        def attempt():
            series = self.scrape()
            return series if check(series) else None

        return eventually(attempt)

    def workers(self):
        return children_of(self.process.pid)

    def stop(self):
        return end(self.process)
