"""Read amdgpu's binary file `gpu_metrics`, for what its text files lack."""

from typing import NamedTuple

_JOULES_PER_UNIT = 15.3e-6
_CARD_FORMAT = 1


class _Offsets(NamedTuple):
    hotspot: int
    busy: int
    power: int
    energy: int


# By revision, from the structs in the kernel's kgd_pp_interface.h. Revision 9 has no fixed places.
_LAYOUTS = {
    **dict.fromkeys((1, 2, 3), _Offsets(6, 16, 22, 24)),
    **dict.fromkeys((4, 7, 8), _Offsets(4, 12, 10, 24)),
    5: _Offsets(4, 12, 10, 88),
    6: _Offsets(4, 12, 10, 16),
}


class GpuMetrics(NamedTuple):
    celsius: float | None = None
    percent: int | None = None
    watts: float | None = None
    joules: float | None = None


def is_of_an_apu(data: bytes) -> bool:
    return data[2:3] in (b"\x02", b"\x03")


def parse(data: bytes) -> GpuMetrics:
    if len(data) < 4 or data[2] != _CARD_FORMAT or not (at := _LAYOUTS.get(data[3])):
        return GpuMetrics()
    table = data[: int.from_bytes(data[:2], "little")]

    def field(offset: int, size: int = 2) -> int | None:
        raw = table[offset : offset + size]
        return int.from_bytes(raw, "little") if len(raw) == size and raw.strip(b"\xff") else None

    # All ones means no reading, and so does 0 for what cannot be 0.
    units = field(at.energy, 8)
    return GpuMetrics(
        celsius=field(at.hotspot) or None,
        percent=field(at.busy),
        watts=field(at.power) or None,
        joules=units * _JOULES_PER_UNIT if units else None,
    )
