"""Read names off a series' labels."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from gpucollect.upstream import Point

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_PCI_ADDRESS = re.compile(r"0{0,4}([0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])", re.IGNORECASE)


def label(labels: Mapping[str, str], name: str) -> str:
    """Prometheus renames an exporter's label when the target has one of the same name."""
    return labels.get(f"exported_{name}") or labels.get(name, "")


def filled(templates: Iterable[str], labels: Mapping[str, str]) -> Iterator[str]:
    """Each template whose labels are all there. A bare name stands for that label."""
    for template in templates:
        pieces = _PLACEHOLDER.split(template) if "{" in template else ["", template]
        pieces[1::2] = [label(labels, name) for name in pieces[1::2]]
        if all(pieces[1::2]):
            yield _as_linux_spells_it("".join(pieces))


def first(templates: Iterable[str], labels: Mapping[str, str]) -> str | None:
    return next(filled(templates, labels), None)


def is_pci_address(text: str) -> bool:
    return _PCI_ADDRESS.fullmatch(text) is not None


def as_exported(points: Sequence[Point]) -> Sequence[Point]:
    """Once one series has `exported_pod`, `pod` on the others is the scrape target's own."""
    names = {name for point in points for name in point.labels}
    targets = {name for name in names if f"exported_{name}" in names}
    return [
        replace(point, labels={k: v for k, v in point.labels.items() if k not in targets})
        for point in points
    ]


def _as_linux_spells_it(text: str) -> str:
    """A PCI address must read the same from every source. Any other text stays as it is."""
    match = _PCI_ADDRESS.fullmatch(text)
    return match[1].lower() if match else text
