"""Samples as Prometheus' text format, or as OpenMetrics.

prometheus-client escapes and joins the labels of every sample in every scrape, though they rarely
change; docs/performance.md has the difference. A property test holds the two equal.
"""

from collections import defaultdict
from collections.abc import Iterable

from gpucollect._model import Metric, Sample

_PLAIN_BELOW = 1e6


class _LabelTexts(dict[tuple[str, ...], str]):
    """By the labels' names followed by their values."""

    def __missing__(self, key: tuple[str, ...]) -> str:
        half = len(key) // 2
        pairs = sorted(zip(key[:half], key[half:], strict=True))
        text = ",".join([f'{name}="{_escaped(value, quotes=True)}"' for name, value in pairs])
        self[key] = text = f"{{{text}}} " if text else " "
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


class Renderer:
    """It keeps the text of label sets from one scrape to the next."""

    def __init__(self) -> None:
        self._label_texts = _LabelTexts()

    def render(
        self, metrics: Iterable[Metric], samples: Iterable[Sample], *, openmetrics: bool = False
    ) -> bytes:
        """Samples of other metrics are left out, and so are metrics without samples."""
        listed = list(samples)  # While they live, a mapping's id stands for its labels.
        mappings = [sample.labels for sample in listed]
        ids, known = list(map(id, mappings)), self._label_texts
        distinct = dict(zip(ids, mappings, strict=True))
        texts = {key: known[(*labels, *labels.values())] for key, labels in distinct.items()}
        if len(known) > 2 * len(texts):  # Most of them are of tenants that have gone.
            self._label_texts = _LabelTexts()
        lines: dict[str, list[str]] = defaultdict(list)
        numbers = _Numbers()
        for sample, key in zip(listed, ids, strict=True):
            lines[sample.name].append(texts[key] + numbers[sample.value])
        found = {metric.name: metric for metric in metrics if metric.name in lines}
        parts = [_family(metric, lines[name], openmetrics) for name, metric in found.items()]
        return b"".join([*parts, b"# EOF\n" * openmetrics])


def _family(metric: Metric, lines: list[str], openmetrics: bool) -> bytes:
    name, kind = metric.name, str(metric.type)
    if openmetrics and kind == "counter":  # There a counter's samples must end in _total.
        name = name.removesuffix("_total")
        kind = "unknown" if name == metric.name else kind
    head = f"# HELP {name} {_escaped(metric.help, quotes=openmetrics)}\n# TYPE {name} {kind}"
    lines[-1] += "\n"
    return f"\n{metric.name}".join([head, *lines]).encode(errors="replace")


def _escaped(text: str, *, quotes: bool) -> str:
    text = text.replace("\\", r"\\").replace("\n", r"\n")
    return text.replace('"', r"\"") if quotes else text
