"""Small nodes whose figures are easy to add up, and their series over time for promtool."""

import json
from collections import defaultdict

from gpucollect import Allocation, Device, Reading, Tenant, Usage, accumulate, build_snapshot
from gpucollect._outputs.native import NATIVE
from support.programs import check, require


def gpu(name, used=0, busy=0.0, **more):
    """100 bytes, of which the scheduler hands out 150."""
    figures = {"memory_total_bytes": 100, "memory_used_bytes": used, "utilization_ratio": busy}
    figures |= {"temperature_celsius": 50, "power_watts": 200, "memory_allocatable_bytes": 150}
    return Device(id=name, vendor="nvidia", **figures | more)


def node(cards, *tenants, error=None):
    """Each tenant is (card, namespace/pod, bytes held, share, bytes used, utilization, extras)."""
    held, used = [], []
    for card, name, size, share, memory, busy, *extra in tenants:
        namespace, pod = name.split("/")
        own = {"device_id": card, "tenant": Tenant(namespace=namespace, pod=pod, container="c")}
        method = "fallback" if "fallback" in extra else "measured"
        own["partition"] = next((word for word in extra if word != "fallback"), None)
        held.append(Allocation(**own, memory_bytes=size, compute_ratio=share))
        methods = {"memory_method": method, "utilization_method": method}
        used.append(Usage(**own, memory_bytes=memory, utilization_ratio=busy, **methods))
    return Reading(devices=cards, allocations=tuple(held), usage=tuple(used), error=error)


def history(name, readings):
    """The snapshots of an agent that takes one of these readings each minute."""
    snapshots = [None]
    for minute, reading in enumerate(readings):
        snapshot = build_snapshot({"vendor": reading}, node=name)
        snapshots.append(accumulate(snapshots[-1], snapshot, clock=60 * minute))
    return snapshots[1:]


def series_of(snapshots, start=0, honor=True, **target):
    """As a target with these labels gives them, from the minute `start` until it goes away."""
    values = defaultdict(dict)
    for minute, snapshot in enumerate(snapshots, start):
        for sample in NATIVE.samples(snapshot):
            own = sample.labels
            renamed = {f"exported_{name}": own[name] for name in target if name in own}
            labels = target | own if honor else own | renamed | target
            text = ",".join(f'{name}="{value}"' for name, value in labels.items() if value)
            values[f"{sample.name}{{{text}}}"][minute] = str(float(sample.value))
    return {
        name: " ".join(at.get(minute, "_") for minute in range(max(at) + 1)) + " stale"
        for name, at in values.items()
    }


def evaluates(folder, series, expected, at, *rule_files):
    """`expected` has, for each query, the value of each set of labels."""
    cases = [
        {
            "expr": f"round(({expression}) * 1e6) / 1e6",
            "eval_time": at,
            "exp_samples": [{"labels": labels, "value": n} for labels, n in samples.items()],
        }
        for expression, samples in expected.items()
    ]
    given = [{"series": name, "values": values} for name, values in series.items()]
    tests = [{"interval": "1m", "input_series": given, "promql_expr_test": cases}]
    document = {"rule_files": [*map(str, rule_files)], "tests": tests}
    (folder / "test.yaml").write_text(json.dumps(document))
    assert "SUCCESS" in check(require("promtool"), "test", "rules", folder / "test.yaml")
