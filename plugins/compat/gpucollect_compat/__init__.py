"""The metric names of HAMi, HAMi-WebUI and dcgm-exporter, over gpucollect's snapshot."""

import gpucollect
from gpucollect_compat import _dcgm, _hami, _webui

__all__ = ["DCGM", "HAMI", "HAMI_LEGACY", "WEBUI"]

GPUCOLLECT_API = 1

HAMI: gpucollect.Schema = _hami.CURRENT
"""The `hami` schema: the scheduler's and vGPUmonitor's families."""
HAMI_LEGACY: gpucollect.Schema = _hami.LEGACY
"""The `hami-legacy` schema: their names before HAMi 2.9."""
WEBUI: gpucollect.Schema = _webui.SCHEMA
"""The `webui` schema: HAMi-WebUI's families."""
DCGM: gpucollect.Schema = _dcgm.SCHEMA
"""The `dcgm` schema: dcgm-exporter's default set."""


@gpucollect.hookimpl
def gpucollect_schemas() -> list[gpucollect.Schema]:
    return [HAMI, HAMI_LEGACY, WEBUI, DCGM]
