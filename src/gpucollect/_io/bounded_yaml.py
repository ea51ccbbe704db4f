"""YAML as Kubernetes reads it, within limits.

The values are built straight from libyaml's events. PyYAML's own loader first builds a tree of
nodes, which docs/performance.md shows to cost several times the time and memory. It also crashes
on deep nesting, and refuses values that kubectl leaves unquoted, such as `=` and `0000-00-00`.
"""

from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from typing import Any

import yaml
from yaml import (
    AliasEvent,
    Event,
    MappingEndEvent,
    MappingStartEvent,
    ScalarEvent,
    SequenceEndEvent,
)

from gpucollect._io.limits import NESTING, TOO_DEEP, YAML_ALIASED_NODES

_Loader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_TYPED = {_TAG + name for name in ("null", "bool", "int", "float")}
_UNTYPED = {None, "!", *(_TAG + name for name in ("str", "binary", "timestamp", "map", "seq"))}
_UNFINISHED = object()


def load_all(text: str, *, strict: bool, appended: bool) -> list[Any]:
    try:
        return list(_Builder(_Loader(text), strict).documents(appended))
    except yaml.YAMLError as error:
        # The error's own text quotes the line, which in a kubeconfig may be a token.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise ValueError(f"it is neither JSON nor YAML{where}") from None


class _Builder:
    """Unless it is `strict`, it leaves nulls out and lets the last of a repeated key stand."""

    def __init__(self, loader: Any, strict: bool) -> None:
        self._loader, self._strict = loader, strict
        self._next: Callable[[], Any] = loader.get_event
        # Most texts come again and again, so each is typed and stored once.
        self._plain: dict[str, Any] = {}
        self._keys: dict[str, str] = {}
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        """Each one's value, its size, and how many levels it has."""
        self._size = self._aliased = self._deepest = 0

    def documents(self, appended: bool) -> Iterator[Any]:
        while event := self._next():
            if isinstance(event, MappingStartEvent) and appended and not event.anchor:
                yield from self._appended()
            elif isinstance(event, yaml.NodeEvent):
                yield self._value(event, 0)

    def _appended(self) -> Iterator[dict[str, Any]]:
        """A document's first key starts another when it comes again.

        So does kubectl's first key, since a warning that was saved above it reads as a key too.
        """
        event: Event | None = self._next()
        firsts = getattr(event, "value", None), "apiVersion"
        while event:
            document, event = self._mapping(event, 1, firsts)
            yield document

    def _value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        if kind is AliasEvent:
            return self._alias(event, depth)
        if event.anchor:
            self._anchors[event.anchor] = _UNFINISHED, 0, 0
            before, deepest, self._deepest = self._size, self._deepest, depth
        if kind is ScalarEvent:
            text = event.value
            self._size += 1 + len(text) // 64  # A long text costs its length each time it is used.
            if event.tag is None and event.implicit[0]:
                value = self._plain[text] if text in self._plain else self._typed(text)
            else:
                value = text if event.tag in _UNTYPED else self._tagged(event)
        elif event.tag not in _UNTYPED:
            raise _unfit(event)
        elif kind is MappingStartEvent:
            value, _ = self._mapping(self._next(), self._reach(depth + 1), ())
        else:
            value = self._sequence(self._reach(depth + 1))
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - before + 1, self._deepest - depth
            self._reach(deepest)
        return value

    def _reach(self, depth: int) -> int:
        if depth > self._deepest:
            if depth > NESTING:
                raise ValueError(TOO_DEEP)
            self._deepest = depth
        return depth

    def _sequence(self, depth: int) -> list[Any]:
        items = []
        while type(event := self._next()) is not SequenceEndEvent:
            if (item := self._value(event, depth)) is not None or self._strict:
                items.append(item)
        return items

    def _mapping(
        self, event: Any, depth: int, firsts: Container[object]
    ) -> tuple[dict[str, Any], Any]:
        """The pairs from `event` on, and any event at which one of the keys `firsts` came again."""
        pairs: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while type(event) is not MappingEndEvent:
            if type(event) is ScalarEvent and not event.anchor:
                key = self._keys.setdefault(event.value, event.value)
            else:
                key = str(self._value(event, depth))
            if key in pairs and key in firsts:
                return merged | pairs, event
            if key in pairs and self._strict:
                raise ValueError(f"the key at line {event.start_mark.line + 1} is given twice")
            value = self._value(self._next(), depth)
            if key == "<<" and _is_plain(event) and (others := _to_merge(value)) is not None:
                merged = others | merged
            elif value is not None or self._strict:
                pairs[key] = value
            event = self._next()
        self._size += len(pairs)
        return merged | pairs if merged else pairs, None

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise yaml.MarkedYAMLError(problem_mark=event.start_mark)
        value, size, levels = self._anchors[event.anchor]
        if value is _UNFINISHED:  # It contains itself.
            raise ValueError(TOO_DEEP)
        self._reach(depth + levels)
        self._size, self._aliased = self._size + size, self._aliased + size
        if self._aliased > YAML_ALIASED_NODES:
            raise ValueError(f"its YAML aliases stand for over {YAML_ALIASED_NODES:,} values")
        return value

    def _typed(self, text: str) -> Any:
        self._plain[text] = text
        tag = self._loader.resolve(yaml.ScalarNode, text, (True, False))
        if tag in _TYPED and ":" not in text:  # Go has no numbers in base 60.
            with suppress(ValueError):
                self._plain[text] = self._constructed(tag, text)
        return self._plain[text]

    def _tagged(self, event: Any) -> Any:
        if event.tag in _TYPED:
            with suppress(LookupError, OverflowError, ValueError):
                return self._constructed(event.tag, event.value)
        raise _unfit(event)

    def _constructed(self, tag: str, text: str) -> Any:
        return self._loader.yaml_constructors[tag](self._loader, yaml.ScalarNode(tag, text))


def _is_plain(event: Any) -> bool:
    return type(event) is ScalarEvent and not event.style


def _unfit(event: Any) -> ValueError:
    return ValueError(f"a value at line {event.start_mark.line + 1} does not fit its YAML tag")


def _to_merge(value: object) -> dict[str, Any] | None:
    """The pairs that `<<` brings in. Of several mappings, the first wins."""
    parts = value if isinstance(value, list) else [value]
    if not all(isinstance(part, dict) for part in parts):
        return None
    return {key: item for part in reversed(parts) for key, item in part.items()}
