"""The systemd units, and the text file as the real node_exporter reads it."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from support.cli import http_get, run
from support.nvml import card, uuid
from support.programs import ROOT, check, end, eventually, free_ports, require, spawn
from support.series import Series

UNITS = ROOT / "deploy/systemd"


@pytest.fixture
def units(tmp_path):
    for path in UNITS.iterdir():
        (tmp_path / path.name).write_text(path.read_text().replace("/opt/gpucollect", sys.prefix))
    return sorted(tmp_path.iterdir())


def command_of(unit):
    lines = (line.partition("=") for line in (UNITS / unit).read_text().splitlines())
    words = shlex.split(next(value for key, _, value in lines if key == "ExecStart"))
    return [word for word in words[1:] if not word.startswith("$")]


def test_systemd_finds_no_fault_and_rates_the_services_well_confined(units):
    analyze = require("systemd-analyze")
    assert check("sh", "-c", '"$@" 2>&1', "sh", analyze, "verify", *units) == ""
    for unit in (unit for unit in units if unit.suffix == ".service"):
        check(analyze, "security", "--offline=true", "--threshold=35", unit)


@pytest.mark.parametrize("unit", ["gpucollect.service", "gpucollect-textfile.service"])
def test_every_variable_has_a_default(unit):
    """systemd logs an unset one at each start, and the file that may set it is optional."""
    text = (UNITS / unit).read_text()
    (defaults,) = re.findall(r"^Environment=(.*)", text, re.MULTILINE)
    used = set(re.findall(r"\$\{?(\w+)", text))
    assert set() < used <= {word.partition("=")[0] for word in shlex.split(defaults)}


def test_node_exporter_serves_the_text_file(driver, tmp_path, monkeypatch):
    driver.set(card(0))
    monkeypatch.setenv("NODE_NAME", "host-1")
    *arguments, output = command_of("gpucollect-textfile.service")
    run(*arguments, tmp_path / Path(output).name, "--schema=native", "--schema=dcgm")
    (port,) = free_ports(1)
    flags = (
        *(f"--web.listen-address=127.0.0.1:{port}", "--collector.disable-defaults"),
        *("--collector.textfile", f"--collector.textfile.directory={tmp_path}"),
    )
    process = spawn([require("prometheus-node-exporter"), *flags], tmp_path / "log")
    try:
        text = eventually(lambda: http_get(f"http://127.0.0.1:{port}/metrics"))
    finally:
        end(process)
    assert "node_textfile_scrape_error 0" in text
    assert (
        Series(text).value("device_utilization_ratio", node="host-1", device_uuid=uuid(0)) == 0.37
    )
