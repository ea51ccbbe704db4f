"""The wording of messages: one safe line each, with the cause and a hint."""

import difflib
import re
import traceback
from collections.abc import Iterable, Sequence

_LONGEST_MESSAGE = 500


def one_line(text: str, *, longest: int = _LONGEST_MESSAGE) -> str:
    """Make foreign text safe for a log or a terminal: one bounded line, no control characters."""
    line = " ".join(text.split())
    if len(line) > longest:
        line = line[:longest] + "..."
    return printable(line)


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def describe(error: BaseException) -> str:
    """The cause of a failure, with the exception's type where its text may not be enough."""
    if isinstance(error, OSError) and error.strerror:
        subject = f"{error.filename}: " if error.filename else ""
        return one_line(subject + error.strerror)
    try:
        text = str(error)
    except Exception:  # A plugin's exception class can be faulty too.
        text = ""
    if text and isinstance(error, OSError | RuntimeError | ValueError):
        return one_line(text)
    # Nobody meant to raise this, so say where it came from.
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        place = f" ({frame.f_code.co_filename.rpartition('/')[2]}:{line})"
    return one_line(f"{type(error).__name__}: {text}").removesuffix(":") + place


def unknown_name(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is not known, and offer the nearest name or else all of them."""
    choices = sorted(known)
    if nearest := difflib.get_close_matches(name, choices, n=1):
        return f"unknown {kind} {name!r}; did you mean {nearest[0]!r}?"
    return f"unknown {kind} {name!r}; known: {', '.join(choices) or 'none'}"


def pod_label_name(key: str) -> str:
    """A Kubernetes label's name in Prometheus, as kube-state-metrics spells it."""
    return "label_" + re.sub(r"[^a-zA-Z0-9_]", "_", key)


def some(names: Sequence[str], most: int = 5) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
