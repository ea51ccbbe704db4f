"""Samples as Prometheus' text format, or as OpenMetrics.

prometheus-client escapes and joins a series' labels afresh for each sample, and most of our
samples share theirs; docs/performance.md has the difference. A property test holds the two equal.
"""

from collections.abc import Iterable, Mapping

from gpucollect._model import Metric, Sample

_PLAIN_BELOW = 1e6


class _Pairs(dict[tuple[str, str], str]):
    def __missing__(self, pair: tuple[str, str]) -> str:
        self[pair] = text = f'{pair[0]}="{_escaped(pair[1], quotes=True)}"'
        return text


class _Numbers(dict[float, str]):
    def __missing__(self, value: float) -> str:
        """As Go writes them: with an exponent from a million up."""
        text = repr(float(value))
        if value >= _PLAIN_BELOW and (point := text.find(".")) > 1:
            digits = f"{text[0]}.{text[1:point]}{text[point + 1 :]}".rstrip("0.")
            text = f"{digits}e+{point - 1:02}"
        self[value] = text
        return text


def render(
    metrics: Iterable[Metric], samples: Iterable[Sample], *, openmetrics: bool = False
) -> bytes:
    """Samples of other metrics are left out, and so are metrics without samples."""
    declared = {metric.name: metric for metric in metrics}
    lines: dict[str, list[str]] = {name: [] for name in declared}
    pair_text, numbers = _Pairs().__getitem__, _Numbers()
    label_texts: dict[int, str] = {}
    alive: list[Mapping[str, str]] = []  # Or a new mapping could get a dead one's id.
    for sample in samples:
        own = lines.get(sample.name)
        if own is not None:
            labels = sample.labels
            text = label_texts.get(id(labels))
            if text is None:
                text = ",".join(map(pair_text, sorted(labels.items())))
                label_texts[id(labels)] = text = f"{{{text}}} " if text else " "
                alive.append(labels)
            own += text, numbers[sample.value]
    parts = [
        _family(declared[name], own, openmetrics).encode(errors="replace")
        for name, own in lines.items()
        if own
    ]
    return b"".join([*parts, b"# EOF\n" * openmetrics])


def _family(metric: Metric, texts: list[str], openmetrics: bool) -> str:
    """`texts` are each sample's labels and value in turn."""
    name, kind = metric.name, str(metric.type)
    if openmetrics and kind == "counter":  # There a counter's samples must end in _total.
        name, kind = (
            (name.removesuffix("_total"), kind) if name.endswith("_total") else (name, "unknown")
        )
    head = f"# HELP {name} {_escaped(metric.help, quotes=openmetrics)}\n# TYPE {name} {kind}\n"
    pairs = map(str.__add__, texts[::2], texts[1::2])
    return head + metric.name + f"\n{metric.name}".join(pairs) + "\n"


def _escaped(text: str, *, quotes: bool) -> str:
    text = text.replace("\\", r"\\").replace("\n", r"\n")
    return text.replace('"', r"\"") if quotes else text
