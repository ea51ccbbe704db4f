"""Look things up in a scrape, through prometheus-client's parser."""

import re

from prometheus_client.parser import text_string_to_metric_families

_RUNS_ON = re.compile(
    r"duration|_(observed|held|unheld|busy|idle|unknown|estimated)_seconds"
    r"|(container|unattributed)_energy"
)


class Series:
    """Names are given without `prefix`. Asking about an absent series fails the test."""

    def __init__(self, text, prefix="gpucollect_"):
        self.text, self._prefix = text, prefix
        self.samples = [
            s for family in text_string_to_metric_families(text) for s in family.samples
        ]
        keys = [(s.name, frozenset(s.labels.items())) for s in self.samples]
        assert len(keys) == len(set(keys)), "two series collide"

    def find(self, name, **labels):
        return [
            sample
            for sample in self.samples
            if sample.name == self._prefix + name and labels.items() <= sample.labels.items()
        ]

    def value(self, name, **labels):
        return self._one(name, labels).value

    def labels(self, name, **labels):
        return self._one(name, labels).labels

    def by(self, label, name, **labels):
        found = self.find(name, **labels)
        assert found, f"no {name} with {labels}"
        values = {sample.labels[label]: sample.value for sample in found}
        assert len(values) == len(found), f"{label} does not tell the series of {name} apart"
        return values

    def use(self, pod, **labels):
        """A pod's (bytes, utilization, memory method, utilization method); None where absent."""
        info = self.labels("container_info", pod=pod, **labels)
        figures = (
            self.value(name, pod=pod, **labels) if self.find(name, pod=pod, **labels) else None
            for name in ("container_memory_used_bytes", "container_utilization_ratio")
        )
        return (*figures, info["memory_method"], info["utilization_method"])

    def stable(self, **labels):
        """Every series with these labels, but for timings and the account, which runs on."""
        return {
            (sample.name, *sorted(sample.labels.items())): sample.value
            for sample in self.samples
            if labels.items() <= sample.labels.items() and not _RUNS_ON.search(sample.name)
        }

    def _one(self, name, labels):
        found = self.find(name, **labels)
        assert len(found) == 1, f"expected one {name} with {labels}, found {len(found)}"
        return found[0]
