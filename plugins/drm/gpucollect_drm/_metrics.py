"""The plugin's own metrics."""

from collections.abc import Iterator, Mapping

from gpucollect import Metric, Sample

_SENSORS = "Temperature at each `sensor` of the card."
_ASLEEP = "1 while the card is powered down. Its sensors are not read then."

AMD_SENSOR = Metric(name="gpucollect_amd_sensor_temperature_celsius", unit="celsius", help=_SENSORS)
AMD_ASLEEP = Metric(name="gpucollect_amd_asleep", help=_ASLEEP)
AMD_METRICS = AMD_SENSOR, AMD_ASLEEP

INTEL_SENSOR = Metric(
    name="gpucollect_intel_sensor_temperature_celsius", unit="celsius", help=_SENSORS
)
INTEL_ASLEEP = Metric(name="gpucollect_intel_asleep", help=_ASLEEP)
INTEL_ENGINE = Metric(
    name="gpucollect_intel_engine_utilization_ratio",
    unit="ratio",
    help="Busy fraction of each kind of `engine` since the last collection.",
)
INTEL_METRICS = INTEL_SENSOR, INTEL_ASLEEP, INTEL_ENGINE


def samples(metric: Metric, label: str, values: Mapping[str, float]) -> Iterator[Sample]:
    return (Sample(name=metric.name, value=v, labels={label: key}) for key, v in values.items())
