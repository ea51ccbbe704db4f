"""A stand-in npu-exporter, and builders for its page."""

import re
import time

from support.web import WebServer

WELCOME = "<html><head><title>NPU-Exporter</title></head><body>Welcome</body></html>"
WITHOUT_CHIPS = 'machine_npu_nums 0\nnpu_exporter_version_info{exporterVersion="v7"} 1\n'

_STAMP = re.compile(r"@(-?[\d.]+)$", re.MULTILINE)


class NpuExporter(WebServer):
    """Serves `page`, where a line that ends in `@N` was measured N seconds before the request."""

    def __init__(self, page=""):
        super().__init__()
        self.page = page
        self.status = 200

    def answer(self, request):
        if self.status != 200:
            request.reply(self.status, "503 too busy")
        elif request.path != "/metrics":
            request.reply(200, WELCOME)
        else:
            now = time.time()
            request.reply(200, _STAMP.sub(lambda m: f"{(now - float(m[1])) * 1000:.0f}", self.page))


def vdie(number):
    return f"5EED0000-0A1B2C3D-00000000-00000000-{number:08X}"


def line(name, value, labels, age=1):
    text = ",".join(f'{key}="{text}"' for key, text in labels.items())
    return f"{name}{{{text}}} {value}" + ("\n" if age is None else f" @{age}\n")


def chip_labels(number, model="910B3-Ascend-V1", **labels):
    return {
        "container_name": "",
        "id": number,
        "model_name": model,
        "namespace": "",
        "pcie_bus_info": f"0000:C{number}:00.0",
        "pod_name": "",
        "vdie_id": vdie(number),
        **labels,
    }


def chip(number, *, age=1, labels=None, **values):
    """A 910B at 60 % and 30000 MiB. A keyword sets `npu_chip_info_<keyword>`; None drops it."""
    defaults = {
        "utilization": 60,
        "hbm_used_memory": 30000,
        "hbm_total_memory": 65536,
        "temperature": 51,
        "power": 204.6999969482422,
        "health_status": 1,
    }
    labels = chip_labels(number, **labels or {})
    return "".join(
        line(f"npu_chip_info_{name}", value, labels, age)
        for name, value in (defaults | values).items()
        if value is not None
    )


def chip_310p(number, *, labels=None, **values):
    """A 310P at 50 % and 12000 of 21527 MiB."""
    ddr = {"hbm_used_memory": None, "hbm_total_memory": None, "total_memory": 21527}
    values = ddr | {"utilization": 50, "used_memory": 12000} | values
    return chip(number, labels={"model": "310P3-Ascend-V1", **(labels or {})}, **values)


def vnpu(number, pod, *, slot=100, cores=2, percent=80, used_kib=2 << 20, total_kib=5 << 20, age=1):
    labels = {
        "aicore_count": f"{cores:.2f}",
        "container_name": "main",
        "id": number,
        "model_name": "310P3-Ascend-V1",
        "namespace": "team",
        "pod_name": pod,
        "v_dev_id": slot,
    }
    values = {"aicore_utilization": percent, "used_memory": used_kib, "total_memory": total_kib}
    return "".join(
        line(f"vnpu_pod_{name}", value, labels, age)
        for name, value in values.items()
        if value is not None
    )
