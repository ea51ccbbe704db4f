"""Our parser and renderer against prometheus-client's."""

from pathlib import Path

from msgspec.structs import replace
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client import Metric as Family
from prometheus_client.parser import text_string_to_metric_families

import gpucollect
from benchmarks.measure import best_seconds, report
from gpucollect._outputs.native import NATIVE
from gpucollect._outputs.text import Renderer
from gpucollect.upstream import parse_text
from support.npu import chip

SERIES = 100_000
# A 910B has about this many families beside the six that we read: network, optics, links.
OTHER_FAMILIES = 50


def parsed(text: str) -> list[tuple[object, ...]]:
    families = text_string_to_metric_families(text)
    return [
        (s.name, {k: v for k, v in s.labels.items() if v}, s.value)
        for f in families
        for s in f.samples
    ]


def parsing() -> None:
    others = {f"other_{number}": 1000.5 + number for number in range(OTHER_FAMILIES)}
    lines = "".join(chip(number, **others) for number in range(16)).splitlines(keepends=True)
    page = "".join(sorted(lines)).replace("@1", "1700000000123")
    assert [(p.name, p.labels, p.value) for p in parse_text(page).points] == parsed(page)
    ours = best_seconds(lambda: parse_text(page), 30)
    theirs = best_seconds(lambda: list(text_string_to_metric_families(page)), 30)
    report(
        f"parsing all {len(lines)} lines of 16 chips", 1e3 * ours, 1e3 * theirs, "ms", at_most=1 / 5
    )


def rendering() -> None:
    settings = {"demo": {"enabled": True, "nodes": 1200}}
    with gpucollect.Collector.from_plugins(settings=settings, cluster=True) as collector:
        samples = list(NATIVE.samples(collector.snapshot()))[:SERIES]
    # The demo's figures repeat from node to node, and real ones do not.
    samples = [
        replace(one, value=one.value + number) if "used" in one.name else one
        for number, one in enumerate(samples)
    ]
    families = {
        m.name: Family(m.name.removesuffix("_total"), m.help, m.type) for m in NATIVE.metrics
    }
    for one in samples:
        families[one.name].add_sample(one.name, dict(one.labels), one.value)
    registry = CollectorRegistry()
    registry.collect = lambda: families.values()  # type: ignore[method-assign]
    assert len(samples) == SERIES
    render = Renderer().render
    assert parsed(render(NATIVE.metrics, samples).decode()) == parsed(
        generate_latest(registry).decode()
    )
    ours = best_seconds(lambda: render(NATIVE.metrics, samples), 5)
    theirs = best_seconds(lambda: generate_latest(registry), 5)
    report(f"rendering {SERIES:,} series", 1e3 * ours, 1e3 * theirs, "ms", at_most=1 / 8)
    first = best_seconds(lambda: Renderer().render(NATIVE.metrics, samples), 5)
    report("the same, with no label text kept yet", 1e3 * first, 1e3 * theirs, "ms")


def main(folder: Path) -> None:
    parsing()
    rendering()
