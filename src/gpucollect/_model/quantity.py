"""Kubernetes quantities. The API server rewrites 4000 as `4k`, so `int()` fails even on counts."""

import re
from fractions import Fraction
from functools import lru_cache

from gpucollect._model.sums import Amount

_SUFFIXES = {
    **{f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", 1)},
    **{letter: Fraction(1000) ** power for power, letter in enumerate("kMGTPE", 1)},
    **{letter: Fraction(1000) ** -power for power, letter in enumerate("mun", 1)},
}
_QUANTITY = re.compile(
    r"([+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40}))"
    r"(?:([KMGTPE]i|[numkMGTPE])|[eE]([+-]?[0-9]{1,3}))?"
)


def parse_quantity(value: str | int | float) -> Fraction:
    """The exact number that a quantity stands for, or `ValueError`."""
    match = _QUANTITY.fullmatch(str(value))
    if match is None:
        raise ValueError(f"{value!r} is not a Kubernetes quantity")
    number, suffix, exponent = match.groups()
    return Fraction(number) * (_SUFFIXES[suffix] if suffix else Fraction(10) ** int(exponent or 0))


@lru_cache(maxsize=1024, typed=True)
def amount_of(value: str | int | float) -> Amount:
    """The same, as an `int` where it is whole. Sums of those are many times quicker."""
    number = parse_quantity(value)
    return int(number) if number.denominator == 1 else number
