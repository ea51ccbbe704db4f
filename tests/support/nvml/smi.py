"""A stand-in nvidia-smi. It reads the scenario itself, and shares no code with gpucollect.

A key `smi.N.FIELD` in the scenario replaces that answer, and `smi.fails` all of them. Given two
numbers instead of flags, it puts that PID and its bytes on the card in CUDA_VISIBLE_DEVICES.
"""

import os
import sys
from pathlib import Path

SCENARIO = Path(os.environ["NVML_SCENARIO"])
VALUES = dict(line.split("=", 1) for line in SCENARIO.read_text().splitlines())
CARDS = range(int(VALUES["count"]))
UNSUPPORTED = [
    *("utilization.memory", "temperature.memory", "enforced.power.limit", "fan.speed"),
    *("clocks.mem", "pcie.link.gen.current", "pcie.link.width.current"),
]


def fields(n):
    total, reserved, used = (int(size) >> 20 for size in VALUES[f"{n}.memory"].split())
    return dict.fromkeys(UNSUPPORTED, "[N/A]") | {
        "index": n,
        "uuid": VALUES[f"{n}.uuid"],
        "name": VALUES[f"{n}.name"],
        "driver_version": VALUES["driver"],
        "memory.total": total,
        "memory.reserved": reserved,
        "memory.used": used,
        "memory.free": total - reserved - used,
        "utilization.gpu": VALUES[f"{n}.utilization"],
        "temperature.gpu": VALUES[f"{n}.temperature"],
        "power.draw": f"{int(VALUES[f'{n}.power']) / 1000:.2f}",
        "clocks.sm": VALUES.get(f"{n}.clock.1", "[N/A]"),
    }


def entries(key):
    return [(n, *entry.split(":")) for n in CARDS for entry in VALUES[f"{n}.{key}"].split()]


def announce(pid, size):
    n = next(n for n in CARDS if VALUES[f"{n}.uuid"] == os.environ["CUDA_VISIBLE_DEVICES"])
    total, reserved, used = VALUES[f"{n}.memory"].split()
    VALUES[f"{n}.memory"] = f"{total} {reserved} {int(used) + int(size)}"
    VALUES[f"{n}.utilization"] = int(VALUES[f"{n}.utilization"]) + 30
    VALUES[f"{n}.compute"] += f" {pid}:{size}"
    VALUES[f"{n}.samples"] += f" {pid}:30:100"
    draft = SCENARIO.with_suffix(".new")
    draft.write_text("".join(f"{key}={value}\n" for key, value in VALUES.items()))
    draft.replace(SCENARIO)
    if "smi.stalls" in VALUES:  # The load never becomes ready.
        sys.stdin.read()


def answer(flag, *rest):
    kind, _, wanted = flag.partition("=")
    if "smi.fails" in VALUES:
        sys.exit(VALUES["smi.fails"])
    elif kind == "pmon":
        print("# gpu   pid  type   sm  mem  command\n# Idx     #   C/G    %    %  name")
        for n, pid, percent, _ in entries("samples"):
            print(f"    {n} {pid} C {VALUES.get(f'smi.{n}.sm', percent)} - secret-job")
    elif flag == "--query-compute-apps=gpu_uuid,pid,used_gpu_memory":
        for n, pid, size in entries("compute"):
            print(VALUES[f"{n}.uuid"], pid, VALUES.get(f"smi.{n}.mib", int(size) >> 20), sep=", ")
    elif kind == "--query-gpu":
        for name in set(wanted.split(",")) - fields(0).keys():
            sys.exit(f'Field "{name}" is not a valid field to query.')
        for n in CARDS:
            print(*(VALUES.get(f"smi.{n}.{f}", fields(n)[f]) for f in wanted.split(",")), sep=", ")
    else:
        SCENARIO.with_suffix(".changed").touch()  # Any other flag may change a setting.


(announce if sys.argv[1].isdecimal() else answer)(*sys.argv[1:])
