"""Recognize figures that were left in a vendor's own units."""

from collections.abc import Iterator
from numbers import Real

from msgspec import Struct
from msgspec.structs import asdict

from gpucollect._model.records import Allocation, Reading, Sample

_MIB = 1 << 20
# Any card's size in MiB is below this, and so is that of a card up to 128 GiB in KiB.
_SMALLEST_DEVICE = 128 * _MIB
_SMALLEST_USE = _MIB
# An idle driver can hold less than a MiB, but then in whole large pages.
_PAGE = 64 << 10
# A vendor's own ratio, such as a fan's, can pass 1.
_LARGEST_OWN_RATIO = 2
_LIMITS = {
    "power_watts": (20_000, "milliwatts or microwatts; convert to watts"),
    "temperature_celsius": (300, "millidegrees or kelvin; convert to degrees Celsius"),
}
_NEVER_NEGATIVE = ("_bytes", "_ratio", "_hertz", "_per_second")
_ALL_ONES = (2.0**32 - 1, 2.0**63, 2.0**64)
_NO_READING = "the vendor's mark for no reading; leave out what is unknown"
_NAMES = ("id", "device_id", "pid")
_PERCENT = "a percentage; ratios run from 0 to 1, so divide by 100"
_NOT_BYTES = "MiB or KiB; memory is in bytes, so multiply MiB by 1024 * 1024"


def unit_mistakes(reading: Reading) -> Iterator[str]:
    for subject, record in _records(reading, ""):
        for field, value in asdict(record).items():
            name = record.name if isinstance(record, Sample) else field
            if isinstance(value, Real) and (guess := _guess(record, str(name), float(value))):
                yield f"{subject}: {name} is {value}, which looks like {guess}"


def _guess(record: Struct, name: str, value: float) -> str | None:
    if isinstance(record, Sample):
        is_negative = value < 0 and name.endswith(_NEVER_NEGATIVE)
        if value in _ALL_ONES or is_negative or (value == -1 and name.endswith("_watts")):
            return _NO_READING
        return _PERCENT if name.endswith("_ratio") and value > _LARGEST_OWN_RATIO else None
    if name in ("utilization_ratio", "compute_ratio"):
        return _PERCENT if value > 1 else None
    if name in ("memory_total_bytes", "memory_allocatable_bytes"):
        return _NOT_BYTES if 0 < value < _SMALLEST_DEVICE else None
    if name == "memory_bytes" and isinstance(record, Allocation):
        return _NOT_BYTES if 0 < value < _SMALLEST_USE else None
    if name in ("memory_used_bytes", "memory_bytes"):
        return _NOT_BYTES if 0 < value < _SMALLEST_USE and value % _PAGE else None
    limit, advice = _LIMITS.get(name, (value, None))
    return advice if value > limit else None


def _records(parent: Struct, within: str) -> Iterator[tuple[str, Struct]]:
    """Every record in the parent's lists, at any depth. They have not been validated."""
    for members in asdict(parent).values():
        for record in members if isinstance(members, tuple | list) else ():
            if isinstance(record, Struct):
                name = next(filter(None, (getattr(record, n, None) for n in _NAMES)), None)
                subject = within + type(record).__name__ + (f" {name!r}" if name else "")
                yield subject, record
                yield from _records(record, f"{subject}, ")
