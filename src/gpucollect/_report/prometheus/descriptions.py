"""What the info series and the gauges say of one day's cards and tenants."""

from collections import defaultdict
from collections.abc import Sequence
from math import ceil, inf, isfinite
from typing import Any, NamedTuple

from msgspec.structs import replace

from gpucollect._model.lines import Kind, Line, Peaks, Subject
from gpucollect._model.records import Job, Pod
from gpucollect._report.frames import Who
from gpucollect._report.prometheus import labels
from gpucollect._report.prometheus.labels import Target, TenantLabels, own
from gpucollect._report.subjects import Card, subject_of, uid_of_pod
from gpucollect._upstream.prometheus import PastPrometheus, Series

_INFOS = [f"gpucollect_{name}_info" for name in ("device", "pod", "job", "exporter")]
_GAUGES = (
    *("memory_used_bytes", "utilization_ratio"),
    *("memory_allocated_bytes", "compute_allocated_ratio", "share_ratio"),
)
# A day in steps of two minutes tells when each tenant ran.
_STEPS = 720


class _Stretch(NamedTuple):
    """When one scrape target showed a tenant, and the card-seconds that it has samples of."""

    start: float
    end: float
    sampled_seconds: float


def _sampled_once(stretches: Sequence[_Stretch]) -> float:
    """Targets add up where they follow one another, as in a rollout, but not where they overlap."""
    total, reached = 0.0, -inf
    for start, end, seconds in sorted(stretches):
        total += seconds * max(end - max(start, reached), 0) / (end - start)
        reached = max(reached, end)
    return max(total, *(one.sampled_seconds for one in stretches))


class Descriptions:
    def __init__(
        self, server: PastPrometheus, tenant_labels: TenantLabels, start: float, end: float
    ) -> None:
        self._server, self._labels, self._start, self._end = server, tenant_labels, start, end
        self.cluster_exporters: set[Target] = set()
        self.models: dict[Card, str] = {}
        self._pods: dict[tuple[str, ...], Pod] = {}
        self._jobs: dict[tuple[str, str], Job] = {}
        self._peaks: dict[tuple[Card, Who], dict[str, Any]] = defaultdict(dict)
        self._sizes: dict[Card, float] = {}
        self._stretches: dict[tuple[Card, Who], list[_Stretch]] = defaultdict(list)
        self._step = ceil((end - start) / _STEPS)

    def read(self) -> None:
        found = self._over("last_over_time", self._server.selector(_INFOS))
        # Where two series describe one thing, the one that says more comes last and stands.
        for series in sorted((one.metric for one in found), key=len):
            name, node = series.pop("__name__"), labels.node_of(series)
            if name == "gpucollect_device_info" and own(series, "model"):
                self.models[labels.card_of(series)] = own(series, "model")
            elif name == "gpucollect_exporter_info" and own(series, "mode") == "cluster":
                self.cluster_exporters.add(labels.target_of(series))
            elif name == "gpucollect_pod_info":
                who = self._labels.who(series)
                pod = Pod(
                    namespace=who.namespace,
                    name=who.pod,
                    labels={k[6:]: v for k, v in series.items() if k.startswith("label_")},
                    workload=own(series, "workload") or None,
                    workload_kind=own(series, "workload_kind") or None,
                )
                self._pods[node, who.namespace, who.pod] = pod
                self._pods |= {(who.uid,): pod} if who.uid else {}
            elif name == "gpucollect_job_info":
                job = Job(
                    id=own(series, "hpc_job"),
                    known_as=own(series, "known_as") or None,
                    user=own(series, "user") or None,
                    account=own(series, "account") or None,
                    node_count=int(n) if (n := own(series, "node_count")).isdecimal() else None,
                )
                self._jobs[node, job.id] = job

    def subject(self, card: Card, kind: Kind, who: Who | None) -> Subject:
        model = self.models.get(card)
        if who is None:
            return subject_of(kind, card, model)
        pod = self._pods.get((uid_of_pod(who),)) or self._pods.get(
            (card.node, who.namespace, who.pod)
        )
        return subject_of(kind, card, model, who, pod, self._jobs.get((card.node, who.hpc_job)))

    def read_peaks(self) -> None:
        def note(field: str, found: list[Series]) -> None:
            for one in found:
                if isfinite(one.last):
                    known = self._peaks[self._holder(one.metric)]
                    known[field] = max(one.last, known.get(field, 0))

        def selector(name: str, **matchers: str) -> str:
            return self._server.selector([f"gpucollect_{name}"], matchers)

        for field in _GAUGES:
            note(field, self._over("max_over_time", selector(f"container_{field}")))
        for method in "memory_method", "utilization_method":
            estimates = selector("container_info", **{method: "proportional"})
            note("is_estimated", self._over("last_over_time", estimates))
        field = "idle_duration_seconds"
        note(field, self._server.series(selector(f"container_{field}"), self._end))
        for size in "total", "allocatable":
            found = self._over("max_over_time", selector(f"device_memory_{size}_bytes"))
            self._sizes |= {labels.card_of(one.metric): one.last for one in found}
        self._read_stretches(selector("container_share_ratio"))

    def _read_stretches(self, shares: str) -> None:
        """The counters go on through an outage of Prometheus, but the gauges have a hole."""
        times = f"(count_over_time({shares}[{self._step}s]) * 0 + time())"
        found: dict[frozenset[tuple[str, str]], list[float]] = defaultdict(list)
        for function, expression in (
            ("min_over_time", f"({times} - {self._step})"),
            ("max_over_time", times),
            ("sum_over_time", f"({shares} * {self._step})"),
        ):
            for one in self._over(function, expression, f":{self._step}s"):
                found[frozenset(one.metric.items())].append(one.last)
        for pairs, figures in found.items():
            if len(figures) == len(_Stretch._fields):
                self._stretches[self._holder(dict(pairs))].append(_Stretch(*figures))

    def with_peaks(self, line: Line, card: Card, who: Who) -> Line:
        """A line can span the whole day, so it is also cut to when its tenant was there."""
        key = card, who._replace(uid="")
        if not (known := self._peaks.get(key)):
            return line
        # A tenant that came after the last step has no stretch.
        seen = self._stretches.get(key) or [_Stretch(self._end - self._step, self._end, 0)]
        start = max(line.start, min(one.start for one in seen))
        end = min(line.end, max(one.end for one in seen) + self._step)
        if "sampled_seconds" not in known:
            known["sampled_seconds"] = _sampled_once(seen)
        line = replace(line, peaks=Peaks(card_memory_bytes=self._sizes.get(card), **known))
        known["sampled_seconds"] = 0  # The day's count goes with only one of its lines.
        return replace(line, start=start, end=end) if start < end else line

    def _holder(self, of_series: labels.Labels) -> tuple[Card, Who]:
        return labels.card_of(of_series), self._labels.who(of_series)

    def _over(self, function: str, selector: str, step: str = "") -> list[Series]:
        window = f"[{self._end - self._start:.0f}s{step}]"
        return self._server.series(f"{function}({selector}{window})", self._end)
