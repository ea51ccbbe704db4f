"""Which figures are compared, and how far apart they may be."""

from math import sqrt
from statistics import mean, pstdev
from typing import NamedTuple

MIB = 1 << 20


class Figure(NamedTuple):
    field: str
    """nvidia-smi's name for it."""
    unit: str
    tolerance: float
    series: str = ""
    per_unit: float = 1
    """The series' value for one of nvidia-smi's units."""
    labels: tuple[tuple[str, str], ...] = ()


# nvidia-smi rounds memory to whole MiB. The rest allows for the moment between two readings.
OF_A_CARD = (
    Figure("memory.total", "MiB", 1, "device_memory_total_bytes", MIB),
    Figure("memory.used", "MiB", 8, "device_memory_used_bytes", MIB),
    Figure("memory.free", "MiB", 8, "nvidia_memory_free_bytes", MIB),
    Figure("memory.reserved", "MiB", 1, "nvidia_memory_reserved_bytes", MIB),
    Figure("utilization.gpu", "%", 5, "device_utilization_ratio", 0.01),
    Figure("utilization.memory", "%", 5, "nvidia_memory_busy_ratio", 0.01),
    Figure("temperature.gpu", "C", 2, "device_temperature_celsius"),
    Figure("temperature.memory", "C", 2, "nvidia_memory_temperature_celsius"),
    Figure("power.draw", "W", 5, "device_power_watts"),
    Figure("enforced.power.limit", "W", 0.1, "nvidia_power_limit_watts"),
    Figure("fan.speed", "%", 2, "nvidia_fan_speed_ratio", 0.01),
    Figure("clocks.sm", "MHz", 30, "nvidia_clock_hertz", 1e6, (("clock", "sm"),)),
    Figure("clocks.mem", "MHz", 30, "nvidia_clock_hertz", 1e6, (("clock", "memory"),)),
    Figure("pcie.link.gen.current", "", 0.5, "nvidia_pcie_link_generation"),
    Figure("pcie.link.width.current", "", 0.5, "nvidia_pcie_link_lanes"),
    Figure(
        "clocks_event_reasons_counters.sw_power_cap",
        "us",
        1e6,
        "nvidia_throttle_seconds_total",
        1e-6,
        (("reason", "sw_power_cap"),),
    ),
)
PROCESS_MEMORY = Figure("memory", "MiB", 8)
# The driver samples processes only five times a second.
PROCESS_UTILIZATION = Figure("utilization", "%", 10)


class Row(NamedTuple):
    card: str
    process: str
    figure: Figure
    ours: list[float]
    theirs: list[float]

    @property
    def verdict(self) -> str:
        if not self.theirs:
            return "unchecked"
        if not self.ours:
            return "MISSING"
        # Only nvidia-smi's own scatter widens the margin, so ours cannot excuse itself.
        chance = 3 * pstdev(self.theirs) * sqrt(1 / len(self.ours) + 1 / len(self.theirs))
        is_near = abs(mean(self.ours) - mean(self.theirs)) <= self.figure.tolerance + chance
        return "ok" if is_near else "DIFFERS"

    @property
    def is_wrong(self) -> bool:
        return self.verdict in ("MISSING", "DIFFERS")
