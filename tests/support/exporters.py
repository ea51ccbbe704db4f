"""Pages of other vendors' exporters, for the stand-in in `support.npu` to serve."""

from support.npu import line


def page(labels, **values):
    return "".join(line(name, value, labels, age=None) for name, value in values.items())


def dcgm(uuid="GPU-a", labels=None, **fields):
    """A T4 at 57 % and 3000 of 15360 MiB. A keyword sets `DCGM_FI_DEV_<keyword>`."""
    usual = {"GPU_UTIL": 57, "FB_USED": 3000, "FB_FREE": 11913, "FB_RESERVED": 447}
    values = {f"DCGM_FI_DEV_{name}": v for name, v in (usual | fields).items() if v is not None}
    return page({"UUID": uuid, "gpu": 0, "Hostname": "n1"} | (labels or {}), **values)


def dcgm_4_9(labels=None, **fields):
    """The same card under the names and units of dcgm-exporter 4.9."""
    usual = {"GPU_UTIL_RATIO": 0.57, "FB_CAPACITY_BYTES": 15360 << 20, "FB_USED_BYTES": 3000 << 20}
    usual |= {"FB_FREE_BYTES": 11913 << 20, "FB_RESERVED_BYTES": 447 << 20}
    older = dict.fromkeys(("GPU_UTIL", "FB_USED", "FB_FREE", "FB_RESERVED"))
    return dcgm(labels=labels, **older | usual | fields)


def figures(device):
    return (
        device.utilization_ratio,
        device.memory_used_bytes,
        device.memory_total_bytes,
        device.temperature_celsius,
        device.power_watts,
    )
