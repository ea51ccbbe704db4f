"""What is sent: the native metrics, and the cards under OpenTelemetry's hardware conventions."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from gpucollect import Device, Snapshot, native_samples

SCHEMA_URL = "https://opentelemetry.io/schemas/1.44.0"

Attributes = tuple[tuple[str, str], ...]


class Family(NamedTuple):
    name: str
    help: str
    kind: Literal["gauge", "counter", "updowncounter"] = "gauge"
    unit: str = ""
    """A receiver may append the unit to the name, so the native names go without."""
    starts_at_zero: bool = False
    """We count it ourselves, while a driver's counter may be of any age."""


Series = tuple[Family, Attributes]


_UTILIZATION = Family("hw.gpu.utilization", "Fraction of time that the card was busy.", unit="1")
_USED = Family("hw.gpu.memory.usage", "Memory in use.", "updowncounter", "By")
_TOTAL = Family("hw.gpu.memory.limit", "Physical memory.", "updowncounter", "By")
_FILL = Family("hw.gpu.memory.utilization", "Fraction of memory in use.", unit="1")
_POWER = Family("hw.power", "Power draw.", unit="W")
_ENERGY = Family("hw.energy", "Energy used.", "counter", "J")
_TEMPERATURE = Family("hw.temperature", "Temperature of the chip.", unit="Cel")
_STATUS = Family("hw.status", "1 for the state that the card is in.", "updowncounter", "1")


def values_of(snapshot: Snapshot) -> Iterator[tuple[Series, float]]:
    for card in snapshot.devices:
        yield from _of_hardware(card)
    for metric, samples in native_samples(snapshot):
        is_tenants = metric.name.startswith("gpucollect_container_")
        family = Family(metric.name, metric.help, metric.type, starts_at_zero=is_tenants)
        yield from (((family, attributes(one.labels)), one.value) for one in samples)


def attributes(labels: Mapping[str, str | None]) -> Attributes:
    """To Prometheus an empty label is an absent one, and the two must stay one series."""
    return tuple(sorted((name, value) for name, value in labels.items() if value))


def _of_hardware(card: Device) -> Iterator[tuple[Series, float]]:
    # Prometheus makes no labels of a resource's attributes, so the node is named on each point.
    labels = {"node": card.node, "hw.id": card.id, "hw.type": "gpu"}
    labels |= {"hw.vendor": card.vendor, "hw.model": card.model}
    used, total = card.memory_used_bytes, card.memory_total_bytes
    for family, value in (
        (_UTILIZATION, card.utilization_ratio),
        (_USED, used),
        (_TOTAL, total),
        (_FILL, used / total if total and used is not None else None),
        (_POWER, card.power_watts),
        (_ENERGY, card.energy_joules),
        (_TEMPERATURE, card.temperature_celsius),
    ):
        if value is not None:
            task = "general" if family is _UTILIZATION else None
            yield (family, attributes(labels | {"hw.gpu.task": task})), value
    if state := _state(card):
        for one in ("ok", "degraded", "failed"):
            yield (_STATUS, attributes(labels | {"hw.state": one})), int(one == state)


def _state(card: Device) -> str | None:
    severities = {condition.severity for condition in card.conditions}
    if card.healthy is False or "critical" in severities:
        return "failed"
    if "warning" in severities:
        return "degraded"
    return "ok" if card.healthy and card.up is not False else None
