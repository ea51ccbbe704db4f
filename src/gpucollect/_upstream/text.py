"""Parse Prometheus' text format.

Lines as exporters write them are read here, and each set of labels only once; any other line goes
to prometheus-client. A property test holds the two equal.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import islice

from gpucollect._io import limits
from gpucollect._model.problems import Problem
from gpucollect._upstream.records import Point, Scrape, UpstreamError

_LINE = re.compile(r"^[^\S\n]*+(?=[^#\n])([a-zA-Z_:][a-zA-Z0-9_:]*+|)(.*)", re.MULTILINE)
_STRING = r'"(?:[^"\\]|\\.)*+"'
# A name with other characters is quoted, and stands anywhere among the labels.
_QUOTED_NAME = re.compile(
    rf"\{{(?:\s*+(?:\w++|{_STRING})\s*+=\s*+{_STRING}\s*+,)*+\s*+({_STRING})\s*+[,}}]"
)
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
    lines = list(islice(_lines(text, names), limits.SERIES_PER_SOURCE + 1))
    if len(lines) > limits.SERIES_PER_SOURCE:
        raise UpstreamError(f"the page has over {limits.SERIES_PER_SOURCE:,} of the series we read")
    points: list[Point] = []
    skipped: dict[str, str] = {}
    label_sets = _LabelSets()
    for name, start, rest in lines:
        if name and len(start) + len(rest) > limits.UPSTREAM_LINE_BYTES:
            longest = f"{limits.UPSTREAM_LINE_BYTES >> 10} KiB"
            skipped[name] = f"skipped a line of {name} that is over {longest}"
        elif point := name and (_plain(name, rest, label_sets) or _unusual(start + rest)):
            points.append(point)
        elif name:
            skipped[name] = f"skipped a line of {name} that is not a Prometheus sample"
        else:
            skipped[name] = "skipped a line that has no metric name"
    problems = (Problem(code="skipped-line", subject=n, message=skipped[n]) for n in skipped)
    return Scrape(points=tuple(points), warnings=tuple(skipped.values()), problems=tuple(problems))


def _lines(text: str, names: Collection[str] | None) -> Iterator[tuple[str, str, str]]:
    """Each wanted line's metric, and its text in two. A line with no name may be a wanted one."""
    for start, rest in map(re.Match.groups, _LINE.finditer(text.removeprefix("\ufeff"))):
        name = start or _quoted_name(rest)
        if names is None or name in names or not name:
            yield name, start, rest


def _quoted_name(line: str) -> str:
    found = _QUOTED_NAME.match(line)
    escaped = found[1][1:-1] if found else ""
    return re.sub(r'\\([\\"n])', lambda match: match[1].replace("n", "\n"), escaped)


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
