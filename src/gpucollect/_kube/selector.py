"""Label selectors, as kubectl's `-l` takes them. They are applied here, so files obey them too."""

import re
from collections.abc import Callable, Mapping
from functools import partial

Labels = Mapping[str, object]

_KEY = r"(?P<key>[\w./-]+)"
_FORMS = (
    re.compile(rf"(?P<word>!?)\s*{_KEY}"),
    re.compile(rf"{_KEY}\s*(?P<word>==?|!=)\s*(?P<values>[\w.-]*)"),
    re.compile(rf"{_KEY}\s*(?P<word>[<>])\s*(?P<values>[0-9]{{1,18}})"),
    re.compile(rf"{_KEY}\s+(?P<word>in|notin)\s*\((?P<values>[\w.,\s-]*)\)"),
)
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^()]*\))")


def parse_selector(text: str) -> Callable[[Labels], bool]:
    """A mistake is a `ValueError`."""
    tests = []
    for term in map(str.strip, _COMMA_OUTSIDE_BRACKETS.split(text) if text.strip() else ()):
        match = next(filter(None, (form.fullmatch(term) for form in _FORMS)), None)
        if match is None:
            raise ValueError(f"{term!r} must look like key=value, key!=value, key in (a,b) or !key")
        values = [value.strip() for value in match.groupdict().get("values", "").split(",")]
        tests.append(partial(_holds, match["key"], match["word"], values))
    return lambda labels: all(test(labels) for test in tests)


def label_text(value: object) -> str:
    """A value may be unquoted in YAML."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _holds(key: str, word: str, values: list[str], labels: Labels) -> bool:
    text = label_text(labels.get(key))
    match word:
        case "" | "!":
            return (key in labels) != (word == "!")
        case "<" | ">":
            is_number = text.isdecimal() and len(text) < 19
            return is_number and (int(text) - int(values[0])) * (1 if word == ">" else -1) > 0
        case _:
            return (key in labels and text in values) != (word in ("!=", "notin"))
