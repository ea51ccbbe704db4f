"""Read JSON or YAML as people save it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
import yaml

from gpucollect._sources.kubernetes.contents import without_nulls
from gpucollect._text import decode

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NOT_SPACE = re.compile(r"\S")


def load_documents(data: bytes) -> list[Any]:
    """The documents in a file, without their null fields. A bad file is a `ValueError`."""
    text = decode(data)
    try:
        return [without_nulls(item) for item in _parse(text) if item is not None]
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _parse(text: str) -> list[Any]:
    json_error = None
    if text.lstrip().startswith(("{", "[")):
        try:
            return [msgspec.json.decode(text)]
        except msgspec.DecodeError as error:
            json_error = error  # It may still be several documents, or YAML in flow style.
        with suppress(ValueError):
            return list(_json_documents(text))
    try:
        return list(yaml.load_all(text, _LOADER))
    except yaml.YAMLError as error:
        if json_error:
            raise ValueError(str(json_error)) from None
        # The error's own text quotes the line, which in a kubeconfig may be a token.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise ValueError(f"it is neither JSON nor YAML{where}") from None


def _json_documents(text: str) -> Iterator[Any]:
    """What appending one kubectl command's output to another's leaves."""
    decoder, position = json.JSONDecoder(), 0
    while start := _NOT_SPACE.search(text, position):
        document, position = decoder.raw_decode(text, start.start())
        yield document
