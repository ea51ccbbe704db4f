"""Figures and names as people read them."""

from gpucollect._model.records import Condition, Device

_UNITS = (("TiB", 40), ("GiB", 30), ("MiB", 20))


def size(count: float | None) -> str:
    """In the largest unit that shows it exactly, so that the sums on the page add up."""
    if count is None:
        return "unknown"
    for unit, shift in _UNITS:
        if count and count % (1 << shift) == 0:
            return f"{int(count) >> shift} {unit}"
    return f"{count / (1 << 20):.2f} MiB" if count >= 1 << 20 else f"{count:.0f} bytes"


def ratio(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.4g}"


def device_name(device: Device) -> str:
    return f"{device.id} ({device.model})" if device.model else device.id


def rough_size(count: float) -> str:
    """To three figures or so, for a glance."""
    for unit, shift in _UNITS:
        if count >= 1 << shift:
            return f"{figure(count / (1 << shift), 1)} {unit}"
    return f"{count:.0f} B" if count else "0"


def figure(value: float, decimals: int = 2) -> str:
    """Without trailing zeros. What is not 0 never reads as 0."""
    text = f"{value:.{decimals}f}"
    if value and not float(text):
        return f"<{10**-decimals:g}"
    return text.rstrip("0").removesuffix(".") if decimals else text


def in_unit(value: float, unit: str) -> str:
    """An amount of a Kubernetes resource."""
    text = rough_size(value) if unit == "bytes" else figure(value, 3)
    return f"{text}%" if unit == "percent" else text


def duration(seconds: float) -> str:
    """In its two largest units, as kubectl gives an age."""
    minutes, hours, days = (int(seconds // size) for size in (60, 3600, 86400))
    if days:
        return f"{days}d{hours % 24}h" if hours % 24 else f"{days}d"
    if hours:
        return f"{hours}h{minutes % 60}m" if minutes % 60 else f"{hours}h"
    return f"{minutes}m" if minutes else f"{int(seconds)}s"


def ailment(condition: Condition) -> str:
    """An agent's series gives only the code and the severity."""
    where = f" in partition {condition.partition}" if condition.partition else ""
    times = f", {condition.count} times" if condition.count > 1 else ""
    name = f"{condition.code}{where} ({condition.severity}{times})"
    return f"{name}: {condition.message}" if condition.message else name


def marked(text: str, method: str) -> str:
    """A `fallback` zero must not look like a reading."""
    return f"{text}*" if method == "fallback" else text
