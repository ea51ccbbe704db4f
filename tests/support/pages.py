"""A stand-in for a gpucollect exporter that serves hand-written series."""

from support.npu import NpuExporter, line


class Agent(NpuExporter):
    def __init__(self, node="n1"):
        super().__init__()
        self.node = node
        self.add("exporter_info", 1, mode="node")

    def add(self, name, value, **labels):
        self.page += line(f"gpucollect_{name}", value, {"node": self.node} | labels, age=None)

    def card(self, name, *, vendor="nvidia", **figures):
        for ending, value in ({"info": 1, "up": 1} | figures).items():
            self.add(f"device_{ending}", value, vendor=vendor, device_uuid=name)

    def tenant(self, card, pod, method="measured", *, container="main", labels=None, **figures):
        own = {"vendor": "nvidia", "device_uuid": card, "namespace": "team", "pod": pod}
        own |= {"container": container} | (labels or {})
        self.add("container_info", 1, **own, memory_method=method, utilization_method=method)
        for ending, value in figures.items():
            self.add(f"container_{ending}", value, **own)
