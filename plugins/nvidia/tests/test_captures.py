"""Scenarios built from real cards' `nvidia-smi -q`, checked against their other listings.

The scenario comes from the long report, and the expected values from the CSV and the table, which
were taken moments apart. So figures that move are compared with a tolerance.
"""

import csv
import re

import pytest

from support import MIB
from support.cli import collect, collect_json
from support.nvml import card, mig_card

NVIDIA = ("--source", "nvidia", "--node-name", "n1", "--timeout=60")
CARDS = ("geforce-rtx-4080-super", "h100-80gb-hbm3", "h200-mig", "l40s")
# A scenario key, the end of a path in the report, and the factor to NVML's unit.
REPORT = {
    "utilization": ("Utilization/GPU", 1),
    "memory_busy": ("Utilization/Memory", 1),
    "encoder": ("Utilization/Encoder", 1),
    "decoder": ("Utilization/Decoder", 1),
    "temperature": ("GPU Current Temp", 1),
    "field.82": ("Memory Current Temp", 1),
    "power": ("GPU Power Readings/Average Power Draw", 1000),
    "power_limit": ("GPU Power Readings/Current Power Limit", 1000),
    "fan": ("Fan Speed", 1),
    "pstate": ("Performance State", 1),
    "clock.1": ("/Clocks/SM", 1),
    "clock.2": ("/Clocks/Memory", 1),
    "pcie_width": ("Link Width/Current", 1),
    "ecc.0.0": ("Volatile/DRAM Correctable", 1),
    "field.74": ("SW Power Capping", 1000),
}
# A CSV column, our series, the factor to its unit, and how far the two may be apart in the CSV's.
EXPECTED = {
    "memory.total": ("device_memory_total_bytes", {}, MIB, 0),
    "memory.used": ("device_memory_used_bytes", {}, MIB, 2),
    "memory.reserved": ("nvidia_memory_reserved_bytes", {}, MIB, 0),
    "memory.free": ("nvidia_memory_free_bytes", {}, MIB, 3),
    "utilization.gpu": ("device_utilization_ratio", {}, 0.01, 3),
    "utilization.memory": ("nvidia_memory_busy_ratio", {}, 0.01, 3),
    "utilization.encoder": ("nvidia_encoder_utilization_ratio", {}, 0.01, 5),
    "temperature.gpu": ("device_temperature_celsius", {}, 1, 1),
    "temperature.memory": ("nvidia_memory_temperature_celsius", {}, 1, 1),
    "power.draw": ("device_power_watts", {}, 1, 10),
    "enforced.power.limit": ("nvidia_power_limit_watts", {}, 1, 0),
    "fan.speed": ("nvidia_fan_speed_ratio", {}, 0.01, 0),
    "pstate": ("nvidia_performance_state", {}, 1, 0),
    "clocks.current.sm": ("nvidia_clock_hertz", {"clock": "sm"}, 1e6, 0),
    "clocks.current.memory": ("nvidia_clock_hertz", {"clock": "memory"}, 1e6, 0),
    "pcie.link.width.current": ("nvidia_pcie_link_lanes", {}, 1, 0),
    "ecc.errors.corrected.volatile.total": ("nvidia_ecc_errors_total", {}, 1, 0),
    "remapped_rows.correctable": ("nvidia_remapped_rows_total", {"cause": "correctable"}, 1, 0),
    "clocks_event_reasons_counters.sw_power_cap": ("nvidia_throttle_seconds_total", {}, 1e-6, 0),
}


def number(text):
    found = re.match(r"P?([\d.]+)", text or "")
    return found and float(found[1])


class Capture:
    def __init__(self, text):
        parts = re.split(r"^#+\n# (.*)\n(?:# .*\n)?#+\n", text, flags=re.MULTILINE)
        self._sections = dict(zip(parts[1::2], parts[2::2], strict=True))
        self.report, path = [], []
        for line in self.section("load :: query (-q)").splitlines():
            name, _, value = (piece.strip() for piece in line.partition(" : "))
            path[(len(line) - len(line.lstrip())) // 4 :] = [name]
            self.report.append(("/".join(path), value))

    def section(self, start):
        return next(text for title, text in self._sections.items() if title.startswith(start))

    def rows(self, start):
        rows = csv.DictReader(self.section(start).strip().splitlines(), skipinitialspace=True)
        return [{name.partition(" [")[0]: text for name, text in row.items()} for row in rows]

    def all(self, ending):
        return [value for path, value in self.report if path.endswith(ending) and value]

    def one(self, ending, factor=1):
        value = number(next(iter(self.all(ending)), None))
        return None if value is None else round(value * factor)

    def scenario(self):
        values = {key: self.one(*where) for key, where in REPORT.items()}
        memory = (
            self.one(f"/FB Memory Usage/{part}", MIB) for part in ("Total", "Reserved", "Used")
        )
        remapped = self.one("Remapped Rows/Correctable Error")
        values |= {
            "name": self.all("Product Name")[0],
            "memory": " ".join(map(str, memory)),
            "remapped": None if remapped is None else f"{remapped} 0 0 0",
        }
        columns = ("/Process ID", "Used GPU Memory", "Processes/GPU instance ID", "Process ID/Type")
        entries = list(zip(*map(self.all, columns), strict=True))
        for key, letter in (("compute", "C"), ("graphics", "G")):
            values[key] = " ".join(
                f"{pid}:{round(number(size) * MIB)}" + (f"@{gi}" if gi.isdecimal() else "")
                for pid, size, gi, kind in entries
                if letter in kind
            )
        profiles = re.findall(r"MIG (\S+) +Device", self.section("capabilities :: list"))
        columns = ("Device/GPU Instance ID", "Device/Compute Instance ID")
        sizes = (
            map(number, self.all(f"Shared FB Memory Usage/{part}")) for part in ("Total", "Used")
        )
        members = zip(
            *map(self.all, columns), profiles, *(map(round, s) for s in sizes), strict=True
        )
        instances = [(slot, *member) for slot, member in enumerate(members)]
        return mig_card(0, *instances, **values) if instances else card(0, **values)


@pytest.fixture(params=CARDS)
def capture(request, samples, driver):
    (path,) = samples.glob(f"nvidia-smi/*nvidia-{request.param}__*.txt")
    loaded = Capture(path.read_text())
    driver.set(loaded.scenario())
    return loaded


def test_figures_agree_and_what_the_card_lacks_is_absent(capture):
    (row,) = capture.rows("load :: query-gpu")
    series = collect(*NVIDIA)
    for column, (name, labels, factor, tolerance) in EXPECTED.items():
        ours = [sample.value / factor for sample in series.find(name, **labels)]
        theirs = number(row[column])
        assert ours == ([] if theirs is None else [pytest.approx(theirs, abs=tolerance + 1e-3)]), (
            column
        )
    assert (series.value("device_up"), series.value("source_rejected_values")) == (1, 0)


def test_processes_and_partitions_agree(capture):
    (device,) = collect_json(*NVIDIA)["devices"]
    ours = {process["pid"]: process["memory_bytes"] for process in device["processes"]}
    apps = capture.rows("load :: query-compute-apps")
    assert apps
    for app in apps:
        assert ours[int(app["pid"])] == number(app["used_gpu_memory"]) * MIB

    table = capture.section("load :: nvidia-smi")
    listed = re.findall(r"^\| +0 +(\d+) +\d+ +\d+ +\| +(\d+)MiB / +(\d+)MiB", table, re.MULTILINE)
    assert {
        (p["id"], str(p["memory_used_bytes"] // MIB), str(p["memory_total_bytes"] // MIB))
        for p in device["partitions"]
    } == set(listed)
    if "H200" in device["model"]:
        assert [p["profile"] for p in device["partitions"]] == [
            "3g.71gb",
            "2g.35gb",
            "1g.18gb",
            "1g.18gb",
        ]
        assert {process["partition"] for process in device["processes"]} == {"2"}
