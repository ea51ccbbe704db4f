"""Huawei Ascend chips, read from npu-exporter and split among their containers."""

import gpucollect
from gpucollect_ascend._estimate import estimate
from gpucollect_ascend._names import METRICS, VENDOR
from gpucollect_ascend._source import Ascend, Settings, parse_text

__all__ = ["SOURCE", "Settings", "estimate", "parse_text"]

GPUCOLLECT_API = 1

SOURCE = gpucollect.SourceSpec(
    name="ascend",
    open=Ascend,
    settings=Settings,
    vendor=VENDOR,
    estimate=estimate,
    metrics=METRICS,
    role="reader",
    second_hand=True,
    cluster=True,
)
"""The `ascend` source. Open it with a `Settings`."""


@gpucollect.hookimpl
def gpucollect_sources() -> list[gpucollect.SourceSpec]:
    return [SOURCE]
