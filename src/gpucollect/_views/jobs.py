"""`jobs`: the columns for each batch job's use, against what it holds."""

from gpucollect._model.tables import JobUse
from gpucollect._views import pods
from gpucollect._views.table import Column, Order

KEYS = JobUse.__struct_fields__
LARGEST_FIRST = [Order("gpu_held", True)]
COLUMNS = (
    *(Column(key.upper(), key) for key in ("job", "user", "account", "queue", "nodes")),
    *(pods.HELD, pods.BUSY, pods.MEMORY, pods.ALLOCATED, pods.METHOD),
)
IDLE_COLUMNS = (*COLUMNS[:6], pods.IDLE, *COLUMNS[6:])
