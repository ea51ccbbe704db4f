"""The plugin's own metrics. Listing them loads no NVML."""

from gpucollect import Metric, Sample


def _metric(ending: str, text: str) -> Metric:
    is_counter = ending.endswith("_total")
    return Metric(
        name=f"gpucollect_nvidia_{ending}", help=text, type="counter" if is_counter else "gauge"
    )


def sample(metric: Metric, value: float, **labels: str) -> Sample:
    return Sample(name=metric.name, value=float(value), labels=labels)


CLOCK = _metric("clock_hertz", "Present speed of each `clock`: graphics, sm, memory or video.")
PERFORMANCE_STATE = _metric("performance_state", "P-state, from 0 (fastest) to 15.")
THROTTLED = _metric("throttle_active", "1 while this `reason` holds the clocks down.")
THROTTLE_TIME = _metric(
    "throttle_seconds_total", "Time that the clocks were held down, by `reason`."
)
POWER_LIMIT = _metric("power_limit_watts", "The power limit in force.")
FAN = _metric("fan_speed_ratio", "Fan speed that the driver asks for. Can pass 1.")
MEMORY_TEMPERATURE = _metric("memory_temperature_celsius", "Temperature of the memory.")
MEMORY_FREE = _metric("memory_free_bytes", "Memory that is neither used nor reserved.")
MEMORY_RESERVED = _metric("memory_reserved_bytes", "Memory that the driver keeps for itself.")
MEMORY_BUSY = _metric("memory_busy_ratio", "Fraction of time that memory was read or written.")
ENCODER = _metric("encoder_utilization_ratio", "Busy fraction of the video encoder.")
DECODER = _metric("decoder_utilization_ratio", "Busy fraction of the video decoder.")
ACTIVITY = _metric(
    "activity_ratio",
    "Activity of each `unit` since the last collection; under MIG, of each `partition`.",
)
PCIE_GENERATION = _metric(
    "pcie_link_generation", "Present PCIe generation. An idle card lowers it."
)
PCIE_WIDTH = _metric("pcie_link_lanes", "Present PCIe link width.")
PCIE_REPLAYS = _metric("pcie_replays_total", "PCIe packets that had to be sent again.")
PCIE_RATE = _metric("pcie_bytes_per_second", "PCIe traffic by `direction`: tx or rx.")
NVLINK = _metric("nvlink_bytes_total", "Data over all NVLinks, by `direction`: tx or rx.")
ECC = _metric(
    "ecc_errors_total",
    "Memory errors by `type` (corrected, uncorrected) and `scope` (volatile, aggregate).",
)
REMAPPED = _metric(
    "remapped_rows_total", "Memory rows replaced, by `cause`: correctable or uncorrectable."
)
REMAP_PENDING = _metric("row_remap_pending", "1 if a row is waiting for a reset to be replaced.")
REMAP_FAILED = _metric("row_remap_failed", "1 if replacing a row has ever failed.")
RECOVERY = _metric(
    "recovery_action_info", "The `action` that the driver advises, if any. Always 1."
)
XIDS = _metric("xid_errors_total", "XID events since the exporter started, by code in `xid`.")
XID_TIME = _metric("xid_last_seen_timestamp_seconds", "When this `xid` last happened.")
XIDS_UNHEARD = _metric("xid_unwatched", "1 if XID events cannot be read. Otherwise absent.")
MIG_ENABLED = _metric("mig_enabled", "1 if MIG is on. Absent on a card that has no MIG.")
LICENSED = _metric("vgpu_licensed", "In a vGPU guest, 1 if it holds a licence.")

METRICS = tuple(value for value in list(globals().values()) if isinstance(value, Metric))
