"""The levels by which a table groups its rows, and the pod labels that it shows."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gpucollect._text import pod_label_name, unknown_name
from gpucollect._views.table import Column

LABEL = "label:"


def parse_levels(words: Iterable[str], known: Sequence[str]) -> list[str]:
    """A label's key keeps its letter case."""
    levels = []
    for word in words:
        name, _, key = word.partition(":")
        level = LABEL + key.strip() if name.lower() == "label" and key.strip() else word.lower()
        if level not in known and not label_key(level):
            raise ValueError(unknown_name("level", word, (*known, f"{LABEL}KEY")))
        levels.append(level)
    return list(dict.fromkeys(levels))


def label_key(level: str) -> str:
    return level.removeprefix(LABEL) if level.startswith(LABEL) else ""


def label_cells(labels: Mapping[str, Any], levels: Iterable[str]) -> dict[str, str | None]:
    """Labels that came through Prometheus have lost their dots and slashes."""
    cells = {}
    for level in filter(label_key, levels):
        key = label_key(level)
        value = labels.get(key, labels.get(pod_label_name(key).removeprefix("label_")))
        cells[level] = None if value in (None, "") else str(value)
    return cells


def column_of(level: str) -> Column:
    """A label's heading is the end of its key, as in kubectl."""
    heading = (label_key(level) or level).rpartition("/")[2].replace("workload_", "")
    return Column(heading.upper(), level)


def keys_of(level: str) -> tuple[str, ...]:
    """The keys that tell one row of this level from the next, since names repeat."""
    within = {"pod": ("namespace",), "workload": ("namespace", "workload_kind")}
    return (*within.get(level, ()), level)
