"""The npu-exporter families that we read, and the metrics of our own that they feed."""

from gpucollect import Metric

VENDOR = "ascend"

# AI Core use: the one utilization figure that every model has.
UTILIZATION = "npu_chip_info_utilization"
HBM_USED = "npu_chip_info_hbm_used_memory"
HBM_TOTAL = "npu_chip_info_hbm_total_memory"
DDR_USED = "npu_chip_info_used_memory"
DDR_TOTAL = "npu_chip_info_total_memory"
TEMPERATURE = "npu_chip_info_temperature"
POWER = "npu_chip_info_power"
HEALTH = "npu_chip_info_health_status"
FREQUENCY = "npu_chip_info_aicore_current_freq"
CHIP_NAME = "npu_chip_info_name"
PROCESS = "npu_chip_info_process_info"
PROCESS_COUNT = "npu_chip_info_process_info_num"
ERROR_CODES = ("npu_chip_info_error_code", *(f"npu_chip_info_error_code_{n}" for n in range(1, 10)))
VNPU_UTILIZATION = "vnpu_pod_aicore_utilization"
VNPU_USED = "vnpu_pod_used_memory"
VNPU_TOTAL = "vnpu_pod_total_memory"
NODE_INFO = "node_base_info"

FAMILIES = frozenset(
    (
        *(UTILIZATION, HBM_USED, HBM_TOTAL, DDR_USED, DDR_TOTAL, TEMPERATURE, POWER, HEALTH),
        *(FREQUENCY, CHIP_NAME, PROCESS, PROCESS_COUNT, *ERROR_CODES),
        *(VNPU_UTILIZATION, VNPU_USED, VNPU_TOTAL, NODE_INFO),
    )
)

FREQUENCY_METRIC = Metric(
    name="gpucollect_ascend_aicore_frequency_hertz",
    unit="hertz",
    help="Clock of the chip's AI Cores.",
)
FAULT_METRIC = Metric(
    name="gpucollect_ascend_fault_info",
    help="A fault that the chip reports now, by its hexadecimal code. Always 1.",
)
METRICS = (FREQUENCY_METRIC, FAULT_METRIC)
