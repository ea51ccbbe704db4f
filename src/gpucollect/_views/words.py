"""Figures and names as people read them."""

from gpucollect._model.records import Device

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


def marked(text: str, method: str) -> str:
    """A `fallback` zero must not look like a reading."""
    return f"{text}*" if method == "fallback" else text
