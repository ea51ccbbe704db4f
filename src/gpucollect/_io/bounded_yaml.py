"""YAML within limits. libyaml crashes on deep nesting, and a few aliases can stand for billions."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import yaml

from gpucollect._io.limits import NESTING, TOO_DEEP, YAML_ALIASED_NODES

_Loader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _StrictLoader(_Loader):  # type: ignore[misc]
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen: set[str] = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise ValueError(f"the key at line {key.start_mark.line + 1} is given twice")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _parted(document: yaml.Node) -> Iterator[yaml.Node]:
    pairs = document.value if isinstance(document, yaml.MappingNode) else []
    starts = [at for at, (key, _) in enumerate(pairs) if key.value == pairs[0][0].value]
    if len(starts) < 2:
        yield document
    else:
        for start, end in pairwise([*starts, len(pairs)]):
            yield yaml.MappingNode(document.tag, pairs[start:end])


def load_all(text: str, *, strict: bool, appended: bool) -> list[Any]:
    try:
        _check_size(yaml.parse(text, _Loader))
        loader = (_StrictLoader if strict else _Loader)(text)
        documents: list[Any] = []
        while loader.check_node():
            whole = loader.get_node()
            documents += map(loader.construct_document, _parted(whole) if appended else [whole])
        return documents
    except yaml.YAMLError as error:
        # The error's own text quotes the line, which in a kubeconfig may be a token.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise ValueError(f"it is neither JSON nor YAML{where}") from None
    except (AttributeError, LookupError, OverflowError, TypeError):
        raise ValueError("a value in it does not fit its YAML tag") from None


def _check_size(events: Iterable[yaml.Event]) -> None:
    sizes: dict[str | None, int] = {}
    unfinished: list[tuple[str | None, int]] = []
    nodes = aliased = 0
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            unfinished.append((event.anchor, nodes))
            nodes += 1
            if len(unfinished) > NESTING:
                raise ValueError(TOO_DEEP)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unfinished.pop()
            sizes[anchor] = nodes - before
        elif isinstance(event, yaml.AliasEvent):
            if any(event.anchor == anchor for anchor, _ in unfinished):  # It contains itself.
                raise ValueError(TOO_DEEP)
            size = sizes.get(event.anchor, 1)
            nodes, aliased = nodes + size, aliased + size
            if aliased > YAML_ALIASED_NODES:
                raise ValueError(f"its YAML aliases stand for over {YAML_ALIASED_NODES:,} values")
        elif isinstance(event, yaml.ScalarEvent):
            # A long text costs its length each time that it is used.
            sizes[event.anchor] = 1 + len(event.value) // 64
            nodes += sizes[event.anchor]
