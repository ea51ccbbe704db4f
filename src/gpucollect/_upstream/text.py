"""Parse Prometheus' text format.

Lines as exporters write them are read here, and each set of labels only once; any other line goes
to prometheus-client. A property test holds the two equal.
"""

import re
from collections.abc import Collection, Mapping
from itertools import islice

from gpucollect._io import limits
from gpucollect._model.problems import Problem
from gpucollect._upstream.records import Point, Scrape, UpstreamError

_LINE = re.compile(r"^[^\S\n]*+([a-zA-Z_:][a-zA-Z0-9_:]*+)(.*)", re.MULTILINE)
_PAIR = re.compile(r'((?!__)[a-zA-Z_][a-zA-Z0-9_]*+)="([^"\\]*+)"')
_PLAIN_LABELS = re.compile(rf"(?:\{{(?:{_PAIR.pattern}(?:,(?=\w)|(?=\}})))*+\}})?")
_PLAIN_NUMBERS = re.compile(r" (-?[0-9]{1,30}(?:\.[0-9]+)?(?:e[-+][0-9]+)?)(?: ([0-9]{1,18}))?\r?")


class _LabelSets(dict[str, Mapping[str, str] | None]):
    def __missing__(self, text: str) -> Mapping[str, str] | None:
        pairs = _PAIR.findall(text)
        is_plain = _PLAIN_LABELS.fullmatch(text) and len(dict(pairs)) == len(pairs)
        self[text] = labels = {name: value for name, value in pairs if value} if is_plain else None
        return labels


def parse_text(text: str, names: Collection[str] | None = None) -> Scrape:
    """The samples on a page, or only those with these `names`. A bad line costs only itself."""
    names = {names} if isinstance(names, str) else names
    found = map(re.Match.groups, _LINE.finditer(text.removeprefix("\ufeff")))
    wanted = found if names is None else (line for line in found if line[0] in names)
    lines = list(islice(wanted, limits.SERIES_PER_SOURCE + 1))
    if len(lines) > limits.SERIES_PER_SOURCE:
        raise UpstreamError(f"the page has over {limits.SERIES_PER_SOURCE:,} of the series we read")
    points: list[Point] = []
    skipped: dict[str, str] = {}
    label_sets = _LabelSets()
    for name, rest in lines:
        is_short = len(name) + len(rest) <= limits.UPSTREAM_LINE_BYTES
        if point := is_short and (_plain(name, rest, label_sets) or _unusual(name + rest)):
            points.append(point)
        else:
            skipped[name] = f"skipped a line of {name} that is not a Prometheus sample"
    problems = (Problem(code="skipped-line", subject=n, message=skipped[n]) for n in skipped)
    return Scrape(points=tuple(points), warnings=tuple(skipped.values()), problems=tuple(problems))


def _plain(name: str, rest: str, label_sets: _LabelSets) -> Point | None:
    end = rest.rfind("}") + 1
    labels, numbers = label_sets[rest[:end]], _PLAIN_NUMBERS.fullmatch(rest, end)
    if labels is None or numbers is None:
        return None
    value, milliseconds = numbers.groups()
    time = int(milliseconds) / 1000 if milliseconds else None
    return Point(name=name, labels=labels, value=float(value), time=time)


def _unusual(line: str) -> Point | None:
    from prometheus_client.parser import text_string_to_metric_families

    try:
        (family,) = text_string_to_metric_families(line)
        (sample,) = family.samples
        return Point(
            name=sample.name,
            labels={name: value for name, value in sample.labels.items() if value},
            value=float(sample.value),
            time=None if sample.timestamp is None else float(sample.timestamp),
        )
    except (ValueError, IndexError, OverflowError):
        return None
