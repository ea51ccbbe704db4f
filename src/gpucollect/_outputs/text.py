"""Samples as Prometheus' text format, or as OpenMetrics.

prometheus-client escapes and joins the labels of every sample in every scrape, though they rarely
change; docs/performance.md has the difference. A property test holds the two equal.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from io import BytesIO

from gpucollect._model.records import Metric, Sample

Group = tuple[Mapping[str, str], Sequence[Sample]]
"""Labels, and samples that have them besides their own."""
Block = tuple[Sequence[Mapping[str, str]], Mapping[str, Sequence[float | None]]]
"""Sets of labels, and each metric's values for them: `None` has no series."""
Lines = dict[str, list[str]]
_Column = Iterable[tuple[str, float | None]]

_PLAIN_BELOW = 1e6
_EXACT_BELOW = 2**53
_EXPONENTS = [f"e+{power:02}" for power in range(17)]


class _LabelTexts(dict[tuple[str, ...], str]):
    """By the labels' names followed by their values. Each text has the `shared` labels too."""

    def __init__(self, shared: Iterable[tuple[str, str]] = ()) -> None:
        self._shared = dict(shared)

    def __missing__(self, key: tuple[str, ...]) -> str:
        half = len(key) // 2
        pairs = sorted((self._shared | dict(zip(key[:half], key[half:], strict=True))).items())
        text = ",".join([f'{name}="{_escaped(value, quotes=True)}"' for name, value in pairs])
        self[key] = text = f"{{{text}}} " if text else " "
        return text


class _Numbers(dict[float, str]):
    def __missing__(self, value: float) -> str:
        """As Go writes them: with an exponent from a million up."""
        is_whole = _PLAIN_BELOW <= value < _EXACT_BELOW and value % 1 == 0
        text = str(int(value)) if is_whole else repr(float(value))  # The first is much quicker.
        if value >= _PLAIN_BELOW and "e" not in text:
            whole, _, fraction = text.partition(".")
            text = f"{whole[0]}.{whole[1:]}{fraction}".rstrip("0.") + _EXPONENTS[len(whole) - 1]
        self[value] = text
        return text


class Renderer:
    """Renders samples, and keeps the text of their label sets from one scrape to the next."""

    def __init__(self) -> None:
        self._label_texts = _LabelTexts()
        self._texts_of_groups: dict[tuple[tuple[str, str], ...], _LabelTexts] = {}

    def render(
        self,
        metrics: Iterable[Metric],
        samples: Iterable[Sample],
        groups: Iterable[Group] = (),
        blocks: Iterable[Block] = (),
        *,
        openmetrics: bool = False,
    ) -> bytes:
        """Samples of other metrics are left out, and so are metrics without samples."""
        lines: Lines = defaultdict(list)
        numbers = _Numbers()
        columns, used = self._columns(blocks)
        used += self._add_samples(samples, numbers, lines)
        if len(self._label_texts) > 2 * used:  # Most of them are of tenants that have gone.
            self._label_texts = _LabelTexts()
        self._add_groups(groups, numbers, lines)
        page = BytesIO()  # A family at a time, or a cluster's page would be in memory twice.
        for metric in metrics:
            own = lines.pop(metric.name, [])
            column = columns.pop(metric.name, ())
            own += [text + numbers[value] for text, value in column if value is not None]
            if own:
                page.write(_family(metric, own, openmetrics))
        page.write(b"# EOF\n" if openmetrics else b"")
        return page.getvalue()

    def _columns(self, blocks: Iterable[Block]) -> tuple[dict[str, _Column], int]:
        """By metric, and how many sets of labels they have."""
        known, used = self._label_texts, set[str]()
        columns: dict[str, _Column] = {}
        for label_sets, values in blocks:
            if values:
                texts = [known[(*labels, *labels.values())] for labels in label_sets]
                used.update(texts)
                columns |= {name: zip(texts, own, strict=True) for name, own in values.items()}
        return columns, len(used)

    def _add_samples(self, samples: Iterable[Sample], numbers: _Numbers, lines: Lines) -> int:
        """Returns how many sets of labels they have."""
        listed = list(samples)  # While they live, a mapping's id stands for its labels.
        known = self._label_texts
        texts: dict[int, str] = {}
        for sample in listed:
            labels = sample.labels
            text = texts.get(id(labels))
            if text is None:
                texts[id(labels)] = text = known[(*labels, *labels.values())]
            lines[sample.name].append(text + numbers[sample.value])
        return len(texts)

    def _add_groups(self, groups: Iterable[Group], numbers: _Numbers, lines: Lines) -> None:
        known, kept = self._texts_of_groups, {}
        for shared, samples in groups:
            key = tuple(shared.items())
            texts = known.get(key) or _LabelTexts(key)
            for sample in samples:
                labels = sample.labels
                text = texts[(*labels, *labels.values()) if labels else ()]
                lines[sample.name].append(text + numbers[sample.value])
            if len(texts) <= 2 * len(samples):
                kept[key] = texts
        self._texts_of_groups = kept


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
