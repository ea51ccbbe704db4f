"""Sources and records for tests of the core."""

from gpucollect import Allocation, Collector, Device, SourceSpec, Tenant


class Scripted:
    def __init__(self, answer):
        self.answer = answer
        self.reads = self.closes = 0

    def read(self, timeout):
        self.reads += 1
        return self.answer() if callable(self.answer) else self.answer

    def close(self):
        self.closes += 1


def spec(answer, name="acme", **more):
    """A source that gives `answer`: a reading, a function that returns one, or a `Scripted`."""
    source = answer if isinstance(answer, Scripted) else Scripted(answer)
    return SourceSpec(name=name, open=lambda settings: source, **more)


def snapshot_of(*specs):
    with Collector(specs, node="n1", timeout=30) as collector:
        return collector.snapshot()


def card(**changes):
    figures = {"memory_total_bytes": 1000, "memory_used_bytes": 600, "utilization_ratio": 0.8}
    return Device(**{"id": "c0", "vendor": "acme"} | figures | changes)


def tenant(pod, container="main"):
    return Tenant(namespace="team", pod=pod, container=container)


def holds(pod, memory, container="main", **changes):
    fields = {"device_id": "c0", "tenant": tenant(pod, container), "memory_bytes": memory}
    return Allocation(**fields | changes)
