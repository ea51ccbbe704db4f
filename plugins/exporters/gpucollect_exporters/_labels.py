"""Read names off a series' labels."""

import re
from collections.abc import Iterable, Iterator

from gpucollect.upstream import Point

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_PCI_ADDRESS = re.compile(r"0{0,4}([0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])", re.IGNORECASE)


def filled(templates: Iterable[str], point: Point) -> Iterator[str]:
    """Each template whose labels are all there. A bare name stands for that label."""
    for template in templates:
        pieces = _PLACEHOLDER.split(template) if "{" in template else ["", template]
        pieces[1::2] = [point.label(name) for name in pieces[1::2]]
        if all(pieces[1::2]):
            yield _as_linux_spells_it("".join(pieces))


def first(templates: Iterable[str], point: Point) -> str | None:
    return next(filled(templates, point), None)


def is_pci_address(text: str) -> bool:
    return _PCI_ADDRESS.fullmatch(text) is not None


def _as_linux_spells_it(text: str) -> str:
    """A PCI address must read the same from every source. Any other text stays as it is."""
    match = _PCI_ADDRESS.fullmatch(text)
    return match[1].lower() if match else text
