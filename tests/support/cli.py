"""Run gpucollect as its users do: as a command, or inside a prometheus-client registry."""

import gc
import json
import logging
import os
import re
import subprocess
import sys
import tempfile
import urllib.request
import warnings
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from prometheus_client import CollectorRegistry, generate_latest

import gpucollect
from gpucollect import _cli
from gpucollect._cli import setup
from support.programs import end, eventually, spawn
from support.series import Series

PROGRAM = str(Path(sys.executable).with_name("gpucollect"))


def in_a_new_process(command):
    return subprocess.run(command, input="", capture_output=True, text=True, timeout=120)


def in_this_process(command):
    """Call the command's `run`, and then undo what it sets for the whole process."""
    log = logging.getLogger("gpucollect")
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        stack.enter_context(warnings.catch_warnings())
        stack.callback(gc.set_threshold, *gc.get_threshold())
        stack.callback(log.setLevel, log.level)
        for name, value in (("handlers", []), ("disabled", False), ("propagate", True)):
            patch.setattr(log, name, value)
        patch.setattr(setup, "search_on_a_timer", lambda: None)
        patch.setattr(sys, "argv", command)
        patch.setattr(sys, "stdin", stack.enter_context(Path(os.devnull).open()))
        streams = [stack.enter_context(tempfile.TemporaryFile("a+")) for _ in range(2)]
        for number, name, stream in zip((1, 2), ("stdout", "stderr"), streams, strict=True):
            original = os.dup(number)
            stack.callback(os.close, original)
            stack.callback(os.dup2, original, number)
            os.dup2(stream.fileno(), number)
            patch.setattr(sys, name, stream)
        status = _cli.run()
        for stream in streams:
            stream.seek(0)
        return subprocess.CompletedProcess(command, status, *(s.read() for s in streams))


launch = in_this_process
"""How `run` starts the command. The fixture `as_program` changes it for one test."""


def run(*arguments, status=0):
    result = launch([PROGRAM, *map(str, arguments)])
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
