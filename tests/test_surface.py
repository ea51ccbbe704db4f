"""Every line of a released public surface still holds. test_docs.py keeps today's file current."""

import ast
import re
from pathlib import Path

import pytest

from support.programs import ROOT

RELEASED = sorted(Path(__file__).with_name("data").glob("public-surface-*.txt"))
CALLABLE = re.compile(r"(\w+ [\w.]+)(\(.*)")


def parameters(signature):
    function = ast.parse(f"def f{signature}: ...").body[0]
    given = function.args
    keywords = {
        name.arg: (ast.unparse(name), default and ast.unparse(default))
        for name, default in zip(given.kwonlyargs, given.kw_defaults, strict=True)
    }
    given.kwonlyargs, given.kw_defaults = [], []
    return ast.unparse(function), keywords


def stands_for(new, old):
    """A line may gain a flag's other spelling, or a keyword that has a default."""
    if old.startswith("command "):
        return new.split()[:2] == old.split()[:2] and set(old.split()) <= set(new.split())
    before, after = CALLABLE.fullmatch(old), CALLABLE.fullmatch(new)
    if not (before and after and before[1] == after[1]):
        return False
    (head, keywords), (new_head, new_keywords) = parameters(before[2]), parameters(after[2])
    added = (new_keywords[name] for name in new_keywords.keys() - keywords.keys())
    is_kept = head == new_head and keywords.items() <= new_keywords.items()
    return is_kept and all(default for _, default in added)


def broken(released, current):
    gone = (line for line in released if line not in current and not line.startswith("#"))
    return [old for old in gone if not any(stands_for(new, old) for new in current)]


@pytest.mark.parametrize("file", RELEASED, ids=lambda file: file.stem)
def test_no_released_line_has_gone(file):
    current = (ROOT / "public-surface.txt").read_text().splitlines()
    assert broken(file.read_text().splitlines(), current) == []


@pytest.mark.parametrize(
    ("old", "new", "holds"),
    [
        ("metric a gauge", "metric a counter", False),
        ("python m.R.x: int = 0", "python m.R.x: int", False),
        ("command top --once", "command top -1 --once", True),
        ("command top -1 --once", "command top --once", False),
        ("command top --once", "command pods --once", False),
        ("python m.f(a: int) -> int", "python m.f(a: int, *, b: int = 1) -> int", True),
        ("python m.f(a: int) -> int", "python m.f(a: int, *, b: int) -> int", False),
        ("python m.f(a: int) -> int", "python m.f(a: int) -> str", False),
        ("python m.f(*, a: int = 1)", "python m.f(*, a: int = 2)", False),
        ("python m.f(*, a: int = 1)", "python m.g(*, a: int = 1)", False),
    ],
)
def test_only_an_optional_addition_is_no_break(old, new, holds):
    assert broken([old], [new]) == ([] if holds else [old])
