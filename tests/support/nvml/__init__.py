"""Build the stand-in libnvidia-ml.so.1, and write the scenario that drives it."""

import os
import re
import subprocess
from pathlib import Path

from support import GIB, MIB
from support.programs import missing, require

_HERE = Path(__file__).parent


def build(folder, *flags):
    """Against NVIDIA's header if `NVML_INCLUDE` names its folder, else against our subset."""
    include = os.environ.get("NVML_INCLUDE")
    if not include and os.environ.get("CI") == "true":
        missing("nvml.h (NVML_INCLUDE)")
    header = ["-DREAL_HEADER", f"-I{include}"] if include else []
    command = [require("cc"), "-shared", "-fPIC", "-Wall", "-Werror", "-pthread", *header, *flags]
    output = folder / "libnvidia-ml.so.1"
    subprocess.run([*command, "-o", output, _HERE / "standin.c"], check=True)
    return folder


def uuid(index):
    return f"GPU-5eed0000-0000-4000-8000-{index:012x}"


def card(index, **changes):
    """An H100 at 37 %, with 20 GiB used. A keyword changes a value; None makes it unsupported."""
    values = {
        "uuid": uuid(index),
        "name": "NVIDIA H100 80GB HBM3",
        "bus": f"00000000:{0x1A + index:02X}:00.0",
        "memory": f"{80 * GIB} {512 * MIB} {20 * GIB}",
        "utilization": 37,
        "temperature": 61,
        "power": 312_500,
        "energy": 9_876_543_210,
        "compute": "",
        "graphics": "",
        "mps": "",
        "samples": "",
    }
    return {f"{index}.{key}": value for key, value in (values | changes).items()}


def mig_uuid(slot):
    return f"MIG-5eed0000-0000-4000-8000-{slot:012x}"


def mig_card(index, *instances, **changes):
    """`instances` are (slot, GPU instance, compute instance, profile, total MiB, used MiB)."""
    values = card(index, **{"mig": 1, "utilization": None, "samples": None} | changes)
    for slot, gi, ci, profile, total, used in instances:
        member = {
            "uuid": mig_uuid(slot),
            "name": f"NVIDIA H100 80GB HBM3 MIG {profile}",
            "memory": f"{total * MIB} 0 {used * MIB}",
            "gi": gi,
            "ci": ci,
        }
        values |= {f"{100 * (index + 1) + slot}.{key}": value for key, value in member.items()}
    return values


def lively_cards():
    """One card of each kind whose rates need an earlier sample: GPM, the PCIe meter, and MIG."""
    sensors = {"mig": 0, "fan": 40, "pstate": 0, "remapped": "0 0 0 0", "field.82": 55}
    sensors |= {"clock.1": 1400, "pcie.0": 900, "pcie.1": 800}
    profiled = {"gpm": 1, "gpm.1": 80, "gpm.20": 2, "gpm.21": 3, "gpm.2.1": 70}
    return (
        card(0, **sensors, **profiled),
        card(1, **sensors),
        card(2, **sensors, compute="10:4096", samples="10:36:0"),
        mig_card(3, (0, 2, 0, "3g.40gb", 40960, 100), **sensors | profiled | {"mig": 1}),
    )


class Driver:
    """The scenario file. The library reads it again whenever it is replaced."""

    def __init__(self, path):
        self.path = path
        self._calls = path.with_suffix(".calls")
        self.set(card(0))

    def set(self, *parts):
        """Each part is a `card`, or a mapping of other keys that standin.c describes."""
        values = {key: value for part in parts for key, value in part.items()}
        count = sum(bool(re.fullmatch(r"\d\d?\.uuid", key)) for key in values)
        values = {"count": count, "driver": "590.48.01", "log": self._calls} | values
        lines = (f"{key}={value}\n" for key, value in values.items() if value is not None)
        draft = self.path.with_suffix(".new")
        draft.write_text("".join(lines), errors="surrogateescape")
        draft.replace(self.path)

    def functions(self, index):
        """The names of all that have been called on the card."""
        calls = (line.split() for line in self._calls.read_text().splitlines())
        return sorted({name for number, name in calls if number == str(index)})

    def calls(self, function, index=-1):
        return self._calls.read_text().splitlines().count(f"{index} {function}")
