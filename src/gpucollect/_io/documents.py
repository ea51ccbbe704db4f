"""Read JSON or YAML as people save it."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from gpucollect._io.files import decode
from gpucollect._io.limits import NESTING, TOO_DEEP

_NOT_SPACE = re.compile(r"\S")
_JSON_START = re.compile(rb"[\s\0\xef\xbb\xbf\xfe\xff]*[{\[]")


def load_documents(data: bytes, *, strict: bool = False, appended: bool = False) -> list[Any]:
    """The documents in a file, without their null fields. A bad file is a `ValueError`.

    `strict` keeps the nulls and refuses a repeated key, so that nothing goes unnoticed. With
    `appended`, a YAML document's first key starts another when it comes again, as after `>>`.
    """
    # Each of the files that were put together may have brought a byte order mark.
    text = decode(data).replace("\ufeff", "") if appended else decode(data)
    try:
        return [item for item in _parse(text, strict, appended) if item is not None]
    except RecursionError:
        raise ValueError(TOO_DEEP) from None


def is_json(data: bytes) -> bool:
    """Whether it starts as JSON does, in any encoding."""
    return _JSON_START.match(data) is not None


def _parse(text: str, strict: bool, appended: bool) -> list[Any]:
    json_error: object = None
    if not strict and text.lstrip().startswith(("{", "[")):
        try:
            return [without_nulls(msgspec.json.decode(text))]
        except msgspec.DecodeError as error:
            json_error = error  # It may still be several documents, or YAML in flow style.
        documents: list[Any] = []
        try:
            documents += map(without_nulls, _json_documents(text))
            return documents
        except ValueError as error:
            json_error = f"JSON document {len(documents) + 1}: {error}" if documents else json_error
    from gpucollect._io.bounded_yaml import load_all  # JSON needs no PyYAML.

    try:
        return load_all(text, strict=strict, appended=appended)
    except ValueError as error:
        raise ValueError(str(json_error or error)) from None


def _json_documents(text: str) -> Iterator[Any]:
    """What appending one kubectl command's output to another's leaves."""
    decoder, position = json.JSONDecoder(), 0
    while start := _NOT_SPACE.search(text, position):
        document, position = decoder.raw_decode(text, start.start())
        yield document


def without_nulls(value: Any, depth: int = 0) -> Any:
    if depth > NESTING:
        raise ValueError(TOO_DEEP)
    if isinstance(value, Mapping):
        return {str(k): without_nulls(v, depth + 1) for k, v in value.items() if v is not None}
    if isinstance(value, list | tuple):
        return [without_nulls(item, depth + 1) for item in value if item is not None]
    return value
