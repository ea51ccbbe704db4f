"""One card's sysfs folder as a `Device`. Percent, millidegrees and microwatts end here."""

import re
from pathlib import Path

from msgspec.structs import replace

from gpucollect import Device, Metric, Sample

VENDOR = "amd"
_PCI_VENDOR = "0x1002"
_CARD = re.compile(r"card\d+")  # card0-DP-1 is a connector.
_SENSOR = Metric(
    name="gpucollect_amd_sensor_temperature_celsius",
    unit="celsius",
    help="Temperature at each of the card's sensors.",
)
METRICS = (_SENSOR,)


def find_cards(drm: Path) -> list[Path]:
    """Each AMD card's PCI folder. Card numbers can change at boot, but this does not."""
    links = (card / "device" for card in drm.glob("card*") if _CARD.fullmatch(card.name))
    return sorted({link.resolve() for link in links if _text(link / "vendor") == _PCI_VENDOR})


def identify(folder: Path) -> Device:
    """The PCI address is the ID, since only some chips have a `unique_id`.

    The aliases let it meet the same card as AMD's exporter names it.
    """
    names = (_text(folder / "unique_id"), _text(folder / "serial_number"))
    return Device(
        id=folder.name,
        vendor=VENDOR,
        aliases=tuple(name for name in names if name and name.strip("0x")),
        model=_text(folder / "product_name"),
        pci_bus_id=folder.name,
    )


def read_card(folder: Path, card: Device) -> Device:
    percent = _number(folder / "gpu_busy_percent")
    used = _number(folder / "mem_info_vram_used")
    sensors = _temperatures(folder)
    power = (_number(f) for name in ("average", "input") for f in _hwmon(folder, f"power1_{name}"))
    microwatts = next((value for value in power if value is not None), None)
    unread = [
        name
        for name, value in (("gpu_busy_percent", percent), ("mem_info_vram_used", used))
        if value is None and (folder / name).exists()  # An absent file is a missing feature.
    ]
    return replace(
        card,
        up=not unread,
        error=f"cannot read {' or '.join(unread)}" if unread else None,
        memory_total_bytes=_number(folder / "mem_info_vram_total"),
        memory_used_bytes=used,
        utilization_ratio=None if percent is None else percent / 100,
        temperature_celsius=sensors.get("junction", sensors.get("edge", sensors.get("temp1"))),
        power_watts=None if microwatts is None else microwatts / 1e6,
        samples=tuple(
            Sample(name=_SENSOR.name, value=celsius, labels={"sensor": sensor})
            for sensor, celsius in sensors.items()
        ),
    )


def _temperatures(folder: Path) -> dict[str, float]:
    sensors = {}
    for file in _hwmon(folder, "temp*_input"):
        stem = file.name.removesuffix("_input")
        if (millidegrees := _number(file)) is not None:
            sensors[_text(file.with_name(f"{stem}_label")) or stem] = millidegrees / 1000
    return sensors


def _hwmon(folder: Path, pattern: str) -> list[Path]:
    try:
        return sorted(folder.glob(f"hwmon/hwmon*/{pattern}"))
    except OSError:  # The card was removed under us.
        return []


def _text(file: Path) -> str | None:
    try:
        return file.read_text(errors="replace").strip() or None
    except OSError:  # The driver refuses reads while the card is suspended or resetting.
        return None


def _number(file: Path) -> int | None:
    try:
        return int(_text(file) or "")
    except ValueError:
        return None
