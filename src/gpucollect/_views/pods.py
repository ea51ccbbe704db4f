"""`pods`: the columns for each pod's use, against what it asked for."""

from gpucollect._model.tables import PodUse
from gpucollect._views.table import Column, Order
from gpucollect._views.words import duration, figure, marked, rough_size

KEYS = tuple(key for key in PodUse.__struct_fields__ if key != "labels")
NUMBERS = [
    key for key in KEYS if key.startswith(("gpu_", "memory_", "idle_")) and "method" not in key
]
LEVELS = ("namespace", "workload", "node", "pod")
NAMES = ("namespace", "pod", "container", "node", "workload", "workload_kind")
LARGEST_FIRST = [
    Order(key, True)
    for key in ("gpu_held", "gpu_entitled", "memory_allocated_bytes", "gpu_request")
]
FOOTNOTE = "* fallback: the card could not be read, so 0 is no reading"


def _percent(heading: str, key: str) -> Column:
    return Column(heading, key, lambda row: figure(row[key], 0))


HELD = Column("HELD", "gpu_held", lambda r: figure(r["gpu_held"]))
BUSY = Column("GPU", "gpu_used", lambda r: marked(f"{r['gpu_used']:.2f}", r["utilization_method"]))
MEMORY = Column(
    "GMEM",
    "memory_used_bytes",
    lambda r: marked(rough_size(r["memory_used_bytes"]), r["memory_method"]),
)
ALLOCATED = Column(
    "GMEM/A", "memory_allocated_bytes", lambda r: rough_size(r["memory_allocated_bytes"])
)
IDLE = Column("IDLE-FOR", "idle_duration_seconds", lambda r: duration(r["idle_duration_seconds"]))
METHOD = Column("METHOD", "method")
COUNT = Column("PODS", "pods", lambda r: str(r["pods"]))
FIGURES = (
    BUSY,
    Column("GPU/RL", "gpu_request", lambda r: f"{r['gpu_request']:g}:{r['gpu_limit']:g}"),
    _percent("%GPU/R", "gpu_request_percent"),
    _percent("%GPU/L", "gpu_limit_percent"),
    MEMORY,
    ALLOCATED,
    _percent("%GMEM/A", "memory_allocated_percent"),
    METHOD,
)
